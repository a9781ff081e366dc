"""What the stored runs and agents do next, as numbers that `test_stored.py` compares.

`python tests/pins.py` adds to `pins.json` whatever it lacks. It changes nothing that is there: to
accept a result that was meant to change, delete that entry first.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import reverie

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


def first_actions(name):
    """On made-up observations, with sampling turned on."""
    agent = reverie.load(name if name.startswith("zoo:") else STORED / name, deterministic=False)
    agent.reset(seed=0)
    space, random, actions = agent.observation_space, np.random.default_rng(0), []
    for _ in range(5):
        observation = random.uniform(space.low.clip(-1), space.high.clip(max=255))
        actions += np.ravel(agent.act(observation.astype(space.dtype))).tolist()
    return actions


if __name__ == "__main__":
    pins = json.loads(FILE.read_text()) if FILE.exists() else {"rows": {}, "actions": {}}
    for name in set(RUNS) - pins["rows"].keys():
        with tempfile.TemporaryDirectory() as scratch:
            pins["rows"][name] = next_rows(name, scratch)
    for name in {*RUNS, *AGENTS} - pins["actions"].keys():
        pins["actions"][name] = first_actions(name)
    FILE.write_text(json.dumps(pins, indent=1, sort_keys=True) + "\n")
