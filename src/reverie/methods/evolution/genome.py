"""A network's weights as one vector, and the scales that standardise its inputs."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array
from reverie.methods.common import network_checks
from reverie.methods.evolution.config import NetworkSettings
from reverie.methods.evolution.policy import NetworkParameters, NetworkPolicy, NetworkWeights
from reverie.nets.normalisation import Scale, scale_of, unscaled
from reverie.nets.types import Layer
from reverie.rollouts.spec import Statistics
from reverie.spaces.preprocessor import Preprocessor


@dataclass(frozen=True)
class GenomeLayout:
    """Where each layer lies in a genome. Every entry of one affects the agent's behaviour."""

    policy: NetworkPolicy

    @classmethod
    def design(cls, settings: NetworkSettings, preprocessor: Preprocessor) -> Self:
        image, vector = preprocessor.observations.image_shape, preprocessor.observations.vector_size
        user_network = network_checks.user_network(settings, image, vector)
        policy = NetworkPolicy(
            image,
            vector,
            preprocessor.actions.layout,
            *network_checks.patch_layers(
                "network", settings.patches, settings.channels, None if user_network else image
            ),
            settings.hidden,
            settings.memory,
            settings.binary_latents,
            network_checks.bins("network", settings.bins, preprocessor.actions.space),
            user_network,
        )
        network_checks.check_bias("network", settings.initial_bias, policy.outputs)
        return cls(policy)

    @property
    def modules(self) -> dict[str, slice]:
        """The slice of the genome for each module that has any weights."""
        sizes = {
            module: sum((inputs + 1) * units for inputs, units in layers)
            for module, layers in self.policy.shapes.items()
        }
        if self.policy.user_network:
            sizes["vision"] = self.policy.user_network.size
        edges = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
        return {
            module: slice(*ends) for module, ends in zip(sizes, edges, strict=True) if sizes[module]
        }

    @property
    def size(self) -> int:
        return self.modules["controller"].stop

    def draw(
        self, random: np.random.Generator, bias: tuple[float, ...], readout: float = 1
    ) -> Array:
        """Draw a new genome, of shape (size,). `readout` scales the controller's weights."""
        user_network = self.policy.user_network
        parts = [leaf.ravel() for leaf in user_network.init(random)] if user_network else []
        parts += [
            np.append(random.normal(0, inputs**-0.5, inputs * units), np.zeros(units))
            for inputs, units in itertools.chain(*self.policy.shapes.values())
        ]
        parts[-1] *= readout
        parts[-1][-self.policy.outputs :] = bias or 0
        return np.concatenate(parts, dtype=np.float32)

    def weights(self, genomes: Array) -> NetworkWeights:
        """The policy's weights for a genome of (size,), or for several of (members, size)."""
        rest, user_network = genomes.astype(np.float32), self.policy.user_network

        def take(*shape: int) -> Array:
            nonlocal rest
            part, rest = np.split(rest, [math.prod(shape)], axis=-1)
            return part.reshape((*genomes.shape[:-1], *shape)).copy()

        user = [take(*shape) for shape in user_network.shapes] if user_network else []
        vision, memory, controller = (
            [Layer(weights=take(inputs, units), bias=take(units)) for inputs, units in layers]
            for layers in self.policy.shapes.values()
        )
        weights = NetworkWeights(vision=vision, memory=memory, controller=controller)
        return {**weights, "user": user} if user_network else weights

    def genome(self, weights: NetworkWeights) -> Array:
        """The inverse of `weights`."""
        layers = [*weights["vision"], *weights["memory"], *weights["controller"]]
        parts = [
            *weights.get("user", ()),
            *(part for one in layers for part in (one["weights"], one["bias"])),
        ]
        return np.concatenate([np.ravel(part) for part in parts], dtype=np.float32)

    def agent(
        self, genome: Array, statistics: Statistics, preprocessor: Preprocessor
    ) -> PolicyBundle:
        parameters = NetworkParameters(**self.weights(genome), scales=self.scales(statistics))
        return PolicyBundle(self.policy, parameters, preprocessor)

    def scales(self, statistics: Statistics) -> dict[str, Scale]:
        """Pixels share one spread, or else one that hardly ever changes would drown the rest."""
        scales, image, vector = {}, statistics.get("image"), statistics.get("vector")
        if self.policy.image:
            mean = image["mean"] if image else np.full(self.policy.image, 128)
            std = np.sqrt((image["variance"].mean() if image else 64**2) + 1)
            scales["image"] = Scale(mean=mean.astype(np.float32), std=np.array(std, np.float32))
        if self.policy.vector:
            scales["vector"] = scale_of(vector) if vector else unscaled(self.policy.vector)
        return scales
