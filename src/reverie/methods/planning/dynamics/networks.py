"""The networks that predict what an action does to a vector, and what the result is worth.

The members of an ensemble each predict the change of state, from the state, the action and an
embedding. A second network, the reward head, reads the reward and the chance of ending off a whole
transition. It needs no embedding, so what it has learned holds under any fault.
"""

import math
import operator
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie.core.arrays import Array
from reverie.nets import normalisation, penalty, popart
from reverie.nets.layers import mlp, new_layers
from reverie.nets.normalisation import Scale, restored, standardised
from reverie.nets.optimiser import S
from reverie.nets.types import Layer, Tensor

_LOG_VARIANCES = -10.0, 0.5  # a learned lower bound would fall for ever on a constant feature


class MemberWeights(TypedDict):
    """The weights of one member, or of all with the members on the first axis."""

    layers: list[Layer]
    bounds: NotRequired[Array]  # of the log-variance. They are not trained.


class DynamicsWeights(TypedDict):
    members: MemberWeights
    embeddings: Array  # one for each situation
    reward_head: list[Layer]


class ConditionedWeights(TypedDict):
    """The weights, with one embedding chosen."""

    members: MemberWeights
    embedding: Tensor
    reward_head: list[Layer]


class Regulator(TypedDict):
    """A linear controller that steers back to the mean state."""

    state: Array
    action: Array
    gain: Array


class PenaltyScale(TypedDict):
    floor: Array  # a reward below it is a penalty
    largest: Array


class DynamicsScales(TypedDict):
    inputs: Scale
    change: Scale
    reward: Scale  # penalties aside
    penalty: NotRequired[PenaltyScale]  # once one has been met. The head then has an output for it.
    ends: Array  # whether any episode has terminated. The head never quite rules an ending out.
    regulator: Regulator


class Examples(TypedDict):
    """Transitions in standard units."""

    inputs: jax.Array
    change: jax.Array


class RewardTargets(TypedDict):
    reward: jax.Array
    penalty: NotRequired[jax.Array]


class LabelledExamples(Examples, RewardTargets):
    has_reward: Array
    terminated: Array


