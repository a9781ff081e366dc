"""What a World Models agent makes of an episode, drawn beside the episode itself."""

import functools
from typing import Any

import jax
import numpy as np

from reverie.agents.policy import Brain
from reverie.agents.world_model import WorldModelPolicy
from reverie.arrays import Array, Tree
from reverie.errors import InputError
from reverie.nets import dreaming
from reverie.reporting import pictures

_OPEN_LOOP = 16  # decisions for which the prediction runs before it is shown reality again


def require_model(brain: Brain) -> None:
    if not isinstance(brain.policy, WorldModelPolicy) or brain.model is None:
        raise InputError(
            "--dream needs a World Models agent whose run has reached its controller stage."
        )


class MindsEye:
    """Shows the real frame, V's reconstruction, M's prediction under the real actions, and a dream.

    The dream starts from the first real frame, and from then on the controller acts in it alone.
    It starts again whenever it ends.
    """

    def __init__(self, brain: Brain, seed: int) -> None:
        assert isinstance(brain.policy, WorldModelPolicy)
        self._policy, self._interface = brain.policy, brain.interface
        self._parameters, self._model = jax.device_put((brain.parameters, brain.model))
        self._temperature = float(brain.model.get("temperature", 1))
        self._seeds = np.array([seed % 2**32], np.uint32)
        self._time, self._dreams = 0, 1
        blank = np.zeros((1, brain.policy.memory.hidden), np.float32)
        self._blank: Tree = {"h": blank, "c": blank}
        self._carry: Tree = blank, blank

    def look(self, observation: Any, action: Any) -> Array:
        """The picture for one decision, given what was seen and what was then done."""
        policy, seen = self._policy, self._interface.observations.encode([observation])
        latents = policy.perceive(self._parameters["senses"], seen)[0]
        if self._time == 0:
            self._first = self._dream = self._blank, latents
        ahead = self._time % _OPEN_LOOP
        if ahead == 0:
            self._guess = self._carry, latents
        picture = pictures.side_by_side(
            {
                "Real": pictures.of_image(seen["image"][0])
                if policy.vision
                else self._drawn(latents),
                "Reconstruction": self._drawn(latents),
                f"Prediction, {ahead} ahead": self._drawn(self._guess[1]),
                f"Dream {self._dreams}": self._drawn(self._dream[1]),
            }
        )
        done = self._interface.actions.encode([action])
        self._carry = _predict(policy, self._model, self._carry, latents, done)[0]
        self._guess = _predict(policy, self._model, *self._guess, done)
        luck = dreaming.draw_luck(policy.memory, self._seeds, self._time)
        _, memory, _ = policy.decide(self._parameters, *self._dream)
        dreamed, _, ending = dreaming.imagine(
            policy.memory, self._model, memory["h"], self._dream[1], luck, self._temperature
        )
        ended = bool(ending[0] > luck.uniform[0])
        self._dream = self._first if ended else (memory, dreamed)
        self._time, self._dreams = self._time + 1, self._dreams + ended
        return picture

    def _drawn(self, latents: jax.Array) -> Array:
        vision = self._policy.vision
        if vision is None:
            return pictures.of_vector(np.asarray(latents[0]))
        image = vision.pictures(self._model["vision"], latents[:, : vision.latents])[0]
        return pictures.of_image((np.clip(image, 0, 1) * 255).astype(np.uint8))


@functools.partial(jax.jit, static_argnums=0)
def _predict(
    policy: WorldModelPolicy, model: Tree, carry: Tree, latents: jax.Array, action: Array
) -> Tree:
    carry = policy.memory.advance(
        model["memory"]["lstm"], carry, latents, jax.numpy.asarray(action)
    )
    return carry, policy.memory.predict(model["memory"], carry[0], latents).expected()
