"""A model's dream, as a Gymnasium environment and as pictures."""

import copy
from typing import Any

import gymnasium
import jax
import numpy as np

from reverie.agents.model import compiled
from reverie.agents.model.world_model import ModelState, WorldModel
from reverie.core.arrays import Array, Columns, Tree
from reverie.core.errors import InputError
from reverie.nets.types import Observation
from reverie.spaces import pictures
from reverie.spaces.decoding import ObservationDecoder
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.preprocessor import Preprocessor
from reverie.spaces.space_trees import Info


class DreamEnv(gymnasium.Env[Any, Any]):
    """Each step is drawn from the model, and so is whether the episode ends there."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self,
        model: WorldModel[Any],
        weights: Tree,
        preprocessor: Preprocessor,
        starts: Columns,
        render_mode: str | None,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise InputError(f'render_mode must be None or "rgb_array", not {render_mode!r}.')
        self._model, self._weights, self._starts = model, weights, starts
        self._decoder = ObservationDecoder(preprocessor.observations)
        self._actions = preprocessor.actions
        self._state: ModelState | None = None
        self.render_mode = render_mode
        self.observation_space = copy.deepcopy(self._decoder.space)
        self.action_space = copy.deepcopy(preprocessor.actions.space)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        row = self.np_random.integers(len(next(iter(self._starts.values()))))
        self._seeds, self._time = self.np_random.integers(2**32, size=1, dtype=np.uint32), 0
        self._seen = {key: column[row : row + 1] for key, column in self._starts.items()}
        self._state = compiled.observe(self._model, self._weights, self._seen)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        if self._state is None:
            raise gymnasium.error.ResetNeeded("Call reset before step.")
        space = self.action_space
        if isinstance(space, gymnasium.spaces.Box) and np.shape(action) == space.shape:
            action = np.clip(action, space.low, space.high)  # as Gymnasium's own environments do
        vector = self._actions.encode([action], "The action")
        self._state, reward, continues = compiled.imagine(
            self._model, self._weights, self._state, vector, self._seeds, self._time
        )
        seen = dict(compiled.decode(self._model, self._weights, self._state))
        self._seen, self._time = jax.device_get(seen), self._time + 1
        terminated = self.np_random.random() >= np.asarray(continues).item()
        return self._observation(), np.asarray(reward).item(), terminated, False, {}

    def render(self) -> Any:
        if not self.render_mode or self._state is None:
            return None
        return picture(self._model, self._weights, self._seen)

    def _observation(self) -> Array:
        return self._decoder.decode_within_space(
            {key: column[0] for key, column in self._seen.items()}
        )


def average_observation(model: WorldModel[Any], weights: Tree, codec: ObservationCodec) -> Columns:
    """A start for the dreams of an agent that keeps no first observations."""
    state = compiled.observe(model, weights, codec.blank())
    state = {**state, "latents": np.zeros(state["latents"].shape, np.float32)}
    seen = jax.device_get(dict(compiled.decode(model, weights, state)))
    if "vector" in seen:
        seen["vector"] = np.asarray(model.vector_scale(weights)["mean"])[None]
    return seen


def picture(model: WorldModel[Any], weights: Tree, observation: Observation) -> Array:
    """Draw the first row of a preprocessed observation: its image, or else its numbers as bars."""
    if "image" in observation:
        return pictures.of_image(np.asarray(observation["image"])[0])
    scale = model.vector_scale(weights)
    return pictures.of_vector(np.asarray((observation["vector"][0] - scale["mean"]) / scale["std"]))
