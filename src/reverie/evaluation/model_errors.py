"""How well any agent's model predicts episodes that it has never seen."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model import model_checks
from reverie.agents.model.world_model import ModelState, step_keys
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import ActsInModel, HasModel, model_weights
from reverie.core.arrays import Array, Columns, Tree
from reverie.nets.chunks import in_chunks
from reverie.nets.types import Observation
from reverie.storage import episodes
from reverie.storage.episodes import Shard
from reverie.storage.final_eval_file import ModelError, ModelEval

_CONTEXT, _HORIZON = 12, 15  # decisions that it is shown first, and that it then imagines
_ORIGINS, _CHUNK, _POINTS = 512, 64, 128
_GAP = 0.25


class _Windows(NamedTuple):
    """Sequences of (time, origins, ...), with the origin at time `_CONTEXT`."""

    seen: Columns
    actions: Array
    begun: Array  # whether the episode has the row before


def evaluate(bundle: PolicyBundle, shard: Shard) -> ModelEval:
    """A job that measures the model's errors on a shard, beside those of naive guesses."""
    origins, stands_for = model_checks.evaluation_rows(shard, _ORIGINS)
    first, last = (rows[origins] for rows in episodes.episode_bounds(shard))
    weights = jax.device_put(model_weights(bundle))
    shape = bundle.preprocessor.observations.image_shape

    def compute(chosen: Array) -> Columns:
        times = origins[chosen] + np.arange(-_CONTEXT, _HORIZON + 1)[:, None]
        held = np.clip(times, first[chosen], last[chosen])
        seen = episodes.observations(shard, held.ravel(), shape)
        seen = {key: rows.reshape(*held.shape, *rows.shape[1:]) for key, rows in seen.items()}
        windows = _Windows(seen, shard["action"][held], times > first[chosen])
        seeds = chosen.astype(np.uint32)
        return jax.device_get(_predict(bundle.policy, bundle.parameters, weights, windows, seeds))

    found = in_chunks(compute, len(origins), _CHUNK)

    errors = []
    for part, label in ("image", "Image"), ("vector", "Numbers"):
        for at, ahead in enumerate((1, _HORIZON)):
            if part in shard and (kept := origins + ahead <= last).any():
                error, naive = np.average(found[part][kept, at], axis=0, weights=stands_for[kept])
                name, guess = f"{label}, {ahead} ahead", "nothing changes"
                errors.append(ModelError(name=name, error=error, baseline=naive, guess=guess))
    for name, column in ("Reward", "reward"), ("Ending", "terminated"):
        error, naive = model_checks.outcome_errors(
            column, found[column], shard[column][origins], stands_for
        ).values()
        errors.append(ModelError(name=name, error=error, baseline=naive, guess="its average"))

    # A return is known where the episode went on for the whole horizon, or terminated before.
    known = (origins + _HORIZON <= last) | shard["terminated"][last - 1]
    totals = np.append(0, np.cumsum(shard["reward"], dtype=float))
    earned = totals[np.minimum(origins + _HORIZON, last)] - totals[origins]
    known &= ~shard["terminated"][origins]  # there are too many of those to be typical
    returns = np.column_stack([found["return"], earned])[known]
    result = ModelEval(episodes=len(shard["lengths"]), errors=errors, horizon=_HORIZON)
    if len(returns):
        result["returns"] = {
            "imagined": float(returns[:, 0].mean()),
            "real": float(returns[:, 1].mean()),
            "flatters": model_checks.flatters(returns[:, 0], returns[:, 1], _GAP),
            "points": [(x, y) for x, y in returns[:: -(-len(returns) // _POINTS)].tolist()],
        }
    return result


@functools.partial(jax.jit, static_argnums=0)
def _predict(
    policy: HasModel, parameters: Tree, weights: Tree, windows: _Windows, seeds: Array
) -> dict[str, jax.Array]:
    """Predict the reward, the ending and the return from each origin.

    Each part of the observation gets squared errors of (origins, 2, 2): one or many steps ahead,
    for the model or for "nothing changes".
    """
    model = policy.world_model

    def at(time: Any) -> Observation:
        return {key: column[time] for key, column in windows.seen.items()}

    def take_in(time: jax.Array, state: ModelState) -> ModelState:
        anew = model.observe(weights, at(time))
        went_on = model.observe(weights, at(time), state, windows.actions[time - 1])
        begun = windows.begun[time][:, None]
        return jax.tree.map(functools.partial(jnp.where, begun), went_on, anew)

    origin = jax.lax.fori_loop(1, _CONTEXT + 1, take_in, model.observe(weights, at(0)))

    def expect(state: ModelState, action: Array) -> tuple[ModelState, Any]:
        step = model.imagine(weights, state, action)
        return step.state, step

    def dream(state: ModelState, time: jax.Array) -> tuple[ModelState, Any]:
        """A planner is too slow to ask, so its real actions are replayed."""
        if isinstance(policy, ActsInModel):
            action = policy.act_in_model(parameters, state)
        else:
            action = jnp.asarray(windows.actions)[_CONTEXT + time]
        step = model.imagine(weights, state, action, step_keys(seeds, time))
        return step.state, (step.reward, step.continues)

    expected = jax.lax.scan(expect, origin, windows.actions[_CONTEXT:-1])[1]
    rewards, continues = jax.lax.scan(dream, origin, jnp.arange(_HORIZON))[1]
    alive = jnp.cumprod(jnp.vstack([jnp.ones_like(continues[:1]), continues[:-1]]), axis=0)
    found = {"reward": expected.reward[0], "terminated": 1 - expected.continues[0]}
    found["return"] = (alive * rewards).sum(axis=0)

    def errors(ahead: int) -> dict[str, jax.Array]:
        state = jax.tree.map(lambda leaf: leaf[ahead - 1], expected.state)
        guesses, each = (model.decode(weights, state), at(_CONTEXT)), {}
        for part, real in at(_CONTEXT + ahead).items():
            unit = 255 if part == "image" else model.vector_scale(weights)["std"]
            guessed = jnp.stack([guess[part] for guess in guesses], axis=1, dtype=jnp.float32)
            gaps = guessed - real[:, None]
            each[part] = jnp.square(gaps / unit).reshape(len(real), 2, -1).mean(axis=2)
        return each

    return found | jax.tree.map(lambda *pair: jnp.stack(pair, axis=1), errors(1), errors(_HORIZON))
