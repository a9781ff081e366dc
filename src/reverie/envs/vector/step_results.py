"""Making sense of what other people's `reset` and `step` return."""

import re
import traceback
from collections.abc import Mapping

import numpy as np

from reverie.core.errors import InputError
from reverie.spaces.actions import EXECUTED

_LARGEST_METRIC = 1e100  # so that sums of any number of them stay finite


def old_interface(name: str) -> InputError:
    return InputError(
        f"{name} does not follow Gymnasium's interface, and looks written for the old Gym. reset "
        "must take seed= and options= and return (observation, info). step must return "
        "(observation, reward, terminated, truncated, info). Change it so, or wrap it in Shimmy's "
        "GymV21CompatibilityV0."
    )


def is_from_old_interface(error: Exception) -> bool:
    """Under a wrapper, it is the wrapper that fails, in calling or in unpacking."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    calls = re.search(r"\.(reset|step)\(", last.line or "")
    symptoms = "values to unpack|cannot unpack|keyword argument '(seed|options)'"
    return bool(calls and re.search(symptoms, str(error)))


def one_number(value: object, what: str, name: str) -> float:
    """Read a reward or a flag, which may be an array with one entry."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        remedy = "Sum it, or weight its parts, in a wrapper." if what == "reward" else ""
        found = f"has shape {array.shape}" if array.size != 1 else f"is {value!r}"
        raise InputError(f"The {what} of {name} {found}, and must be one number. {remedy}".strip())
    return float(array.item())


def metrics_in(info: object) -> dict[str, float]:
    """The flags and numbers in an `info`. Nothing in it can fail a run."""
    metrics: dict[str, float] = {}
    for name, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, int | float) and -_LARGEST_METRIC < value < _LARGEST_METRIC:
            metrics[str(name)] = value if isinstance(value, bool) else float(value)
    metrics.pop(EXECUTED, None)
    return metrics
