"""Names for the kinds of data that pass between the layers."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tree = Any
"""Nested dicts and lists whose leaves are arrays or JSON values. All stored state is one."""
