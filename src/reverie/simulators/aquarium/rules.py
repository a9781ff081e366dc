"""The settings of one aquarium."""

import math
from typing import Annotated, Literal, get_args

import numpy as np
from pydantic import Field

from reverie.core.arrays import Array
from reverie.core.settings import Count, NonNegative, Positive, Settings, Whole

Reward = Literal["eater", "everyone", "zone", "graded-zone"]
EATER, EVERYONE, ZONE, GRADED_ZONE = range(4)

Heads = Annotated[Whole, Field(le=1000)]
Sight = Annotated[Positive, Field(gt=2)]
Friction = Annotated[Positive, Field(le=1)]
Degrees = Annotated[NonNegative, Field(le=180)]
Steps = Annotated[Whole, Field(le=10**12)]


class AquariumSettings(Settings):
    size: Annotated[Positive, Field(ge=6, le=1e6)] = 30
    """The side of the square. An animal is a disc of radius 1."""
    max_steps: Annotated[Count, Field(le=10**12)] = 1000
    """The length of an episode."""
    torus: bool = False
    """Opposite sides join, and there are no walls."""
    collisions: bool = True
    """Animals of one species bounce off each other."""
    compatibility: bool = False
    """Keep four defects of the original, on which its published numbers depend."""

    sharks: Annotated[Heads, Field(ge=1)] = 1
    """Sharks at the start."""
    shark_births: Heads = 0
    """The most sharks born in an episode. Above 0, a third action asks to breed."""
    shark_limit: Heads = 10
    """No shark is born while this many live."""
    meals_per_birth: Steps = 5
    """A shark may breed once it has eaten more than this for each child."""
    life: Steps = 5000
    """The age at which a shark that has not eaten starves."""
    life_per_meal: Steps = 75
    """Steps that each meal adds."""
    end_on_starvation: bool = False
    """When one shark starves, all do."""
    shark_acceleration: Annotated[NonNegative, Field(le=10)] = 0.06
    """The most speed that a shark gains in a step."""
    shark_friction: Friction = 0.1
    """The share of its speed that it loses in a step."""
    shark_turn: Degrees = 10
    """The most that it turns in a step, in degrees."""
    shark_view: Sight = 100
    """How far it sees."""

    fish: Heads = 10
    """Fish that turn away from sharks, at the start."""
    random_fish: Heads = 0
    """Fish that swim at random."""
    boids: Heads = 0
    """Fish that flock."""
    fish_limit: Heads = 10
    """No fish is born while this many live."""
    breed_after: Steps = 100
    """A fish may breed once it is older than this for each child."""
    fish_acceleration: Annotated[NonNegative, Field(le=10)] = 0.04
    """The most speed that a fish gains in a step."""
    fish_friction: Friction = 0.08
    """The share of its speed that it loses in a step."""
    fish_turn: Degrees = 180
    """The most that it turns in a step, in degrees."""
    fish_view: Sight = 10
    """How far it sees."""
    fish_flee: Annotated[Count, Field(le=3)] = 1
    """How many of the nearest sharks a fish swims away from."""
    fish_sidestep: bool = False
    """A fish flees two sharks, and slips out sideways when they are on opposite sides."""

    reward: Reward = "eater"
    """Who gets a fish's 10: eater, everyone, zone (equal shares) or graded-zone (by distance)."""
    kill_zone: Sight = 10
    """In the zone variants, another shark within this distance of the fish is a helper."""
    stun: bool = False
    """A shark that rams another stuns it."""
    stun_steps: Steps = 100
    """How long that lasts."""
    stun_angle: NonNegative = 0.4
    """The widest angle between heading and victim that counts as ramming, in radians."""
    see_stuns: bool = False
    """Add to the observation whether each animal is stunned."""

    shark_slots: Heads = 3
    """Other sharks that an animal sees."""
    fish_slots: Heads = 3
    """Fish that it sees."""
    wall_slots: Annotated[Whole, Field(le=4)] = 2
    """Walls that it sees."""

    @property
    def agents(self) -> int:
        return self.sharks + self.shark_births

    @property
    def most_fish(self) -> int:
        return max(self.fish + self.random_fish + self.boids, self.fish_limit + 1)

    @property
    def stride(self) -> int:
        """The numbers in an animal's slot of an observation."""
        return 3 + self.see_stuns

    @property
    def sharks_at(self) -> int:
        """Where the other sharks start in an observation."""
        return 2 + self.see_stuns + 2 * self.wall_slots

    @property
    def fish_at(self) -> int:
        return self.sharks_at + self.stride * self.shark_slots

    @property
    def observed(self) -> int:
        return self.fish_at + self.stride * self.fish_slots

    @property
    def shares_kills(self) -> bool:
        return self.reward in ("zone", "graded-zone")

    def record(self) -> Array:
        """The settings as the record that the compiled code reads."""
        values = self.model_dump() | {"reward": get_args(Reward).index(self.reward)}
        values |= {name: math.radians(values[name]) for name in ("shark_turn", "fish_turn")}
        return np.array(tuple(values.values()), RECORD)


RECORD = np.dtype(
    [
        (name, np.float64 if field.annotation is float else np.int64)
        for name, field in AquariumSettings.model_fields.items()
    ]
)
