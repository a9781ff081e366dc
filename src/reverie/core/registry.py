"""The methods, and the kinds of policy that their agents have.

Entries hold import strings, so that any layer may read them, and so that checking a config does
not wait for JAX.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

RealSteps = Literal["many", "some", "few", "none"]


class MethodEntry(NamedTuple):
    config: str
    method: str
    policies: Mapping[str, str]  # by the `kind` that an agent file gives
    real_steps: RealSteps  # how many it needs, for `reverie check` to advise
    teams: bool = False  # whether it trains several agents
    images: bool = True
    choices: bool = True  # whether it takes actions that are not continuous
    draws_codes: bool = False  # whether it is given a grid of codes as an image, to compress it
    hardware: bool = False  # whether it can learn from one copy, in real time


def _entry(
    folder: str, config: str, method: str, policy: tuple[str, str], steps: RealSteps, **traits: bool
) -> MethodEntry:
    """The entry of a method in `methods/FOLDER`, whose `config.py` has its config class."""
    home, (kind, name) = f"reverie.methods.{folder}", policy
    policies = {kind: f"reverie.methods.{name}"}
    return MethodEntry(f"{home}.config:{config}", f"{home}.{method}", policies, steps, **traits)


_DREAMER = "dreamer", "dreamer.policy:DreamerPolicy"
_SOFT_ACTOR = "soft-actor", "sac.policy:SoftActorPolicy"
_VMC = "world-model", "world_models.policy:WorldModelPolicy"
_NETWORK = "network", "evolution.policy:NetworkPolicy"
_PLANNING = "planning", "planning.policy:PlanningPolicy"
_ACTOR_CRITIC = "actor-critic", "ppo.policy:ActorCriticPolicy"

METHODS = {
    "dreamer": _entry(
        "dreamer",
        "DreamerConfig",
        "method:Dreamer",
        _DREAMER,
        "few",
        draws_codes=True,
        hardware=True,
    ),
    "sac": _entry(
        "sac",
        "SACConfig",
        "method:SAC",
        _SOFT_ACTOR,
        "few",
        images=False,
        choices=False,
        hardware=True,
    ),
    "tdmpc": _entry(
        "tdmpc",
        "TDMPCConfig",
        "method:TDMPC",
        _PLANNING,
        "few",
        images=False,
        choices=False,
        hardware=True,
    ),
    "world-model": _entry(
        "world_models", "WorldModelConfig", "method:WorldModels", _VMC, "many", draws_codes=True
    ),
    "dream": _entry(
        "world_models",
        "DreamConfig",
        "dream_method:WorldModelsInDream",
        _VMC,
        "some",
        draws_codes=True,
    ),
    "es": _entry("evolution", "ESConfig", "es:EvolutionStrategy", _NETWORK, "many"),
    "dip": _entry("evolution", "DIPConfig", "dip:InnovationProtection", _NETWORK, "many"),
    "mpc": _entry("mpc", "MPCConfig", "method:MPC", _PLANNING, "few", images=False, hardware=True),
    "famle": _entry(
        "famle", "FAMLEConfig", "method:FAMLE", _PLANNING, "few", images=False, hardware=True
    ),
    "ppo": _entry(
        "ppo", "PPOConfig", "method:PPO", _ACTOR_CRITIC, "many", teams=True, hardware=True
    ),
    "pbt": _entry("ppo", "PBTConfig", "pbt:PBT", _ACTOR_CRITIC, "many", teams=True),
    "clone": _entry("offline", "CloneConfig", "clone:Clone", _ACTOR_CRITIC, "none"),
    "offline": _entry(
        "offline", "OfflineConfig", "method:Offline", _ACTOR_CRITIC, "none", images=False
    ),
}

SCRIPTED_POLICIES: dict[str, str] = {}
"""The kinds of policy that no method trains. A simulator adds its own."""


def policies() -> dict[str, str]:
    trained = {kind: name for entry in METHODS.values() for kind, name in entry.policies.items()}
    return trained | SCRIPTED_POLICIES
