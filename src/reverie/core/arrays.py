"""Names for the kinds of data that pass between the layers."""

from typing import Any

import gymnasium
from gymnasium import Space
from numpy.typing import NDArray

Array = NDArray[Any]

Columns = dict[str, Array]
"""Arrays with the same rows, by name."""

Tree = Any
"""Nested dicts and lists whose leaves are arrays or JSON values. All stored state is one.

This is for code that moves any tree. Code that looks inside one gives it a `TypedDict`.
"""


AnySpace = Space[Any]


Env = gymnasium.Env[Any, Any]
