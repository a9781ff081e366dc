"""A network that gives a distribution over actions, and the value of the state."""

import itertools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Tree
from reverie.envs.actions import ActionLayout
from reverie.nets import scaling
from reverie.nets.layers import LEAK, RELU_GAIN, dense, nested, patch_shapes, require_room


@dataclass(frozen=True)
class ActorCritic:
    """Its parameters are `weights`, and `scales` for the observed vector and for the value."""

    actions: ActionLayout
    vector: int
    image: tuple[int, int, int] | None
    patches: tuple[int, ...]
    channels: tuple[int, ...]
    hidden: tuple[int, ...]
    shared_trunk: bool
    layer_norm: bool
    angles: tuple[int, ...] = ()
    heading: int | None = None
    half_turn: float = math.pi

    def new(self, random: np.random.Generator, log_std: float) -> Tree:
        def layer(inputs: int, outputs: int, gain: float) -> Tree:
            require_room(inputs, outputs)
            tall = random.standard_normal((max(inputs, outputs), min(inputs, outputs)))
            q, r = np.linalg.qr(tall)
            q = gain * q * np.sign(np.diag(r))
            weights = np.ascontiguousarray(q if inputs >= outputs else q.T, np.float32)
            return {"weights": weights, "bias": np.zeros(outputs, np.float32)}

        def trunk() -> Tree:
            shapes, width = patch_shapes(self.image, self.patches, self.channels)
            eyes = [layer(*shape, RELU_GAIN) for shape in shapes]
            width += self.vector + 2 * len(self.angles)
            layers = [
                layer(*shape, RELU_GAIN) for shape in itertools.pairwise((width, *self.hidden))
            ]
            for one, units in zip(layers, self.hidden, strict=True) if self.layer_norm else ():
                one |= {"gain": np.ones(units, np.float32), "shift": np.zeros(units, np.float32)}
            return {"eyes": eyes, "layers": layers}

        weights = {
            "trunks": [trunk() for _ in range(2 - self.shared_trunk)],
            "actor": layer(self.hidden[-1], self.actions.size, 0.01),
            "critic": layer(self.hidden[-1], 1, 1),
            "log_std": np.full(self.actions.size, log_std, np.float32),
        }
        scales = {"vector": scaling.unscaled(self.vector), "value": scaling.unscaled(1)}
        return {"weights": weights, "scales": scales}

    def inputs(self, scales: Tree, observation: Tree) -> Tree:
        """What the first layers take. An angle adds its sine and cosine, taken from the heading."""
        inputs = {"image": observation["image"]} if self.image else {}
        if self.vector:
            vector = observation["vector"]
            parts = [scaling.standardised(scales["vector"], vector)]
            if self.angles:
                origin = 0 if self.heading is None else vector[:, self.heading, None]
                radians = (vector[:, np.array(self.angles)] - origin) * (math.pi / self.half_turn)
                parts += [jnp.sin(radians), jnp.cos(radians)]
            inputs["vector"] = jnp.concatenate(parts, axis=1)
        return inputs

    def outputs(self, weights: Tree, inputs: Tree) -> tuple[jax.Array, jax.Array]:
        """The distribution's means or logits, and the standardised value."""
        features = [self._features(trunk, inputs) for trunk in weights["trunks"]]
        return dense(weights["actor"], features[0]), dense(weights["critic"], features[-1])[:, 0]

    def _features(self, trunk: Tree, inputs: Tree) -> jax.Array:
        parts = [inputs["vector"]] if self.vector else []
        if self.image:
            values = jnp.asarray(nested(inputs["image"], self.patches)) / 128 - 1
            for layer in trunk["eyes"]:
                values = jax.nn.leaky_relu(dense(layer, values), LEAK)
            parts.append(values.reshape(len(inputs["image"]), -1))
        values = jnp.concatenate(parts, axis=1)
        for layer in trunk["layers"]:
            values = jnp.tanh(dense(layer, values))
            if self.layer_norm:
                values = jax.nn.standardize(values) * layer["gain"] + layer["shift"]
        return values

    def noise(self, key: jax.Array) -> jax.Array:
        draw = {
            "range": jax.random.normal,
            "choice": jax.random.gumbel,
            "switch": jax.random.logistic,
        }
        return draw[self.actions.kind](key, (self.actions.size,))

    def perturbed(self, weights: Tree, outputs: jax.Array, noise: jax.Array) -> jax.Array:
        """A draw from the Gaussian, or logits whose largest or positive ones are the draw."""
        return outputs + noise * (
            jnp.exp(weights["log_std"]) if self.actions.kind == "range" else 1
        )

    def likelihood(
        self, weights: Tree, outputs: jax.Array, drawn: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The log-probability of each row's action, and the distribution's entropy."""
        if self.actions.kind == "range":
            log_std, constant = weights["log_std"], math.log(math.tau) / 2
            deviations = (drawn - outputs) * jnp.exp(-log_std)
            entropy = jnp.full(len(drawn), (log_std + constant + 0.5).sum())
            return -(jnp.square(deviations) / 2 + log_std + constant).sum(axis=1), entropy
        if self.actions.kind == "switch":
            logs = jax.nn.log_sigmoid(jnp.hstack([outputs, -outputs]))
            drawn = jnp.hstack([drawn, 1 - drawn])
        else:
            groups = jnp.split(
                outputs, list(itertools.accumulate(self.actions.groups[:-1])), axis=1
            )
            logs = jnp.hstack([jax.nn.log_softmax(group) for group in groups])
        return (logs * drawn).sum(axis=1), -(logs * jnp.exp(logs)).sum(axis=1)
