"""The time that `ppo` takes to reach a score, beside Stable-Baselines3 with its Zoo's settings.

Both use one core: Reverie's coordinator and its one worker share it. Reverie's preset is untouched.
A short run of each comes first, so that this process has its imports and the compiled code is kept.
Starting the worker counts.
"""

import argparse
import contextlib
import functools
import tempfile
from pathlib import Path

import time_to_score
from time_to_score import Goal
from turns import use_one_core

import reverie
from reverie.training.sweeps import grid

SHARED = {"n_envs": 16, "n_epochs": 4, "gae_lambda": 0.98, "batch_size": 64}
CHEETAH = {"n_envs": 1, "n_epochs": 20, "gae_lambda": 0.92, "n_steps": 512, "gamma": 0.98}
CHEETAH |= {"learning_rate": 2.0633e-5, "ent_coef": 4.01762e-4, "clip_range": 0.1}
CHEETAH |= {"max_grad_norm": 0.8, "vf_coef": 0.58096, "normalize": True, "wide": True}
# The score, its episodes, and the settings that rl-baselines3-zoo has tuned for the task.
TASKS = {
    "LunarLander-v3": (200, 50, {"n_steps": 1024, "gamma": 0.999, "ent_coef": 0.01}),
    "MountainCar-v0": (-130, 50, {"n_steps": 16, "gamma": 0.99, "normalize": True}),
    "HalfCheetah-v5": (1500, 10, CHEETAH),
}
POOLED = {"HalfCheetah-v5": f"{Path(__file__).resolve()}:cheetahs"}  # Reverie takes EnvPool's


def cheetahs(num_envs: int = 1):
    import envpool

    return envpool.make("HalfCheetah-v5", "gymnasium", num_envs=num_envs, num_threads=1)


def peer(env: str, seed: int, n_envs: int, normalize: bool = False, wide: bool = False, **settings):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    envs = make_vec_env(env, n_envs, seed=seed)
    envs = VecNormalize(envs, gamma=settings["gamma"]) if normalize else envs
    layers = {"net_arch": [256, 256], "activation_fn": torch.nn.ReLU}
    network = {**layers, "log_std_init": -2, "ortho_init": False} if wide else {}
    return PPO("MlpPolicy", envs, seed=seed, policy_kwargs=network, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0")
    parser.add_argument("--envs", nargs="+", choices=TASKS, default=list(TASKS))
    arguments = parser.parse_args()
    tasks = {env: TASKS[env] for env in arguments.envs}
    use_one_core()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for env, (*_, settings) in tasks.items():
            quiet = {"report.page": False, "progress": False}
            reverie.train("ppo", env=POOLED.get(env, env), iterations=10, workers=1, settings=quiet)
            peer(env, 0, **SHARED | settings).learn(1)
        for seed in grid.parse_seeds(arguments.seeds):
            for env, (score, episodes, settings) in tasks.items():
                goal = Goal(score, episodes, 1_000_000)
                make = functools.partial(peer, env, seed, **SHARED | settings)
                ours = time_to_score.ours("ppo", POOLED.get(env, env), goal, seed)
                ratio = ours / time_to_score.theirs("Stable-Baselines3", make, goal)
                print(f"{env}, seed {seed}: Reverie takes {ratio:.2f} of the time", flush=True)


if __name__ == "__main__":
    main()
