"""The job that fits any network to demonstrations, and keeps its best weights on held-out ones."""

import copy
import functools
import math
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Columns, Tree
from reverie.data.demonstrations import Demonstrations
from reverie.engines import Engine
from reverie.nets.optimiser import Loss
from reverie.nets.scanning import scanned
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Tensor

CloningLoss = Loss[Any, tuple[Tree, Columns]]
"""Of the weights, and of what stays fixed with a batch. It is hashable, and has a term `error`."""

_SOAP = Soap()
_ROUND = 50  # steps between looks at the held-out error
_HELD_OUT_BATCHES = 8
_AVERAGING = 0.2  # the weights are averaged over about this last share of the steps
_PATIENCE = 10  # rounds without a gain, after which a first clone is done


class CloneState(TypedDict):
    train_state: SoapState[Tree]
    average: Tree
    best: Tree
    error: float | None  # of those, on the held-out demonstrations


class CloningJob(NamedTuple):
    loss: CloningLoss
    state: CloneState
    fixed: Tree
    random: np.random.Generator
    steps: int = 3000
    batch_size: int = 256
    learning_rate: float = 4e-3
    window: int = 1
    patience: float = math.inf


def new_clone(weights: Tree) -> CloneState:
    return CloneState(
        train_state=new_soap_state(weights), average=weights, best=weights, error=None
    )


def cloned(
    engine: Engine,
    shown: Demonstrations,
    loss: CloningLoss,
    weights: Tree,
    fixed: Tree,
    random: np.random.Generator,
    window: int = 1,
) -> tuple[Tree, dict[str, float]]:
    """The weights with which another method begins, and their metrics."""
    job = CloningJob(loss, new_clone(weights), fixed, random, window=window, patience=_PATIENCE)
    [(state, metrics)] = engine.map(fit, shown, [job])
    return state["best"], metrics


def fit(shown: Demonstrations, job: CloningJob) -> tuple[CloneState, dict[str, float]]:
    draw = functools.partial(shown.draw, job.batch_size, window=job.window)
    same, random = np.random.default_rng(0), copy.deepcopy(job.random)
    held_out = [draw(same, held_out=True) for _ in range(_HELD_OUT_BATCHES)]
    state, fixed, stale = job.state.copy(), jax.device_put(job.fixed), 0
    for first in range(0, job.steps, _ROUND):
        count, both = min(_ROUND, job.steps - first), (state["train_state"], state["average"])
        batches = ((draw(random), job.learning_rate) for _ in range(count))
        (trained, average), errors = jax.device_get(
            scanned(_step, job.loss, fixed, both, batches, count)
        )
        state["train_state"], state["average"] = with_new_bases(trained), average
        error = float(np.mean([_error(job.loss, average, (fixed, one)) for one in held_out]))
        stale += 1
        if state["error"] is None or error < state["error"]:
            state["best"], state["error"], stale = average, error, 0
        if stale >= job.patience:
            break
    return state, {"cloning_error": float(np.mean(errors)), "held_out_error": error}


def _step(
    loss: CloningLoss, fixed: Tree, both: tuple[SoapState[Tree], Tree], batch: tuple[Columns, float]
) -> tuple[tuple[SoapState[Tree], Tree], Tensor]:
    """`both` are the state and the average of its weights."""
    state, _, terms = _SOAP.step(loss, both[0], (fixed, batch[0]), batch[1])
    span = jnp.maximum(_AVERAGING * state["count"], 1)
    average = jax.tree.map(lambda old, new: old + (new - old) / span, both[1], state["weights"])
    return (state, average), terms["error"]


@functools.partial(jax.jit, static_argnums=0)
def _error(loss: CloningLoss, weights: Tree, batch: tuple[Tree, Columns]) -> jax.Array:
    return jnp.asarray(loss(weights, batch)[1]["error"])
