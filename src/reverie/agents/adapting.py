"""The agent that plans, as its user holds it."""

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from reverie.agents import agent_file
from reverie.agents.agent import Agent
from reverie.agents.planning import PlanningPolicy
from reverie.agents.policy import compiled_step, tick
from reverie.arrays import Array, Tree
from reverie.errors import InputError
from reverie.nets import scaling
from reverie.storage import files


class PlanningAgent(Agent):
    """An agent from `mpc` or `famle`. Unless `adapt.mode` is "off", it learns from consecutive
    calls of `act`, and what it has learned survives `reset`.

    Everything is compiled when it is loaded. No later call compiles anything.
    """

    def __init__(self, saved: agent_file.SavedAgent) -> None:
        assert isinstance(saved.brain.policy, PlanningPolicy)
        self._saved, self._policy = saved, saved.brain.policy
        self._memory = saved.brain.start(np.zeros(1, int))
        super().__init__(saved.brain)
        memory, interface = self._memory, saved.brain.interface
        seen, row = interface.observations.blank(), self._transition()
        prior = self._brain.parameters
        jax.block_until_ready(
            [
                compiled_step(self._policy, prior, memory, seen),
                _observed(self._policy, prior, memory, row),
                _predicted(self._policy, prior, memory, row),
                _belief(self._policy, prior, memory),
                _fitted(self._policy, prior, memory) if self._episodic else None,
            ]
        )

    @property
    def _episodic(self) -> bool:
        settings = self._policy.conduct.adapt
        return settings.mode == "episodic" and settings.steps > 0

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. In episodic mode, this is also when the model is fine-tuned."""
        lasting = {key: self._memory[key] for key in ("learned", "goal") if key in self._memory}
        super().reset(seed)
        self._memory |= lasting
        learned = lasting.get("learned")
        if learned and self._episodic and np.asarray(learned["count"]).any():
            self._memory = _fitted(self._policy, self._brain.parameters, self._memory)

    def observe(
        self,
        observation: Any,
        executed_action: Any,
        next_observation: Any,
        reward: float | None = None,
    ) -> None:
        """Learn from this transition, in place of the one that the next `act` would infer.

        Use it when the action was overridden, a tick was dropped, or an episode has ended.
        """
        row = self._transition(observation, executed_action, next_observation)
        if reward is not None:
            if not isinstance(reward, float | int | np.number) or not np.isfinite(reward):
                raise InputError(f"The reward must be a finite number, not {reward!r}.")
            row |= {"reward": np.float32(reward), "rewarded": np.float32(1)}
        self._memory = _observed(self._policy, self._brain.parameters, self._memory, row)
        self._held_for = 0

    def predict(self, observation: Any, action: Any) -> Array:
        """The next observation, flattened, as the model that it now plans with expects it."""
        row = self._transition(observation, action, observation)
        return np.array(_predicted(self._policy, self._brain.parameters, self._memory, row))

    def _transition(self, *parts: Any) -> Tree:
        interface = self._brain.interface
        state = following = interface.observations.blank()["vector"][0]
        action = np.zeros(self._policy.actions.size, np.float32)
        if parts:
            state, following = (
                interface.observations.encode([part])["vector"][0] for part in parts[::2]
            )
            action = interface.actions.encode([parts[1]], "The action")[0]
        unrewarded = {"reward": np.float32(0), "rewarded": np.float32(0)}
        return {"state": state, "action": action, "following": following} | unrewarded

    @property
    def situations(self) -> tuple[str, ...]:
        """The names of the situations that it was trained in."""
        return self._policy.situations

    @property
    def belief(self) -> Array:
        """How well each situation explains the latest transitions. The values sum to 1."""
        return np.array(_belief(self._policy, self._brain.parameters, self._memory), float)

    @property
    def goal(self) -> Array:
        """What the reward function is given. It may be set between any two calls."""
        return np.array(self._memory["goal"])[0]

    @goal.setter
    def goal(self, goal: Any) -> None:
        size = len(self._policy.conduct.reward.goal)
        if self._policy.reward is None or not size:
            raise InputError("This agent has no goal. Load it with a reward and a reward.goal.")
        try:
            values = np.array(goal, np.float32).reshape(1, size)
        except (TypeError, ValueError):
            values = np.full((1, size), np.nan, np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"The goal must be {size} finite numbers, not {goal!r}.")
        self._memory = self._memory | {"goal": values}

    def forget(self) -> None:
        """Drop all that it has learned since it was trained."""
        blank = self._policy.start(np.zeros(1, int))
        self._memory = self._memory | {
            key: blank[key] for key in ("learned", "acted") if key in blank
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an agent file that holds what it has learned, its goal and its settings."""
        conduct = self._policy.conduct
        aim = conduct.reward.model_copy(update={"goal": tuple(self.goal.tolist())})
        brain = replace(
            self._saved.brain,
            policy=replace(self._policy, conduct=conduct.model_copy(update={"reward": aim})),
            learned=jax.tree.map(lambda leaf: np.array(leaf)[0, ...], self._memory.get("learned")),
        )
        with files.reserved(Path(path).expanduser()) as partial:
            files.write_durably(partial, agent_file.pack(replace(self._saved, brain=brain)))


_compiled = functools.partial(jax.jit, static_argnums=0)


def _lane(memory: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf[0], memory)


def _with(memory: Tree, changes: Tree) -> Tree:
    return memory | jax.tree.map(lambda leaf: leaf[None], changes)


@_compiled
def _observed(policy: PlanningPolicy, prior: Tree, memory: Tree, transition: Tree) -> Tree:
    changes = {"action": transition["action"], "acted": np.array(False)}
    if policy.adaptation:
        changes["learned"] = policy.adaptation.record(prior, _lane(memory)["learned"], transition)
    return _with(memory, changes)


@_compiled
def _fitted(policy: PlanningPolicy, prior: Tree, memory: Tree) -> Tree:
    assert policy.adaptation is not None
    lane = _lane(memory)
    key, clock = tick(lane["clock"])
    learned = policy.adaptation.at_once(prior, lane["learned"], key)
    return _with(memory, {"learned": learned, "clock": clock})


@_compiled
def _belief(policy: PlanningPolicy, prior: Tree, memory: Tree) -> jax.Array:
    if policy.adaptation:
        return jax.nn.softmax(policy.adaptation.evidence(_lane(memory)["learned"]))
    return jax.nn.one_hot(prior["situation"], len(policy.situations))


@_compiled
def _predicted(policy: PlanningPolicy, prior: Tree, memory: Tree, row: Tree) -> jax.Array:
    model, scales = policy.model, prior["scales"]
    weights = policy.weights(prior, _lane(memory), prior["situation"])
    inputs = model.examples(scales, row["state"], row["action"], row["state"])["inputs"]
    change = model.expected(model.each(weights["members"]), weights["embedding"], inputs[None])[0]
    return model.moved(row["state"], scaling.restored(scales["change"], change))
