"""`ppo` on gymnax's environments beside rejax's, with the same network, segments and epochs.

It needs: pip install rejax "gymnax==0.0.9". Both run on one core, and compiling is left out.
"""

import argparse
import tempfile
import time
from pathlib import Path

from turns import use_one_core

import reverie

ENVS, STEPS, EPOCHS, BATCH, RATE = 32, 128, 4, 512, 1e-3
SKIPPED, TIMED = 5, 60  # iterations


def make(name: str) -> tuple:
    import gymnax

    return gymnax.make(name)


def ours(name: str) -> float:
    update = {"envs": ENVS, "n_steps": STEPS, "epochs": EPOCHS, "batch_size": BATCH}
    update |= {"estimates": 1, "optimiser": "adam", "learning_rate": RATE, "novelty": 0}
    settings = {"ppo": update, "policy": {"hidden": [64, 64], "activation": "tanh"}}
    settings |= {"eval": {"every": 1000, "episodes": 1}, "report.page": False, "progress": False}
    settings |= {"env.kwargs.name": name, "observation.kind": "numbers"}
    with tempfile.TemporaryDirectory() as out:
        env, iterations = f"{Path(__file__).resolve()}:make", SKIPPED + TIMED + 1
        run = reverie.train("ppo", env=env, out=out, iterations=iterations, settings=settings)
        first, last = run.metrics[SKIPPED - 1], run.metrics[-2]
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def theirs(name: str) -> float:
    import jax
    import rejax

    steps, sizes = TIMED * ENVS * STEPS, {"num_envs": ENVS, "num_steps": STEPS}
    sizes |= {"num_epochs": EPOCHS, "num_minibatches": ENVS * STEPS // BATCH}
    learner = rejax.PPO.create(
        env=name,
        total_timesteps=steps,
        eval_freq=steps,
        learning_rate=RATE,
        agent_kwargs={"activation": "tanh"},
        **sizes,
    )
    key = jax.random.PRNGKey(0)
    train = jax.jit(learner.replace(eval_callback=lambda *_: ()).train).lower(key).compile()
    began = time.perf_counter()
    jax.block_until_ready(train(key))
    return steps / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["CartPole-v1", "Breakout-MinAtar"])
    use_one_core()
    for name in parser.parse_args().envs:
        first, second = ours(name), theirs(name)
        print(f"{name}: {first:,.0f} steps/s, rejax {second:,.0f}, ratio {first / second:.2f}")


if __name__ == "__main__":
    main()
