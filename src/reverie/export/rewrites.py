"""Primitives that ONNX has no operator for, as JAX functions of those that it has."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun


def simpler(eqn: Any) -> Callable[..., Any] | None:
    """A function from the equation's inputs to its outputs, if it needs rewriting."""
    params = eqn.params
    match eqn.primitive.name:
        case "ne":
            return lambda first, second: ~(first == second)
        case "is_finite":
            return lambda values: jnp.abs(values) < np.inf
        case "clamp":
            return lambda low, values, high: jnp.clip(values, low, high)
        case "log1p":
            return lambda values: jnp.log(1 + values)
        case "expm1":
            return lambda values: jnp.exp(values) - 1
        case "erfc":
            return lambda values: 1 - lax.erf(values)
        case "atan2":
            return _angle
        case "round" if params["rounding_method"] == lax.RoundingMethod.AWAY_FROM_ZERO:
            return lambda values: jnp.sign(values) * jnp.floor(jnp.abs(values) + 0.5)
        case "select_n" if eqn.invars[0].aval.dtype != bool or eqn.outvars[0].aval.dtype == bool:
            return _selected
        case "scan":
            return functools.partial(_scan, eqn)
        case "while" if params["cond_jaxpr"].out_avals[0].ndim:
            return functools.partial(_while_any, eqn)
    return None


def _angle(y: jax.Array, x: jax.Array) -> jax.Array:
    beyond = jnp.where(y < 0, -math.pi, math.pi)
    return jnp.arctan(y / jnp.where(x == 0, 1e-30, x)) + jnp.where(x < 0, beyond, 0)


def _selected(which: jax.Array, *cases: jax.Array) -> jax.Array:
    """`select_n` as a chain of choices between two arrays of numbers."""
    chosen, *others = (case.astype(np.int32) if case.dtype == bool else case for case in cases)
    for number, case in enumerate(others, 1):
        chosen = jnp.where(which.astype(np.int32) == number, case, chosen)
    return chosen.astype(cases[0].dtype)


def _scan(eqn: Any, *values: jax.Array) -> list[jax.Array]:
    """`scan` as a `while_loop`. What is scanned or stacked has an axis more than in the body."""
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    results = [var.aval for var in eqn.outvars]
    fixed, kept = (
        sum(outer.ndim == inner.ndim for outer, inner in zip(*pair, strict=True))
        for pair in ((values, body.in_avals), (results, body.out_avals))
    )

    def turn(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        number, carry, stacks = state[0], state[1 : 1 + kept], state[1 + kept :]
        at = length - 1 - number if eqn.params["reverse"] else number
        rows = (stack[at] for stack in values[fixed:])
        found = jaxpr_as_fun(body)(*values[: fixed - kept], *carry, *rows)
        filled = (stack.at[at].set(row) for stack, row in zip(stacks, found[kept:], strict=True))
        return number + 1, *found[:kept], *filled

    stacks = (jnp.zeros(aval.shape, aval.dtype) for aval in results[kept:])
    first = (jnp.int32(0), *values[fixed - kept : fixed], *stacks)
    last = lax.while_loop(lambda state: state[0] < length, turn, first) if length else first
    return list(last[1:])


def _while_any(eqn: Any, *values: jax.Array) -> list[jax.Array]:
    """Under `vmap` the condition has an entry for each row, and a row that has ended waits."""
    params, count = eqn.params, len(eqn.outvars)
    for_test, for_body = values[: params["cond_nconsts"]], values[params["cond_nconsts"] : -count]

    def going(carry: list[jax.Array]) -> jax.Array:
        return jaxpr_as_fun(params["cond_jaxpr"])(*for_test, *carry)[0]

    def turn(carry: list[jax.Array]) -> list[jax.Array]:
        rows, after = going(carry), jaxpr_as_fun(params["body_jaxpr"])(*for_body, *carry)
        return [jnp.where(rows.T, new.T, old.T).T for new, old in zip(after, carry, strict=True)]

    return lax.while_loop(lambda carry: going(carry).any(), turn, list(values[-count:]))


def places(eqn: Any, array: jax.Array, *rest: jax.Array) -> jax.Array:
    """Where in the flattened array an equation reads or writes each of its numbers.

    An index that is out of range is clamped. If the equation fills in for it or drops it, its place
    is just past the end.
    """
    name, params, axes = eqn.primitive.name, eqn.params, tuple(range(array.ndim))
    if name in ("dynamic_slice", "dynamic_update_slice"):
        sizes = params["slice_sizes"] if name == "dynamic_slice" else rest[0].shape
        starts = jnp.stack(rest[-array.ndim :])
        return _gathered(array.shape, starts, lax.GatherDimensionNumbers(axes, (), axes), sizes)
    numbers = params["dimension_numbers"]
    if name == "gather":
        fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
        return _gathered(array.shape, rest[0], numbers, params["slice_sizes"], fills)
    windows = (rest[1].shape[axis] for axis in numbers.update_window_dims)
    single = numbers.inserted_window_dims + numbers.operand_batching_dims
    sizes = tuple(1 if axis in single else next(windows) for axis in axes)
    drops = params["mode"] != lax.GatherScatterMode.CLIP
    return _gathered(array.shape, rest[0], lax.GatherDimensionNumbers(*numbers), sizes, drops)


def _gathered(
    shape: Sequence[int],
    indices: jax.Array,
    numbers: lax.GatherDimensionNumbers,
    sizes: Sequence[int],
    marks_outside: bool = False,
) -> jax.Array:
    size, indexed = math.prod(shape), list(numbers.start_index_map)
    every, zeros = np.arange(size, dtype=np.int32).reshape(shape), np.zeros(indices.shape, np.int32)
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in indexed], np.int32)
    indices = indices.astype(np.int32)
    inside = jnp.clip(indices, 0, np.subtract(shape, sizes)[indexed])
    shifts = jnp.expand_dims((inside * strides).sum(axis=-1), numbers.offset_dims)
    found = lax.gather(every, zeros, numbers, tuple(sizes)) + shifts
    if not marks_outside:
        return found
    fits = jnp.expand_dims((inside == indices).all(axis=-1), numbers.offset_dims)
    return jnp.where(fits, found, size)
