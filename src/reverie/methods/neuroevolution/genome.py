"""A network's weights as one vector, and the scales that standardise its inputs."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from reverie.agents.network import NetworkPolicy
from reverie.agents.policy import Brain
from reverie.arrays import Array, Tree
from reverie.envs.interface import Interface
from reverie.methods import outputs
from reverie.methods.neuroevolution.config import NetworkSettings
from reverie.nets.scaling import moments, scale_of
from reverie.rollouts.tally import Sums


@dataclass(frozen=True)
class Layout:
    """Where each layer lies in a genome. Every entry of one affects the agent's behaviour."""

    policy: NetworkPolicy

    @classmethod
    def design(cls, settings: NetworkSettings, interface: Interface) -> Self:
        seen, size = interface.observations, interface.observations.settings.size
        if seen.channels:
            outputs.check_patches("network", settings.patches, settings.channels, size)
        policy = NetworkPolicy(
            (*size, seen.channels) if seen.channels else None,
            seen.vector_size,
            interface.actions.layout,
            settings.patches if seen.channels else (),
            settings.channels if seen.channels else (),
            settings.hidden,
            settings.memory,
            settings.binary_latents,
            outputs.bins("network", settings.bins, interface.actions.space),
        )
        outputs.check_bias("network", settings.initial_bias, policy.outputs)
        return cls(policy)

    @property
    def modules(self) -> dict[str, slice]:
        """Those that have any weights."""
        sizes = {
            module: sum((inputs + 1) * units for inputs, units in layers)
            for module, layers in self.policy.shapes.items()
            if layers
        }
        edges = itertools.pairwise(itertools.accumulate(sizes.values(), initial=0))
        return {module: slice(*ends) for module, ends in zip(sizes, edges, strict=True)}

    @property
    def size(self) -> int:
        return self.modules["controller"].stop

    def draw(
        self, random: np.random.Generator, bias: tuple[float, ...], readout: float = 1
    ) -> Array:
        """A new genome. `readout` scales the controller's weights."""
        layers = itertools.chain(*self.policy.shapes.values())
        parts = [
            np.append(random.normal(0, inputs**-0.5, inputs * units), np.zeros(units))
            for inputs, units in layers
        ]
        parts[-1] *= readout
        parts[-1][-self.policy.outputs :] = bias or 0
        return np.concatenate(parts, dtype=np.float32)

    def weights(self, genomes: Array) -> Tree:
        """The policy's layers, for one genome or with a row for each of several."""
        tree: Tree = {module: [] for module in self.policy.shapes}
        rest = genomes.astype(np.float32)
        for module, layers in self.policy.shapes.items():
            for inputs, units in layers:
                matrix, bias, rest = np.split(rest, [inputs * units, (inputs + 1) * units], axis=-1)
                matrix = matrix.reshape(*genomes.shape[:-1], inputs, units)
                tree[module].append({"weights": matrix.copy(), "bias": bias.copy()})
        return tree

    def brain(self, genome: Array, sums: Sums, interface: Interface) -> Brain:
        return Brain(self.policy, self.weights(genome) | {"scales": self._scales(sums)}, interface)

    def _scales(self, sums: Sums) -> Tree:
        """Pixels share one spread, or else one that hardly ever changes would drown the rest."""
        scales = {}
        if self.policy.image:
            mean, variance = _moments(sums, "image", np.full(self.policy.image, 128), 64**2)
            scales["image"] = {"mean": mean, "std": np.sqrt(variance.mean() + 1)}
        if self.policy.vector:
            scales["vector"] = scale_of(*_moments(sums, "vector", np.zeros(self.policy.vector), 1))
        return {
            part: {name: np.asarray(values, np.float32) for name, values in scale.items()}
            for part, scale in scales.items()
        }


def _moments(sums: Sums, part: str, mean: Array, variance: float) -> tuple[Array, Array]:
    """As measured, or else as given."""
    return moments(sums[part]) if part in sums else (mean, np.full(mean.shape, variance))
