"""What an agent's world model makes of an episode, drawn beside the episode itself."""

import functools

import jax
import numpy as np

from reverie.agents.model import compiled, dream_env
from reverie.agents.model.world_model import ModelState
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import ActsInModel
from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.spaces import pictures

_OPEN_LOOP = 16  # decisions for which the prediction runs before it is shown reality again


def require_model(bundle: PolicyBundle) -> ActsInModel:
    if not isinstance(bundle.policy, ActsInModel) or bundle.model is None:
        raise InputError(
            "--dream needs an agent from dreamer, or a World Models agent whose run has reached "
            "its controller stage."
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
        self._model = self._policy.world_model
        self._observe = functools.partial(compiled.observe, self._model, self._weights)
        self._imagine = functools.partial(compiled.imagine, self._model, self._weights)
        self._act = jax.jit(self._policy.act_in_model)
        self._seeds, self._random = np.array([seed % 2**32], np.uint32), np.random.default_rng(seed)
        self._time, self._dreams = 0, 1
        trained = self._policy.trained_in(bundle.model)
        self._caveat = "" if trained else " (never trained in one)"
        self._before: tuple[ModelState, Array] | tuple[()] = ()

    def frame(self, observation: object, action: object) -> Array:
        """The picture for one decision, given what was seen and what was then done."""
        seen = self._preprocessor.observations.encode([observation])
        real = self._observe(seen, *self._before)
        if self._time == 0:
            self._first = self._dream = real
        if (ahead := self._time % _OPEN_LOOP) == 0:
            self._predicted = real
        picture = pictures.side_by_side(
            {
                "Real": dream_env.picture(self._model, self._weights, seen),
                "Reconstruction": self._drawn(real),
                f"Prediction, {ahead} ahead": self._drawn(self._predicted),
                f"Dream {self._dreams}{self._caveat}": self._drawn(self._dream),
            }
        )

        taken = self._preprocessor.actions.encode([action])
        self._before = real, taken
        self._predicted = self._imagine(self._predicted, taken).state
        chosen = self._act(self._parameters, self._dream)
        dreamed = self._imagine(self._dream, chosen, self._seeds, self._time)
        ended = bool(self._random.random() >= dreamed.continues[0])
        self._dream = self._first if ended else dreamed.state
        self._time, self._dreams = self._time + 1, self._dreams + ended
        return picture

    def _drawn(self, state: ModelState) -> Array:
        decoded = compiled.decode(self._model, self._weights, state)
        return dream_env.picture(self._model, self._weights, decoded)
