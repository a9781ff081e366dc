"""How good V and M are, on episodes that neither was trained on."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array, Tree
from reverie.methods.method import Report
from reverie.methods.world_models import learning
from reverie.nets.mdn_rnn import MDNRNN
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_FRAMES, _ORIGINS = 64, 256  # examined in each shard
_CONTEXT = 16  # real decisions that M takes in before it predicts, where the episode has them
_BASELINES = {"reconstruction": "average frame"}


class Trial(NamedTuple):
    encoding: learning.Encoding
    model: Tree
    horizon: int


def errors(trial: Trial, shard: Shard) -> dict[str, Array]:
    """A job: squared errors, and those of the baselines, one for each example."""
    policy, encoded = trial.encoding.policy, learning.encode(trial.encoding, shard)
    found = {}
    if vision := policy.vision:
        rows = np.linspace(0, len(shard["reward"]) - 1, _FRAMES).astype(int)
        real = episodes.images(shard, rows, vision.shape) / 255
        decoded = _pictures(
            vision, trial.model["vision"], encoded["latents"][rows, : vision.latents]
        )
        found["reconstruction_error"] = np.square(np.asarray(decoded) - real).mean(axis=(1, 2, 3))
        found["reconstruction_baseline"] = np.square(real.mean(axis=0) - real).mean(axis=(1, 2, 3))

    ends = np.cumsum(shard["lengths"])
    origins = np.linspace(0, ends[-1] - 2, _ORIGINS).astype(int)
    episode = np.searchsorted(ends, origins, side="right")
    first, last = (ends - shard["lengths"])[episode], ends[episode] - 1
    rows = origins + np.arange(-_CONTEXT, trial.horizon + 1)[:, None]
    latents, actions = (encoded[key][np.clip(rows, first, last)] for key in ("latents", "action"))
    predicted = np.asarray(
        _open_loop(policy.memory, trial.model["memory"], latents, actions, rows >= first)
    )
    for name, steps in (("one_step", 1), ("many_step", trial.horizon)):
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
def _pictures(vision: Tree, weights: Tree, latents: jax.Array) -> jax.Array:
    return vision.pictures(weights, latents)


@functools.partial(jax.jit, static_argnums=0)
def _open_loop(
    net: MDNRNN, weights: Tree, latents: jax.Array, actions: jax.Array, begun: jax.Array
) -> jax.Array:
    """M's expected latents after each action past the context, fed back as its next input."""

    def step(before: Tree, inputs: Tree) -> tuple[Tree, jax.Array]:
        (carry, guess), (time, real, action, has_begun) = before, inputs
        seen = jnp.where(time <= _CONTEXT, real, guess)
        h, c = (
            part * has_begun[:, None] for part in net.advance(weights["lstm"], carry, seen, action)
        )
        guess = net.predict(weights, h, seen).expected()
        return ((h, c), guess), guess

    blank = jnp.zeros((latents.shape[1], net.hidden))
    inputs = jnp.arange(len(latents)), latents, actions, begun
    return jax.lax.scan(step, ((blank, blank), latents[0]), inputs)[1][_CONTEXT:]


def summarise(parts: list[dict[str, Array]], horizon: int) -> Report:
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
    if means["one_step_error"] > 0.9 * min(means["one_step_baseline"], means["one_step_variance"]):
        note += " M predicts little that a guess would not."
    return Report(means, notes=(note,))
