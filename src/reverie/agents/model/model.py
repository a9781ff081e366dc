"""`agent.model`: a learned model in its user's terms, with raw observations and actions."""

import functools
import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium.wrappers import TimeLimit

from reverie.agents.model import compiled
from reverie.agents.model.dream_env import DreamEnv, average_observation
from reverie.agents.model.world_model import Episodes, ModelState, WorldModel
from reverie.core.arrays import AnySpace, Array, Columns, Env, Tree
from reverie.core.errors import InputError
from reverie.core.settings import Count, Seed, Settings, validate
from reverie.runtime.limits import require_memory
from reverie.spaces.decoding import ObservationDecoder
from reverie.spaces.preprocessor import Preprocessor

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class State:
    """What a model knows of one episode. It never changes, so it may be used again and again."""

    _owner: "Model"
    _rows: ModelState


class Future(NamedTuple):
    """Imagined steps, each array (samples, [batch,] horizon, ...). Entry t follows action t."""

    observations: Any
    rewards: Array
    continues: Array  # the chance that the episode outlasts this step, if it has come that far


class _Request(Settings):
    samples: Count | None = 1
    seed: Seed = 0
    max_steps: Count | None = None


class Model:
    """The world model of a trained agent. Get one from `agent.model`.

    A step of the model is one decision of the agent: `action_repeat` steps of the environment,
    with their rewards added up.
    """

    def __init__(
        self, model: WorldModel[Any], weights: Tree, preprocessor: Preprocessor, episodes: Episodes
    ) -> None:
        self._model, self._weights = model, jax.device_put(weights)
        self._preprocessor, self._episodes = preprocessor, episodes
        self._decoder = ObservationDecoder(preprocessor.observations)

    @property
    def observation_space(self) -> AnySpace:
        """The space of what it imagines and decodes. Its inputs are in the environment's space."""
        return self._decoder.space

    @property
    def action_space(self) -> AnySpace:
        return self._preprocessor.actions.space

    @property
    def action_repeat(self) -> int:
        return self._preprocessor.action_repeat

    def observe(
        self, observation: object, state: State | None = None, action: object = None
    ) -> State:
        """The state at an episode's start, or after `action` in `state` led to this observation."""
        if (state is None) != (action is None):
            raise InputError("To go on from a state, pass the action that was taken in it too.")
        seen = self._preprocessor.observations.encode([observation])
        actions, before = self._preprocessor.actions, list[Any]()
        if state is not None:
            before = [self._unwrap(state), actions.encode([action], "The action")]
        return State(self, compiled.observe(self._model, self._weights, seen, *before))

    def imagine(self, state: State, actions: Any, samples: int | None = 8, seed: int = 0) -> Future:
        """Draw futures under actions of (horizon, ...) or (batch, horizon, ...).

        The spread over the samples is the model's doubt. All the plans of a batch meet the same
        random numbers, so that chance favours none. `samples=None` gives one future with no
        chance in it, of the means or the likeliest latents.
        """
        request = validate(_Request, {"samples": samples, "seed": seed})
        vectors, start = self._plans(actions), self._unwrap(state)
        shape, (horizon, size) = (request.samples or 1, *vectors.shape[:-1]), vectors.shape[-2:]
        blank = self._preprocessor.observations.blank()
        row_bytes = 4 * (sum(column.nbytes for column in blank.values()) + size + 8)
        require_memory(np.prod(shape, dtype=float) * row_bytes, "These futures", "Imagine fewer.")
        plans = vectors.reshape(-1, horizon, size)
        seeds = np.random.default_rng(request.seed).integers(2**32, size=shape[0], dtype=np.uint32)
        rows = np.tile(plans, (shape[0], 1, 1)).swapaxes(0, 1)
        each_row = seeds.repeat(len(plans)) if request.samples else None
        steps = compiled.rollout(self._model, self._weights, start, rows, each_row)
        seen, rewards, continues = jax.tree.map(
            lambda leaf: np.array(leaf).swapaxes(0, 1).reshape(*shape, *leaf.shape[2:]), steps
        )
        return Future(self._decoder.decode(seen), rewards, continues)

    def encode(self, observation: object) -> Array:
        """An observation's latents, as a vector."""
        return np.array(self.observe(observation)._rows["latents"][0])

    def decode(self, latents: Array | State) -> Any:
        """The observation that latents from `encode`, or a state, stand for."""
        rows = self._unwrap(latents) if isinstance(latents, State) else self._with_latents(latents)
        seen = compiled.decode(self._model, self._weights, rows)
        return self._decoder.decode({key: np.asarray(column)[0] for key, column in seen.items()})

    def as_env(
        self,
        render_mode: str | None = None,
        *,
        starts: Sequence[object] = (),
        max_steps: int | None = None,
    ) -> Env:
        """The dream as a Gymnasium environment, which needs no real one.

        Episodes begin at one of the observations in `starts`, or else at a real episode's first,
        of which the agent keeps some. They are cut off after `max_steps` of the dream's steps, or
        else at the real environment's time limit.
        """
        most = validate(_Request, {"max_steps": max_steps}).max_steps
        first = self._preprocessor.observations.encode(starts) if len(starts) else self._starts()
        limit = most or -(-self._episodes.step_limit // self.action_repeat)
        dream = DreamEnv(self._model, self._weights, self._preprocessor, first, render_mode)
        return TimeLimit(dream, limit)

    def _starts(self) -> Columns:
        if self._episodes.starts:
            return self._episodes.starts
        log.warning(
            "This agent keeps no first observations, so its dreams begin at an average one. "
            "Pass real ones as as_env(starts=...)."
        )
        return average_observation(self._model, self._weights, self._preprocessor.observations)

    def _with_latents(self, latents: object) -> ModelState:
        blank = self._preprocessor.observations.blank()
        state: ModelState = compiled.observe(self._model, self._weights, blank)
        size = state["latents"].shape[1]
        try:
            values = np.asarray(latents, np.float32)
        except (TypeError, ValueError):
            values = np.zeros(0, np.float32)
        if values.shape != (size,) or not np.isfinite(values).all():
            raise InputError(f"decode takes {size} finite latents, as encode gives, or a state.")
        return {**state, "latents": values[None]}

    def _unwrap(self, state: object) -> ModelState:
        if not isinstance(state, State) or not self._can_read(state):
            raise InputError("The state must be one that this model's observe returned.")
        return state._rows

    def _can_read(self, state: State) -> bool:
        """Without memory, a state is an observation, and suits any weights."""
        owner = state._owner
        return owner._model == self._model and (
            owner is self or "carry" not in state._rows or owner._digest == self._digest
        )

    @functools.cached_property
    def _digest(self) -> bytes:
        leaves = jax.tree.leaves(self._weights)
        return hashlib.sha256(b"".join(np.asarray(leaf).tobytes() for leaf in leaves)).digest()

    def _plans(self, actions: Any) -> Array:
        """Encode the actions of one plan or a batch of them, keeping the leading axes."""
        codec, space = self._preprocessor.actions, self.action_space
        try:
            if codec.nested:  # Tuples and Dicts come in a list, and a batch in a list of lists.
                axes = 1 + isinstance(actions[0], list)
            else:
                axes = np.ndim(actions) - len(space.shape or ())
            plans = actions if axes == 2 else [actions]
            [horizon] = {len(plan) for plan in plans} - {0}
            flat = [action for plan in plans for action in plan]
            fits = codec.nested or np.shape(actions)[axes:] == space.shape
        except (LookupError, TypeError, ValueError):
            axes, fits = 0, False
        if axes not in (1, 2) or not fits:
            raise InputError(
                "actions must be (horizon, ...) or (batch, horizon, ...), with a horizon of at "
                f"least 1, where ... is an action of {space}."
            )
        vectors = codec.encode(flat, "Each action")
        return vectors.reshape(len(plans), horizon, -1) if axes == 2 else vectors
