"""Getting a rendered frame out of an environment, also on a machine with no display."""

import ctypes.util
import logging
import os
import sys
import warnings
from typing import Any

import numpy as np

from reverie.arrays import Array

log = logging.getLogger(__name__)


def picture_of(env: Any) -> Array | None:
    """What the environment renders now, if that is an RGB image."""
    is_mujoco = hasattr(env.unwrapped, "mujoco_renderer")
    if is_mujoco:
        _choose_opengl()
    try:
        with warnings.catch_warnings(action="ignore"):
            frame = np.asarray(env.render())
    except NotImplementedError:
        return None
    except Exception as error:
        if not is_mujoco:
            raise
        log.warning(
            "MuJoCo cannot draw here (%s). With no display it needs OSMesa or EGL. On Debian or "
            "Ubuntu, run: apt-get install libosmesa6",
            type(error).__name__,
        )
        return None
    return frame.astype(np.uint8, copy=False) if frame.ndim == 3 and frame.shape[2] == 3 else None


def _choose_opengl() -> None:
    """Gymnasium would take GLFW, which opens without a display and then cannot draw."""
    if sys.platform == "linux" and not os.environ.keys() & {"MUJOCO_GL", "DISPLAY"}:
        os.environ["MUJOCO_GL"] = "osmesa" if ctypes.util.find_library("OSMesa") else "egl"
