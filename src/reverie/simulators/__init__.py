"""The built-in environments. The rest of Reverie reaches them only by the names registered here."""

import gymnasium

from reverie.core import registry
from reverie.envs import registration
from reverie.envs.registration import EnvSupport

AQUARIUM = "reverie/Aquarium-v0"
ARM = "reverie/Arm-v0"
CAR_RACING = "reverie/CarRacing-v0"
DOOM = "reverie/DoomTakeCover-v0"


def register() -> None:
    aquarium, racing, doom = (f"{__name__}.{name}" for name in ("aquarium", "car_racing", "doom"))
    original = registration.support_for("CarRacing-v3")
    registration.register(CAR_RACING, original._replace(vec_env=f"{racing}.env:CarRacingVecEnv"))
    registration.register(
        DOOM,
        EnvSupport(
            vec_env=f"{doom}:DoomVecEnv",
            fps=35,
            goal="Dodge the fireballs for as long as you can.",
            action_names=("NOOP", "RIGHT", "LEFT"),
        ),
    )
    joints = [f"joint {number}" for number in range(1, 6)]
    registration.register(
        ARM,
        EnvSupport(
            fps=10,
            goal="Bring the arm's tip to the green ring.",
            action_names=tuple((f"{joint} ↻", f"{joint} ↺") for joint in joints),
            observation_names=(
                *(f"{joint} {kind}" for kind in ("angle (°)", "speed") for joint in joints),
                *("tip x", "tip y"),
            ),
        ),
    )
    registration.register(
        AQUARIUM,
        EnvSupport(
            make=f"{aquarium}.env:compiled",
            vec_env=f"{aquarium}.tank:for_factory",
            baselines=f"{aquarium}.sharks:baselines",
        ),
    )
    registry.SCRIPTED_POLICIES["scripted-shark"] = f"{aquarium}.sharks:ScriptedShark"
    if CAR_RACING in gymnasium.registry:
        return
    gymnasium.register(
        CAR_RACING,
        entry_point=f"{racing}.env:CarRacing",
        vector_entry_point=f"{racing}.env:CarRacingVector",
        max_episode_steps=1000,
        reward_threshold=900,
    )
    gymnasium.register(ARM, f"{__name__}.arm:Arm", max_episode_steps=50, reward_threshold=30)
    gymnasium.register(AQUARIUM, f"{aquarium}.env:Aquarium")
    gymnasium.register(DOOM, f"{doom}:TakeCover", max_episode_steps=2100, reward_threshold=750)
