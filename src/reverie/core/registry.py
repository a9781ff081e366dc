"""The methods, and the kinds of policy that their agents have.

Entries hold import strings, so that any layer may read them, and so that checking a config does
not wait for JAX.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple


class MethodEntry(NamedTuple):
    config: str
    method: str
    policies: Mapping[str, str]  # by the `kind` that an agent file gives
    real_steps: Literal["many", "some", "few"]  # how many it needs, for `reverie check` to advise
    teams: bool = False  # whether it trains several agents
    images: bool = True
    choices: bool = True  # whether it takes actions that are not continuous
    draws_codes: bool = False  # whether it is given a grid of codes as an image, to compress it


_METHODS = "reverie.methods"
_WORLD_MODEL = {"world-model": f"{_METHODS}.world_models.policy:WorldModelPolicy"}
_NETWORK = {"network": f"{_METHODS}.evolution.policy:NetworkPolicy"}
_PLANNING = {"planning": f"{_METHODS}.planning.policy:PlanningPolicy"}
_ACTOR_CRITIC = {"actor-critic": f"{_METHODS}.ppo.policy:ActorCriticPolicy"}

METHODS = {
    "dreamer": MethodEntry(
        f"{_METHODS}.dreamer.config:DreamerConfig",
        f"{_METHODS}.dreamer.method:Dreamer",
        {"dreamer": f"{_METHODS}.dreamer.policy:DreamerPolicy"},
        "few",
        draws_codes=True,
    ),
    "sac": MethodEntry(
        f"{_METHODS}.sac.config:SACConfig",
        f"{_METHODS}.sac.method:SAC",
        {"soft-actor": f"{_METHODS}.sac.policy:SoftActorPolicy"},
        "few",
        images=False,
        choices=False,
    ),
    "tdmpc": MethodEntry(
        f"{_METHODS}.tdmpc.config:TDMPCConfig",
        f"{_METHODS}.tdmpc.method:TDMPC",
        _PLANNING,
        "few",
        images=False,
        choices=False,
    ),
    "world-model": MethodEntry(
        f"{_METHODS}.world_models.config:WorldModelConfig",
        f"{_METHODS}.world_models.method:WorldModels",
        _WORLD_MODEL,
        "many",
        draws_codes=True,
    ),
    "dream": MethodEntry(
        f"{_METHODS}.world_models.config:DreamConfig",
        f"{_METHODS}.world_models.dream_method:WorldModelsInDream",
        _WORLD_MODEL,
        "some",
        draws_codes=True,
    ),
    "es": MethodEntry(
        f"{_METHODS}.evolution.config:ESConfig",
        f"{_METHODS}.evolution.es:EvolutionStrategy",
        _NETWORK,
        "many",
    ),
    "dip": MethodEntry(
        f"{_METHODS}.evolution.config:DIPConfig",
        f"{_METHODS}.evolution.dip:InnovationProtection",
        _NETWORK,
        "many",
    ),
    "mpc": MethodEntry(
        f"{_METHODS}.mpc.config:MPCConfig",
        f"{_METHODS}.mpc.method:MPC",
        _PLANNING,
        "few",
        images=False,
    ),
    "famle": MethodEntry(
        f"{_METHODS}.famle.config:FAMLEConfig",
        f"{_METHODS}.famle.method:FAMLE",
        _PLANNING,
        "few",
        images=False,
    ),
    "ppo": MethodEntry(
        f"{_METHODS}.ppo.config:PPOConfig",
        f"{_METHODS}.ppo.method:PPO",
        _ACTOR_CRITIC,
        "many",
        teams=True,
    ),
    "pbt": MethodEntry(
        f"{_METHODS}.ppo.config:PBTConfig",
        f"{_METHODS}.ppo.pbt:PBT",
        _ACTOR_CRITIC,
        "many",
        teams=True,
    ),
}

SCRIPTED_POLICIES: dict[str, str] = {}
"""The kinds of policy that no method trains. A simulator adds its own."""


def policies() -> dict[str, str]:
    trained = {kind: name for entry in METHODS.values() for kind, name in entry.policies.items()}
    return trained | SCRIPTED_POLICIES
