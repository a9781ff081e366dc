"""Playing with the user's own policy, or an earlier agent, in place of the one being trained."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from reverie.agents.agent import Agent
from reverie.agents.policy import Brain
from reverie.arrays import Array
from reverie.envs import user_code
from reverie.envs.batch import Batch

Teacher = user_code.Bundle | Brain
"""`file.py:policy`, a function from a raw observation to an action, or an agent's brain."""


def actors(teacher: Teacher, batch: Batch, name: str, seeds: Array) -> list[Callable[[Any], Any]]:
    """One for each lane. It is asked once a decision, whatever its own action repeat."""
    if isinstance(teacher, user_code.Bundle):
        return [teacher.load()] * len(seeds)
    interface = teacher.interface.fitted_to(name, batch)
    interface.action_repeat = 1
    agents = [Agent(replace(teacher, interface=interface)) for _ in seeds]
    for agent, seed in zip(agents, seeds.tolist(), strict=True):
        agent.reset(seed)
    return [agent.act for agent in agents]
