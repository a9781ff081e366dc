"""The agent that plans, as its user holds it."""

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

import jax
import numpy as np

from reverie.agents import agent_file
from reverie.agents.agent import Agent
from reverie.agents.policy import compiled_step, for_each_slot
from reverie.agents.protocols import Adaptive, Transition
from reverie.core.arrays import Array, Tree
from reverie.core.errors import InputError
from reverie.storage import files

_AnyAdaptive = Adaptive[Any, Any]
C = TypeVar("C")


class PlanningAgent(Agent):
    """An agent from `mpc`, `tdmpc` or `famle`. Unless `adapt.mode` is "off", it learns from
    consecutive calls of `act`, and what it has learned survives `reset`.

    Everything is compiled when it is loaded. No later call compiles anything.
    """

    def __init__(self, saved: agent_file.SavedAgent) -> None:
        self._saved, self._policy = saved, cast(_AnyAdaptive, saved.bundle.policy)
        self._carry = saved.bundle.initial_carry(np.zeros(1, int))
        super().__init__(saved.bundle, saved.episodes)
        bundle, row = self._bundle, self._transition(self._history)
        blank = bundle.preprocessor.observations.blank()
        if bundle.preprocessor.masked:
            blank["mask"] = np.ones((1, bundle.preprocessor.actions.layout.size), bool)
        stepped = compiled_step(bundle.policy, bundle.parameters, self._carry, blank)
        called = self._call("record", row), self._call("predict", row), self._call("belief")
        jax.block_until_ready((stepped, called))

    def _call(self, method: str, *arguments: Transition) -> Tree:
        return _on_only_slot(self._policy, method, self._bundle.parameters, self._carry, *arguments)

    def reset(self, seed: int | None = None) -> None:
        """Begin an episode. In episodic mode, this is also when the model is fine-tuned."""
        lasting = {key: self._carry[key] for key in self._policy.LASTING if key in self._carry}
        super().reset(seed)
        self._carry |= lasting
        if self._policy.fits_on_reset:
            self._carry = self._call("fit")

    def observe(
        self,
        observation: object,
        executed_action: object,
        next_observation: object,
        reward: float | None = None,
    ) -> None:
        """Learn from this transition, in place of the one that the next `act` would infer.

        Use it when the action was overridden, a tick was dropped, or an episode has ended.
        """
        row = self._transition(self._history_before, observation, executed_action, next_observation)
        if reward is not None:
            if not isinstance(reward, float | int | np.number) or not np.isfinite(reward):
                raise InputError(f"The reward must be a finite number, not {reward!r}.")
            row["reward"], row["has_reward"] = np.array(reward, np.float32), np.ones((), np.float32)
        self._carry, self._held_for = self._call("record", row), 0
        self.executed(executed_action)

    def predict(self, observation: object, action: object) -> Array:
        """The next observation, flattened, as the model that it now plans with expects it."""
        transition = self._transition(self._history, observation, action, observation)
        observed = self._bundle.preprocessor.observations.observed_size
        return np.array(self._call("predict", transition))[0, :observed]

    def _transition(self, history: Array, *parts: object) -> Transition:
        preprocessor = self._bundle.preprocessor
        observations, actions = preprocessor.observations, preprocessor.actions
        obs = next_obs = observations.blank()["vector"][0]
        action, zero = np.zeros(actions.layout.size, np.float32), np.zeros((), np.float32)
        if parts:
            seen = (observations.encode([part]) for part in parts[::2])
            obs, next_obs = (preprocessor.history.shown(one, history)["vector"][0] for one in seen)
            action = actions.encode([parts[1]], "The action")[0]
        return Transition(obs=obs, action=action, next_obs=next_obs, reward=zero, has_reward=zero)

    @property
    def situations(self) -> tuple[str, ...]:
        """The names of the situations that it was trained in."""
        return self._policy.situations

    @property
    def belief(self) -> Array:
        """How well each situation explains the latest transitions. The values sum to 1."""
        return np.array(self._call("belief"), float)[0]

    @property
    def goal(self) -> Array:
        """What the reward function is given. It may be set between any two calls."""
        return np.array(self._carry["goal"])[0]

    @goal.setter
    def goal(self, goal: object) -> None:
        if not (size := self._policy.goal_size):
            raise InputError("This agent has no goal. Load it with a reward and a reward.goal.")
        try:
            values = np.array(goal, np.float32).reshape(1, size)
        except (TypeError, ValueError):
            values = np.full((1, size), np.nan, np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"The goal must be {size} finite numbers, not {goal!r}.")
        self._carry = self._carry | {"goal": values}

    def forget(self) -> None:
        """Drop all that it has learned since it was trained."""
        self._carry = for_each_slot(self._policy.forget(_only_slot(self._carry)), 1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an agent file that holds what it has learned, its goal and its settings."""
        bundle = self._policy.saved(self._saved.bundle, _only_slot(self._carry))
        with files.reserved(Path(path).expanduser()) as partial:
            files.write_durably(partial, agent_file.pack(replace(self._saved, bundle=bundle)))


def _only_slot(carry: C) -> C:
    """The carry of the only slot, as NumPy arrays."""
    return jax.tree.map(lambda leaf: np.array(leaf)[0, ...], carry)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _on_only_slot(
    policy: _AnyAdaptive, method: str, parameters: object, carry: object, *arguments: Transition
) -> Tree:
    carry = jax.tree.map(lambda leaf: leaf[0], carry)
    result = getattr(policy, method)(parameters, carry, *arguments)
    return jax.tree.map(lambda leaf: leaf[None], result)
