"""A variational autoencoder of images, the V of World Models. Subclasses supply the layers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.nets.layers import dense
from reverie.nets.types import ImageShape, Layer, Tensor


class VAEEncoderWeights(TypedDict):
    layers: list[Layer]
    mean: Layer
    log_variance: Layer
    average: NotRequired[Array]  # of the images, if the networks deal in differences from it


class VAEWeights(TypedDict):
    encoder: VAEEncoderWeights
    decoder: list[Layer]


@dataclass(frozen=True)
class VAE(ABC):
    size: tuple[int, int]
    colours: int
    latents: int

    @property
    def shape(self) -> ImageShape:
        return *self.size, self.colours

    def encode(self, encoder: VAEEncoderWeights, images: Tensor) -> tuple[jax.Array, jax.Array]:
        """The mean and log-variance of each image's latents, each (batch, latents)."""
        values = self._features(encoder, self._inputs(encoder, images))
        log_variance = jnp.clip(dense(encoder["log_variance"], values), -12, 4)
        return dense(encoder["mean"], values), log_variance

    def losses(
        self, weights: VAEWeights, images: Tensor, noise: Tensor, emphasis: float = 0
    ) -> tuple[jax.Array, jax.Array]:
        """Each image's summed squared error, with pixels in [0, 1], and its KL divergence.

        `emphasis` adds weight to a pixel by its squared distance from the batch's average there.
        """
        mean, log_variance = self.encode(weights["encoder"], images)
        decoded = self._decode(weights["decoder"], mean + noise * jnp.exp(log_variance / 2))
        wanted = self._inputs(weights["encoder"], images)
        errors = jnp.square(decoded - wanted)
        if emphasis:
            errors *= 1 + emphasis * jnp.square(wanted - wanted.mean(axis=0))
        error = errors.sum(axis=1)
        return error, 0.5 * (mean**2 + jnp.exp(log_variance) - 1 - log_variance).sum(axis=1)

    @abstractmethod
    def init(self, random: np.random.Generator) -> VAEWeights: ...

    @abstractmethod
    def fitted_to(self, weights: VAEWeights, images: Array) -> VAEWeights:
        """Set whatever is taken from the data before the first gradient step."""

    @abstractmethod
    def decode(self, weights: VAEWeights, latents: jax.Array) -> jax.Array:
        """Images of (batch, height, width, channels), with pixels in about [0, 1]."""

    @abstractmethod
    def _inputs(self, encoder: VAEEncoderWeights, images: Tensor) -> jax.Array:
        """A row for each image, in the form that `_features` takes and `_decode` gives."""

    @abstractmethod
    def _features(self, encoder: VAEEncoderWeights, inputs: jax.Array) -> jax.Array: ...

    @abstractmethod
    def _decode(self, decoder: list[Layer], latents: jax.Array) -> jax.Array: ...
