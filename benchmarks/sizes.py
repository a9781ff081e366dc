"""Updates a second at each `size` on one core, and at medium with two threads on two cores."""

import argparse
import contextlib
import functools
import tempfile

import numpy as np
import turns
from harness import built

from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import Sampler
from reverie.engines import Engine, EngineOptions, run_all
from reverie.engines.local import LocalEngine
from reverie.methods.ppo import method as ppo
from reverie.storage import episodes

UPDATES = {"sac": 48, "tdmpc": 48, "dreamer": 8}


def learning(preset: str, env: str, size: str, collector: Engine):
    """A function that does one iteration's updates on an engine, and counts them."""
    changes = {"env.id": env, "size": size}
    changes |= {"ppo.overlap": True} if preset == "ppo" else {"updates": UPDATES[preset]}
    changes |= {"fit.steps": 24} if preset == "tdmpc" else {}
    method, random = built(preset, changes, collector), np.random.default_rng(0)
    method.context.store.folder.mkdir(parents=True, exist_ok=True)
    state = method.step(method.init(), 1)[0]
    if preset == "ppo":
        shard = state["waiting"]["shard"]
        jobs = functools.partial(
            method.learner.jobs, state, shard, 1, random, {}, ppo.newest(state)
        )
        count = len(episodes.action_rows(shard))
    else:
        state = method.step(state, 2)[0]
        sampler = Sampler(ReplayBuffer(method.context.store, state["replay"]))
        jobs = functools.partial(method.learner.jobs, state["learner"], sampler, [random] * 2)
        count = UPDATES[preset]
    return lambda engine: len(run_all(engine, jobs())) and count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__ + " For ppo they are decisions.")
    parser.add_argument("presets", nargs="*", default=["sac", "tdmpc", "dreamer", "ppo"])
    parser.add_argument("--env", default="HalfCheetah-v5")
    given = parser.parse_args()
    for preset in given.presets:
        with (
            tempfile.TemporaryDirectory() as scratch,
            contextlib.chdir(scratch),
            LocalEngine(EngineOptions(1)) as one,
            LocalEngine(EngineOptions(1, threads=2)) as two,
        ):
            small, medium = (learning(preset, given.env, size, one) for size in ("small", "medium"))
            works = {"small": (small, one), "medium": (medium, one), "two threads": (medium, two)}
            print(preset)
            rivals = {name: functools.partial(*work) for name, work in works.items()}
            turns.race(rivals, [("small", "medium"), ("two threads", "medium")])


if __name__ == "__main__":
    main()
