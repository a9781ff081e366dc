"""Where the achieved goal and the desired one lie in an encoded observation."""

from typing import NamedTuple, Self

from reverie.core.arrays import Array
from reverie.spaces.observations import ObservationCodec

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"


class GoalPlaces(NamedTuple):
    """Goals go in and out in the environment's own numbers, with no offset taken off."""

    achieved: slice
    desired: slice
    offset: Array

    @classmethod
    def of(cls, codec: ObservationCodec) -> Self | None:
        """There are none unless both are read as numbers."""
        found = [codec.places.get((key,)) for key in (ACHIEVED, DESIRED)]
        places = [one[1] for one in found if one and one[2].kind in ("numbers", "table")]
        return cls(places[0], places[1], codec.offset) if len(places) == 2 else None

    def achieved_in(self, vectors: Array) -> Array:
        return vectors[:, self.achieved] + self.offset[self.achieved]

    def desired_in(self, vectors: Array) -> Array:
        return vectors[:, self.desired] + self.offset[self.desired]

    def with_goals(self, vectors: Array, goals: Array) -> Array:
        vectors = vectors.copy()
        vectors[:, self.desired] = goals - self.offset[self.desired]
        return vectors

    def swapped(self, vectors: Array) -> Array:
        swapped = self.with_goals(vectors, self.achieved_in(vectors))
        swapped[:, self.achieved] = self.desired_in(vectors) - self.offset[self.achieved]
        return swapped
