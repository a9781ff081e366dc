"""The settings with which each method's preset solves the shared toys in seconds."""

from reverie.core.registry import METHODS
from reverie.core.settings import flatten

WORLD_MODEL = {
    "iterations": 20,
    "rounds": 1,
    "eval.every": 100,
    "memory": {"iterations": 3, "hidden": 16, "head": 16, "mixtures": 1, "window": 3},
    "memory.learning_rate": 0.02,
    "memory.replicas": 1,
    "controller": {"population": 16, "hidden": 0, "step_size": 0.3, "episodes": 8},
}
PLANNER = {
    "iterations": 2,
    "job_size": 8,
    "model": {"hidden": 16, "reward_hidden": 16},
    "fit": {"steps": 300, "learning_rate": 0.01},
    "planner": {"horizon": 3, "passes": 1, "regulator": False},
}
SAC = {
    "iterations": 8,
    "updates": 120,
    "collect.warm_up": 200,
    "actor": {"hidden": 32, "learning_rate": 0.02},
    "critic": {"hidden": [32, 32], "quantiles": 4, "batch_size": 32, "learning_rate": 0.01},
}
PPO = {
    "iterations": 15,
    "policy.hidden": 16,
    "ppo": {"envs": 8, "n_steps": 16, "epochs": 4, "batch_size": 32, "learning_rate": 0.01},
}
CLONE = {"iterations": 3, "policy.hidden": 32, "fit": {"steps": 100, "batch_size": 64}}
SETTINGS = {
    "dreamer": {
        "iterations": 16,
        "collect.warm_up": 400,
        "model": {"memory": 16, "hidden": 32, "width": 32, "latents": 4, "classes": 8},
        "model.batch_size": 16,
        "model.window": 4,
        "model.learning_rate": 2e-2,
        "imagination": {"starts": 32, "horizon": 4, "hidden": [32], "learning_rate": 1e-2},
    },
    "sac": SAC,
    "tdmpc": {
        **SAC,
        "iterations": 5,
        "model": {"hidden": 16, "reward_hidden": 16},
        "fit": {"steps": 60, "batch_size": 32, "learning_rate": 0.01},
        "planner": {"samples": 32, "passes": 1},
    },
    "world-model": WORLD_MODEL | {"job_size": 64},
    "dream": WORLD_MODEL | {"controller.learning_rate": 0.2},
    "es": {"iterations": 15, "search": {"population": 16, "episodes": 4}},
    "dip": {"iterations": 25, "network": {"hidden": 4, "memory": 2}, "evolution.step_size": 0.3},
    "mpc": PLANNER | {"model.members": 2},
    "famle": {
        **PLANNER,
        "situations": [{"name": "healthy"}],
        "meta": {"iterations": 1, "updates": 20, "inner_steps": 50, "learning_rate": 1e-3},
        "adapt.mode": "off",
    },
    "ppo": PPO,
    "clone": CLONE,
    "offline": {
        **CLONE,
        "iterations": 8,
        "improve": {"after": 2, "updates": 200, "learning_rate": 5e-3},
        "critic": SAC["critic"],
    },
    "pbt": PPO | {"iterations": 3, "population": {"size": 2, "updates": 5, "episodes": 8}},
}


PLAYING = [name for name, entry in METHODS.items() if entry.real_steps != "none"]
"""The methods that collect. The others learn from logs."""


def tiny(method):
    """A new dict with dotted keys. Every method in the registry needs an entry above."""
    return flatten(SETTINGS[method])
