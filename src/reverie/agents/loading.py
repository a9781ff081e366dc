"""`reverie.load`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from reverie.agents import rewards, tuning
from reverie.agents.adapting import PlanningAgent
from reverie.agents.agent import Agent
from reverie.agents.agent_file import SavedAgent
from reverie.agents.planning import PlanningPolicy


def load(
    agent: str | os.PathLike[str],
    *,
    deterministic: bool | None = None,
    reward: rewards.Function | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Agent:
    """Load a run's best agent, `DIR@last`, `DIR@ITERATION`, an agent file or `zoo:NAME`.

    It acts as it did when it was scored, unless `deterministic` says otherwise. Loading runs no
    code from the file, and imports nothing that the file names.

    An agent from `mpc` or `famle` is a `PlanningAgent`. It also takes a `reward` function, and
    `settings` with the keys of the tables `planner`, `reward`, `limits` and `adapt`.
    """
    saved = tuning.open_agent(agent, settings, reward)
    if deterministic is not None:
        policy = saved.brain.policy.with_determinism(deterministic)
        saved = replace(saved, brain=replace(saved.brain, policy=policy))
    return embodied(saved)


def embodied(saved: SavedAgent) -> Agent:
    plans = isinstance(saved.brain.policy, PlanningPolicy)
    return PlanningAgent(saved) if plans else Agent(saved.brain)
