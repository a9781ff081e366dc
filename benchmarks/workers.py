"""Steps a second of `es` on Swimmer-v5, beside the bare environment and EvoTorch's `GymNE`.

Each plays generations of 64 linear policies with normalised observations, for 200 steps each.
Starting up is left out.
"""

import contextlib

import gymnasium as gym
import numpy as np
from harness import built, stepping
from turns import Work, race

from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine

ENV, POPULATION, STEPS = "Swimmer-v5", 64, 200


def bare() -> Work:
    env = gym.make(ENV)
    actions = (
        np.random.default_rng(0)
        .uniform(-1, 1, (STEPS // 20, 2))
        .astype(np.float32)
        .repeat(20, axis=0)
    )

    def play() -> int:
        for seed in range(POPULATION):
            env.reset(seed=seed)
            for action in actions:
                env.step(action)
        return POPULATION * len(actions)

    return play


def ours(engine: LocalEngine, job_size: int) -> Work:
    changes = {"env.id": ENV, "search.population": POPULATION, "search.episodes": 1}
    changes |= {"env.max_steps": STEPS, "job_size": job_size}
    return stepping(built("es", changes, engine))


def evotorch() -> Work:
    import torch
    from evotorch.algorithms import CMAES
    from evotorch.neuroevolution import GymNE

    torch.set_num_threads(1)
    problem = GymNE(
        ENV, "Linear(obs_length, act_length)", observation_normalization=True, episode_length=STEPS
    )
    search = CMAES(problem, stdev_init=0.3, popsize=POPULATION)

    def play() -> int:
        before = problem.interaction_count
        search.step()
        return problem.interaction_count - before

    return play


def main() -> None:
    with LocalEngine(EngineOptions(1)) as one, LocalEngine(EngineOptions(2)) as two:
        players = {"bare": bare(), "one worker": ours(one, 16), "two workers": ours(two, 16)}
        players |= {f"one worker, jobs of {size}": ours(one, size) for size in (32, 64)}
        with contextlib.suppress(ImportError):
            players["EvoTorch, one process"] = evotorch()
        pairs = [(name, "bare") for name in players if name.startswith("one worker")]
        pairs += [("one worker", name) for name in players if name.startswith("EvoTorch")]
        race(players, [*pairs, ("two workers", "one worker")])


if __name__ == "__main__":
    main()
