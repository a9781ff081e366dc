"""From the config and the spaces to a planning policy and the sizes of its model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reverie.core.errors import InputError
from reverie.data.transitions import Transitions
from reverie.methods.planning.config import EnsembleSettings, ModelSettings
from reverie.methods.planning.dynamics.angles import Angles, found_in
from reverie.methods.planning.dynamics.networks import Dynamics
from reverie.methods.planning.policy import PlanningPolicy
from reverie.methods.planning.settings import MPCSettings
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.preprocessor import Preprocessor
from reverie.spaces.space_trees import angles_in

ONLY_SITUATION = ("as trained",)


def design(
    settings: ModelSettings,
    acting: MPCSettings,
    preprocessor: Preprocessor,
    situations: Sequence[str] = ONLY_SITUATION,
    embedding: int = 0,
    rewarded: bool = True,
    has_behaviour: bool = False,
    logged: Transitions | None = None,
) -> PlanningPolicy:
    seen, actions = preprocessor.observations, preprocessor.actions
    if max(settings.angles or (), default=0) >= seen.observed_size:
        raise InputError(f"model.angles must be places from 0 to {seen.observed_size - 1}.")
    angles = _angles(settings, seen, logged)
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
        last_actions=seen.settings.last_actions,
        angles=tuple(angles),
        lowest=tuple(low for low, _ in angles.values()),
        turns=tuple(turn for _, turn in angles.values()),
    )
    policy = PlanningPolicy(
        model, actions.layout, actions.bounds, tuple(situations), acting, rewarded
    )
    offset = tuple(seen.offset.tolist()) if seen.offset.any() else ()
    return replace(policy, has_behaviour=has_behaviour, offset=offset).with_settings(acting)


def _angles(settings: ModelSettings, seen: ObservationCodec, logged: Transitions | None) -> Angles:
    angles: Angles = {}
    if logged:
        angles = found_in(logged["obs"], logged["action"], logged["next_obs"], logged["reward"])
    for at, (low, turn) in angles_in(seen.space).items():
        angles[at] = None if low is None else low - float(seen.offset[at]), turn
    if settings.angles is None:
        return angles
    turn = 360.0 if settings.degrees else math.tau
    spans = np.ptp(logged["obs"], axis=0) if logged else None
    return {
        at: angles.get(
            at, (None if spans is not None and spans[at] > 1.1 * turn else -turn / 2, turn)
        )
        for at in settings.angles
    }
