"""Records a tiny run of each method in a new folder beside this file, named by the version.

Do it once for each release that changes a format. Never change or remove an older folder: its runs
stand for those that users have kept.
"""

import importlib.metadata
import shutil
from pathlib import Path

import reverie

COMMON = {"env.max_steps": 6, "eval.every": 1, "eval.episodes": 2, "job_size": 2}
COMMON |= {"checkpoint.keep": 1, "report.episodes": 2, "report.video": False}
WORLD = {
    "rounds": 1,
    "collect": {"episodes": 2, "held_out": 2},
    "memory": {"iterations": 1, "steps": 2, "hidden": 2, "mixtures": 1, "window": 2, "head": 0},
    "controller": {"population": 4, "episodes": 1},
}
SIGHT = {"iterations": 1, "steps": 2, "latents": 2, "patches": 4, "channels": 2, "hidden": 2}
GENES = {"network": {"hidden": 2, "memory": 2}, "evolution": {"population": 2, "episodes": 1}}
MODEL = {"model.hidden": 4, "model.reward_hidden": 2, "fit.steps": 2}
MODEL |= {"planner": {"horizon": 2, "samples": 4, "elites": 2, "passes": 1}}
META = {"collect.episodes": 2, "meta.updates": 2, "meta.inner_steps": 2, "adapt.window": 4}
PPO = {"policy.hidden": 4, "ppo": {"envs": 2, "n_steps": 4, "epochs": 1}}
ONLINE = {"updates": 6, "collect": {"envs": 2, "warm_up": 16}, "eval.max_evals": 100}
SAC = ONLINE | {"actor.hidden": 4, "critic": {"hidden": [4, 4], "quantiles": 2, "batch_size": 4}}
DREAMER = ONLINE | {
    "model": {"memory": 4, "hidden": 4, "width": 4, "latents": 2, "classes": 2},
    "model.batch_size": 2,
    "model.window": 3,
    "imagination": {"starts": 4, "horizon": 2, "hidden": [4]},
}
CLONE = {"policy.hidden": 4, "fit": {"steps": 4, "batch_size": 8}, "report.estimate": False}
# The environment, the iterations, and the settings.
RUNS = {
    "world-model": ("reverie/CarRacing-v0", 4, WORLD | {"observation.size": 8, "vision": SIGHT}),
    "dream": ("Pendulum-v1", 3, WORLD | {"controller.hidden": 2, "dream.max_steps": 6}),
    "es": ("Pendulum-v1", 2, {"search.population": 4}),
    "dip": ("Pendulum-v1", 2, GENES),
    "ga": ("Pendulum-v1", 2, GENES),
    "mpc": ("Pendulum-v1", 2, MODEL | {"collect.steps": 12, "model.members": 2}),
    "famle": ("Pendulum-v1", 2, MODEL | META),
    "ppo": ("Pendulum-v1", 2, PPO),
    "pbt": ("Pendulum-v1", 2, PPO | {"population": {"size": 2, "updates": 1, "episodes": 2}}),
    "sac": ("Pendulum-v1", 3, SAC),
    "tdmpc": ("Pendulum-v1", 3, SAC | MODEL | {"fit.batch_size": 4}),
    "dreamer": ("Pendulum-v1", 3, DREAMER),
    "clone": (None, 2, CLONE),
    "offline": (None, 3, CLONE | {"improve": {"after": 1, "updates": 4}, "critic": SAC["critic"]}),
}


def settings_of(preset, scratch):
    """All of them. A method that needs no environment gets logs of a stored agent."""
    env, iterations, settings = RUNS[preset]
    if env:
        return COMMON | settings | {"env.id": env, "iterations": iterations}
    agent, out = Path(__file__).with_name("0.2.0") / "sac", Path(scratch, f"{preset}.npz")
    logs = reverie.record(agent, out=out, episodes=8, noise=0.5, workers=1, progress=False)
    return settings | {"data": str(logs), "iterations": iterations, "checkpoint.keep": 1}


if __name__ == "__main__":
    home = Path(__file__).with_name(importlib.metadata.version("reverie"))
    home.mkdir()
    for preset in RUNS:
        out = home / preset
        reverie.train(preset, out=out, settings=settings_of(preset, home))
        (out / "report.html").unlink()
        (out / ".reverie-lock").unlink(missing_ok=True)
        shutil.rmtree(out / "videos", ignore_errors=True)
