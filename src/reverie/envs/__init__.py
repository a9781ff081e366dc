"""Environments behind one batch interface, and the codecs between their spaces and networks."""

import gymnasium

AQUARIUM = "reverie/Aquarium-v0"
ARM = "reverie/Arm-v0"
CAR_RACING = "reverie/CarRacing-v0"
DOOM = "reverie/DoomTakeCover-v0"


def register() -> None:
    if CAR_RACING not in gymnasium.registry:
        gymnasium.register(
            CAR_RACING,
            entry_point="reverie.envs.car_racing.env:CarRacing",
            vector_entry_point="reverie.envs.car_racing.env:CarRacingVector",
            max_episode_steps=1000,
            reward_threshold=900,
        )
        gymnasium.register(
            ARM, entry_point="reverie.envs.arm:Arm", max_episode_steps=50, reward_threshold=30
        )
        gymnasium.register(AQUARIUM, entry_point="reverie.envs.aquarium.env:Aquarium")
        gymnasium.register(
            DOOM,
            entry_point="reverie.envs.doom:TakeCover",
            max_episode_steps=2100,
            reward_threshold=750,
        )
