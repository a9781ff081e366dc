"""The model of `mpc` and `famle`: an ensemble that predicts the next observation itself."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model.world_model import Imagined, ModelState
from reverie.methods.planning.dynamics.networks import (
    ConditionedWeights,
    Dynamics,
    DynamicsScales,
    Examples,
)
from reverie.nets.normalisation import MAX_DEVIATIONS, Scale, restored
from reverie.nets.types import Observation, Tensor

_NO_GOAL = np.zeros(0, np.float32)


class EnsembleWeights(NamedTuple):
    network: ConditionedWeights
    scales: DynamicsScales
    goal: Tensor = _NO_GOAL  # what a reward function and a constraint are given


class Rollouts(Examples):
    """Imagined transitions, in time-major rows."""

    obs: jax.Array
    action: jax.Array
    next_obs: jax.Array


@dataclass(frozen=True)
class EnsembleModel:
    """A `WorldModel` whose latents are the vector. It remembers only any last actions in that."""

    LATENTS_ARE_NUMBERS: ClassVar[bool] = True

    net: Dynamics

    def observe(
        self,
        weights: EnsembleWeights,
        observation: Observation,
        state: ModelState | None = None,
        action: Tensor | None = None,
    ) -> ModelState:
        if state is None or action is None:
            return self._state(observation["vector"])
        return self._state(
            self.net.with_last_action(observation["vector"], state["latents"], action)
        )

    def _state(self, vector: Tensor) -> ModelState:
        if not self.net.last_actions:
            return {"latents": vector}
        return {"latents": vector, "carry": vector[:, self.net.observed :]}

    def imagine(
        self,
        weights: EnsembleWeights,
        state: ModelState,
        action: Tensor,
        keys: jax.Array | None = None,
        temperature: Tensor | float | None = None,
    ) -> Imagined:
        """A draw comes from one member, chosen at random."""
        net, (network, scales, _), obs = self.net, weights, state["latents"]
        members, inputs = net.each(network["members"]), net.inputs_of(scales, obs, action)
        if keys is None:
            change = net.expected(members, network["embedding"], inputs)
        else:
            guesses = jnp.array([net.predict(one, network["embedding"], inputs) for one in members])
            change = jax.vmap(_draw, (0, 2))(keys, guesses)
            if temperature is not None:
                mean = guesses[:, 0].mean(axis=0)
                change = mean + jnp.sqrt(temperature) * (change - mean)
        examples = Examples(inputs=inputs, change=change)
        reward, ending = net.reward_and_ending(network["reward_head"], scales, examples)
        after = net.with_last_action(
            net.moved(obs, restored(scales["change"], change)), obs, action
        )
        return Imagined(self._state(after), reward, 1 - scales["ends"] * jax.nn.sigmoid(ending))

    def decode(self, weights: EnsembleWeights, state: ModelState) -> Observation:
        return {"vector": state["latents"]}

    def vector_scale(self, weights: EnsembleWeights) -> Scale:
        """It comes from the inputs' scale, in which each angle is a sine and a cosine."""
        net, inputs = self.net, weights.scales["inputs"]
        count, turns = len(net.angles), np.array(net.turns, np.float32)
        others = np.delete(np.arange(net.state), list(net.angles))
        plain, order = len(others), np.argsort([*others, *net.angles])
        sines, cosines = inputs["mean"][plain : plain + 2 * count].reshape(2, count)
        mean = jnp.append(inputs["mean"][:plain], jnp.arctan2(sines, cosines) * turns / math.tau)
        std = jnp.append(inputs["std"][:plain], turns / 4)
        return cast(Scale, {"mean": net.moved(mean[order], jnp.zeros(())), "std": std[order]})

    def rollouts(
        self,
        weights: EnsembleWeights,
        obs: jax.Array,
        plans: jax.Array,
        particles: int,
        key: jax.Array,
    ) -> Rollouts:
        """Roll out many plans from one observation. `plans` is (horizon, count, ...).

        With particles, every plan meets every member and the same noise, so chance favours none.
        """
        net, (network, scales, _), (horizon, count, _) = self.net, weights, plans.shape
        particles *= net.probabilistic
        copies, members = max(particles * net.members, 1), net.each(network["members"])
        actions = jnp.tile(plans, (1, copies, 1))
        noises = jax.random.normal(key, (horizon, particles * net.members, net.state))

        def advance(now: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, Rollouts]:
            action, noise = step
            inputs = net.inputs_of(scales, now, action)
            if particles:
                shares = zip(members, jnp.split(inputs, len(members)), strict=True)
                guesses = [net.predict(one, network["embedding"], rows) for one, rows in shares]
                change, log_variance = map(jnp.concatenate, zip(*guesses, strict=True))
                change += jnp.exp(log_variance / 2) * jnp.repeat(noise, count, axis=0)
            else:
                change = net.expected(members, network["embedding"], inputs)
            change = jnp.clip(change, -MAX_DEVIATIONS, MAX_DEVIATIONS)
            next_obs = net.moved(now, restored(scales["change"], change))
            next_obs = net.with_last_action(next_obs, now, action)
            return next_obs, Rollouts(
                inputs=inputs, change=change, obs=now, action=action, next_obs=next_obs
            )

        first = jnp.broadcast_to(obs, (copies * count, net.state))
        steps = jax.lax.scan(advance, first, (actions, noises))[1]
        return jax.tree.map(lambda rows: rows.reshape(-1, rows.shape[-1]), steps)


def _draw(key: jax.Array, guesses: jax.Array) -> jax.Array:
    first, second = jax.random.split(key)
    mean, log_variance = jax.random.choice(first, guesses)
    return mean + jnp.exp(log_variance / 2) * jax.random.normal(second, mean.shape)
