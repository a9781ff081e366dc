"""The numbers that tests compare: what stored runs and agents do next, and how each method trains.

`python tests/pins.py` adds to `pins.json` whatever it lacks. It changes nothing that is there: to
accept a result that was meant to change, delete that entry first.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import reverie
from reverie.core.registry import METHODS

HERE = Path(__file__).parent
FILE, STORED = HERE / "pins.json", HERE / "stored"
MORE_ITERATIONS = 2
RUNS = sorted(str(marker.parent.relative_to(STORED)) for marker in STORED.glob("*/*/run.json"))
AGENTS = sorted(str(file.relative_to(STORED)) for file in STORED.glob("*/*.safetensors"))
AGENTS += [f"zoo:{name}" for name in ("aquarium-coop", "arm-famle", "carracing", "doom-dream")]
AGENTS += ["zoo:carracing-dreamer", "zoo:doom-dreamer", "zoo:ant-famle"]


def next_rows(name, scratch):
    folder = shutil.copytree(STORED / name, Path(scratch, "run"))
    done = len((folder / "metrics.jsonl").read_text().splitlines())
    run = reverie.train(folder, iterations=done + MORE_ITERATIONS)
    return [row | {"seconds": 0} for row in run.metrics[done:]]


def optimised_rows(methods):
    """Train new runs with XLA's default flags and one thread, as a user's workers have them."""
    variables = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    command = [sys.executable, HERE / "optimised.py", *methods]
    return json.loads(subprocess.check_output(command, env=variables | {"PJRT_NPROC": "1"}))


def first_actions(name):
    """Act on made-up observations, with sampling turned on."""
    agent = reverie.load(name if name.startswith("zoo:") else STORED / name, deterministic=False)
    agent.reset(seed=0)
    space, random, actions = agent.observation_space, np.random.default_rng(0), []
    for _ in range(5):
        observation = random.uniform(space.low.clip(-1), space.high.clip(max=255))
        actions += np.ravel(agent.act(observation.astype(space.dtype))).tolist()
    return actions


if __name__ == "__main__":
    pins = {"rows": {}, "actions": {}, "optimised": {}} | json.loads(FILE.read_text())
    for name in set(RUNS) - pins["rows"].keys():
        with tempfile.TemporaryDirectory() as scratch:
            pins["rows"][name] = next_rows(name, scratch)
    pins["optimised"] |= optimised_rows(METHODS.keys() - pins["optimised"].keys())
    for name in {*RUNS, *AGENTS} - pins["actions"].keys():
        pins["actions"][name] = first_actions(name)
    FILE.write_text(json.dumps(pins, indent=1, sort_keys=True) + "\n")
