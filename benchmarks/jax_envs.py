"""`ppo` on gymnax's environments beside rejax's, on one core.

It needs: pip install rejax "gymnax==0.0.9". `speed` gives both the same network, segments and
epochs, and leaves compiling out. `score` times a whole process of each until its agent reaches a
score, with the compiled code of an earlier one. Reverie then runs `auto`.
"""

import argparse
import functools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from turns import use_one_core

ENVS, STEPS, EPOCHS, BATCH, RATE = 32, 128, 4, 512, 1e-3
SKIPPED, TIMED, TURNS = 5, 60, 3  # iterations, and of both in turn
FACTORY = f"{Path(__file__).resolve()}:make"
QUIET = {"report.page": False, "progress": False}
# The score, the steps between its checks, and rejax's settings: its own for CartPole.
GOALS = {
    "CartPole-v1": (475, 10_000, (5, 100, 5, 5, 7.5e-4, "tanh")),
    "Breakout-MinAtar": (20, 2**17, (64, 128, 4, 8, 5e-3, "relu")),
}
MOST_SECONDS, EPISODES = 60, 32


def make(name: str) -> tuple:
    import gymnax

    return gymnax.make(name)


def peer(name: str, steps: int, envs, length, epochs, minibatches, rate, activation):
    import rejax

    sizes = {"num_envs": envs, "num_steps": length, "num_minibatches": minibatches}
    learner = rejax.PPO.create(
        env=name,
        total_timesteps=steps,
        eval_freq=steps,
        num_epochs=epochs,
        learning_rate=rate,
        agent_kwargs={"activation": activation},
        **sizes,
    )
    return learner.replace(eval_callback=lambda *_: ())


def our_speed(name: str) -> float:
    import reverie

    update = {"envs": ENVS, "n_steps": STEPS, "epochs": EPOCHS, "batch_size": BATCH}
    update |= {"estimates": 1, "optimiser": "adam", "learning_rate": RATE, "novelty": 0}
    settings = {"ppo": update, "policy": {"hidden": [64, 64], "activation": "tanh"}}
    settings |= {"policy.normalise": False}  # as in rejax
    settings |= {"eval": {"every": 1000, "episodes": 1}, **QUIET}
    settings |= {"env.kwargs.name": name, "observation.kind": "numbers"}
    with tempfile.TemporaryDirectory() as out:
        iterations = SKIPPED + TIMED + 1
        run = reverie.train("ppo", env=FACTORY, out=out, iterations=iterations, settings=settings)
        first, last = run.metrics[SKIPPED - 1], run.metrics[-2]
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


@functools.cache
def _compiled(name: str):
    import jax

    settings = ENVS, STEPS, EPOCHS, ENVS * STEPS // BATCH, RATE, "tanh"
    train, key = jax.jit(peer(name, TIMED * ENVS * STEPS, *settings).train), jax.random.PRNGKey(0)
    compiled = train.lower(key).compile()
    return lambda: jax.block_until_ready(compiled(key))


def their_speed(name: str) -> float:
    train, began = _compiled(name), time.perf_counter()
    train()
    return TIMED * ENVS * STEPS / (time.perf_counter() - began)


def our_score(name: str, seed: int, _: str) -> float:
    import reverie

    settings = {"env.kwargs.name": name, "target": GOALS[name][0], **QUIET}
    with tempfile.TemporaryDirectory() as out:
        options = {"seed": seed, "minutes": MOST_SECONDS / 60, "settings": settings}
        return reverie.train("auto", env=FACTORY, out=out, **options).score


def their_score(name: str, seed: int, cache: str) -> float:
    import jax
    from rejax.evaluate import evaluate

    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    (goal, steps, settings), until = GOALS[name], time.perf_counter() + MOST_SECONDS
    learner, key = peer(name, steps, *settings), jax.random.PRNGKey(seed)

    @jax.jit
    def advanced(state):
        state = learner.train(train_state=state)[0]
        played = learner.env, learner.env_params, EPISODES, learner.env_params.max_steps_in_episode
        return state, evaluate(learner.make_act(state), key, *played)[1].mean()

    state, score = jax.jit(learner.init_state)(key), -float("inf")
    while score < goal and time.perf_counter() < until:
        state, score = advanced(state)
    return float(score)


def timed(side: str, name: str, seed: int, cache: str) -> tuple[float, float]:
    call = f"import jax_envs; print(jax_envs.{side}_score({name!r}, {seed}, {cache!r}))"
    began = time.perf_counter()
    score = subprocess.check_output([sys.executable, "-c", call], cwd=Path(__file__).parent)
    return time.perf_counter() - began, float(score.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["speed", "score"])
    parser.add_argument("--envs", nargs="+", choices=GOALS, default=list(GOALS))
    given = parser.parse_args()
    use_one_core()
    for name in given.envs:
        if given.part == "speed":
            rates = [(our_speed(name), their_speed(name)) for _ in range(TURNS)]
            ours, theirs = map(statistics.median, zip(*rates, strict=True))
            print(f"{name}: {ours:,.0f} steps/s, rejax {theirs:,.0f}, ratio {ours / theirs:.2f}")
            continue
        with tempfile.TemporaryDirectory() as cache:
            for seed in range(TURNS + 1):
                runs = [timed(side, name, seed, cache) for side in ("our", "their")]
                said = ", rejax ".join(f"{score:.1f} in {seconds:.1f} s" for seconds, score in runs)
                ratio = f"ratio {runs[0][0] / runs[1][0]:.2f}" if seed else "with compiling"
                print(f"{name}, seed {seed}: {said}, {ratio}", flush=True)


if __name__ == "__main__":
    main()
