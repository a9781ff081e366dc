"""From the config and the spaces to a planning policy and the sizes of its model."""

import math
from collections.abc import Sequence
from dataclasses import replace

from reverie.agents.planning.policy import PlanningPolicy
from reverie.agents.planning.settings import MPCSettings
from reverie.envs.preprocessor import Preprocessor
from reverie.envs.spaces import angles_in
from reverie.errors import InputError
from reverie.methods.common.model_based_config import EnsembleSettings, ModelSettings
from reverie.nets.dynamics import Dynamics

ONLY_SITUATION = ("as trained",)


def design(
    settings: ModelSettings,
    acting: MPCSettings,
    preprocessor: Preprocessor,
    situations: Sequence[str] = ONLY_SITUATION,
    embedding: int = 0,
    rewarded: bool = True,
    has_behaviour: bool = False,
) -> PlanningPolicy:
    seen, actions = preprocessor.observations, preprocessor.actions
    angles = angles_in(seen.space)
    if settings.angles is not None:
        turn = 360.0 if settings.degrees else math.tau
        angles = {at: angles.get(at, (-turn / 2, turn)) for at in settings.angles}
    if max(angles, default=0) >= seen.vector_size:
        raise InputError(f"model.angles must be places from 0 to {seen.vector_size - 1}.")
    model = Dynamics(
        seen.vector_size,
        actions.layout.size,
        settings.hidden,
        settings.reward_hidden,
        settings.activation,
        settings.members if isinstance(settings, EnsembleSettings) else 1,
        isinstance(settings, EnsembleSettings),
        len(situations),
        embedding,
        angles=tuple(angles),
        lowest=tuple(low for low, _ in angles.values()),
        turns=tuple(turn for _, turn in angles.values()),
    )
    policy = PlanningPolicy(
        model, actions.layout, actions.bounds, tuple(situations), acting, rewarded
    )
    return replace(policy, has_behaviour=has_behaviour).with_settings(acting)
