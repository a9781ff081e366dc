"""From a config and an environment to PPO's networks, and to the way that it plays."""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import numpy as np

from reverie.core.errors import InputError
from reverie.envs.probe.game_rules import Rules
from reverie.methods.common import network_checks, start
from reverie.methods.ppo.config import PPOConfig
from reverie.methods.ppo.networks import ActorCritic, ActorCriticParameters
from reverie.methods.ppo.policy import ActorCriticPolicy
from reverie.nets.normalisation import unscaled
from reverie.rollouts.spec import Central
from reverie.runtime.limits import require_memory
from reverie.spaces.preprocessor import Preprocessor

_LEAST_SHARE = 0.2
_SHORT_GAME = 100  # decisions
_LARGEST_STATE = 1024  # numbers, beyond which "auto" does not give them to the critic


def plays_itself(config: PPOConfig, preprocessor: Preprocessor, rules: Rules) -> bool:
    mode = config.self_play.mode
    if mode == "on" and preprocessor.agents < 2:
        raise InputError("self_play needs a PettingZoo environment with two or more agents.")
    return mode == "on" or (mode == "auto" and rules.competitive)


class Tuning(NamedTuple):
    """The settings that follow from the task, and stay the same throughout a run."""

    epochs: int
    gae_lambda: float
    rate_share: float  # of the learning rate
    added_entropy: float


def tuning(config: PPOConfig, preprocessor: Preprocessor, rules: Rules, step_limit: int) -> Tuning:
    """The others' actions are noise in a return, and in a short game the critic is soon good."""
    settings, entropy = config.ppo, config.self_play.entropy_weight
    short = rules.turn_based or step_limit <= _SHORT_GAME * config.action_repeat
    epochs, gae_lambda = (3, 0.4) if short and preprocessor.agents > 1 else (6, 0.85)
    if entropy == "auto":
        entropy = 0.2 if rules.turn_based else 0.1
    return Tuning(
        epochs if settings.epochs == "auto" else settings.epochs,
        gae_lambda if settings.gae_lambda == "auto" else settings.gae_lambda,
        _rate_share(config, preprocessor),
        entropy if plays_itself(config, preprocessor, rules) else 0.0,
    )


def _rate_share(config: PPOConfig, preprocessor: Preprocessor) -> float:
    """Each float is a direction in which a gradient step can fit noise. Codes take few values."""
    seen, usual = preprocessor.observations, config.ppo.usual_inputs
    floats = sum(
        place.stop - place.start
        for path, (column, place, reading) in seen.places.items()
        if column == "vector"
        and reading.kind != "codes"
        and np.issubdtype(seen.used_parts[path].dtype, np.floating)
    )
    return max(usual / floats, _LEAST_SHARE) if usual and floats > usual else 1.0


def critic_state(
    config: PPOConfig, preprocessor: Preprocessor, rules: Rules
) -> tuple[Central, int]:
    """What a central critic is given, if there is one, and how many numbers that is."""
    settings, numbers = config.policy, preprocessor.observations.vector_size
    obstacles = {
        "a team of two or more agents": preprocessor.agents < 2,
        "agents that observe numbers": not numbers,
        "layers of its own, so neither policy.shared_trunk nor network.file": (
            settings.shared_trunk or config.network.file
        ),
    }
    lacking = [text for text, applies in obstacles.items() if applies]
    if lacking and settings.critic == "central":
        raise InputError(f"A central critic needs {lacking[0]}.")
    joined = numbers * preprocessor.agents
    uses_state = 0 < rules.state_size <= max(_LARGEST_STATE, joined)
    size = rules.state_size if uses_state else joined
    suits = not (lacking or rules.turn_based or size > _LARGEST_STATE)
    if settings.critic == "local" or (settings.critic == "auto" and not suits):
        return None, 0
    return "state" if uses_state else "observations", size


def policy_for(
    config: PPOConfig, preprocessor: Preprocessor, state: int, epochs: int
) -> ActorCriticPolicy:
    settings, seen, team = config.policy, preprocessor.observations, preprocessor.team
    unlike = bool(team and not team.alike)
    if unlike and settings.networks == "shared":
        raise InputError('These agents\' spaces differ, so policy.networks must be "separate".')
    places = [*settings.angles, settings.heading or 0]
    if settings.angles and max(places) >= seen.vector_size:
        raise InputError(f"policy.angles and policy.heading must be below {seen.vector_size}.")
    row = 16 * (seen.vector_size + state + 2 * settings.memory)
    row += 4 * math.prod(seen.image_shape or [0]) + 100
    rows = float(config.ppo.envs * config.ppo.n_steps * preprocessor.agents)
    require_memory(rows * (row + 8 * epochs), "An update", "Lower ppo.envs or ppo.n_steps.")

    vector = seen.vector_size + 2 * len(settings.angles)
    user_network = network_checks.user_network(config.network, seen.image_shape, vector)
    patches = network_checks.patch_layers(
        "policy", settings.patches, settings.channels, None if user_network else seen.image_shape
    )
    separate = team and (unlike or settings.networks == "separate")
    networks = tuple(
        ActorCritic(
            layout,
            seen.vector_size,
            seen.image_shape,
            *patches,
            settings.hidden,
            settings.shared_trunk,
            settings.layer_norm,
            settings.angles,
            settings.heading,
            settings.half_turn,
            user_network,
            settings.memory,
            state,
            settings.activation,
        )
        for layout in (team.layouts if team and separate else [preprocessor.actions.layout])
    )
    return ActorCriticPolicy(networks, settings.deterministic)


def inherited(
    config: PPOConfig, preprocessor: Preprocessor, ours: tuple[ActorCritic, ...]
) -> list[ActorCriticParameters] | None:
    """The parameters that `start.agent` gives each network. A shared one can start several."""
    if not (bundle := start.earlier(config.start, ActorCriticPolicy.kind, preprocessor)):
        return None
    theirs = cast(ActorCriticPolicy, bundle.policy).networks
    sources = [number % len(theirs) for number in range(len(ours))]
    pairs = zip(ours, sources, strict=True)
    if ours != tuple(replace(theirs[source], state=net.state) for net, source in pairs):
        return None
    earlier = bundle.parameters["networks"]
    return [_with_state(earlier[source], theirs[0].state, ours[0].state) for source in sources]


def _with_state(earlier: ActorCriticParameters, old: int, new: int) -> ActorCriticParameters:
    """Give the critic a state of another size, which it ignores at first."""
    if old == new:
        return earlier
    copy: ActorCriticParameters = jax.tree.map(np.array, earlier)
    first = copy["weights"]["trunks"][-1]["layers"][0]
    first["weights"] = np.pad(first["weights"][: len(first["weights"]) - old], [(0, new), (0, 0)])
    copy["scales"].pop("state", None)
    if new:
        copy["scales"]["state"] = unscaled(new)
    return copy
