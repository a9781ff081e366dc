"""One step of the world as M imagines it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from reverie.arrays import Array, Tree
from reverie.nets.mdn_rnn import MDNRNN

_LATENT_LIMIT = 10.0  # latents are about standard normal; this keeps a runaway dream finite


class Luck(NamedTuple):
    """The random numbers of one step, with a row for each episode."""

    gumbel: jax.Array  # picks each latent's component
    normal: jax.Array
    uniform: jax.Array  # decides a sampled ending


def draw_luck(net: MDNRNN, seeds: Array, time: jax.Array | int) -> Luck:
    def draw(seed: jax.Array) -> Luck:
        key = jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), time)
        first, second, third = jax.random.split(key, 3)
        return Luck(
            jax.random.gumbel(first, (net.mixtures, net.latents)),
            jax.random.normal(second, (net.latents,)),
            jax.random.uniform(third),
        )

    return jax.vmap(draw)(jnp.asarray(seeds))


def imagine(
    net: MDNRNN, model: Tree, h: jax.Array, latents: jax.Array, luck: Luck, temperature: float
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The next latents, the reward, and the chance that the episode ends here."""
    prediction = net.predict(model["memory"], h, latents)
    scores = prediction.log_weights + temperature * luck.gumbel
    chosen = jax.nn.one_hot(scores.argmax(axis=-2), net.mixtures, axis=-2)
    mean, log_std = (
        (chosen * part).sum(axis=-2) for part in (prediction.means, prediction.log_stds)
    )
    following = mean + jnp.exp(log_std) * jnp.sqrt(temperature) * luck.normal
    scale = model["reward"]
    # A reward beyond any that was seen would be M's invention, and C would chase it.
    reward = jnp.clip(prediction.reward * scale["std"] + scale["mean"], scale["low"], scale["high"])
    return (
        jnp.clip(following, -_LATENT_LIMIT, _LATENT_LIMIT),
        reward,
        model["ends"] * jax.nn.sigmoid(prediction.end_logit),
    )
