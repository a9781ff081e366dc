"""What the page can tell a person about an environment."""

from collections.abc import Sequence
from typing import NamedTuple

import gymnasium

from reverie.core.arrays import Env
from reverie.envs import registration
from reverie.envs.registration import ActionName
from reverie.envs.rendering import fps_of
from reverie.spaces.preprocessor import Preprocessor

_USUAL_FPS = 30
_USUAL_GOAL = "Collect as much reward as you can."


class Facts(NamedTuple):
    rate: float  # decisions a second
    goal: str
    action_names: Sequence[ActionName]
    observation_names: list[str]  # one for each number


def facts_of(env_id: str, env: Env | None, preprocessor: Preprocessor) -> Facts:
    """The metadata of a running environment go before what Reverie knows of it."""
    known, spec = registration.support_for(env_id), gymnasium.registry.get(env_id)
    metadata = env.metadata if env else {}
    goal = str(metadata.get("goal") or known.goal or _USUAL_GOAL)
    if spec and spec.reward_threshold is not None:
        goal += f" A score of {spec.reward_threshold:g} counts as solved."
    meanings = env and getattr(env.unwrapped, "get_action_meanings", None)
    fps = (env and fps_of(env)) or known.fps or _USUAL_FPS
    given = metadata.get("observation_names") or known.observation_names or preprocessor.columns
    fits = len(given) == preprocessor.observations.observed_size
    return Facts(
        fps / preprocessor.action_repeat,
        goal,
        meanings() if meanings else metadata.get("action_names") or known.action_names,
        list(map(str, given)) if fits else _by_keys(preprocessor),
    )


def numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}[{at}]" for at in range(count)]


def _by_keys(preprocessor: Preprocessor) -> list[str]:
    return [
        name
        for path, (column, place, _) in preprocessor.observations.places.items()
        if column == "vector"
        for name in numbered(".".join(map(str, path)) or "observation", place.stop - place.start)
    ]
