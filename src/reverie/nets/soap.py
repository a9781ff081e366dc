"""Adam in a basis in which each weight matrix's gradients are uncorrelated.

This is one-sided SOAP (Vyas et al., 2024), with a step of the same length along every direction of
that basis, as in Muon (Jordan et al., 2024). It costs two matrix products for each layer.
"""

from dataclasses import dataclass
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.core.settings import OptimiserName
from reverie.nets.optimiser import Adam, AdamState, TrainState, W, new_train_state

_MOST_ROWS = 512  # a matrix with more is rotated on its smaller side
_USUAL_ROWS = 128  # and one with more than these takes smaller steps, as their effects add up
_STEP, _BIAS_STEP = 0.25, 0.2  # in learning rates
_DECAY = 0.9  # of the covariances, at each new basis
_WEIGHT_DECAY = 0.02
_SLOWING = 3000  # steps, after which the rate falls as their number's inverse square root

T = TypeVar("T", Array, jax.Array)


class SoapState(TrainState[W]):
    """`mu` and `nu` are in the bases. A bias has an empty one."""

    bases: W  # eigenvectors of the momentum's covariance
    variances: W  # its eigenvalues


def new_soap_state(weights: W) -> SoapState[W]:
    sides = jax.tree.map(lambda leaf: len(_upright(leaf)) if leaf.ndim == 2 else 0, weights)
    return {
        **new_train_state(weights),
        "bases": jax.tree.map(lambda side: np.eye(side, dtype=np.float32), sides),
        "variances": jax.tree.map(lambda side: np.zeros(side, np.float32), sides),
    }


@dataclass(frozen=True)
class Soap(Adam):
    """Call `with_new_bases` every few dozen steps."""

    beta2: float = 0.99

    def directions(self, gradients: W, state: SoapState[W]) -> tuple[W, AdamState[W]]:  # type: ignore[override]
        bases = state["bases"]
        rotated = jax.tree.map(lambda leaf, basis: _rotated(leaf, basis.T), gradients, bases)
        directions, moments = super().directions(rotated, state)
        slowing = jax.lax.rsqrt(1 + state["count"] / _SLOWING)

        def final(direction: jax.Array, basis: jax.Array, weights: jax.Array) -> jax.Array:
            return slowing * (_rotated(_evened(direction), basis) + _WEIGHT_DECAY * weights)

        return jax.tree.map(final, directions, bases, state["weights"]), moments


def with_new_bases(state: SoapState[W]) -> SoapState[W]:
    """Add the momentum to the covariances, and move the moments into their new eigenvectors.

    On a CPU that is NumPy's work, which compiles nothing. Arrays on a GPU stay there.
    """
    xp: Any = (
        jnp if isinstance(state["count"], jax.Array) and jax.default_backend() != "cpu" else np
    )

    def renewed(basis: Array, variances: Array, mu: Array, nu: Array) -> dict[str, Array]:
        basis, variances, mu, nu = map(xp.asarray, (basis, variances, mu, nu))
        turn = basis
        if mu.ndim == 2:
            rows = _upright(mu)
            covariance = xp.nan_to_num(xp.diag(_DECAY * variances) + rows @ rows.T)
            variances, turn = xp.linalg.eigh(covariance)
        mu, nu = _rotated(mu, turn.T), _rotated(nu, xp.square(turn.T))
        return {"bases": basis @ turn, "variances": variances, "mu": mu, "nu": nu}

    with jax.default_matmul_precision("highest"):  # or a GPU's bases would stop being orthogonal
        parts = jax.tree.map(renewed, state["bases"], state["variances"], state["mu"], state["nu"])
    return state | jax.tree.transpose(jax.tree.structure(state["mu"]), None, parts)


OPTIMISERS: dict[OptimiserName, type[Adam]] = {"adam": Adam, "soap": Soap}


def first_state(name: OptimiserName, weights: W) -> TrainState[W]:
    return new_soap_state(weights) if name == "soap" else new_train_state(weights)


def between_updates(state: TrainState[W]) -> TrainState[W]:
    """The state of either optimiser, with new bases if it has any."""
    return with_new_bases(cast(SoapState[W], state)) if "bases" in state else state


def _by_rows(matrix: T) -> bool:
    return len(matrix) <= max(_MOST_ROWS, matrix.shape[1])


def _upright(matrix: T) -> T:
    return matrix if _by_rows(matrix) else matrix.T


def _rotated(values: T, basis: T) -> T:
    if values.ndim != 2:
        return values
    return basis @ values if _by_rows(values) else values @ basis.T


def _evened(direction: jax.Array) -> jax.Array:
    if direction.ndim != 2:
        return _BIAS_STEP * direction
    size = _STEP * min(1, _USUAL_ROWS / len(direction)) ** 0.5
    square = jnp.square(direction).mean(axis=int(_by_rows(direction)), keepdims=True)
    return size * jax.lax.rsqrt(square + 1e-4) * direction
