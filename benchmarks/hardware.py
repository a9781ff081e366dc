"""`auto --hardware` on the rig of examples/rig.py, beside Stable-Baselines3's SAC.

Reverie trains in real time, with nothing set but `steps`. To save hours, agents are scored on a rig
that waits for each command, and Stable-Baselines3 also trains on one, so it is never late.
"""

import argparse
import contextlib
import json
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import reverie
from reverie.core.seeds import FINAL
from reverie.data.logs.device_logs import DeviceLogs
from reverie.envs.hardware.timing import lateness
from reverie.training.sweeps import grid

EXAMPLES = Path(__file__).parents[1] / "examples"
ENV = f"{EXAMPLES}/rig_env.py:make"
EPISODES, EARLIER_EPISODES = 100, 30


class Task(NamedTuple):
    env: str
    steps: int
    score: float
    peer_steps: int  # after which it gives up


TASKS = {
    "pendulum": Task("Pendulum-v1", 3000, -200, 12_000),
    "reacher": Task("Reacher-v5", 10_000, -6, 20_000),
}


@contextlib.contextmanager
def rig(task: Task, hertz: float) -> Iterator[tuple[int, Callable[[], dict]]]:
    """Its port, and a function that gives its counts once it has been closed."""
    options = ["--port=0", f"--hertz={hertz}", f"--env={task.env}"]
    command = [sys.executable, EXAMPLES / "rig.py", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:

        def line() -> dict:
            return json.loads(process.stdout.readline())

        try:
            yield line()["port"], line
        finally:
            process.kill()


def connected(port: int):
    return runpy.run_path(f"{EXAMPLES}/rig_env.py")["make"](port)


def returns(task: Task, act: Callable, reset: Callable, episodes: int) -> np.ndarray:
    totals = np.zeros(episodes)
    with rig(task, 0) as (port, _), connected(port) as env:
        for episode in range(episodes):
            (observation, _), over = env.reset(seed=FINAL + episode), False
            reset(FINAL + episode)
            while not over:
                observation, reward, _, over, _ = env.step(act(observation))
                totals[episode] += reward
    return totals


def ours(task: Task, method: str, hertz: float, seed: int, out: Path) -> None:
    def scores(name: str, episodes: int) -> np.ndarray:
        agent = reverie.load(name)
        return returns(task, agent.act, agent.reset, episodes)

    with rig(task, hertz) as (port, counts):
        settings = {"env.hardware": True, "env.kwargs.port": port, "steps": task.steps}
        settings |= {"checkpoint.keep": 1000, "checkpoint.seconds": 20, "progress": False}
        began = time.perf_counter()
        run = reverie.train(method, env=ENV, out=out, seed=seed, settings=settings)
        minutes, counted = (time.perf_counter() - began) / 60, counts()
    print(f"Seed {seed}, {run.stage}: {run.real_steps:,} steps in {minutes:.1f} min. {counted}")
    print(lateness(DeviceLogs(out / "logs").overview().intervals, 1 / hertz), flush=True)
    final = scores(str(out), EPISODES)
    print(f"It scores {final.mean():.1f} ± {final.std(ddof=1):.1f} in {EPISODES} episodes.")
    for row in run.metrics:
        if (out / f"checkpoints/{row['iteration']:06d}").exists():
            mean = scores(f"{out}@{row['iteration']}", EARLIER_EPISODES).mean()
            if mean >= task.score:
                print(
                    f"It first reached {task.score} after {row['env_steps']:,} steps.", flush=True
                )
                break


def theirs(task: Task, seed: int) -> None:
    """With its defaults, and RL Baselines3 Zoo's learning rate for the pendulum."""
    import torch
    from stable_baselines3 import SAC

    torch.set_num_threads(1)
    tuned = {"learning_rate": 1e-3} if task is TASKS["pendulum"] else {}
    with rig(task, 0) as (port, _), connected(port) as env:
        model, mean = SAC("MlpPolicy", env, seed=seed, **tuned), -np.inf

        def act(observation: np.ndarray) -> np.ndarray:
            return model.predict(observation, deterministic=True)[0]

        while mean < task.score and model.num_timesteps < task.peer_steps:
            model.learn(1000, reset_num_timesteps=False)
            mean = returns(task, act, lambda _: None, EARLIER_EPISODES).mean()
    print(f"Seed {seed}, Stable-Baselines3: {mean:.1f} after {model.num_timesteps:,} steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", default="0-2")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--hertz", type=float, default=20)
    parser.add_argument("--only", choices=["reverie", "peer"])
    arguments = parser.parse_args()
    for name in arguments.tasks:
        print(name, flush=True)
        for seed in grid.parse_seeds(arguments.seeds):
            if arguments.only != "peer":
                with tempfile.TemporaryDirectory() as out:
                    ours(TASKS[name], arguments.method, arguments.hertz, seed, Path(out))
            if arguments.only != "reverie":
                theirs(TASKS[name], seed)


if __name__ == "__main__":
    main()
