"""The real environment beside a dream, one decision at a time."""

from dataclasses import replace

from reverie.agents.agent_file import SavedAgent
from reverie.agents.match_policy import random_play
from reverie.core.arrays import Array, Columns
from reverie.envs.factory import EnvFactory
from reverie.envs.rendering import NoPicture, picture_of
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.evaluation.episode_stepper import EpisodeStepper
from reverie.spaces import masks


class RealGame:
    def __init__(self, saved: SavedAgent, factory: EnvFactory) -> None:
        idle = replace(saved, bundle=random_play(saved.bundle))  # a planner would compile itself
        self._stepper = stepper = EpisodeStepper(idle, factory, open_vec_env(factory, drawn=True))
        self.env, self._draws = stepper.vec_env.envs[0], True
        self._masks = masks.MaskCodec(stepper.preprocessor.actions)
        self.score, self.reward = 0.0, 0.0

    @property
    def ended(self) -> bool:
        return bool(self._stepper.ended)

    @property
    def seen(self) -> Columns:
        return self._stepper.preprocessor.observations.encode([self._stepper.observation])

    def begin(self, seed: int) -> None:
        self._stepper.begin(seed)
        self.score = 0.0

    def allowed(self, vector: Array) -> Array:
        """That action, or a legal one if the mask forbids it."""
        codec, given = self._stepper.preprocessor.actions, self._stepper.vec_env.mask(0)
        mask = None if given is None else self._masks.encode(given)
        if not self._masks.forbids(mask, codec.native(codec.decode(vector[None])[0])):
            return vector
        return codec.encode([self._masks.sample(mask)])[0]

    def step(self, vector: Array) -> None:
        preprocessor = self._stepper.preprocessor
        action = preprocessor.actions.native(preprocessor.actions.decode(vector[None])[0])
        self.reward = 0.0
        for _ in range(preprocessor.action_repeat):
            self.reward += self._stepper.step(action).reward
            given = None if self.ended else self._stepper.vec_env.mask(0)
            if self.ended or (given is not None and (self.allowed(vector) != vector).any()):
                break
        self.score += self.reward

    def picture(self) -> Array | None:
        try:
            return picture_of(self.env) if self._draws else None
        except NoPicture:
            self._draws = False
            return None

    def close(self) -> None:
        self._stepper.close()
