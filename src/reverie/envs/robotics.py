"""Gymnasium-Robotics 1.4 compares NumPy's integers with MuJoCo's enums, which fails from 4.0."""

import importlib
import sys
from typing import Any


class _WithPlainJointTypes:
    def __init__(self, mujoco: Any) -> None:
        self._mujoco, members = mujoco, mujoco.mjtJoint.__members__
        self.mjtJoint = type("mjtJoint", (), {name: int(one) for name, one in members.items()})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._mujoco, name)


def mend() -> None:
    """Give its helpers integers. MuJoCo itself stays as it is."""
    if "gymnasium_robotics" not in sys.modules:
        return
    helpers: Any = importlib.import_module("gymnasium_robotics.utils.mujoco_utils")
    if not isinstance(helpers.mujoco, _WithPlainJointTypes):
        helpers.mujoco = _WithPlainJointTypes(helpers.mujoco)
