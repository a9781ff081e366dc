"""How good the VAE and the MDN-RNN are, on episodes that neither was trained on."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model import model_checks
from reverie.core.arrays import Array, Columns
from reverie.methods.common.method import StepLog
from reverie.methods.world_models import jobs
from reverie.methods.world_models.networks.latent import LatentWeights
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN
from reverie.methods.world_models.networks.vae import VAE, VAEWeights
from reverie.nets.chunks import in_chunks
from reverie.nets.layers import LSTMState
from reverie.nets.types import Tensor
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_FRAMES, _ORIGINS = 64, 256  # examined in each shard
_CONTEXT = 16  # real decisions that M takes in before it predicts, where the episode has them
_BASELINES = {"reconstruction": "average frame", "reward": "average", "end": "average"}


class _Predicted(NamedTuple):
    latents: Tensor  # (origins, steps, latents): after each action from the origin on
    reward: Tensor  # (origins,): for the first action, standardised
    ending: Tensor  # (origins,): the chance of it


_Guess = tuple[LSTMState, jax.Array]


def errors(shared: tuple[jobs.TrainedModel, int], shard: Shard) -> Columns:
    """A job that returns rewards and endings, guessed and real, and (squared error, weight)s."""
    (policy, model), horizon = shared
    encoded = jobs.encode(shared[0], shard)
    found: Columns = {}
    if vae := policy.vae:
        rows = np.linspace(0, len(shard["reward"]) - 1, _FRAMES).astype(int)
        real = episodes.images(shard, rows, vae.shape) / 255
        decoded = _decode_images(vae, model["vae"], encoded["latents"][rows, : vae.latents])
        for key, guess in ("error", np.asarray(decoded)), ("baseline", real.mean(axis=0)):
            squares = np.square(guess - real).mean(axis=(1, 2, 3))
            found[f"reconstruction_{key}"] = np.column_stack([squares, np.ones(_FRAMES)])

    first, last = episodes.episode_bounds(shard)

    def predict(origins: Array) -> tuple[Array, _Predicted]:
        """The real latents around each origin, and the predictions from there."""
        rows = origins + np.arange(-_CONTEXT, horizon + 1)[:, None]
        held = np.clip(rows, first[origins], last[origins])
        latents, actions = encoded["latents"][held], encoded["action"][held]
        guessed = _open_loop(policy.rnn, model, latents, actions, rows >= first[origins])
        return latents.swapaxes(0, 1), jax.device_get(guessed)

    rows, found["weights"] = model_checks.evaluation_rows(shard, _ORIGINS)
    latents, predicted = in_chunks(lambda chosen: predict(rows[chosen]), len(rows), _ORIGINS)
    found |= {"reward": np.asarray(predicted.reward), "real_reward": encoded["reward"][rows]}
    found |= {"end": np.asarray(predicted.ending), "real_end": shard["terminated"][rows]}
    for name, steps in (("one_step", 1), ("many_step", horizon)):
        within, truth = rows + steps <= last[rows], latents[:, _CONTEXT + steps]
        guesses = {
            "error": predicted.latents[:, steps - 1],
            "baseline": latents[:, _CONTEXT],
            "variance": encoded["latents"].mean(axis=0),
        }
        for key, guess in guesses.items():
            squares = np.square(guess - truth).mean(axis=-1)
            found[f"{name}_{key}"] = np.column_stack([squares, found["weights"]])[within]
    return found


@functools.partial(jax.jit, static_argnums=0)
def _decode_images(vae: VAE, weights: VAEWeights, latents: jax.Array) -> jax.Array:
    return vae.decode(weights, latents)


@functools.partial(jax.jit, static_argnums=0)
def _open_loop(
    net: MDNRNN, model: LatentWeights, latents: jax.Array, actions: jax.Array, begun: jax.Array
) -> _Predicted:
    """Predict from sequences of (time, origins, ...), with expected latents past the context."""
    weights = model["rnn"]

    def step(before: _Guess, inputs: tuple[jax.Array, ...]) -> tuple[_Guess, _Predicted]:
        (carry, guess), (time, real, action, has_begun) = before, inputs
        seen = jnp.where(time <= _CONTEXT, real, guess)
        carry = net.advance(weights["lstm"], carry, seen, action)
        carry = jax.tree.map(lambda part: part * has_begun[:, None], carry)
        after = net.predict(weights, carry["h"], seen)
        ending = model["ends"] * jax.nn.sigmoid(after.end_logit)
        return (carry, after.expected()), _Predicted(after.expected(), after.reward, ending)

    inputs = jnp.arange(len(latents)), latents, actions, begun
    start = net.blank(latents.shape[1]), latents[0]
    guesses, reward, ending = jax.lax.scan(step, start, inputs)[1]
    return _Predicted(guesses[_CONTEXT:].swapaxes(0, 1), reward[_CONTEXT], ending[_CONTEXT])


def summarise(parts: list[Columns], horizon: int) -> StepLog:
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    weights, means = joined.pop("weights"), dict[str, float]()
    for name in "reward", "end":
        guessed, real = joined.pop(name), joined.pop(f"real_{name}")
        means |= model_checks.outcome_errors(name, guessed, real, weights)
    means |= {
        name: float(np.average(rows[:, 0], weights=rows[:, 1]))
        for name, rows in joined.items()
        if len(rows)
    }
    labels = {
        "reconstruction": "reconstruction",
        "one_step": "1 step ahead",
        "many_step": f"{horizon} steps ahead",
        "reward": "reward",
        "end": "ending",
    }
    clauses = [
        f"{label} {means[f'{name}_error']:.3g} "
        f"({_BASELINES.get(name, 'nothing changes')}: {means[f'{name}_baseline']:.3g})"
        for name, label in labels.items()
        if means.get(f"{name}_baseline")
    ]
    note = f"Held-out squared error: {'; '.join(clauses)}."
    # In pure noise, guessing the average is already twice as good as "nothing changes".
    naive = min(means["one_step_baseline"], means["one_step_variance"])
    poor = means["one_step_error"] > 0.9 * naive
    if poor:
        note += " M predicts little that a guess would not."
    return StepLog(means, notes=(note,), warnings={"model": note if poor else ""})
