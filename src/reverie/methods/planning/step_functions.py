"""A planner's reward and constraint: functions of (observation, action, next observation, goal)."""

import logging
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.protocols import StepFunction
from reverie.core import user_code
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.nets.types import Tensor

Source = user_code.Bundle | StepFunction
Role = Literal["reward", "constraint"]


log = logging.getLogger(__name__)


def _reach(obs: jax.Array, action: jax.Array, next_obs: jax.Array, goal: jax.Array) -> jax.Array:
    return jnp.exp(-jnp.linalg.norm(next_obs[:, -len(goal) :] - goal, axis=-1))


BUILT_IN_REWARDS: dict[str, StepFunction] = {"reach": _reach}


def apply(role: Role, source: Source, *arguments: Tensor, trial: bool = False) -> jax.Array:
    """Compile the function into the planner if JAX can trace it, and else call it with NumPy."""
    function = source.load() if isinstance(source, user_code.Bundle) else source
    rows = len(arguments[0])

    def on_host(*values: Tensor) -> Array:
        results = np.asarray(function(*map(np.array, values)))
        _check_results(role, results, rows)
        return results.astype(np.float32)

    try:
        results = jnp.asarray(function(*arguments))
    except Exception as error:  # of any class, from any library. It is the tracer's if NumPy works.
        if trial:
            with np.errstate(all="ignore"):
                on_host(*(np.zeros(value.shape, np.float32) for value in arguments))
            log.warning(
                "JAX cannot trace the %s function (%s), so it is called with NumPy, which is "
                "slower. Write it with jax.numpy to compile it.",
                *(role, type(error).__name__),
            )
        return jax.pure_callback(on_host, jax.ShapeDtypeStruct((rows,), jnp.float32), *arguments)
    _check_results(role, results, rows)
    return results.astype(jnp.float32)


def check(role: Role, source: Source, *arguments: Array) -> None:
    try:
        jax.eval_shape(lambda *traced: apply(role, source, *traced, trial=True), *arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The {role} function must take (observation, action, next_observation, goal), the "
            f"first three with a row for each step. It raised {type(error).__name__}: {error}"
        ) from None


def _check_results(role: Role, results: Tensor, rows: int) -> None:
    if results.shape != (rows,):
        raise InputError(
            f"The {role} function must return one number for each of the {rows} rows that it is "
            f"given, not an array of shape {results.shape}."
        )
    if role == "constraint" and results.dtype == bool:
        raise InputError(
            "The constraint function returns true or false, and either could mean safe. Return how "
            "far each step goes beyond the limit: above 0 is a violation."
        )
