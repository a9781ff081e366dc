"""Trains PPO inside the dream of another agent, with no real step, and scores it in reality.

reverie train dreamer --env CartPole-v1 --set steps=20000 --out runs/pole
python examples/ppo_in_a_dream.py runs/pole CartPole-v1

It suits an agent that observes numbers and has no action repeat. Otherwise the dream's frames and
steps are those of that agent, and not the environment's.
"""

import sys

import gymnasium as gym

import reverie


def main(agent: str, real: str, iterations: int = 25) -> None:
    def dream() -> gym.Env:
        return reverie.load(agent).model.as_env()

    run = reverie.train(
        "ppo", env=dream, out="runs/ppo-in-a-dream", iterations=iterations, fresh=True
    )
    print(f"In the dream: {run.score:.1f}")
    print(f"In reality: {reverie.evaluate(run, env=real, episodes=20).mean:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:3])
