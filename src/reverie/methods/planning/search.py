"""Searching for the best sequence of actions, starting from what the last decision found.

CEM follows Chua et al. (2018), iCEM Pinneri et al. (2020) and MPPI Williams et al. (2017). A plan
is (horizon, actions), with every action in [-1, 1].
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.methods.planning.settings import PlannerSettings

_WORST = -1e30


class Problem(NamedTuple):
    returns: Callable[[jax.Array], jax.Array]  # of several plans
    feasible: Callable[[jax.Array], jax.Array]  # the nearest plans that keep to the limits
    hint: jax.Array | None = None  # a plan to follow if the search finds no better


def cold_start(settings: PlannerSettings, actions: int) -> Array:
    """Return the first warm start, which holds the main plan and then iCEM's elites."""
    return np.zeros((1 + _carried(settings), settings.horizon, actions), np.float32)


def plan(
    settings: PlannerSettings, problem: Problem, warm: jax.Array, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the action to take, and the next decision's warm start."""

    def returns(plans: jax.Array) -> jax.Array:
        values = problem.returns(plans)
        return jnp.where(jnp.isfinite(values), values, _WORST)

    search = {"shooting": _shooting, "cem": _cem, "icem": _icem, "mppi": _mppi}[settings.kind]
    chosen, kept = search(settings, Problem(returns, problem.feasible), warm, key)
    if problem.hint is not None:
        found, hinted = returns(problem.feasible(jnp.stack([chosen, problem.hint])))
        chosen = jnp.where(hinted > found, problem.hint, chosen)
        kept = jnp.where(hinted > found, kept.at[0].set(problem.hint), kept)
    shifted = jnp.concatenate([kept[:, 1:], kept[:, -1:]], axis=1)
    return problem.feasible(chosen[None])[0, 0], shifted


Found = tuple[jax.Array, jax.Array]  # the plan to follow, and the plans to keep


def _shooting(
    settings: PlannerSettings, problem: Problem, warm: jax.Array, key: jax.Array
) -> Found:
    drawn = 2 * _drawn(jax.random.uniform, key, settings.samples - 1, *warm.shape[1:]) - 1
    plans = problem.feasible(jnp.concatenate([warm, drawn]))
    best = plans[problem.returns(plans).argmax()]
    return best, best[None]


def _cem(settings: PlannerSettings, problem: Problem, warm: jax.Array, key: jax.Array) -> Found:
    def refine(belief: Found, noise: jax.Array) -> tuple[Found, None]:
        mean, variance = belief
        variance = jnp.minimum(variance, jnp.square((1 - jnp.abs(mean)) / 2))
        plans = problem.feasible(mean + jnp.sqrt(variance) * noise)
        elites = plans[jax.lax.top_k(problem.returns(plans), _elites(settings))[1]]
        mean = _blend(settings, mean, elites.mean(axis=0))
        return (mean, _blend(settings, variance, elites.var(axis=0))), None

    noise = _drawn(_truncated, key, settings.passes, settings.samples, *warm.shape[1:])
    first = warm[0], jnp.full_like(warm[0], settings.spread**2)
    (mean, _), _ = jax.lax.scan(refine, first, noise)
    # Its last action starts afresh: at a bound, the cap on the variance would keep it there.
    return mean, mean[None].at[:, -1].set(0)


def _icem(settings: PlannerSettings, problem: Problem, warm: jax.Array, key: jax.Array) -> Found:
    count, (horizon, actions) = _elites(settings), warm.shape[1:]
    sizes = [
        max(int(settings.samples / settings.shrink**at), min(2 * count, settings.samples))
        for at in range(settings.passes)
    ]
    white = _drawn(jax.random.normal, key, sum(sizes) * actions, horizon)
    noise = (white @ _colouring(horizon, settings.colour)).reshape(-1, actions, horizon).mT
    mean, std, carried = warm[0], jnp.full_like(warm[0], settings.spread), warm[1:]
    known = jnp.zeros(0)  # the returns of the carried plans, once they have been tried from here
    for at, part in enumerate(jnp.split(noise, np.cumsum(sizes)[:-1])):
        extra = [carried] if at == 0 else []
        if at == settings.passes - 1:
            extra.append(mean[None])
        plans = problem.feasible(jnp.concatenate([*extra, mean + std * part]))
        values = jnp.concatenate([known, problem.returns(plans)])
        plans = jnp.concatenate([carried[: len(known)], plans])
        values, order = jax.lax.top_k(values, count)
        elites = plans[order]
        mean = _blend(settings, mean, elites.mean(axis=0))
        std = _blend(settings, std, elites.std(axis=0))
        carried, known = elites[: len(carried)], values[: len(carried)]
    return elites[0], jnp.concatenate([mean[None], carried])


def _mppi(settings: PlannerSettings, problem: Problem, warm: jax.Array, key: jax.Array) -> Found:
    def refine(mean: jax.Array, noise: jax.Array) -> tuple[jax.Array, None]:
        plans = problem.feasible(mean + settings.spread * noise)
        effort = (mean * (plans - mean)).sum(axis=(1, 2)) / settings.spread**2
        weights = jax.nn.softmax(problem.returns(plans) / settings.temperature - effort)
        return jnp.tensordot(weights, plans, 1), None

    noise = _drawn(jax.random.normal, key, settings.passes, settings.samples, *warm.shape[1:])
    mean, _ = jax.lax.scan(refine, warm[0], noise)
    return mean, mean[None]


def _drawn(draw: Callable[..., jax.Array], key: jax.Array, *shape: int) -> jax.Array:
    """Draw in one row, because XLA vectorises only the last axis, and here that is short."""
    return jax.lax.optimization_barrier(draw(key, (math.prod(shape),))).reshape(shape)


def _truncated(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    return jax.random.truncated_normal(key, -2, 2, shape)


def _elites(settings: PlannerSettings) -> int:
    return min(settings.elites, settings.samples // 2)


def _carried(settings: PlannerSettings) -> int:
    return round(settings.carried_share * _elites(settings)) if settings.kind == "icem" else 0


def _blend(settings: PlannerSettings, old: jax.Array, new: jax.Array) -> jax.Array:
    return settings.momentum * old + (1 - settings.momentum) * new


def _colouring(horizon: int, exponent: float) -> Array:
    """Return the matrix that gives white noise a variance of 1 and the power 1/f^exponent."""
    amplitudes = np.maximum(np.arange(horizon // 2 + 1), 1.0) ** (-exponent / 2)
    matrix = np.fft.irfft(np.fft.rfft(np.eye(horizon)) * amplitudes, horizon)
    return (matrix / math.sqrt(np.square(matrix[0]).sum())).astype(np.float32)
