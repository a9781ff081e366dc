"""How good the VAE and the MDN-RNN are, on episodes that neither was trained on."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Columns
from reverie.methods.common.method import StepLog
from reverie.methods.world_models import jobs
from reverie.models.latent import LatentWeights
from reverie.nets.layers import LSTMState
from reverie.nets.mdn_rnn import MDNRNN, MDNRNNWeights
from reverie.nets.vae import VAE, VAEWeights
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_FRAMES, _ORIGINS = 64, 256  # examined in each shard
_CONTEXT = 16  # real decisions that M takes in before it predicts, where the episode has them
_BASELINES = {"reconstruction": "average frame"}


class Subject(NamedTuple):
    encoding: jobs.Encoding
    model: LatentWeights
    horizon: int


def errors(subject: Subject, shard: Shard) -> Columns:
    """A job: squared errors, and those of the baselines, one for each example."""
    policy, encoded = subject.encoding.policy, jobs.encode(subject.encoding, shard)
    found = {}
    if vae := policy.vae:
        rows = np.linspace(0, len(shard["reward"]) - 1, _FRAMES).astype(int)
        real = episodes.images(shard, rows, vae.shape) / 255
        decoded = _pictures(vae, subject.model["vae"], encoded["latents"][rows, : vae.latents])
        found["reconstruction_error"] = np.square(np.asarray(decoded) - real).mean(axis=(1, 2, 3))
        found["reconstruction_baseline"] = np.square(real.mean(axis=0) - real).mean(axis=(1, 2, 3))

    ends = np.cumsum(shard["lengths"])
    origins = np.linspace(0, ends[-1] - 2, _ORIGINS).astype(int)
    episode = np.searchsorted(ends, origins, side="right")
    first, last = (ends - shard["lengths"])[episode], ends[episode] - 1
    rows = origins + np.arange(-_CONTEXT, subject.horizon + 1)[:, None]
    latents, actions = (encoded[key][np.clip(rows, first, last)] for key in ("latents", "action"))
    predicted = np.asarray(
        _open_loop(policy.rnn, subject.model["rnn"], latents, actions, rows >= first)
    )
    for name, steps in (("one_step", 1), ("many_step", subject.horizon)):
        within, truth = origins + steps <= last, latents[_CONTEXT + steps]
        guesses = {
            "error": predicted[steps - 1],
            "baseline": latents[_CONTEXT],
            "variance": encoded["latents"].mean(axis=0),
        }
        found |= {
            f"{name}_{key}": np.square(guess - truth).mean(axis=-1)[within]
            for key, guess in guesses.items()
        }
    return found


@functools.partial(jax.jit, static_argnums=0)
def _pictures(vae: VAE, weights: VAEWeights, latents: jax.Array) -> jax.Array:
    return vae.decode(weights, latents)


_Guess = tuple[LSTMState, jax.Array]


@functools.partial(jax.jit, static_argnums=0)
def _open_loop(
    net: MDNRNN, weights: MDNRNNWeights, latents: jax.Array, actions: jax.Array, begun: jax.Array
) -> jax.Array:
    """The expected latents after each action past the context, fed back as the next input."""

    def step(before: _Guess, inputs: tuple[jax.Array, ...]) -> tuple[_Guess, jax.Array]:
        (carry, guess), (time, real, action, has_begun) = before, inputs
        seen = jnp.where(time <= _CONTEXT, real, guess)
        carry = net.advance(weights["lstm"], carry, seen, action)
        carry = jax.tree.map(lambda part: part * has_begun[:, None], carry)
        guess = net.predict(weights, carry["h"], seen).expected()
        return (carry, guess), guess

    inputs = jnp.arange(len(latents)), latents, actions, begun
    return jax.lax.scan(step, (net.blank(latents.shape[1]), latents[0]), inputs)[1][_CONTEXT:]


def summarise(parts: list[Columns], horizon: int) -> StepLog:
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    means = {name: float(values.mean()) for name, values in joined.items() if len(values)}
    labels = {
        "reconstruction": "reconstruction",
        "one_step": "1 step ahead",
        "many_step": f"{horizon} steps ahead",
    }
    clauses = [
        f"{label} {means[f'{name}_error']:.3g} "
        f"({_BASELINES.get(name, 'nothing changes')}: {means[f'{name}_baseline']:.3g})"
        for name, label in labels.items()
        if f"{name}_error" in means
    ]
    note = f"Held-out squared error: {'; '.join(clauses)}."
    # In pure noise, guessing the average is already twice as good as "nothing changes".
    poor = means["one_step_error"] > 0.9 * min(
        means["one_step_baseline"], means["one_step_variance"]
    )
    if poor:
        note += " M predicts little that a guess would not."
    return StepLog(means, notes=(note,), warnings={"model": note if poor else ""})
