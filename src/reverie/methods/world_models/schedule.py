"""Which stage of which round an iteration belongs to."""

from typing import Literal, NamedTuple

from reverie.methods.world_models.config import WorldModelConfig
from reverie.settings import at

Stage = Literal["collect", "vision", "memory", "controller"]


class Position(NamedTuple):
    iteration: int
    round: int  # from 0, like `done`
    stage: Stage
    done: int  # iterations of this stage before this one


def position(config: WorldModelConfig, has_images: bool, iteration: int) -> Position:
    stages: list[Stage] = ["collect", "vision", "memory", "controller"]
    if not has_images:
        stages.remove("vision")
    left = iteration - 1
    for turn in range(config.rounds):
        for stage in stages:
            length = at(getattr(config, stage).iterations, turn)
            if left < length:
                return Position(iteration, turn, stage, left)
            left -= length
    return Position(iteration, config.rounds - 1, "controller", length + left)
