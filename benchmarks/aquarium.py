"""Steps a second of the aquarium with 2 sharks and 10 fish, beside Pendulum-v1, on one core.

Episodes are short and fish breed fast, so that there are about 10 fish throughout.
"""

import gymnasium as gym
import numpy as np
from turns import Work, race, use_one_core

import reverie
from reverie.simulators.aquarium.tank import Tank

SETTINGS, STEPS, WORLDS = {"sharks": 2, "fish": 10, "breed_after": 20}, 1000, 64
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (STEPS, 2 * WORLDS, 2)).astype(np.float32)


def pendulum() -> Work:
    env = gym.make("Pendulum-v1")

    def work() -> int:
        for seed in range(25):
            env.reset(seed=seed)
            for action in ACTIONS[:200, 0, :1]:
                env.step(action)
        return 25 * 200

    return work


def single() -> Work:
    env = reverie.aquarium(**SETTINGS)

    def work() -> int:
        for seed in range(5):
            env.reset(seed=seed)
            for first, second in ACTIONS[:, :2]:
                env.step({"shark_0": first, "shark_1": second})
        return 5 * STEPS

    return work


def batched() -> Work:
    tank = Tank(SETTINGS)

    def work() -> int:
        slots = tank.start(range(WORLDS), range(WORLDS)).slots
        for actions in ACTIONS:
            tank.step(slots, actions, 1)
        return WORLDS * STEPS

    return work


if __name__ == "__main__":
    use_one_core()
    ours = {"reverie.aquarium": single(), f"{WORLDS} worlds at once": batched()}
    race({"Pendulum-v1": pendulum(), **ours}, [(name, "Pendulum-v1") for name in ours])
