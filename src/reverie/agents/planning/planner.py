"""Model-predictive control: searching a given model for the best actions, from one observation."""

from dataclasses import dataclass
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.planning import rewards
from reverie.agents.planning.settings import MPCSettings
from reverie.arrays import Array
from reverie.envs.actions import ActionLayout, Bounds
from reverie.models.ensemble import EnsembleModel, EnsembleWeights, Rollouts
from reverie.models.world_model import ModelState
from reverie.nets.distributions import with_choices_made
from reverie.nets.dynamics import Examples
from reverie.nets.normalisation import restored
from reverie.nets.types import Tensor
from reverie.search import planners


class PlannerCarry(TypedDict):
    warm: Tensor  # the plans that the next search starts from
    goal: Tensor
    action: Tensor  # the latest


@dataclass(frozen=True)
class Planner:
    model: EnsembleModel
    actions: ActionLayout
    bounds: Bounds
    settings: MPCSettings
    reward: rewards.Source | None  # in place of the learned one

    def initial_carry(self) -> PlannerCarry:
        return {
            "warm": planners.cold_start(self.settings.planner, self.actions.size),
            "goal": np.array(self.settings.reward.goal, np.float32),
            "action": np.clip(self._normalised((0,), 0), *self._limits()[:2]),
        }

    def plan(
        self, weights: EnsembleWeights, carry: PlannerCarry, obs: jax.Array, keys: jax.Array
    ) -> PlannerCarry:
        """`keys` are two: for the plans, and for the model's noise."""
        problem = planners.Problem(
            lambda plans: self._returns(weights, obs, carry["goal"], plans, keys[1]),
            lambda plans: self._feasible(plans, carry["action"]),
            self._regulated(weights, obs),
        )
        warm = jnp.asarray(carry["warm"])
        first, warm = planners.plan(self.settings.planner, problem, warm, keys[0])
        return {"warm": warm, "goal": carry["goal"], "action": self._vectors(first[None])[0]}

    def _regulated(self, weights: EnsembleWeights, obs: jax.Array) -> jax.Array | None:
        regulator, settings = weights.scales["regulator"], self.settings.planner
        if not settings.regulator or self.actions.kind != "range":
            return None
        low, high, _ = self._limits()

        def advance(now: ModelState, _: None) -> tuple[ModelState, jax.Array]:
            offset = self.model.net.change(regulator["state"], now["latents"])
            action = jnp.clip(regulator["action"] + offset @ regulator["gain"], low, high)
            return self.model.imagine(weights, now, action).state, action[0]

        first = self.model.observe(weights, {"vector": obs[None]})
        return jax.lax.scan(advance, first, length=settings.horizon)[1]

    def _returns(
        self,
        weights: EnsembleWeights,
        obs: jax.Array,
        goal: Tensor,
        plans: jax.Array,
        key: jax.Array,
    ) -> jax.Array:
        settings, (count, horizon, _) = self.settings.planner, plans.shape
        actions = self._vectors(plans.swapaxes(0, 1).reshape(horizon * count, -1))
        actions = actions.reshape(horizon, count, -1)
        steps = self.model.rollouts(weights, obs, actions, settings.particles, key)
        reward, continues = (
            part.reshape(horizon, -1) for part in self._scored(weights, steps, goal)
        )
        discounts = jnp.vstack([jnp.ones_like(continues[:1]), settings.discount * continues[:-1]])
        returns = (jnp.cumprod(discounts, axis=0) * reward).sum(axis=0)
        return returns.reshape(-1, count).mean(axis=0)

    def _scored(
        self, weights: EnsembleWeights, steps: Rollouts, goal: Tensor
    ) -> tuple[jax.Array, jax.Array]:
        """Each imagined step's reward, and the chance that the episode outlasts it."""
        settings, net, (network, scales) = self.settings.planner, self.model.net, weights

        def learned(examples: Examples) -> tuple[jax.Array, jax.Array]:
            reward, ending = net.reward_and_ending(network["reward_head"], examples)
            deviation = jnp.square(examples["inputs"][:, : -net.actions]).mean(axis=1)
            safe = jax.nn.sigmoid(-ending) * jnp.exp(-settings.ood_penalty * deviation)
            return restored(scales["reward"], reward), jnp.where(scales["ends"], safe, 1)

        if self.reward is None:
            reward, continues = learned(steps)
        else:
            obs, action, next_obs = steps["obs"], steps["action"], steps["next_obs"]
            reward = rewards.apply(self.reward, obs, self.in_units(action), next_obs, goal)
            # Where nothing ends, the head is not run, and the rollout keeps nothing for it.
            continues = jax.lax.cond(
                scales["ends"] > 0,
                lambda: learned(net.examples(scales, obs, action, next_obs))[1],
                lambda: jnp.ones_like(reward),
            )
        if settings.effort:
            reward -= settings.effort * jnp.square(steps["action"]).mean(axis=1)
        return reward, continues

    def _vectors(self, rows: jax.Array) -> jax.Array:
        """A discrete action is planned as a score for each choice."""
        return with_choices_made(self.actions, rows)

    def in_units(self, vectors: Tensor) -> jax.Array:
        low, high = np.array(self.bounds, np.float32)
        return low + (vectors + 1) * (high - low) / 2

    def _normalised(self, values: tuple[float, ...], default: float) -> Array:
        low, high = np.array(self.bounds)
        if not values:
            return np.full(len(low), default, np.float32)
        return (2 * (values - low) / np.maximum(high - low, 1e-30) - 1).astype(np.float32)

    def _limits(self) -> tuple[Array, Array, Array | None]:
        limits, (low, high) = self.settings.limits, np.array(self.bounds)
        rate = 2 * np.array(limits.rate) / np.maximum(high - low, 1e-30) if limits.rate else None
        return (
            self._normalised(limits.low, -1).clip(-1, 1),
            self._normalised(limits.high, 1).clip(-1, 1),
            rate,
        )

    def _feasible(self, plans: jax.Array, previous: Tensor) -> jax.Array:
        low, high, rate = self._limits()
        if rate is None:
            return jnp.clip(plans, low, high)

        def follow(before: jax.Array, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
            action = jnp.clip(jnp.clip(wanted, before - rate, before + rate), low, high)
            return action, action

        first = jnp.broadcast_to(previous, plans[:, 0].shape)
        return jax.lax.scan(follow, first, plans.swapaxes(0, 1))[1].swapaxes(0, 1)
