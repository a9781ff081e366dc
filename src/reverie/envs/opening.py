"""Choosing the batch for an environment, and keeping it open."""

import atexit
import copy
from typing import Any, cast

from reverie.envs import AQUARIUM, CAR_RACING, DOOM, doom, faults
from reverie.envs.batch import Batch, GymnasiumBatch
from reverie.envs.journal import Journal, Restorable
from reverie.envs.recipe import Recipe
from reverie.envs.team_batch import foreign_batch

_open: dict[str, Batch] = {}
_leased: dict[tuple[str, int], Restorable] = {}


def batch_for(recipe: Recipe) -> Batch:
    """This process's batch for the recipe. It stays open, as some environments start slowly."""
    if recipe.key not in _open:
        _open[recipe.key] = _new(recipe)
    return _open[recipe.key]


def leased(recipe: Recipe, number: int) -> Restorable:
    """A batch that only jobs with this number use, so that their episodes can wait in it."""
    if (recipe.key, number) not in _leased:
        batch = _new(recipe)
        _leased[recipe.key, number] = batch if isinstance(batch, Restorable) else Journal(batch)
    return _leased[recipe.key, number]


def _new(recipe: Recipe) -> Batch:
    plain = not recipe.rendered and faults.KEYWORD not in recipe.kwargs
    if recipe.id == CAR_RACING and plain:
        from reverie.envs.car_racing.env import CarRacingBatch

        return CarRacingBatch(recipe)
    if recipe.id == AQUARIUM and plain:
        from reverie.envs.aquarium.tank import Tank

        return Tank(recipe.kwargs, recipe.max_steps)
    kind = (
        _AtariBatch if recipe.id.startswith("ALE/") else _DoomBatch if recipe.id == DOOM else None
    )
    batch = kind(recipe) if kind else foreign_batch(recipe)
    atexit.register(batch.close)
    return batch


class _DoomBatch(GymnasiumBatch):
    """Lets the game hold an action by itself, which draws one frame instead of several."""

    def _repeat(self, lane: int, action: Any, times: int) -> tuple[Any, float, bool, bool, int]:
        game = cast(doom.TakeCover, self.envs[lane].unwrapped)
        frame, reward, dead, _, _ = game.hold(action, times)
        return frame, reward, dead, False, round(reward)


class _AtariBatch(GymnasiumBatch):
    """A seeded reset loads the cartridge again, so a repeated seed restores a snapshot instead."""

    _snapshot: tuple[object, Any, Any, Any] = None, None, None, None

    def _start(self, lane: int, seed: int) -> Any:
        game: Any = self.envs[lane].unwrapped
        key, (known, state, random, first) = (seed, self._keywords[lane]), self._snapshot
        if key != known or self._recipe.rendered:
            first = super()._start(lane, seed)
            random = copy.deepcopy(game.np_random)
            self._snapshot = key, game.clone_state(include_rng=True), random, first
        else:
            self.envs[lane].reset()  # the snapshot leaves out which action would stick
            game.restore_state(state)
            game.np_random = copy.deepcopy(random)
        return first.copy()
