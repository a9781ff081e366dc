"""`sac` beside the CrossQ of SBX and of Stable-Baselines3, at the same sizes, on one core.

python benchmarks/sac.py            # updates a second
python benchmarks/sac.py --score    # the time to reach a score, starting up and compiling included
"""

import argparse
import contextlib
import tempfile

import gymnasium as gym
import numpy as np
import time_to_score
import turns
from harness import built

from reverie.engines.inline import InlineEngine
from reverie.methods.sac.config import SACConfig

CONFIG = SACConfig(method="sac")
RECENT = 4  # training episodes, whose mean must reach the score


def peers(env: str) -> dict:
    """Each is made when it is called. Their other settings are their own defaults."""
    import sb3_contrib
    import sbx
    import torch

    torch.set_num_threads(1)
    sizes = {"pi": list(CONFIG.actor.hidden), "qf": list(CONFIG.critic.hidden)}
    same = {"batch_size": CONFIG.critic.batch_size, "policy_delay": CONFIG.actor.every, "seed": 0}
    same["learning_starts"] = CONFIG.collect.warm_up
    return {
        name: lambda kind=kind: kind(
            "MlpPolicy", gym.make(env), policy_kwargs={"net_arch": sizes}, **same
        )
        for name, kind in {"SBX": sbx.CrossQ, "Stable-Baselines3": sb3_contrib.CrossQ}.items()
    }


def updates(env: str) -> None:
    """Sampling from the replay buffer is included, and collecting is not."""
    method, random = built("sac", {"env.id": env}, InlineEngine()), np.random.default_rng(0)
    method.context.store.folder.mkdir(parents=True)
    state, _ = method.step(method.init(), 1)

    def ours() -> int:
        method.updates(state, random, random)[0]()
        return CONFIG.updates

    def theirs(model) -> int:
        model.train(gradient_steps=CONFIG.updates, batch_size=CONFIG.critic.batch_size)
        return CONFIG.updates

    models = {name: make().learn(CONFIG.collect.warm_up) for name, make in peers(env).items()}
    rivals = {name: lambda model=model: theirs(model) for name, model in models.items()}
    turns.race({"Reverie": ours} | rivals, [("Reverie", name) for name in rivals])


def to_a_score(env: str, score: float, steps: int) -> None:
    goal = time_to_score.Goal(score, RECENT, steps)
    time_to_score.ours("sac", env, goal)
    for name, make in peers(env).items():
        time_to_score.theirs(name, make, goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--score", type=float, nargs="?", const=2000)
    parser.add_argument("--steps", type=int, default=100_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        if given.score is None:
            updates(given.env)
        else:
            to_a_score(given.env, given.score, given.steps)


if __name__ == "__main__":
    turns.use_a_workers_settings()
    main()
