"""Players that are no compiled policy: the user's own controller, or an agent that teaches another.

A bundle's `controllers` take some or all of its seats. They see the raw observations.
"""

import copy
import functools
import logging
import pkgutil
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from reverie.core import seeds, user_code
from reverie.core.arrays import Array
from reverie.core.errors import InputError, RunError
from reverie.spaces.actions import ActionCodec
from reverie.spaces.noise import with_noise
from reverie.spaces.preprocessor import Preprocessor

Act = Callable[[Any, Array | None], Any]
"""From a raw observation, and any encoded mask, to an action of the environment's space."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Controller:
    name: str
    begin: Callable[[int, bool], Act]  # of an episode's seed, and whether others play beside it
    seats: Literal["all", "own", "others"] = "all"  # in a match
    noise: float = 0
    compiled: Any = None  # the bundle that it plays, if it is an agent

    def takes(self, agent: int, seed: int, agents: int) -> bool:
        is_own = agent == seed % 2**32 % agents
        return self.seats == "all" or is_own == (self.seats == "own")


def controller_of(agent: object) -> Controller:
    """It is loaded now, so that a wrong name fails before anything plays."""
    if isinstance(agent, str) and agent.startswith(user_code.OBJECT):
        agent = user_code.passed(agent)
    load: Callable[[], object]
    if not isinstance(agent, str | Path):
        name, load = user_code.name_of(agent), functools.partial(_itself, agent)
    else:
        name = user_code.anchored(str(agent), Path.cwd())
        load = functools.partial(_named, name, user_code.bundle(name))
    if not (callable(found := load()) or callable(getattr(found, "act", None))):
        raise InputError(
            f"{name} is neither a function of the observation, nor has it a method act."
        )
    return Controller(name, functools.partial(_begin, load))


def _itself(value: object) -> object:
    return value


def _named(name: str, code: user_code.Bundle | None) -> object:
    if code and user_code.split(name):
        return code.load(objects=True)
    if code:
        code.install()
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise InputError(f"Cannot import {name}: {type(error).__name__}: {error}") from None


def _begin(load: Callable[[], Any], _: int, among_others: bool) -> Act:
    player = load()
    if isinstance(player, type):
        player = player()
    elif among_others:
        player = copy.deepcopy(player)
    if hasattr(player, "reset"):
        player.reset()
    act = getattr(player, "act", player)
    return lambda observation, _: act(observation)


class Chosen(NamedTuple):
    vector: Array
    exact: Array | None  # the action as a row of a batch, free of the vector's rounding
    meant: Array  # the vector before any noise


class _Seated(NamedTuple):
    controller: Controller
    act: Act
    agent: int
    random: np.random.Generator


class Players:
    """The controllers of some slots, each for one episode."""

    def __init__(self, controllers: Sequence[Controller], preprocessor: Preprocessor) -> None:
        self._controllers, self._fit = controllers, preprocessor
        self._seated: dict[int, _Seated] = {}

    def __contains__(self, slot: int) -> bool:
        return slot in self._seated

    def begin(self, slot: int, seed: int, agent: int = 0, among_others: bool = False) -> None:
        self._seated.pop(slot, None)
        for controller in self._controllers:
            if controller.takes(agent, seed, self._fit.agents):
                act = _guarded(controller, controller.begin, seed, among_others)
                random = seeds.stream(seed, seeds.Purpose.NOISE, index=agent)
                self._seated[slot] = _Seated(controller, act, agent, random)

    def act(self, slot: int, observation: object, mask: Array | None) -> Chosen:
        """The observation is that of the team's common space, if there is a team."""
        (controller, act, agent, random), fit = self._seated[slot], self._fit
        codec = fit.team.codecs[agent] if fit.team else fit.actions
        seen = fit.team.own_observation(agent, observation) if fit.team else observation
        mask = None if mask is None else mask[: codec.layout.size]
        action = _guarded(controller, act, copy.deepcopy(seen), mask)
        row = _within_space(codec, action, controller.name)
        meant = vector = codec.encode([codec.native(row)], f"The action of {controller.name}")
        if controller.noise:
            allowed = None if mask is None else mask[None]
            vector = with_noise(codec.layout, vector, controller.noise, random, allowed)
        padding = 0, fit.actions.layout.size - codec.layout.size
        vector, meant = (np.pad(one[0].clip(-1, 1), padding) for one in (vector, meant))
        is_exact = not controller.noise and codec.space == fit.actions.space
        return Chosen(vector, row if is_exact else None, meant)


def _guarded(controller: Controller, function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except (InputError, RunError):
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = (
            "" if place.filename == __file__ else f", in line {place.lineno} of {place.filename}"
        )
        raise InputError(
            f"The controller {controller.name} raised {type(error).__name__}: {error}{where}"
        ) from error


def _within_space(codec: ActionCodec, action: object, name: str) -> Array:
    try:
        row, was_clipped = codec.clipped(action)
    except (LookupError, TypeError, ValueError):
        raise InputError(
            f"The action of {name} must lie in {codec.space}. It was {action!r}."
        ) from None
    if was_clipped:
        _say_clipped(name, str(codec.space))
    return row


@functools.cache
def _say_clipped(name: str, space: str) -> None:
    log.warning("%s gave an action beyond %s. Such actions are clipped.", name, space)
