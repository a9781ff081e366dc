"""Choosing the batch for an environment, and keeping it open."""

import atexit
from typing import Any, cast

from reverie.envs import CAR_RACING, DOOM, doom
from reverie.envs.batch import Batch, GymnasiumBatch
from reverie.envs.recipe import Recipe

_open: dict[str, Batch] = {}


def batch_for(recipe: Recipe) -> Batch:
    """This process's batch for the recipe. It stays open, as some environments start slowly."""
    if recipe.key not in _open:
        if recipe.id == CAR_RACING and not recipe.rendered:
            from reverie.envs.car_racing.env import CarRacingBatch

            _open[recipe.key] = CarRacingBatch(recipe)
        else:
            _open[recipe.key] = batch = (_DoomBatch if recipe.id == DOOM else GymnasiumBatch)(
                recipe
            )
            atexit.register(batch.close)
    return _open[recipe.key]


class _DoomBatch(GymnasiumBatch):
    """Lets the game hold an action by itself, which draws one frame instead of several."""

    def _repeat(self, lane: int, action: Any, times: int) -> tuple[Any, float, bool, bool, int]:
        game = cast(doom.TakeCover, self.envs[lane].unwrapped)
        frame, reward, dead, _, _ = game.hold(action, times)
        return frame, reward, dead, False, round(reward)
