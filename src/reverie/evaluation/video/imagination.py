"""What an agent's world model makes of an episode, drawn beside the episode itself."""

import jax
import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import HasModel
from reverie.arrays import Array
from reverie.errors import InputError
from reverie.evaluation.video import pictures
from reverie.models.latent import step_keys
from reverie.models.world_model import ModelState

_OPEN_LOOP = 16  # decisions for which the prediction runs before it is shown reality again


def require_model(bundle: PolicyBundle) -> HasModel:
    if not isinstance(bundle.policy, HasModel) or bundle.model is None:
        raise InputError(
            "--dream needs a World Models agent whose run has reached its controller stage."
        )
    return bundle.policy


class ImaginationVideo:
    """Shows the real frame, its reconstruction, the prediction under the real actions, and a dream.

    The dream starts from the first real frame, and from then on the policy acts in it alone. It
    starts again whenever it ends.
    """

    def __init__(self, bundle: PolicyBundle, seed: int) -> None:
        self._policy, self._preprocessor = require_model(bundle), bundle.preprocessor
        self._parameters, self._weights = jax.device_put((bundle.parameters, bundle.model))
        model = self._policy.world_model
        self._observe, self._imagine = jax.jit(model.observe), jax.jit(model.imagine)
        self._decode = jax.jit(model.decode)
        self._seeds, self._random = np.array([seed % 2**32], np.uint32), np.random.default_rng(seed)
        self._time, self._dreams = 0, 1
        self._caveat = "" if "temperature" in self._weights else " (never trained in one)"
        self._before: tuple[ModelState, Array] | tuple[()] = ()

    def frame(self, observation: object, action: object) -> Array:
        """The picture for one decision, given what was seen and what was then done."""
        seen = self._preprocessor.observations.encode([observation])
        real = self._observe(self._weights, seen, *self._before)
        if self._time == 0:
            self._first = self._dream = real
        if (ahead := self._time % _OPEN_LOOP) == 0:
            self._predicted = real
        picture = pictures.side_by_side(
            {
                "Real": pictures.of_image(seen["image"][0])
                if "image" in seen
                else self._drawn(real),
                "Reconstruction": self._drawn(real),
                f"Prediction, {ahead} ahead": self._drawn(self._predicted),
                f"Dream {self._dreams}{self._caveat}": self._drawn(self._dream),
            }
        )

        taken = self._preprocessor.actions.encode([action])
        self._before = real, taken
        self._predicted = self._imagine(self._weights, self._predicted, taken).state
        chosen = self._policy.act_in_model(self._parameters, self._dream)
        dreamed = self._imagine(
            self._weights, self._dream, chosen, step_keys(self._seeds, self._time)
        )
        ended = bool(self._random.random() >= dreamed.continues[0])
        self._dream = self._first if ended else dreamed.state
        self._time, self._dreams = self._time + 1, self._dreams + ended
        return picture

    def _drawn(self, state: ModelState) -> Array:
        decoded = self._decode(self._weights, state)
        if "image" in decoded:
            return pictures.of_image(np.asarray(decoded["image"][0]))
        return pictures.of_vector(np.asarray(state["latents"][0]))
