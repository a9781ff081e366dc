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
    test_task: Mapping[str, object]  # the settings with which it solves the shared tests in seconds
    teams: bool = False  # whether it trains several agents
    images: bool = True
    choices: bool = True  # whether it takes actions that are not continuous
    draws_codes: bool = False  # whether it is given a grid of codes as an image, to compress it


_METHODS = "reverie.methods"
_WORLD_MODEL = {"world-model": f"{_METHODS}.world_models.policy:WorldModelPolicy"}
_NETWORK = {"network": f"{_METHODS}.evolution.policy:NetworkPolicy"}
_PLANNING = {"planning": f"{_METHODS}.planning.policy:PlanningPolicy"}
_ACTOR_CRITIC = {"actor-critic": f"{_METHODS}.ppo.policy:ActorCriticPolicy"}

_TINY_WORLD_MODEL: dict[str, object] = {
    "iterations": 20,
    "rounds": 1,
    "eval.every": 100,
    "memory": {"iterations": 3, "hidden": 16, "head": 16, "mixtures": 1, "window": 3},
    "memory.learning_rate": 0.02,
    "memory.replicas": 1,
    "controller": {"population": 16, "hidden": 0, "step_size": 0.3, "episodes": 8},
}
_TINY_PLANNER: dict[str, object] = {
    "iterations": 2,
    "job_size": 8,
    "model": {"hidden": 16, "reward_hidden": 16},
    "fit": {"steps": 300, "learning_rate": 0.01},
    "planner": {"horizon": 3, "passes": 1, "regulator": False},
}
_TINY_SAC: dict[str, object] = {
    "iterations": 8,
    "updates": 120,
    "collect.warm_up": 200,
    "actor": {"hidden": 32, "learning_rate": 0.02},
    "critic": {"hidden": [32, 32], "quantiles": 4, "batch_size": 32, "learning_rate": 0.01},
}
_TINY_PPO: dict[str, object] = {
    "iterations": 15,
    "policy.hidden": 16,
    "ppo": {"envs": 8, "n_steps": 16, "epochs": 4, "batch_size": 32, "learning_rate": 0.01},
}

METHODS = {
    "dreamer": MethodEntry(
        f"{_METHODS}.dreamer.config:DreamerConfig",
        f"{_METHODS}.dreamer.method:Dreamer",
        {"dreamer": f"{_METHODS}.dreamer.policy:DreamerPolicy"},
        "few",
        {
            "iterations": 16,
            "collect.warm_up": 400,
            "model": {"memory": 16, "hidden": 32, "width": 32, "latents": 4, "classes": 8},
            "model.batch_size": 16,
            "model.window": 4,
            "model.learning_rate": 2e-2,
            "imagination": {"starts": 32, "horizon": 4, "hidden": [32], "learning_rate": 1e-2},
        },
        draws_codes=True,
    ),
    "sac": MethodEntry(
        f"{_METHODS}.sac.config:SACConfig",
        f"{_METHODS}.sac.method:SAC",
        {"soft-actor": f"{_METHODS}.sac.policy:SoftActorPolicy"},
        "few",
        _TINY_SAC,
        images=False,
        choices=False,
    ),
    "tdmpc": MethodEntry(
        f"{_METHODS}.tdmpc.config:TDMPCConfig",
        f"{_METHODS}.tdmpc.method:TDMPC",
        _PLANNING,
        "few",
        _TINY_SAC
        | {
            "iterations": 5,
            "model": {"hidden": 16, "reward_hidden": 16},
            "fit": {"steps": 60, "batch_size": 32, "learning_rate": 0.01},
            "planner": {"samples": 32, "passes": 1},
        },
        images=False,
        choices=False,
    ),
    "world-model": MethodEntry(
        f"{_METHODS}.world_models.config:WorldModelConfig",
        f"{_METHODS}.world_models.method:WorldModels",
        _WORLD_MODEL,
        "many",
        _TINY_WORLD_MODEL | {"job_size": 64},
        draws_codes=True,
    ),
    "dream": MethodEntry(
        f"{_METHODS}.world_models.config:DreamConfig",
        f"{_METHODS}.world_models.dream_method:Dream",
        _WORLD_MODEL,
        "some",
        _TINY_WORLD_MODEL,
        draws_codes=True,
    ),
    "es": MethodEntry(
        f"{_METHODS}.evolution.config:ESConfig",
        f"{_METHODS}.evolution.es:EvolutionStrategy",
        _NETWORK,
        "many",
        {"iterations": 15, "search": {"population": 16, "episodes": 4}},
    ),
    "dip": MethodEntry(
        f"{_METHODS}.evolution.config:DIPConfig",
        f"{_METHODS}.evolution.dip:InnovationProtection",
        _NETWORK,
        "many",
        {"iterations": 25, "network": {"hidden": 4, "memory": 2}, "evolution.step_size": 0.3},
    ),
    "mpc": MethodEntry(
        f"{_METHODS}.mpc.config:MPCConfig",
        f"{_METHODS}.mpc.method:MPC",
        _PLANNING,
        "few",
        _TINY_PLANNER | {"model.members": 2},
        images=False,
    ),
    "famle": MethodEntry(
        f"{_METHODS}.famle.config:FAMLEConfig",
        f"{_METHODS}.famle.method:FAMLE",
        _PLANNING,
        "few",
        {
            **_TINY_PLANNER,
            "situations": [{"name": "healthy"}],
            "meta": {"iterations": 1, "updates": 20, "inner_steps": 50, "learning_rate": 1e-3},
            "adapt.mode": "off",
        },
        images=False,
    ),
    "ppo": MethodEntry(
        f"{_METHODS}.ppo.config:PPOConfig",
        f"{_METHODS}.ppo.method:PPO",
        _ACTOR_CRITIC,
        "many",
        _TINY_PPO,
        teams=True,
    ),
    "pbt": MethodEntry(
        f"{_METHODS}.ppo.config:PBTConfig",
        f"{_METHODS}.ppo.pbt:PBT",
        _ACTOR_CRITIC,
        "many",
        _TINY_PPO | {"iterations": 3, "population": {"size": 2, "updates": 5, "episodes": 8}},
        teams=True,
    ),
}

SCRIPTED_POLICIES: dict[str, str] = {}
"""Those that no method trains. A simulator adds its own."""


def policies() -> dict[str, str]:
    trained = {kind: name for entry in METHODS.values() for kind, name in entry.policies.items()}
    return trained | SCRIPTED_POLICIES
