"""Where a model that learned from logs alone has data, and so where its planner should stay.

Beyond that, plans are judged by the worst case, as in MOReL (Kidambi et al., 2020).
"""

from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.data.transitions import Transitions
from reverie.methods.planning.dynamics.networks import Dynamics, DynamicsScales
from reverie.nets.types import Tensor

_KEPT, _CANDIDATES = 256, 20_000
_THINNEST = 0.01  # the least variance of a direction, in standard units
_LEAST_RADIUS = 0.5


class Support(TypedDict):
    """Logged steps, chosen so that every other is within `radius` of one."""

    obs: Array
    action: Array
    next_obs: Array
    whitening: Array  # of the model's inputs: distances grow fastest where the logs vary least
    radius: Array
    gain: Array  # how the logged actions follow the rest of those inputs


def support_of(model: Dynamics, scales: DynamicsScales, steps: Transitions) -> Support:
    """Choose the steps by farthest-point sampling."""
    obs, action = steps["obs"], steps["action"]
    rows = np.linspace(0, len(obs) - 1, min(len(obs), _CANDIDATES)).astype(int)
    features = np.asarray(model.features(obs[rows], action[rows]), float)
    inputs = (features - scales["inputs"]["mean"]) / scales["inputs"]["std"]
    inputs -= inputs.mean(axis=0)
    covariance = inputs.T @ inputs / len(rows) + _THINNEST * np.eye(model.inputs)
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    points, chosen, squares = inputs @ whitening, [], np.full(len(rows), np.inf)
    for _ in range(_KEPT):
        chosen.append(at := squares.argmax())
        squares = np.minimum(squares, np.square(points - points[at]).sum(axis=1))
    seen = slice(-model.actions)
    gain = np.linalg.solve(covariance[seen, seen], covariance[seen, -model.actions :])
    return Support(
        obs=obs[rows[chosen]],
        action=action[rows[chosen]],
        next_obs=steps["next_obs"][rows[chosen]],
        whitening=whitening.astype(np.float32),
        radius=np.array(max(np.sqrt(squares.max()), _LEAST_RADIUS), np.float32),
        gain=(gain * scales["inputs"]["std"][-model.actions :]).astype(np.float32),
    )


def _squares(first: jax.Array, second: jax.Array) -> jax.Array:
    """Return the squared distance from each row of the first to each of the second."""
    sizes = jnp.square(first).sum(axis=1)[:, None] + jnp.square(second).sum(axis=1)
    return jnp.maximum(sizes - 2 * first @ second.T, 0)


def distance_beyond(
    support: Support, model: Dynamics, scales: DynamicsScales, inputs: Tensor
) -> jax.Array:
    """Return how far each row of the model's inputs lies beyond it."""
    known = model.inputs_of(scales, support["obs"], support["action"]) @ support["whitening"]
    squares = _squares(jnp.asarray(inputs) @ support["whitening"], known).min(axis=1)
    return jnp.maximum(jnp.sqrt(squares) - support["radius"], 0)


def logged_action(
    support: Support, model: Dynamics, scales: DynamicsScales, obs: Tensor
) -> jax.Array:
    """Estimate what the logs did at each of these observations."""
    known, asked = (
        model.inputs_of(scales, rows, jnp.zeros((len(rows), model.actions)))[:, : -model.actions]
        for rows in (jnp.asarray(support["obs"]), obs)
    )
    closeness, nearest = jax.lax.top_k(-_squares(asked, known), 8)
    guesses = jnp.asarray(support["action"])[nearest]
    guesses += (asked[:, None] - known[nearest]) @ support["gain"]
    shares = jax.nn.softmax(closeness / (1e-6 - closeness[:, -1:]) * 2)
    return (shares[..., None] * guesses).sum(axis=1)
