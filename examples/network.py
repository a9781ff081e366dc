"""A network of your own: residual blocks, for `ppo`, `pbt`, `es`, `dip` or `ga`.

    reverie train ppo --env CartPole-v1 --set network.file=examples/network.py --out runs/own
    reverie eval runs/own --set network.file=examples/network.py

Both functions see one observation: a dict with a standardised `vector`, an `image` of shape
(height, width, channels) centred on zero, or both. Reverie adds the layers that read the actions
and the value off the features.
"""

import jax
import jax.numpy as jnp


def flat(observation: dict) -> jax.Array:
    return jnp.concatenate([part.ravel() for _, part in sorted(observation.items())])


def init(key: jax.Array, observation: dict, width: int = 32, blocks: int = 1) -> dict:
    """The first weights. `--set network.kwargs.width=64` passes a keyword."""
    first, *rest = jax.random.split(key, 1 + blocks)
    draw = jax.nn.initializers.lecun_normal()
    return {
        "input": draw(first, (flat(observation).size, width)),
        "bias": jnp.zeros(width),
        "blocks": [draw(own, (width, width)) for own in rest],
    }


def apply(weights: dict, observation: dict) -> jax.Array:
    """A vector of features."""
    features = jnp.tanh(flat(observation) @ weights["input"] + weights["bias"])
    for block in weights["blocks"]:
        features += jax.nn.silu(features @ block)
    return features
