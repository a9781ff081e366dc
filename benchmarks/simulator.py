"""Steps a second on one core: the fast CarRacing and EnvPool's, beside Gymnasium's.

Every step draws a frame. Each simulator replays the same laps, resets included, and they take
turns, so that a change in the machine's load touches them all.
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np

import reverie

CARS, STEPS, TURNS = 32, 600, 5
FAST = "reverie/CarRacing-v0"


def record_laps() -> np.ndarray:
    """The shipped agent's actions, (step, car, 3), with car i on the track of seed i."""
    envs, agents = gym.make_vec(FAST, CARS), [reverie.load("zoo:carracing") for _ in range(CARS)]
    frames, actions = envs.reset(seed=0)[0], []
    for _ in range(STEPS):
        actions.append(
            np.array([agent.act(frame) for agent, frame in zip(agents, frames, strict=True)])
        )
        frames = envs.step(actions[-1])[0]
    return np.array(actions)


def rate(
    reset: Callable[[], object], step: Callable[[np.ndarray], object], actions: np.ndarray
) -> float:
    began = time.perf_counter()
    reset()
    for action in actions:
        step(action)
    return actions[..., 0].size / (time.perf_counter() - began)


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    actions = record_laps()
    envs = {
        "Gymnasium CarRacing-v3": (gym.make("CarRacing-v3"), actions[:, 0]),
        f"Reverie, 64 x 64, {CARS} cars": (gym.make_vec(FAST, CARS, size=64), actions),
        f"Reverie, 96 x 96, {CARS} cars": (gym.make_vec(FAST, CARS), actions),
        "Reverie, 64 x 64, 1 car": (gym.make(FAST, size=64), actions[:, 0]),
        "Reverie, 96 x 96, 1 car": (gym.make(FAST), actions[:, 0]),
    }
    timers = {
        name: partial(rate, partial(env.reset, seed=0), env.step, actions)
        for name, (env, actions) in envs.items()
    }
    try:
        import envpool
    except ImportError:
        print("EnvPool is not installed, so it is left out.")
    else:
        pool = envpool.make_gymnasium("CarRacing-v3", num_envs=4, num_threads=1, seed=0)
        timers["EnvPool CarRacing-v3, 4 cars"] = partial(
            rate, pool.reset, pool.step, actions[:, :4].copy()
        )

    turns = [[timer() for timer in timers.values()] for _ in range(TURNS)]
    print(f"Medians of {TURNS} turns, with the range of the ratio:")
    for index, name in enumerate(timers):
        ratios = sorted(turn[index] / turn[0] for turn in turns)
        speed = statistics.median(turn[index] for turn in turns)
        print(
            f"{name:32}{speed:9,.0f} steps/s {statistics.median(ratios):7.1f}x"
            f"  ({ratios[0]:.1f} to {ratios[-1]:.1f})"
        )


if __name__ == "__main__":
    main()
