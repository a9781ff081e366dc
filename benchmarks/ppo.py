"""Steps a second of `ppo` on CartPole-v1, beside Stable-Baselines3 with the same settings.

Both use one core: Reverie's coordinator and its one worker share it. Starting up is left out.
"""

from harness import built, stepping
from turns import Work, race, use_one_core

from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine

# Copies, and decisions in each. The other settings are both libraries' defaults.
SHAPES = {"preset": (16, 128), "8 x 256": (8, 256)}
UPDATES = 3


def theirs(envs: int, decisions: int) -> Work:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(1)
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", envs, seed=0), n_steps=decisions, seed=0)

    def work() -> int:
        model.learn(UPDATES * envs * decisions, reset_num_timesteps=False)
        return UPDATES * envs * decisions

    return work


def main() -> None:
    use_one_core()
    for name, (envs, decisions) in SHAPES.items():
        changes = {"env.id": "CartPole-v1", "ppo.envs": envs, "ppo.n_steps": decisions}
        with LocalEngine(EngineOptions(1)) as engine:
            ours, peer = f"Reverie, {name}", f"Stable-Baselines3, {name}"
            work = stepping(built("ppo", changes, engine), UPDATES)
            race({ours: work, peer: theirs(envs, decisions)}, [(ours, peer)])


if __name__ == "__main__":
    main()
