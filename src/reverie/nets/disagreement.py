"""Novelty as the disagreement of models that predict a state's change (Pathak et al., 2019).

They learn from the same steps, and differ by their first weights. So they agree where there is
data, also about the mean of what is random. One more network predicts their squared error, and
disagreement counts in proportion to that: little where it is the outcome that is noisy.
"""

from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.layers import mlp, new_layers
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms

BATCH = 128
MOST = 8.0  # times the mean disagreement, at which a bonus is cut off

_MEMBERS, _HIDDEN = 3, (64, 64)
_SOAP, _RATE = Soap(), 4e-3
_LEAST_NOISE = 0.03  # of a typical change's square
_MEMORY = 0.95  # of the changes' scale, in each round of training


class EnsembleWeights(TypedDict):
    members: list[list[Layer]]
    noise: list[Layer]


class Ensemble(TypedDict):
    train_state: SoapState[EnsembleWeights]
    changes: Array  # (2, features): how often each has changed, and the sum of those squares


def new_ensemble(random: np.random.Generator, features: int, actions: int) -> Ensemble:
    sizes = [features + actions, *_HIDDEN, features]
    members = [new_layers(random, sizes, 1.0) for _ in range(_MEMBERS)]
    weights = EnsembleWeights(members=members, noise=new_layers(random, sizes, 0.0))
    return Ensemble(train_state=new_soap_state(weights), changes=np.zeros((2, features)))


def typical_change(ensemble: Ensemble) -> Array:
    """The unit of its predictions."""
    counts, squares = ensemble["changes"]
    return np.sqrt((squares + 1e-12) / (counts + 1e-12)).astype(np.float32)


def predicted(weights: EnsembleWeights, inputs: Tensor) -> tuple[jax.Array, jax.Array]:
    """The mean of the members' changes, and their disagreement, for rows of states and actions."""
    guesses = [mlp(member, inputs, "swish") for member in weights["members"]]
    mean = sum(guesses[1:], guesses[0]) / len(guesses)
    variance = sum(jnp.square(guess - mean) for guess in guesses) / len(guesses)
    return mean, jnp.sqrt((variance / _noise(weights, inputs)).mean(axis=1) + 1e-12)


@jax.jit
def mean_of(weights: EnsembleWeights, inputs: Tensor) -> jax.Array:
    return predicted(weights, inputs)[1].mean()


def trained(ensemble: Ensemble, inputs: Array, changes: Array) -> Ensemble:
    """Take a step on each `BATCH` of the rows."""
    sums = np.array([np.count_nonzero(changes, axis=0), np.square(changes).sum(axis=0)])
    ensemble = {**ensemble, "changes": _MEMORY * ensemble["changes"] + sums}
    targets = np.clip(changes / typical_change(ensemble), -10, 10)
    batches = tuple(rows.reshape(-1, BATCH, rows.shape[1]) for rows in (inputs, targets))
    state = jax.device_get(_steps(ensemble["train_state"], batches))
    return {**ensemble, "train_state": with_new_bases(state)}


def _noise(weights: EnsembleWeights, inputs: Tensor) -> jax.Array:
    return _LEAST_NOISE + jnp.square(mlp(weights["noise"], inputs, "swish") + 0.3)


def _loss(weights: EnsembleWeights, batch: tuple[Tensor, Tensor]) -> tuple[jax.Array, Terms]:
    inputs, changes = batch
    errors = [jnp.square(mlp(member, inputs, "swish") - changes) for member in weights["members"]]
    error, noise = sum(errors[1:], errors[0]) / len(errors), _noise(weights, inputs)
    likelihood = jax.lax.stop_gradient(error) / noise + jnp.log(noise)
    return (error + likelihood).sum(axis=1).mean(), {}


@jax.jit
def _steps(
    state: SoapState[EnsembleWeights], batches: tuple[Tensor, Tensor]
) -> SoapState[EnsembleWeights]:
    def step(
        state: SoapState[EnsembleWeights], batch: tuple[Tensor, Tensor]
    ) -> tuple[SoapState[EnsembleWeights], None]:
        return _SOAP.step(_loss, state, batch, _RATE)[0], None

    return jax.lax.scan(step, state, batches)[0]