@dataclass(frozen=True)
class Dynamics:
    state: int
    actions: int
    hidden: tuple[int, ...]
    reward_hidden: tuple[int, ...]
    activation: Literal["relu", "swish", "tanh"]
    members: int = 1
    probabilistic: bool = False
    situations: int = 1
    embedding: int = 0
    angles: tuple[int, ...] = ()
    turns: tuple[float, ...] = ()  # a full turn of each angle, in its own units
    lowest: tuple[float | None, ...] = ()  # where each wraps, or None if it counts whole turns
    last_actions: int = 0  # with which the state ends. They are known, and so not predicted.

    @property
    def observed(self) -> int:
        return self.state - self.last_actions * self.actions

    @property
    def inputs(self) -> int:
        return self.state + len(self.angles) + self.actions

    def init(self, random: np.random.Generator) -> DynamicsWeights:
        """Last layers start at zero, so a feature that never changes is predicted exactly."""
        sizes = self.inputs + self.embedding, *self.hidden, self.state * (1 + self.probabilistic)
        bounds = np.outer(_LOG_VARIANCES, np.ones(self.state)).astype(np.float32)
        each = [
            {"layers": new_layers(random, sizes, 0)}
            | ({"bounds": bounds} if self.probabilistic else {})
            for _ in range(self.members)
        ]
        members = jax.tree.map(lambda *rows: np.stack(rows), *each)
        embeddings = random.standard_normal((self.situations, self.embedding), np.float32)
        head = new_layers(random, (self.inputs + self.state, *self.reward_hidden, 2), 0)
        return {"members": members, "embeddings": embeddings, "reward_head": head}

    def features(self, obs: Tensor, action: Tensor) -> Tensor:
        """An angle becomes its sine and cosine. The arrays may be NumPy's or JAX's."""
        xp = np if isinstance(obs, np.ndarray) else jnp
        if not self.angles:
            return xp.concatenate([obs, action], axis=-1)
        others = np.delete(np.arange(self.state), self.angles)
        radians = obs[..., np.array(self.angles)] * np.float32(math.tau / np.array(self.turns))
        return xp.concatenate([obs[..., others], xp.sin(radians), xp.cos(radians), action], -1)

    def change(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        """What the members predict."""
        difference = self.difference(obs, next_obs)
        if not self.last_actions:
            return difference
        return difference * (np.arange(self.state) < self.observed).astype(np.float32)

    def difference(self, obs: Tensor, next_obs: Tensor) -> Tensor:
        """Angles go the shorter way round."""
        return self._wrapped(next_obs - obs, [-turn / 2 for turn in self.turns])

    def moved(self, obs: Tensor, change: jax.Array) -> jax.Array:
        return jnp.asarray(self._wrapped(obs + change, list(self.lowest)))

    def with_last_action(self, next_obs: Tensor, obs: Tensor, action: Tensor) -> jax.Array:
        """Complete the next state with the actions that led to it."""
        if not self.last_actions:
            return jnp.asarray(next_obs)
        parts = next_obs[:, : self.observed], action, obs[:, self.observed :]
        return jnp.hstack(parts)[:, : self.state]

    def _wrapped(self, values: Tensor, lowest: list[float | None]) -> Tensor:
        if not self.angles:
            return values
        turn, inverse, low = np.zeros((3, self.state), np.float32)
        for at, whole, start in zip(self.angles, self.turns, lowest, strict=True):
            if start is not None:
                turn[at], inverse[at], low[at] = whole, 1 / whole, start
        xp = np if isinstance(values, np.ndarray) else jnp
        return values - turn * xp.floor((values - low) * inverse)

    def inputs_of(self, scales: DynamicsScales, obs: Tensor, action: Tensor) -> jax.Array:
        return standardised(scales["inputs"], self.features(obs, action))

    def examples(
        self, scales: DynamicsScales, obs: Tensor, action: Tensor, next_obs: Tensor
    ) -> Examples:
        change = standardised(scales["change"], self.change(obs, next_obs))
        return {"inputs": self.inputs_of(scales, obs, action), "change": change}

    def predict(
        self, member: MemberWeights, embedding: Tensor, inputs: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return the standardised change and its log-variance. `embedding` may be one a row."""
        embedding = jnp.broadcast_to(embedding, (len(inputs), self.embedding))
        outputs = mlp(member["layers"], jnp.hstack([inputs, embedding]), self.activation)
        if not self.probabilistic:
            return outputs, jnp.full_like(outputs, -jnp.inf)
        mean, spread = jnp.split(outputs, 2, axis=-1)
        low, high = jax.lax.stop_gradient(jnp.maximum(member["bounds"], _LOG_VARIANCES[0]))
        return mean, low + jax.nn.softplus(high - jax.nn.softplus(high - spread) - low)

    def expected(
        self, members: list[MemberWeights], embedding: Tensor, inputs: jax.Array
    ) -> jax.Array:
        means = [self.predict(one, embedding, inputs)[0] for one in members]
        return sum(means[1:], means[0]) / self.members

    def each(self, members: MemberWeights) -> list[MemberWeights]:
        return [jax.tree.map(operator.itemgetter(at), members) for at in range(self.members)]

    def errors(self, members: MemberWeights, embedding: Tensor, examples: Examples) -> jax.Array:
        """Return each example's squared error in standard units, summed over the features."""
        guess = self.expected(self.each(members), embedding, examples["inputs"])
        return jnp.square(guess - examples["change"]).sum(axis=-1)

    def likelihood_loss(
        self, member: MemberWeights, examples: Examples, beta: float
    ) -> tuple[jax.Array, jax.Array]:
        """Return the beta-NLL (Seitzer et al., 2022), and the mean squared error.

        At 0 it is PETS's loss, in which what is predicted best drowns out the rest.
        """
        mean, log_variance = self.predict(member, jnp.zeros(0), examples["inputs"])
        error = jnp.square(mean - examples["change"])
        losses = error * jnp.exp(-log_variance) + log_variance
        if beta:
            losses *= jax.lax.stop_gradient(jnp.exp(beta * log_variance))
        return losses.mean(), error.mean()

    def head_outputs(self, head: list[Layer], examples: Examples) -> jax.Array:
        """Its rows are the standardised reward, the logit of ending, and any penalty's output."""
        inputs = jnp.concatenate([examples["inputs"], examples["change"]], axis=-1)
        return mlp(head, inputs, self.activation).T

    def reward_and_ending(
        self, head: list[Layer], scales: DynamicsScales, examples: Examples
    ) -> tuple[jax.Array, jax.Array]:
        """Return the expected reward, in the environment's units, and the logit of ending."""
        outputs = self.head_outputs(head, examples)
        reward = restored(scales["reward"], outputs[0])
        if "penalty" in scales:
            reward -= scales["penalty"]["largest"] * penalty.expected(outputs[2])
        return reward, outputs[1]

    def reward_head_losses(
        self, head: list[Layer], examples: LabelledExamples
    ) -> tuple[jax.Array, jax.Array]:
        outputs = self.head_outputs(head, examples)
        errors = jnp.square(outputs[0] - examples["reward"])
        if "penalty" in examples:
            errors += penalty.loss(outputs[2], examples["penalty"])
        return (
            (errors * examples["has_reward"]).mean(),
            optax.sigmoid_binary_cross_entropy(outputs[1], examples["terminated"]).mean(),
        )

    def rescaled(
        self, weights: DynamicsWeights, old: DynamicsScales, new: DynamicsScales
    ) -> DynamicsWeights:
        """Return weights that predict under the new scales what these did under the old."""
        weights = jax.tree.map(np.array, weights)
        layers, head = weights["members"]["layers"], weights["reward_head"]
        normalisation.rescale_inputs(layers[0], 0, old["inputs"], new["inputs"])
        popart.rescale_outputs(layers[-1], old["change"], new["change"])
        normalisation.rescale_inputs(head[0], 0, old["inputs"], new["inputs"])
        normalisation.rescale_inputs(head[0], self.inputs, old["change"], new["change"])
        popart.rescale_outputs(head[-1], old["reward"], new["reward"])
        if "penalty" in old and "penalty" in new:
            factor = old["penalty"]["largest"] / new["penalty"]["largest"]
            head[-1]["bias"][2] += penalty.shift(factor)
        if self.probabilistic:
            shift = 2 * np.log(old["change"]["std"] / new["change"]["std"])
            layers[-1]["bias"][:, self.state :] += shift
        return weights


def reward_targets(scales: DynamicsScales, rewards: Tensor) -> RewardTargets:
    """No target is clipped, so that a rare reward counts in full."""
    excess = jnp.asarray(rewards) - scales["reward"]["mean"]
    if "penalty" not in scales:
        return {"reward": excess / scales["reward"]["std"]}
    penalties = excess * (rewards < scales["penalty"]["floor"])
    return {
        "reward": (excess - penalties) / scales["reward"]["std"],
        "penalty": -penalties / scales["penalty"]["largest"],
    }


def fitted_to(scales: DynamicsScales, state: S) -> S:
    """Give the head an output for penalties if the scales have them, and else none."""
    width, fitted = 2 + ("penalty" in scales), dict[str, Any](state)
    for key in "weights", "mu", "nu":
        *hidden, last = fitted[key]["reward_head"]
        added = penalty.new_layer(len(last["weights"]))
        added["bias"] *= key == "weights"
        last = jax.tree.map(lambda *parts: np.hstack(parts)[..., :width], last, added)
        fitted[key] = {**fitted[key], "reward_head": [*hidden, last]}
    return cast(S, fitted)


def conditioned(weights: DynamicsWeights, situation: Tensor | int) -> ConditionedWeights:
    """Choose an embedding. With a plain number, nothing is compiled."""
    rows, members, head = weights["embeddings"], weights["members"], weights["reward_head"]
    embedding = (rows if isinstance(situation, int) else jnp.asarray(rows))[situation]
    return {"members": members, "embedding": embedding, "reward_head": head}
