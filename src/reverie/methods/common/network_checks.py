"""Checking the settings of a network against the spaces."""

import json
import math
from typing import TYPE_CHECKING

from gymnasium import spaces

from reverie.core.arrays import AnySpace
from reverie.core.errors import InputError
from reverie.methods.common.config import UserNetworkSettings
from reverie.spaces.preprocessor import Preprocessor

if TYPE_CHECKING:
    from reverie.nets.user_network import UserNetwork


def bins(table: str, actions: tuple[int, ...], space: AnySpace) -> tuple[int, ...]:
    """Return the actions of `bins`, as places in the action vector."""
    if not actions:
        return ()
    if not isinstance(space, spaces.Discrete) or not all(map(space.contains, actions)):
        raise InputError(f"{table}.bins must list Discrete actions, and the space is {space}.")
    return tuple(action - int(space.start) for action in actions)


def check_patches(
    table: str, patches: tuple[int, ...], channels: tuple[int, ...], size: tuple[int, int]
) -> None:
    if len(patches) != len(channels):
        raise InputError(f"{table}.patches and {table}.channels must be lists of the same length.")
    if any(side % math.prod(patches) for side in size):
        raise InputError(
            f"observation.size is {list(size)}, but must be a multiple of "
            f"{math.prod(patches)}, the product of {table}.patches."
        )


def check_bias(table: str, bias: tuple[float, ...], outputs: int) -> None:
    if len(bias) not in (0, outputs):
        raise InputError(
            f"{table}.initial_bias has {len(bias)} values, but the {table} has {outputs} outputs "
            "here. Give that many, or [] for zeros."
        )


def patch_layers(
    table: str, patches: tuple[int, ...], channels: tuple[int, ...], image: tuple[int, ...] | None
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the patches and channels, or none if there is no image for them."""
    if image is None:
        return (), ()
    check_patches(table, patches, channels, (image[0], image[1]))
    return patches, channels


def user_network(
    settings: UserNetworkSettings, image: tuple[int, int, int] | None, vector: int
) -> "UserNetwork | None":
    from reverie.nets.user_network import UserNetwork  # late, as configs import this module

    if settings.file is None:
        return None
    return UserNetwork.from_file(
        settings.file, json.dumps(settings.kwargs, sort_keys=True), image, vector
    )


def require_numbers(
    method: str, preprocessor: Preprocessor, instead: str = "dreamer or world-model"
) -> None:
    if (seen := preprocessor.observations).channels:
        raise InputError(
            f"{method} needs observations that are numbers, and these are {seen}. For images, use "
            f"{instead}."
        )
