"""Reverie: reinforcement learning with learned models and populations.

The names in `__all__` are public. Everything else in the package is private.
"""

import importlib
from typing import TYPE_CHECKING

from reverie import simulators as _simulators
from reverie.core.errors import InputError, RunError

if TYPE_CHECKING:
    from reverie.agents.agent import Agent
    from reverie.agents.loading import load
    from reverie.agents.model.model import Model
    from reverie.agents.planning_agent import PlanningAgent
    from reverie.evaluation.from_logs import Estimate
    from reverie.evaluation.recording import record
    from reverie.evaluation.scores import Evaluation, evaluate
    from reverie.simulators.aquarium.env import aquarium
    from reverie.training.run import Run, train
    from reverie.training.sweeps.sweep import sweep

__all__ = [
    "Agent",
    "Estimate",
    "Evaluation",
    "InputError",
    "Model",
    "PlanningAgent",
    "Run",
    "RunError",
    "aquarium",
    "evaluate",
    "load",
    "record",
    "sweep",
    "train",
]

# Imported on first use, so that `import reverie` and `reverie --help` do not wait for JAX.
_HOMES = {
    "Agent": "agents.agent",
    "PlanningAgent": "agents.planning_agent",
    "load": "agents.loading",
    "Model": "agents.model.model",
    "aquarium": "simulators.aquarium.env",
    "Evaluation": "evaluation.scores",
    "evaluate": "evaluation.scores",
    "record": "evaluation.recording",
    "Estimate": "evaluation.from_logs",
    "sweep": "training.sweeps.sweep",
    "Run": "training.run",
    "train": "training.run",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'reverie' has no attribute {name!r}")
    return getattr(importlib.import_module(f"reverie.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


_simulators.register()
