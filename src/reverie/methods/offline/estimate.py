"""Estimating any agent's return from logs alone, and whether they cover what it does.

The agent plays in each member of a model of the logs, from their first observations. So does a
clone of the logs, whose return there shows how far off such a figure is.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array
from reverie.core.intervals import t_interval
from reverie.data.demonstrations import Demonstrations
from reverie.engines import Engine, run_all
from reverie.engines.inline import InlineEngine
from reverie.methods.common import cloning
from reverie.methods.offline import simulator
from reverie.methods.offline.clone import network_for
from reverie.methods.offline.config import ImitatingPolicySettings
from reverie.methods.offline.simulator import Imagined, Simulator
from reverie.methods.ppo.imitation import ActorCloning, actor_part
from reverie.methods.ppo.networks import ActorCritic, ActorCriticParameters
from reverie.methods.ppo.policy import ActorCriticPolicy
from reverie.nets.imitation import spread_of
from reverie.nets.normalisation import scale_of
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import episodes
from reverie.storage.episodes import Shard
from reverie.storage.final_eval_file import Estimated

_SAME = 1e-3  # the difference below which an action is the logged one
_TYPICAL, _UNUSUAL = 0.6, 2.5  # deviations of a range from the clone's action
_RARE = 0.02  # a choice's chance, over that of a usual one
_MOST_OTHER, _MOST_UNUSUAL = 0.1, 0.25  # shares of the agent's steps
_SOME_UNKNOWN = 0.02  # from which the estimate may be off by the whole spread of the logs' returns
_DOUBT = 0.4  # the share of the estimated gain or loss by which it may be off besides


class Logged(NamedTuple):
    shard: Shard
    returns: Array  # of its episodes, as they were logged
    followed: Shard  # some of them, with what the agent would have done as `chosen`


def estimated(
    agent: PolicyBundle, logs: Logged, engine: Engine, plays_on: Engine, most_steps: int
) -> Estimated:
    """The agent plays on the second engine, for about `most_steps` imagined steps at most."""
    logged_mean, followed, fit = float(logs.returns.mean()), logs.followed, agent.preprocessor
    acted = episodes.action_rows(followed)
    is_same = np.abs(followed["chosen"] - followed["action"])[acted].max(axis=1) <= _SAME
    if is_same.all():
        return _interval(logged_mean, _sampling_error(logs.returns), logged_mean, "")

    jobs: list[Callable[[], object]] = [
        functools.partial(job, fit, logs.shard) for job in (simulator.fitted, _clone)
    ]
    model, clone = run_all(engine, jobs)
    assert isinstance(model, Simulator)
    assert isinstance(clone, PolicyBundle)
    starts = model.starts_within(most_steps)
    [ours] = plays_on.map(Simulator.play, model, [(agent, starts)])
    [usual] = engine.map(Simulator.play, model, [(clone, starts)])
    [(is_typical, is_unusual)] = engine.map(_likeness, clone, [followed])

    bias = float(usual.returns.mean()) - logged_mean
    mean = float(ours.returns.mean()) - bias / 2
    errors = (
        _sampling_error(ours.returns.mean(axis=0)),
        _sampling_error(logs.returns) / 2,
        float(np.ptp(ours.returns.mean(axis=1))),
        bias / 2,
        _DOUBT * (mean - logged_mean),
        np.interp(ours.unknown, [0, _SOME_UNKNOWN], [0.5, 1]) * float(logs.returns.std()),
    )
    margin = math.hypot(*errors)
    reason = _doubt(ours, float((is_unusual[acted] & ~is_same).mean()), model.has_time_limit)
    margin += bool(reason) * max(abs(mean - logged_mean), float(logs.returns.std()))
    has_logged = (~(is_typical[acted] | is_same)).mean() <= _MOST_OTHER  # but for any noise
    return _interval(mean, margin, logged_mean, "" if has_logged else reason)


def _doubt(imagined: Imagined, unusual: float, has_time_limit: bool) -> str:
    if unusual > _MOST_UNUSUAL:
        return f"{unusual:.0%} of its actions are unlike the logged ones"
    if imagined.unknown > simulator.MOST_UNKNOWN:
        return f"{imagined.unknown:.0%} of its steps would be in states unlike the logged ones"
    if imagined.unfinished > _MOST_UNUSUAL and not has_time_limit:
        return "its episodes would outlast all the logged ones"
    return ""


def _sampling_error(returns: Array) -> float:
    return (t_interval(float(returns.std(ddof=1)), len(returns)) or 0) if len(returns) > 1 else 0


def _interval(mean: float, margin: float, logged_mean: float, reason: str) -> Estimated:
    low, high = mean - margin, mean + margin
    return Estimated(
        mean=mean, low=low, high=high, logged_mean=logged_mean, covered=not reason, reason=reason
    )


def _clone(fit: Preprocessor, shard: Shard) -> PolicyBundle:
    """It draws its actions as the logs did."""
    shown, random = Demonstrations.of([shard], None), np.random.default_rng(0)
    net = network_for(ImitatingPolicySettings(hidden=(128, 128)), fit)
    first = net.init(random, log_std=-1)
    first["scales"]["vector"] = scale_of(shown.statistics())
    given = ActorCloning(net), actor_part(first["weights"]), first["scales"]
    first["weights"], _ = cloning.cloned(InlineEngine(), shown, *given, random)
    return PolicyBundle(ActorCriticPolicy((net,), deterministic=False), {"networks": [first]}, fit)


def _likeness(clone: PolicyBundle, followed: Shard) -> tuple[Array, Array]:
    """Whether each chosen action is the logs' typical one, and whether they hardly ever take it."""
    assert isinstance(clone.policy, ActorCriticPolicy)
    [net], [parameters] = clone.policy.networks, clone.parameters["networks"]
    return jax.device_get(_compared(net, parameters, followed["vector"], followed["chosen"]))


@functools.partial(jax.jit, static_argnums=0)
def _compared(
    net: ActorCritic, parameters: ActorCriticParameters, obs: Array, chosen: Array
) -> tuple[jax.Array, jax.Array]:
    inputs = net.inputs(parameters["scales"], {"vector": obs})
    typical, unusual = [], []
    for place, part in net.apply(parameters["weights"], inputs).distribution.parts():
        if part.layout.kind == "range":
            deviations = (chosen[:, place] - part.outputs.clip(-1, 1)) / spread_of(part.log_std)
            distance = jnp.sqrt(jnp.square(deviations).mean(axis=1))
            typical.append(distance < _TYPICAL)
            unusual.append(distance > _UNUSUAL)
        else:
            log_prob, entropy = part.log_prob_and_entropy(chosen[:, place])
            typical.append(log_prob + entropy > 0)
            unusual.append(log_prob + entropy < math.log(_RARE))
    return jnp.stack(typical).all(axis=0), jnp.stack(unusual).any(axis=0)
