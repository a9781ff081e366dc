"""Many cars at once, each in a slot with its own track."""

import numpy as np
from gymnasium import spaces
from gymnasium.error import InvalidAction

from reverie.core.arrays import AnySpace, Array
from reverie.simulators.car_racing import drawing, physics, track

# (steer, gas, brake) for: nothing, right, left, gas, brake.
_DISCRETE_CONTROLS = np.array([[0, 0, 0], [0.6, 0, 0], [-0.6, 0, 0], [0, 0.2, 0], [0, 0, 0.8]])
_NO_LIMIT = np.iinfo(np.int64).max


class Race:
    """The simulator behind the single environment, the vector one and Reverie's own batches."""

    def __init__(
        self,
        slots: int,
        *,
        max_episode_steps: int | None = None,
        size: int = 96,
        show_score: bool = True,
        continuous: bool = True,
        domain_randomize: bool = False,
        lap_complete_percent: float = 0.95,
        verbose: bool = False,
    ) -> None:
        if not isinstance(size, int | np.integer) or not 8 <= size <= 800:
            raise ValueError(f"size must be a whole number from 8 to 800, not {size!r}")
        self.observation_space = spaces.Box(0, 255, (size, size, 3), np.uint8)
        self.action_space: AnySpace = (
            spaces.Box(np.array([-1, 0, 0], np.float32), np.ones(3, np.float32))
            if continuous
            else spaces.Discrete(len(_DISCRETE_CONTROLS))
        )
        self.cars = np.zeros(slots, physics.CAR)
        self.tracks = np.zeros((slots, track.MAX_TILES), track.TILE)
        self._palettes = np.tile(drawing.DEFAULT_PALETTE, (slots, 1, 1))
        self._step_limit: int = max_episode_steps or _NO_LIMIT
        self._size = size
        self._show_score = bool(show_score)
        self._random_colours = domain_randomize
        self._lap_share = float(lap_complete_percent)
        self._verbose = verbose

    def make_room(self, slots: int) -> None:
        """The new slots repeat the old ones until they are started."""
        if slots > len(self.cars):
            rows = np.arange(slots) % len(self.cars)
            self.cars, self.tracks = self.cars[rows], self.tracks[rows]
            self._palettes = self._palettes[rows]

    def start(self, slot: int, random: np.random.Generator, recolour: bool = True) -> None:
        """Begin an episode on a new track."""
        if self._random_colours and recolour:
            road, grass = random.uniform(0, 210, (2, 3))
            patch = grass + 20 * (np.arange(3) == random.integers(3))
            self._palettes[slot] = np.floor([road, grass, patch])
        tiles = track.generate(random)
        if self._verbose:
            print(f"Car {slot} has a track of {len(tiles)} tiles")
        self.tracks[slot, : len(tiles)] = tiles
        self.cars[slot] = 0
        physics.line_up(self.cars, self.tracks, slot, len(tiles), self._lap_share)

    def copy(self, source: int, slot: int) -> None:
        tiles = self.cars["tiles"][source]
        self.tracks[slot, :tiles] = self.tracks[source, :tiles]
        self.cars[slot], self._palettes[slot] = self.cars[source], self._palettes[source]

    def advance(
        self, slots: Array, actions: Array, repeat: int = 1
    ) -> tuple[Array, Array, Array, Array]:
        """Return each slot's summed reward, termination, truncation and steps taken."""
        controls = self._controls(np.asarray(actions), len(slots))
        return physics.drive(
            self.cars, self.tracks, slots, controls, repeat, self._step_limit, self._lap_share
        )

    def frames(self, slots: Array, shape: tuple[int, int] | None = None) -> Array:
        """The slots' observations, or the same views at another (height, width)."""
        frames = np.empty((len(slots), *(shape or (self._size, self._size)), 3), np.uint8)
        drawing.draw(self.cars, self.tracks, self._palettes, slots, self._show_score, frames)
        return frames

    def lap_finished(self, slots: Array) -> Array:
        return self.cars["lap_finished"][slots] & ~self.cars["left_field"][slots]

    def _controls(self, actions: Array, count: int) -> Array:
        # The compiled code checks no bounds, so nothing malformed may reach it.
        if isinstance(self.action_space, spaces.Box):
            if actions.shape == (count, 3) and np.isfinite(actions).all():
                return np.array(actions, np.float64, order="C")
        elif actions.shape == (count,) and np.isin(actions, range(len(_DISCRETE_CONTROLS))).all():
            return _DISCRETE_CONTROLS[actions.astype(np.intp)]
        raise InvalidAction(f"expected {count} of {self.action_space}, but got {actions!r}")
