"""An agent with no policy network: at each decision it searches its model for the best actions."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import BeforeValidator, Field

from reverie.agents import rewards
from reverie.agents.adaptation import Adaptation
from reverie.agents.policy import choose, new_clock, tick
from reverie.agents.settings import Conduct
from reverie.arrays import Array, Tree
from reverie.envs.actions import ActionLayout
from reverie.nets import scaling
from reverie.nets.dynamics import Dynamics, situated
from reverie.search import planners

Unstored = Annotated[Any, Field(exclude=True), BeforeValidator(lambda _: None)]


@dataclass(frozen=True)
class PlanningPolicy:
    """Its parameters are the model's `weights` and `scales`, and the `situation` that it assumes
    if it does not adapt. The part of its memory that outlasts an episode is `learned`."""

    kind: ClassVar[str] = "planning"

    model: Dynamics
    actions: ActionLayout
    bounds: tuple[tuple[float, ...], tuple[float, ...]]  # the actions that -1 and 1 stand for
    situations: tuple[str, ...]
    conduct: Conduct
    knows_reward: bool = True  # false if it was trained on logs that have none
    reward: Unstored = None  # a `rewards.Source`, in place of the learned reward

    @property
    def adaptation(self) -> Adaptation | None:
        settings = self.conduct.adapt
        return None if settings.mode == "off" else Adaptation(self.model, settings)

    def with_determinism(self, deterministic: bool) -> Self:
        return self

    def start(self, seeds: Array) -> Tree:
        lane = {
            "warm": planners.cold_start(self.conduct.planner, self.actions.size),
            "goal": np.array(self.conduct.reward.goal, np.float32),
            "state": np.zeros(self.model.state, np.float32),
            "action": np.clip(self._normalised((0,), 0), *self._limits()[:2]),
            "acted": np.array(False),  # whether `state` and `action` await their outcome
        }
        if self.adaptation:
            lane["learned"] = self.adaptation.blank()
        lanes = jax.tree.map(lambda leaf: np.repeat(leaf[None], len(seeds), 0), lane)
        return lanes | {"clock": new_clock(seeds)}

    def step(
        self, parameters: Tree, memory: Tree, observation: Tree
    ) -> tuple[jax.Array, Tree, Tree]:
        def decide(lane: Tree) -> Tree:
            return self._decide(parameters, *lane)

        states = observation["vector"]
        assumed = jnp.broadcast_to(parameters["situation"], len(states))
        memory = jax.lax.map(decide, (memory, states, assumed))
        return memory["action"], memory, {}

    def _decide(self, prior: Tree, memory: Tree, state: jax.Array, assumed: jax.Array) -> Tree:
        key, clock = tick(memory["clock"])
        for_fit, for_plans, for_particles = jax.random.split(key, 3)
        if adaptation := self.adaptation:
            transition = {"state": memory["state"], "action": memory["action"], "following": state}
            transition |= {"reward": 0.0, "rewarded": 0.0}
            learned = jax.lax.cond(
                memory["acted"],
                lambda: adaptation.record(prior, memory["learned"], transition),
                lambda: memory["learned"],
            )
            memory = memory | {"learned": adaptation.online(prior, learned, for_fit)}
        weights = self.weights(prior, memory, assumed)
        problem = planners.Problem(
            lambda plans: self._returns(
                weights, prior["scales"], state, memory["goal"], plans, for_particles
            ),
            lambda plans: self._feasible(plans, memory["action"]),
            self._regulated(weights, prior["scales"], state),
        )
        first, warm = planners.plan(self.conduct.planner, problem, memory["warm"], for_plans)
        action = self._vectors(first[None])[0]
        now = {"state": state, "action": action, "acted": jnp.array(True)}
        return memory | now | {"clock": clock, "warm": warm}

    def weights(self, prior: Tree, memory: Tree, assumed: jax.Array) -> Tree:
        if self.adaptation:
            return self.adaptation.weights(prior, memory["learned"])
        return situated(prior["weights"], assumed)

    def _regulated(self, weights: Tree, scales: Tree, state: jax.Array) -> jax.Array | None:
        model, usual, settings = self.model, scales["usual"], self.conduct.planner
        if not settings.regulator or self.actions.kind != "range":
            return None
        members, (low, high, _) = model.each(weights["members"]), self._limits()

        def advance(now: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            action = usual["action"] + model.change(usual["state"], now) @ usual["gain"]
            action = jnp.clip(action, low, high)
            inputs = scaling.standardised(scales["inputs"], model.features(now, action))
            change = model.expected(members, weights["embedding"], inputs)
            return model.moved(now, scaling.restored(scales["change"], change)), action[0]

        return jax.lax.scan(advance, state[None], length=settings.horizon)[1]

    def _returns(
        self,
        weights: Tree,
        scales: Tree,
        state: jax.Array,
        goal: jax.Array,
        plans: jax.Array,
        key: jax.Array,
    ) -> jax.Array:
        """With particles, every plan meets every member and the same noise: luck favours none."""
        model, settings, count = self.model, self.conduct.planner, len(plans)
        horizon, particles = settings.horizon, settings.particles * model.probabilistic
        copies = max(particles * model.members, 1)
        actions = self._vectors(plans.swapaxes(0, 1).reshape(horizon * count, -1))
        actions = jnp.tile(actions.reshape(horizon, count, -1), (1, copies, 1))
        noise = jax.random.normal(key, (horizon, particles * model.members, model.state))
        members = model.each(weights["members"])

        def advance(states: jax.Array, now: Tree) -> tuple[jax.Array, Tree]:
            action, luck = now
            inputs = scaling.standardised(scales["inputs"], model.features(states, action))
            if particles:
                shares = zip(members, jnp.split(inputs, len(members)), strict=True)
                guesses = [model.predict(one, weights["embedding"], own) for one, own in shares]
                change, log_variance = map(jnp.concatenate, zip(*guesses, strict=True))
                change += jnp.exp(log_variance / 2) * jnp.repeat(luck, count, axis=0)
            else:
                change = model.expected(members, weights["embedding"], inputs)
            change = jnp.clip(change, -scaling.MAX_DEVIATIONS, scaling.MAX_DEVIATIONS)
            following = model.moved(states, scaling.restored(scales["change"], change))
            step = {"inputs": inputs, "change": change, "state": states, "following": following}
            return following, step

        first = jnp.broadcast_to(state, (copies * count, model.state))
        steps = jax.lax.scan(advance, first, (actions, noise))[1] | {"action": actions}
        steps = {name: rows.reshape(-1, rows.shape[-1]) for name, rows in steps.items()}
        earned, lasting = (
            part.reshape(horizon, -1) for part in self._worth(weights["judge"], scales, steps, goal)
        )
        onward = jnp.vstack([jnp.ones_like(lasting[:1]), settings.discount * lasting[:-1]])
        returns = (jnp.cumprod(onward, axis=0) * earned).sum(axis=0)
        return returns.reshape(copies, count).mean(axis=0)

    def _worth(
        self, judge: Tree, scales: Tree, steps: Tree, goal: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Each imagined step's reward, and the chance that the episode outlasts it."""
        conduct, model = self.conduct, self.model

        def judged(examples: Tree) -> tuple[jax.Array, jax.Array]:
            reward, ending = model.judged(judge, examples)
            strangeness = jnp.square(examples["inputs"][:, : -model.actions]).mean(axis=1)
            safe = jax.nn.sigmoid(-ending) * jnp.exp(-conduct.planner.wariness * strangeness)
            return scaling.restored(scales["reward"], reward), jnp.where(scales["ends"], safe, 1)

        if self.reward is None:
            reward, lasting = judged(steps)
        else:
            state, action, following = (steps[key] for key in ("state", "action", "following"))
            reward = rewards.apply(self.reward, state, self._in_units(action), following, goal)
            # Where nothing ends, the judge is not run, and the rollout keeps nothing for it.
            lasting = jax.lax.cond(
                scales["ends"] > 0,
                lambda: judged(model.examples(scales, state, action, following))[1],
                lambda: jnp.ones_like(reward),
            )
        if effort := conduct.planner.effort:
            reward -= effort * jnp.square(steps["action"]).mean(axis=1)
        return reward, lasting

    def _vectors(self, rows: jax.Array) -> jax.Array:
        """A discrete action is planned as a score for each choice."""
        return rows if self.actions.kind == "range" else choose(self.actions, rows)

    def _in_units(self, vectors: jax.Array) -> jax.Array:
        low, high = np.array(self.bounds, np.float32)
        return low + (vectors + 1) * (high - low) / 2

    def _normalised(self, values: tuple[float, ...], default: float) -> Array:
        low, high = np.array(self.bounds)
        if not values:
            return np.full(len(low), default, np.float32)
        return (2 * (values - low) / np.maximum(high - low, 1e-30) - 1).astype(np.float32)

    def _limits(self) -> tuple[Array, Array, Array | None]:
        limits, (low, high) = self.conduct.limits, np.array(self.bounds)
        rate = 2 * np.array(limits.rate) / np.maximum(high - low, 1e-30) if limits.rate else None
        return (
            self._normalised(limits.low, -1).clip(-1, 1),
            self._normalised(limits.high, 1).clip(-1, 1),
            rate,
        )

    def _feasible(self, plans: jax.Array, previous: jax.Array) -> jax.Array:
        low, high, rate = self._limits()
        if rate is None:
            return jnp.clip(plans, low, high)

        def follow(before: jax.Array, wanted: jax.Array) -> tuple[jax.Array, jax.Array]:
            action = jnp.clip(jnp.clip(wanted, before - rate, before + rate), low, high)
            return action, action

        first = jnp.broadcast_to(previous, plans[:, 0].shape)
        return jax.lax.scan(follow, first, plans.swapaxes(0, 1))[1].swapaxes(0, 1)
