"""Reverie trains control agents that learn a model of their world.

The names in `__all__` are public. Everything else in the package is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from reverie import envs as _envs
from reverie.errors import InputError, RunError

if TYPE_CHECKING:
    from reverie.agents.adapting import PlanningAgent
    from reverie.agents.agent import Agent
    from reverie.agents.loading import load
    from reverie.envs.aquarium.env import aquarium
    from reverie.reporting.evaluation import Evaluation, evaluate
    from reverie.training.run import Run, train

__all__ = [
    "Agent",
    "Evaluation",
    "InputError",
    "PlanningAgent",
    "Run",
    "RunError",
    "aquarium",
    "evaluate",
    "load",
    "train",
]

# Imported on first use, so that `import reverie` and `reverie --help` do not wait for JAX.
_HOMES = {
    "Agent": "agents.agent",
    "PlanningAgent": "agents.adapting",
    "load": "agents.loading",
    "aquarium": "envs.aquarium.env",
    "Evaluation": "reporting.evaluation",
    "evaluate": "reporting.evaluation",
    "Run": "training.run",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'reverie' has no attribute {name!r}")
    return getattr(importlib.import_module(f"reverie.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


_envs.register()
