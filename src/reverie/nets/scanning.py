"""Many updates in few compiled calls, between which their state stays on its device."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import jax
import numpy as np

from reverie.runtime import resident, stopping

Static = TypeVar("Static", bound=Hashable)
Fixed = TypeVar("Fixed")
State = TypeVar("State")
Batch = TypeVar("Batch")
Output = TypeVar("Output")

_IN_A_CALL = 8


def scanned(
    update: Callable[[Static, Fixed, State, Batch], tuple[State, Output]],
    static: Static,
    fixed: Fixed,
    state: State,
    batches: Iterable[Batch],
    count: int,
) -> tuple[State, Output]:
    """The state after `count` batches, and the updates' outputs, stacked in NumPy's arrays.

    Compiled code is cached by `update` and `static`. A GPU works on one call while the batches of
    the next are made.
    """
    each, remaining = max(n for n in range(1, _IN_A_CALL + 1) if count % n == 0), iter(batches)
    fixed, state = jax.device_put(resident.placed((fixed, state)))
    outputs: list[Output] = []
    for _ in range(count // each):
        stopping.check()
        group = jax.tree.map(lambda *rows: np.array(rows), *itertools.islice(remaining, each))
        outputs[-1:] = jax.device_get(outputs[-1:])
        state, output = _scan(update, static, fixed, state, group)
        outputs.append(output)
    return state, jax.tree.map(lambda *parts: np.concatenate(parts), *outputs)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scan(
    update: Callable[[Static, Fixed, State, Batch], tuple[State, Output]],
    static: Static,
    fixed: Fixed,
    state: State,
    group: Batch,
) -> tuple[State, Output]:
    return jax.lax.scan(functools.partial(update, static, fixed), state, group)
