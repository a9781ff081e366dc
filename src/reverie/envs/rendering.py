"""Getting a rendered frame out of an environment, also on a machine with no display."""

import ctypes.util
import functools
import os
import re
import sys
import warnings

import numpy as np

from reverie.core.arrays import Array, Env
from reverie.core.errors import InputError


class NoPicture(InputError):
    """The environment does not render an image. The message says why."""


@functools.cache
def choose_opengl() -> None:
    """Call this before MuJoCo is imported. Its own choice, GLFW, needs a display."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY"))):
        for backend, library in ("osmesa", "OSMesa"), ("egl", "EGL"):
            if ctypes.util.find_library(library):
                os.environ["MUJOCO_GL"] = backend
                return


def fps_of(env: Env) -> float:
    """Its frames a second, or 0 if it gives none. A home-made team may have no metadata at all."""
    return getattr(env, "metadata", {}).get("render_fps") or 0


def picture_of(env: Env) -> Array:
    """What the environment renders now, as RGB bytes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            frame: object = env.render()
    except NotImplementedError:
        frame = None
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        remedy = "It must take no arguments, and return an image."
        if "mujoco" in sys.modules and re.search("(?i)opengl|glfw|egl|osmesa|gladload", reason):
            remedy = "With no display, MuJoCo needs OSMesa or EGL: apt-get install libosmesa6"
        raise NoPicture(f"Its render() raised {reason.rstrip('.')}. {remedy}") from None
    if frame is None:
        raise NoPicture('It has no render_mode="rgb_array". Add one that returns an image.')
    is_video = isinstance(frame, list) and np.ndim(frame) == 4
    return _as_rgb(np.asarray(frame)[-1] if is_video else np.asarray(frame))


def _as_rgb(frame: Array) -> Array:
    if frame.ndim == 2:
        frame = frame[..., None]
    elif frame.ndim == 3 and frame.shape[0] in (1, 3, 4) and frame.shape[2] > 4:
        frame = np.moveaxis(frame, 0, -1)
    has_shape = frame.ndim == 3 and frame.shape[2] in (1, 3, 4) and frame.size
    if not has_shape or frame.dtype.kind not in "biuf":
        raise NoPicture(
            f"Its render() returns {frame.dtype} with shape {frame.shape}. It must return an image "
            "of shape (height, width, 3)."
        )
    frame = frame[..., :3] if frame.shape[2] > 1 else frame.repeat(3, axis=2)
    if frame.dtype == np.uint8:
        return frame
    values: Array = np.nan_to_num(frame.astype(np.float32))
    if frame.dtype.kind in "bf" and np.abs(values).max() < 1.5:
        values = 255 * ((values + 1) / 2 if values.min() < -0.25 else values)
    elif frame.dtype == np.uint16 and values.max() > 255:
        values = values / 257
    return np.rint(values.clip(0, 255)).astype(np.uint8)
