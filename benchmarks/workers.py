"""Steps a second of `es` on Swimmer-v5, beside the bare environment and EvoTorch's `GymNE`.

Each plays generations of 64 linear policies with normalised observations, for 200 steps each. They
take turns, so that a change in the machine's load touches them all. Starting up is left out.
"""

import contextlib
import itertools
import statistics
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from reverie.engines import Terms
from reverie.engines.local import LocalEngine
from reverie.methods import registry
from reverie.methods.method import Workshop
from reverie.rollouts.arena import Arena
from reverie.training import environment, request

ENV, POPULATION, STEPS, TURNS = "Swimmer-v5", 64, 200, 5
Generation = Callable[[], int]  # plays one, and returns its steps


def bare() -> Generation:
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


def ours(engine: LocalEngine, job_size: int) -> Generation:
    changes = {"env.id": ENV, "search.population": POPULATION, "search.episodes": 1}
    changes |= {"env.max_steps": STEPS, "job_size": job_size}
    config, folder = request.resolve("es", None, changes)
    meeting = environment.meet(config, None, engine)
    arena = Arena(engine, meeting.recipe, meeting.job_size)
    workshop = Workshop(
        meeting.interface, meeting.step_limit, engine, engine, arena, folder.episodes
    )
    method, iterations = registry.build(config, workshop), itertools.count(1)
    state = method.start()

    def play() -> int:
        nonlocal state
        state, report = method.step(state, next(iterations))
        return report.env_steps

    return play


def evotorch() -> Generation:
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


def rate(play: Generation) -> float:
    began = time.perf_counter()
    return play() / (time.perf_counter() - began)


def main() -> None:
    with LocalEngine(Terms(1)) as one, LocalEngine(Terms(2)) as two:
        players = {"bare": bare(), "one worker": ours(one, 16), "two workers": ours(two, 16)}
        players |= {f"one worker, jobs of {size}": ours(one, size) for size in (32, 64)}
        with contextlib.suppress(ImportError):
            players["EvoTorch, one process"] = evotorch()
        turns = [{name: rate(play) for name, play in players.items()} for _ in range(TURNS + 1)][1:]
    print(f"Medians of {TURNS} turns:")
    for name in players:
        print(f"{name:24}{statistics.median(turn[name] for turn in turns):8,.0f} steps/s")
    pairs = [(name, "bare") for name in players if name.startswith("one worker")]
    pairs += [("one worker", name) for name in players if name.startswith("EvoTorch")]
    for name, peer in [*pairs, ("two workers", "one worker")]:
        ratios = sorted(turn[name] / turn[peer] for turn in turns)
        print(f"{name} / {peer}: {ratios[TURNS // 2]:.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
