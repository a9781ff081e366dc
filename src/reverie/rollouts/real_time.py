"""Making an agent ready for hardware: compiled, timed, and with a search that fits the period."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from reverie.agents.policy import AnyPolicy, PolicyBundle, compiled_step
from reverie.agents.protocols import Shrinkable
from reverie.envs.hardware.timing import Timing, milliseconds

SHARE_OF_PERIOD = 0.5  # that a decision may take. The rest is for the device, and for jitter.
_AIM = 0.7  # of that, when a search is shrunk
_TIMED, _MOST_SHRINKS = 7, 4


def decision_seconds(bundle: PolicyBundle, masked: bool = False) -> float:
    """Compile the agent's decision for one episode, and time it."""
    preprocessor, parameters = bundle.preprocessor, jax.device_put(bundle.parameters)
    seen, carry = preprocessor.observations.blank(), bundle.initial_carry(np.zeros(1, int))
    if masked or preprocessor.masked:
        seen["mask"] = np.ones((1, preprocessor.actions.layout.size), bool)
    seconds = []
    for _ in range(_TIMED):  # the second call is the first with a carry from JAX
        began = time.perf_counter()
        _, carry, _ = jax.block_until_ready(compiled_step(bundle.policy, parameters, carry, seen))
        seconds.append(time.perf_counter() - began)
    return min(seconds)  # as other processes may be starting


def _warm_up(bundle: PolicyBundle) -> None:
    """A teacher that is an agent has a policy to compile."""
    for controller in bundle.controllers:
        if controller.compiled:
            decision_seconds(controller.compiled)


class RealTime:
    """Fits all the agents of a command alike, so that training plays the one that is saved."""

    def __init__(self, timing: Timing, say: Callable[[str], None]) -> None:
        self._timing, self._say = timing, say
        self._shares: list[float] = []  # to which searches have been shrunk, in turn
        self._seconds: dict[object, float] = {}
        self._said: set[str] = set()
        self.masked = False

    def as_played(self, bundle: PolicyBundle) -> PolicyBundle:
        policy: AnyPolicy = bundle.policy
        for share in self._shares:
            policy = policy.shrunk(share) if isinstance(policy, Shrinkable) else policy
        preprocessor, period = copy.copy(bundle.preprocessor), self._timing.period
        preprocessor.period = period * preprocessor.action_repeat if period else preprocessor.period
        return replace(bundle, policy=policy, preprocessor=preprocessor)

    def prepared(self, bundle: PolicyBundle, may_shrink: bool = True) -> PolicyBundle:
        """Return it as it is to play. After this, its decisions compile nothing."""
        played = self.as_played(bundle)
        if played.controllers:
            _warm_up(played)
        before = seconds = self._timed(played)
        if not (may_shrink and (period := self._timing.period)):
            return played
        allowed, was = SHARE_OF_PERIOD * period, played.policy
        while seconds > allowed and isinstance(played.policy, Shrinkable):
            share = _AIM * allowed / seconds
            if played.policy.shrunk(share) == played.policy or len(self._shares) == _MOST_SHRINKS:
                break
            self._shares.append(share)
            seconds = self._timed(played := self.as_played(bundle))
        took = f"A decision takes {milliseconds(before)}, and the period is {milliseconds(period)}."
        if played.policy != was and isinstance(played.policy, Shrinkable):
            size = played.policy.search_size
            self._say(
                f"{took} The planner shrinks to {size}, which takes {milliseconds(seconds)}. If "
                "the device waits for its caller, set env.period=0."
            )
        if seconds > period and played.policy.kind not in self._said:
            self._said.add(played.policy.kind)
            self._say(
                f"Acting is too slow: a decision takes {milliseconds(seconds)}, and the period is "
                f"{milliseconds(period)}. Steps will be late. Use a longer period, smaller "
                "networks, or a method that does not plan, such as sac."
            )
        return played

    def _timed(self, bundle: PolicyBundle) -> float:
        key = bundle.policy, jax.tree.structure(bundle.parameters), self.masked
        if key not in self._seconds:
            self._seconds[key] = decision_seconds(bundle, self.masked)
        return self._seconds[key]
