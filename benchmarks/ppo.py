"""The time that `ppo` takes to reach a score, beside Stable-Baselines3 with its Zoo's settings.

Both use one core: Reverie's coordinator and its one worker share it. Reverie's preset is untouched.
A short run of each comes first, so that this process has its imports and the compiled code is kept.
Starting the worker counts.
"""

import argparse
import contextlib
import functools
import tempfile

import time_to_score
from time_to_score import Goal
from turns import use_one_core

import reverie
from reverie.training.sweeps import grid

# The score, and the settings that rl-baselines3-zoo has tuned for the task.
TASKS = {
    "LunarLander-v3": (200, {"n_steps": 1024, "gamma": 0.999, "ent_coef": 0.01}),
    "MountainCar-v0": (-130, {"n_steps": 16, "gamma": 0.99, "normalize": True}),
}
SHARED = {"n_epochs": 4, "gae_lambda": 0.98, "batch_size": 64}


def peer(env: str, seed: int, normalize: bool = False, **settings):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    envs = make_vec_env(env, 16, seed=seed)
    envs = VecNormalize(envs, gamma=settings["gamma"]) if normalize else envs
    return PPO("MlpPolicy", envs, seed=seed, **SHARED, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--envs", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    tasks = {env: TASKS[env] for env in arguments.envs}
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for env, (_, settings) in tasks.items():
            quiet = {"report.page": False, "progress": False}
            reverie.train("ppo", env=env, iterations=10, workers=1, settings=quiet)
            peer(env, 0, **settings).learn(1)
        for seed in grid.parse_seeds(arguments.seeds):
            for env, (score, settings) in tasks.items():
                goal = Goal(score, 50, 1_000_000)
                make = functools.partial(peer, env, seed, **settings)
                ours = time_to_score.ours("ppo", env, goal, seed)
                ratio = ours / time_to_score.theirs("Stable-Baselines3", make, goal)
                print(f"{env}, seed {seed}: Reverie takes {ratio:.2f} of the time", flush=True)


if __name__ == "__main__":
    main()
