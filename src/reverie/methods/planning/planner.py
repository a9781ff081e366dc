"""Model-predictive control: searching a given model for the best actions, from one observation."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model.world_model import Imagined, ModelState
from reverie.methods.planning import search, step_functions
from reverie.methods.planning.dynamics.ensemble import EnsembleModel, EnsembleWeights, Rollouts
from reverie.methods.planning.dynamics.networks import Examples
from reverie.methods.planning.dynamics.support import Support, distance_beyond, logged_action
from reverie.methods.planning.settings import MPCSettings
from reverie.methods.planning.step_functions import Source
from reverie.methods.sac.policy import Behaviour, Guide, actor_action, guided_action, state_value
from reverie.nets.distributions import with_choices_made
from reverie.nets.types import Tensor
from reverie.spaces.action_limits import ActionLimits
from reverie.spaces.actions import ActionLayout, Bounds

_VIOLATING = -1e15  # times its excess, the score of a plan that breaks the constraint
_LEAST_EXCESS = 1e-8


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
    reward: Source | None  # in place of the learned one
    constraint: Source | None = None
    offset: tuple[float, ...] = ()  # what observations lack of the numbers that those two take

    @property
    def limits(self) -> ActionLimits:
        return ActionLimits(self.bounds, self.settings.limits)

    def initial_carry(self) -> PlannerCarry:
        return {
            "warm": search.cold_start(self.settings.planner, self.actions.size),
            "goal": np.array(self.settings.reward.goal, np.float32),
            "action": self.limits.at_rest,
        }

    def plan(
        self,
        weights: EnsembleWeights,
        carry: PlannerCarry,
        obs: jax.Array,
        keys: jax.Array,
        behaviour: Behaviour | None = None,
        explores: bool = False,
        mask: Tensor | None = None,
        support: Support | None = None,
        guide: Guide | None = None,
        searches: bool = True,
    ) -> PlannerCarry:
        """Choose the next action. One of `keys` draws the plans, and one the model's noise.

        With a `behaviour`, plans are drawn around its policy's, and exploring adds its noise.
        The `mask` holds for the first decision of a plan, as the later ones' are unknown.
        With the `support` of some logs, what they did is the plan to beat. So is a `guide`'s.
        """

        def feasible(plans: jax.Array) -> jax.Array:
            plans = self._within_limits(plans, carry["action"])
            return plans if mask is None else plans.at[:, 0].set(jnp.where(mask, plans[:, 0], -2))

        def returns(plans: jax.Array) -> jax.Array:
            return self.returns(weights, obs, plans, keys[1], behaviour, support)

        warm = jnp.asarray(carry["warm"])
        if guide := behaviour or guide:
            hint = self._followed(
                weights, obs, functools.partial(guided_action, self.actions, guide)
            )
            warm = warm.at[0].set(hint)
        to_beat = hint if guide else self._hint(weights, obs, support, returns)

        def near(plans: jax.Array) -> jax.Array:
            reach = guide.get("reach") if guide else None
            return feasible(plans if reach is None else plans.clip(hint - reach, hint + reach))

        first = near(warm[:1])[0, 0]
        if searches and self.settings.planner.kind != "policy":
            problem = search.Problem(returns, near, to_beat)
            first, warm = search.plan(self.settings.planner, problem, warm, keys[0])
        if behaviour and explores:
            noise = jax.random.normal(jax.random.fold_in(keys[0], 1), first.shape)
            noisy = first + (actor_action(behaviour, obs[None], noise)[0] - hint[0])
            plan = feasible(jnp.vstack([noisy, warm[0, :-1]])[None])
            is_safe = self.constraint is None or returns(plan)[0] > _VIOLATING * _LEAST_EXCESS
            first = jnp.where(is_safe, plan[0, 0], first)
        return {"warm": warm, "goal": carry["goal"], "action": self._vectors(first[None])[0]}

    def _within_limits(self, plans: jax.Array, previous: Tensor) -> jax.Array:
        limits = self.limits
        if not limits.settings.rate:
            return limits.nearest(plans, previous, jnp)

        def follow(before: jax.Array, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
            action = limits.nearest(wanted, before, jnp)
            return action, action

        first = jnp.broadcast_to(previous, plans[:, 0].shape)
        return jax.lax.scan(follow, first, plans.swapaxes(0, 1))[1].swapaxes(0, 1)

    def _hint(
        self,
        weights: EnsembleWeights,
        obs: jax.Array,
        support: Support | None,
        returns: Callable[[jax.Array], jax.Array],
    ) -> jax.Array | None:
        """Return the better plan of two controllers, as far as they apply: one that imitates the
        logs, and the regulator."""
        net, regulator, hints = self.model.net, weights.scales["regulator"], []

        def steer(now: Tensor) -> Tensor:
            return regulator["action"] + net.difference(regulator["state"], now) @ regulator["gain"]

        def imitate(logs: Support, now: Tensor) -> Tensor:
            return self._vectors(logged_action(logs, net, weights.scales, now))

        if support is not None:
            hints.append(self._followed(weights, obs, lambda now: imitate(support, now)))
        if self.settings.planner.regulator and self.actions.kind == "range":
            hints.append(self._followed(weights, obs, steer))
        if len(hints) < 2:
            return hints[0] if hints else None
        return jnp.stack(hints)[returns(jnp.stack(hints)).argmax()]

    def _followed(
        self, weights: EnsembleWeights, obs: jax.Array, controller: Callable[[Tensor], Tensor]
    ) -> jax.Array:
        """Return the plan that a controller carries out in the model."""

        def advance(now: ModelState, _: None) -> tuple[ModelState, jax.Array]:
            action = jnp.clip(controller(now["latents"]), self.limits.low, self.limits.high)
            return self.model.imagine(weights, now, self._vectors(action)).state, action[0]

        first = self.model.observe(weights, {"vector": obs[None]})
        return jax.lax.scan(advance, first, length=self.settings.planner.horizon)[1]

    def returns(
        self,
        weights: EnsembleWeights,
        obs: jax.Array,
        plans: jax.Array,
        key: jax.Array,
        behaviour: Behaviour | None = None,
        support: Support | None = None,
    ) -> jax.Array:
        """Score plans of the shape (count, horizon, actions).

        A plan that breaks the constraint ranks below all that keep it, by how far it does.
        """
        settings, (count, horizon, _) = self.settings.planner, plans.shape
        actions = self._vectors(plans.swapaxes(0, 1).reshape(horizon * count, -1))
        actions = actions.reshape(horizon, count, -1)
        steps = self.model.rollouts(weights, obs, actions, settings.particles, key)
        scores = self._scored(weights, steps)
        rewards, continues, strangeness = (part.reshape(horizon, -1) for part in scores)
        if support is not None:
            rewards, continues = self._distrusted(weights, support, steps, rewards, continues)
        discount = settings.discount * (behaviour["discount"] if behaviour else 1)
        if behaviour and self.reward is None:  # its value is that of the environment's reward
            last = steps["next_obs"][-rewards.shape[1] :]
            rewards = jnp.vstack([rewards, state_value(behaviour, last)])

        def so_far(factors: Tensor) -> jax.Array:
            before = jnp.vstack([jnp.ones_like(factors[:1]), factors])
            return jnp.cumprod(before[: len(rewards)], axis=0)

        if settings.ood_penalty:
            trust = so_far(jnp.exp(-settings.ood_penalty * strangeness))
            rewards -= (1 - trust) * jnp.abs(rewards)
        returns = (so_far(discount * continues) * rewards).sum(axis=0)
        returns = returns.reshape(-1, count).mean(axis=0)
        if self.constraint is None:
            return returns
        beyond = self.beyond(steps["obs"], steps["action"], steps["next_obs"], weights.goal)
        beyond = jnp.maximum(beyond + self.settings.constraint.margin, 0)
        excess = beyond.reshape(-1, count).mean(axis=0)
        return jnp.where(excess <= 0, returns, _VIOLATING * excess.clip(_LEAST_EXCESS, 1e12))

    def _distrusted(
        self,
        weights: EnsembleWeights,
        support: Support,
        steps: Rollouts,
        rewards: jax.Array,
        continues: jax.Array,
    ) -> tuple[jax.Array, jax.Array]:
        """Once a plan has left the logs, it earns less than their worst step, and the further the
        less. Nor can it escape that by ending the episode."""
        net, scales = self.model.net, weights.scales
        logged = support["obs"], support["action"], support["next_obs"]
        obs, action, after = map(jnp.asarray, logged)
        examples = net.examples(scales, obs, action, after)
        known = Rollouts(**examples, obs=obs, action=action, next_obs=after)
        paid = jnp.nan_to_num(self._scored(weights, known)[0])
        worst = jnp.where(scales["ends"], jnp.minimum(paid.min(), 0), paid.min())
        span = jnp.maximum(paid.max() - worst, 1e-3 * jnp.abs(worst) + 1e-12)
        excess = distance_beyond(support, net, scales, steps["inputs"]).reshape(rewards.shape)
        excess *= self.settings.planner.pessimism
        trust = jnp.exp(-jnp.cumsum(jnp.square(excess), axis=0))
        rewards -= (1 - trust) * jnp.maximum(rewards - worst, 0) + span * excess
        return rewards, 1 - trust * (1 - continues)

    def beyond(self, obs: Tensor, action: Tensor, next_obs: Tensor, goal: Tensor) -> jax.Array:
        """Return how far each step goes beyond the constraint."""
        assert self.constraint is not None
        step = self._in_units(obs, action, next_obs)
        return step_functions.apply("constraint", self.constraint, *step, goal)

    def paid(self, obs: Tensor, action: Tensor, next_obs: Tensor, goal: Tensor) -> jax.Array:
        """Return what the user's reward function gives for each step."""
        assert self.reward is not None
        step = self._in_units(obs, action, next_obs)
        return step_functions.apply("reward", self.reward, *step, goal)

    def _in_units(self, obs: Tensor, action: Tensor, next_obs: Tensor) -> tuple[Tensor, ...]:
        if self.offset:
            obs, next_obs = (rows + jnp.array(self.offset) for rows in (obs, next_obs))
        observed = self.model.net.observed
        return obs[:, :observed], self.limits.in_units(action), next_obs[:, :observed]

    def _scored(
        self, weights: EnsembleWeights, steps: Rollouts
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return each step's reward, its chance of going on, and how unusual its state is.

        The last counts only once some episode has terminated.
        """
        settings, net, (network, scales, goal) = self.settings.planner, self.model.net, weights

        def predicted(examples: Examples) -> tuple[jax.Array, jax.Array, jax.Array]:
            reward, ending = net.reward_and_ending(network["reward_head"], scales, examples)
            deviation = jnp.square(examples["inputs"][:, : -net.actions]).mean(axis=1)
            continues = jnp.where(scales["ends"], jax.nn.sigmoid(-ending), 1)
            return reward, continues, deviation * scales["ends"]

        if self.reward is None:
            reward, continues, strangeness = predicted(steps)
        else:
            step = steps["obs"], steps["action"], steps["next_obs"]
            reward = self.paid(*step, goal)
            # Where nothing ends, the head is not run, and the rollout keeps nothing for it.
            continues, strangeness = jax.lax.cond(
                scales["ends"] > 0,
                lambda: predicted(net.examples(scales, *step))[1:],
                lambda: (jnp.ones_like(reward), jnp.zeros_like(reward)),
            )
        if settings.effort:
            reward -= settings.effort * jnp.square(steps["action"]).mean(axis=1)
        return reward, continues, strangeness

    def _vectors(self, rows: jax.Array) -> jax.Array:
        """A discrete action is planned as a score for each choice."""
        return with_choices_made(self.actions, rows)


@dataclass(frozen=True)
class PlannerModel(EnsembleModel):
    """A planner's model, in which its reward function, if any, takes the learned reward's place."""

    planner: Planner

    def imagine(
        self,
        weights: EnsembleWeights,
        state: ModelState,
        action: Tensor,
        keys: jax.Array | None = None,
        temperature: Tensor | float | None = None,
    ) -> Imagined:
        step = super().imagine(weights, state, action, keys, temperature)
        if self.planner.reward is None:
            return step

        transition = state["latents"], action, step.state["latents"]
        return step._replace(reward=self.planner.paid(*transition, weights.goal))
