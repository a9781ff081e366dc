"""A model of what an action does to a vector state, and of what the result is worth.

The members of an ensemble each predict the change of state, from the state, the action and a
situation's embedding. A second network, the judge, reads the reward and the chance of ending off a
whole transition. It needs no embedding, so what it has learned holds under any fault.
"""

import math
import operator
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie.arrays import Tree
from reverie.nets import scaling
from reverie.nets.layers import new_layers, through

_LOG_VARIANCES = -10.0, 0.5  # where the learned bounds start
_BOUND_PENALTY = 0.01


@dataclass(frozen=True)
class Dynamics:
    """Its weights are `members`, `embeddings` and `judge`. `situated` picks one embedding."""

    state: int
    actions: int
    hidden: tuple[int, ...]
    judge: tuple[int, ...]
    activation: Literal["relu", "swish", "tanh"]
    members: int = 1
    probabilistic: bool = False
    situations: int = 1
    embedding: int = 0
    angles: tuple[int, ...] = ()
    turns: tuple[float, ...] = ()  # a full turn of each angle, in its own units
    lowest: tuple[float, ...] = ()  # where each wraps

    @property
    def inputs(self) -> int:
        return self.state + len(self.angles) + self.actions

    def new(self, random: np.random.Generator) -> Tree:
        """Last layers start at zero, so a feature that never changes is predicted exactly."""
        sizes = self.inputs + self.embedding, *self.hidden, self.state * (1 + self.probabilistic)
        bounds = np.outer(_LOG_VARIANCES, np.ones(self.state)).astype(np.float32)
        members = [
            {"layers": new_layers(random, sizes, 0)}
            | ({"bounds": bounds} if self.probabilistic else {})
            for _ in range(self.members)
        ]
        return {
            "members": jax.tree.map(lambda *rows: np.stack(rows), *members),
            "embeddings": random.standard_normal((self.situations, self.embedding), np.float32),
            "judge": new_layers(random, (self.inputs + self.state, *self.judge, 2), 0),
        }

    def features(self, state: Tree, action: Tree) -> Tree:
        """An angle becomes its sine and cosine. For NumPy's arrays or JAX's."""
        xp = np if isinstance(state, np.ndarray) else jnp
        if not self.angles:
            return xp.concatenate([state, action], axis=-1)
        others = np.delete(np.arange(self.state), self.angles)
        radians = state[..., np.array(self.angles)] * np.float32(math.tau / np.array(self.turns))
        return xp.concatenate([state[..., others], xp.sin(radians), xp.cos(radians), action], -1)

    def change(self, state: Tree, following: Tree) -> Tree:
        """Angles go the shorter way round."""
        return self._wrapped(following - state, [-turn / 2 for turn in self.turns])

    def moved(self, state: jax.Array, change: jax.Array) -> jax.Array:
        return self._wrapped(state + change, list(self.lowest))

    def _wrapped(self, values: Tree, lowest: list[float]) -> Tree:
        if not self.angles:
            return values
        turn, inverse, low = np.zeros((3, self.state), np.float32)
        at = list(self.angles)
        turn[at], inverse[at], low[at] = self.turns, 1 / np.array(self.turns), lowest
        xp = np if isinstance(values, np.ndarray) else jnp
        return values - turn * xp.floor((values - low) * inverse)

    def examples(self, scales: Tree, state: Tree, action: Tree, following: Tree) -> Tree:
        return {
            "inputs": scaling.standardised(scales["inputs"], self.features(state, action)),
            "change": scaling.standardised(scales["change"], self.change(state, following)),
        }

    def predict(
        self, member: Tree, embedding: jax.Array, inputs: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The standardised change and its log-variance. `embedding` is one, or one for each row."""
        embedding = jnp.broadcast_to(embedding, (len(inputs), self.embedding))
        outputs = through(member["layers"], jnp.hstack([inputs, embedding]), self.activation)
        if not self.probabilistic:
            return outputs, jnp.full_like(outputs, -jnp.inf)
        (mean, spread), (low, high) = jnp.split(outputs, 2, axis=-1), member["bounds"]
        return mean, low + jax.nn.softplus(high - jax.nn.softplus(high - spread) - low)

    def expected(self, members: list[Tree], embedding: jax.Array, inputs: jax.Array) -> jax.Array:
        means = [self.predict(one, embedding, inputs)[0] for one in members]
        return sum(means[1:], means[0]) / self.members

    def each(self, members: Tree) -> list[Tree]:
        return [jax.tree.map(operator.itemgetter(at), members) for at in range(self.members)]

    def errors(self, members: Tree, embedding: jax.Array, examples: Tree) -> jax.Array:
        """For each example, the squared error in standard units, summed over the features."""
        guess = self.expected(self.each(members), embedding, examples["inputs"])
        return jnp.square(guess - examples["change"]).sum(axis=-1)

    def likelihood_loss(self, member: Tree, examples: Tree) -> tuple[jax.Array, jax.Array]:
        """PETS's Gaussian loss, and the mean squared error."""
        mean, log_variance = self.predict(member, jnp.zeros(0), examples["inputs"])
        error, (low, high) = jnp.square(mean - examples["change"]), member["bounds"]
        loss = (error * jnp.exp(-log_variance) + log_variance).mean()
        return loss + _BOUND_PENALTY * (high - low).mean(), error.mean()

    def judged(self, judge: Tree, examples: Tree) -> tuple[jax.Array, jax.Array]:
        """The standardised reward, and the logit of ending."""
        inputs = jnp.concatenate([examples["inputs"], examples["change"]], axis=-1)
        reward, ending = through(judge, inputs, self.activation).T
        return reward, ending

    def judge_losses(self, judge: Tree, examples: Tree) -> tuple[jax.Array, jax.Array]:
        reward, ending = self.judged(judge, examples)
        return (
            (jnp.square(reward - examples["reward"]) * examples["rewarded"]).mean(),
            optax.sigmoid_binary_cross_entropy(ending, examples["terminated"]).mean(),
        )

    def rescaled(self, weights: Tree, old: Tree, new: Tree) -> Tree:
        """Weights that predict under the new scales what these did under the old."""
        weights = jax.tree.map(np.array, weights)
        layers, judge = weights["members"]["layers"], weights["judge"]
        scaling.rescale_inputs(layers[0], 0, old["inputs"], new["inputs"])
        scaling.rescale_outputs(layers[-1], old["change"], new["change"])
        scaling.rescale_inputs(judge[0], 0, old["inputs"], new["inputs"])
        scaling.rescale_inputs(judge[0], self.inputs, old["change"], new["change"])
        scaling.rescale_outputs(judge[-1], old["reward"], new["reward"])
        if self.probabilistic:
            shift = 2 * np.log(old["change"]["std"] / new["change"]["std"])
            layers[-1]["bias"][:, self.state :] += shift
        return weights


def situated(weights: Tree, situation: jax.Array | int) -> Tree:
    embedding = jnp.asarray(weights["embeddings"])[situation]
    return {"members": weights["members"], "embedding": embedding, "judge": weights["judge"]}
