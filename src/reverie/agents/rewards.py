"""Reward functions for a planner: (observation, action, next observation, goal), in rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reverie.envs import user_code
from reverie.errors import InputError

Function = Callable[[Any, Any, Any, Any], Any]
Source = user_code.Bundle | Function


def _reach(observation: Any, action: Any, following: Any, goal: Any) -> Any:
    return jnp.exp(-jnp.linalg.norm(following[:, -len(goal) :] - goal, axis=-1))


BUILT_IN: dict[str, Function] = {"reach": _reach}


def apply(source: Source, *arguments: jax.Array) -> jax.Array:
    """Compile the function into the planner if JAX can trace it, and else call it with NumPy."""
    function = source.load() if isinstance(source, user_code.Bundle) else source
    rows = len(arguments[0])
    try:
        return _checked(jnp.asarray(function(*arguments), jnp.float32), rows)
    except InputError:
        raise
    except Exception:  # whatever NumPy raises when it is given a tracer

        def on_host(*values: Any) -> Any:
            return _checked(np.asarray(function(*map(np.array, values)), np.float32), rows)

    try:
        with np.errstate(all="ignore"):
            on_host(*(np.zeros(value.shape, np.float32) for value in arguments))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            "The reward function must take (observation, action, next_observation, goal), the "
            f"first three with a row for each step. It raised {type(error).__name__}: {error}"
        ) from None
    return jax.pure_callback(on_host, jax.ShapeDtypeStruct((rows,), jnp.float32), *arguments)


def check(source: Source, *arguments: Any) -> None:
    jax.eval_shape(lambda *traced: apply(source, *traced), *arguments)


def _checked(rewards: Any, rows: int) -> Any:
    if rewards.shape != (rows,):
        raise InputError(
            f"The reward function must return one number for each of the {rows} rows that it is "
            f"given, not an array of shape {rewards.shape}."
        )
    return rewards
