"""One player's episode inside a model, and the real one that takes the same actions."""

import functools
from typing import Any, Literal

import jax
import numpy as np

from reverie.agents.agent_file import SavedAgent
from reverie.agents.model import compiled, dream_env
from reverie.agents.model.world_model import ModelState
from reverie.agents.policy import compiled_step
from reverie.agents.protocols import ActsInModel, HasModel, model_weights
from reverie.core import seeds
from reverie.core.arrays import Array, Columns, Tree
from reverie.core.errors import InputError
from reverie.play.real_game import RealGame

SAMPLES, HORIZON = 12, 20  # of the futures that are plotted


class DreamingAgent:
    """An agent and its model, which all players share."""

    def __init__(self, saved: SavedAgent) -> None:
        policy, weights = saved.bundle.policy, model_weights(saved.bundle)
        if weights is None or not isinstance(policy, HasModel):
            raise InputError(
                "This agent has no learned model, so it has no dream to play in. Those of dreamer, "
                "mpc, tdmpc and famle have one, as have those of world-model and dream once they "
                "reach their controller stage. Try: reverie play zoo:doom-dreamer"
            )
        self.bundle, self.preprocessor = saved.bundle, saved.bundle.preprocessor
        self.model = policy.world_model
        self.weights, self._parameters = jax.device_put((weights, saved.bundle.parameters))
        self.most_steps = -(-saved.episodes.step_limit // self.preprocessor.action_repeat)
        self.starts = saved.episodes.starts or dream_env.average_observation(
            self.model, self.weights, self.preprocessor.observations
        )
        self._act = jax.jit(policy.act_in_model) if isinstance(policy, ActsInModel) else None

    def first_state(self, row: int = 0) -> ModelState:
        return self.observe({key: rows[row : row + 1] for key, rows in self.starts.items()})

    @functools.cached_property
    def is_stochastic(self) -> bool:
        """Whether a temperature changes anything."""
        state, draws = self.first_state(), np.arange(SAMPLES, dtype=np.uint32)[:, None]
        action = np.zeros((1, self.preprocessor.actions.layout.size), np.float32)
        drawn = [
            compiled.imagine(self.model, self.weights, state, action, draw, 0, 2.0)
            for draw in draws
        ]
        return bool(np.ptp([step.state["latents"] for step in drawn], axis=0).any())

    def observe(self, seen: Columns, *before: Any) -> ModelState:
        return compiled.observe(self.model, self.weights, seen, *before)

    def decode(self, state: ModelState) -> Columns:
        return jax.device_get(dict(compiled.decode(self.model, self.weights, state)))

    def act(self, state: ModelState, carry: Tree) -> tuple[Array, Tree]:
        """A planner has a carry, which begins as None."""
        if self._act:
            return np.asarray(self._act(self._parameters, state))[0], None
        carry = carry or self.bundle.initial_carry(np.zeros(1, int))
        step = compiled_step(self.bundle.policy, self._parameters, carry, self.decode(state))
        return np.asarray(step[0])[0], step[1]


class DreamEpisode:
    def __init__(self, agent: DreamingAgent, real: RealGame | None) -> None:
        self.agent, self.real, self._random = agent, real, np.random.default_rng()
        self.restart()

    def restart(self) -> None:
        if self.real:
            self.real.begin(int(self._random.integers(seeds.SELECTION.start)))
            self._real_state = self.agent.observe(self.real.seen)
        else:
            row = self._random.integers(len(next(iter(self.agent.starts.values()))))
            self._real_state = self.agent.first_state(int(row))
        self.action: Array | None = None
        self._real_steps = 0
        self._take(self._real_state)

    def return_to_reality(self) -> None:
        """The model has watched the real game all along, so its memory comes back too."""
        if self.real and not self.real.ended:
            self._take(self._real_state)

    def _take(self, state: ModelState) -> None:
        self.state, self.steps, self._carry = state, self._real_steps, None
        self.score, self.reward, self.ending = self.real.score if self.real else 0.0, 0.0, 0.0
        self.ended = False
        self.origin: Literal["observed", "imagined", "edited"] = "observed"

    def step(self, action: Array | None, temperature: float) -> None:
        """If no action is given, the agent chooses one from the dream."""
        if self.ended:
            return
        agent, real = self.agent, self.real
        if action is None:
            action, self._carry = agent.act(self.state, self._carry)
        else:
            self._carry = None
        if real and not real.ended:
            real.step(action := real.allowed(action))
            self._real_steps += 1
            if not real.ended:  # an episode's last observation may be blank
                self._real_state = agent.observe(real.seen, self._real_state, action[None])
        draw = self._random.integers(2**32, size=1, dtype=np.uint32)
        self.state, reward, continues = compiled.imagine(
            agent.model, agent.weights, self.state, action[None], draw, 0, temperature
        )
        self.action, self.steps, self.origin = action, self.steps + 1, "imagined"
        self.reward, self.ending = np.asarray(reward).item(), 1 - np.asarray(continues).item()
        self.score += self.reward
        self.ended = self._random.random() < self.ending or self.steps >= agent.most_steps

    def set_latents(self, latents: Array) -> None:
        self.state, self._carry = {**self.state, "latents": latents[None]}, None
        self.origin = "edited"

    def futures(self, action: Array, temperature: float) -> Array:
        """The numbers, and then the reward, if that action is held: (horizon, samples, ...)."""
        agent, draws = self.agent, np.arange(SAMPLES, dtype=np.uint32)
        plans = np.tile(action, (HORIZON, SAMPLES, 1))
        seen, rewards, _ = compiled.rollout(
            agent.model, agent.weights, self.state, plans, draws, temperature
        )
        return np.concatenate([seen["vector"], np.asarray(rewards)[..., None]], axis=-1)
