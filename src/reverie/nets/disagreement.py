"""Novelty as the disagreement of models that predict a state's change (Pathak et al., 2019).

They learn from the same steps, and differ by their first weights. So they agree where there is
data, also about the mean of what is random. One more network predicts their squared error, and
disagreement counts in proportion to that: little where it is the outcome that is noisy. A
feature whose new values they cannot predict at all does not count.
"""

from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.layers import mlp, new_layers
from reverie.nets.normalisation import MAX_DEVIATIONS
from reverie.nets.scanning import scanned
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms

BATCH = 128
MOST = 8.0  # times the mean disagreement, at which a bonus is cut off

_MEMBERS, _HIDDEN = 3, (64, 64)
_SOAP, _RATE = Soap(), 4e-3
_LEAST_NOISE = 0.03  # of a typical change's square
_MEMORY = 0.9  # of the sums, in each round of training
_PREDICTED = 0.2  # the share of a feature's variance, with which it counts in full


class EnsembleWeights(TypedDict):
    members: list[list[Layer]]
    noise: list[Layer]


_State = SoapState[EnsembleWeights]


class Ensemble(TypedDict):
    train_state: _State
    # (5, features), over the steps in which each has changed: 1, the change's square, the new
    # value, its square, and that of its error
    sums: Array


def new_ensemble(random: np.random.Generator, features: int, actions: int) -> Ensemble:
    sizes = [features + actions, *_HIDDEN, features]
    members = [new_layers(random, sizes, 1.0) for _ in range(_MEMBERS)]
    weights = EnsembleWeights(members=members, noise=new_layers(random, sizes, 0.0))
    return Ensemble(train_state=new_soap_state(weights), sums=np.zeros((5, features)))


def typical_change(ensemble: Ensemble) -> Array:
    """The unit of its predictions."""
    counts, squares = ensemble["sums"][:2]
    return np.sqrt((squares + 1e-12) / (counts + 1e-12)).astype(np.float32)


def predictability(ensemble: Ensemble) -> Array:
    """For each feature, from 0 where its new values are noise to 1."""
    mean, square, error = ensemble["sums"][2:] / (ensemble["sums"][0] + 1e-9)
    explained = 1 - error / np.maximum(square - mean**2, 1e-9)
    return np.clip(explained / _PREDICTED, 0, 1).astype(np.float32)


@jax.jit
def predicted(
    weights: EnsembleWeights, inputs: Tensor, relevance: Tensor | float = 1
) -> tuple[jax.Array, jax.Array]:
    """The members' mean change and their disagreement, for rows of a state and an action."""
    guesses = [mlp(member, inputs, "swish") for member in weights["members"]]
    mean = sum(guesses[1:], guesses[0]) / len(guesses)
    variance = sum(jnp.square(guess - mean) for guess in guesses) / len(guesses)
    return mean, jnp.sqrt((relevance * variance / _noise(weights, inputs)).mean(axis=1) + 1e-12)


def trained(ensemble: Ensemble, inputs: Array, changes: Array) -> Ensemble:
    """Take a step on each `BATCH` of the rows."""
    changed, reached = changes != 0, inputs[:, : changes.shape[1]] + changes
    sums = _MEMORY * ensemble["sums"]
    sums[:4] += [(term * changed).sum(axis=0) for term in (1, changes**2, reached, reached**2)]
    unit = typical_change({**ensemble, "sums": sums})
    targets = np.clip(changes / unit, -MAX_DEVIATIONS, MAX_DEVIATIONS)
    count = len(inputs) // BATCH
    batches = zip(np.split(inputs, count), np.split(targets, count), strict=True)
    state, terms = jax.device_get(
        scanned(_step, None, None, ensemble["train_state"], batches, count)
    )
    sums[4] += terms["errors"].sum(axis=0) * unit**2
    return Ensemble(train_state=with_new_bases(state), sums=sums)


def _noise(weights: EnsembleWeights, inputs: Tensor) -> jax.Array:
    return _LEAST_NOISE + jnp.square(mlp(weights["noise"], inputs, "swish") + 0.3)


def _loss(weights: EnsembleWeights, batch: tuple[Tensor, Tensor]) -> tuple[jax.Array, Terms]:
    inputs, changes = batch
    errors = [jnp.square(mlp(member, inputs, "swish") - changes) for member in weights["members"]]
    error, noise = sum(errors[1:], errors[0]) / len(errors), _noise(weights, inputs)
    likelihood = jax.lax.stop_gradient(error) / noise + jnp.log(noise)
    errors_of_changes = (jax.lax.stop_gradient(error) * (changes != 0)).sum(axis=0)
    return (error + likelihood).sum(axis=1).mean(), {"errors": errors_of_changes}


def _step(_: None, __: None, state: _State, batch: tuple[Tensor, Tensor]) -> tuple[_State, Terms]:
    return _SOAP.step(_loss, state, batch, _RATE)[::2]
