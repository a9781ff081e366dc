"""How soon each method's first iteration begins, as a multiple of the time of `import jax`.

Each run is a fresh `reverie train` with the preset untouched, timed from its launch, in turns with
the baseline. One run fills an empty cache of compiled code, and the others use it.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import reverie
from reverie.core.registry import METHODS

# A run saves its untrained agent just before its first iteration, and logs a row just after it.
BEGUN, ENDED = "agent.safetensors", "metrics.jsonl"
NEEDS = {"famle": ['--set=situations=[{name="healthy"}, {name="weak", gains=[0.5]}]']}


def baseline() -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import jax"], check=True)
    return time.perf_counter() - began


def seconds_until(name: str, method: str, cache: str) -> float:
    """The time at which this file of a new run first has content."""
    env = "CartPole-v1" if METHODS[method].choices and method not in NEEDS else "Pendulum-v1"
    variables = os.environ | {"XDG_CACHE_HOME": cache}
    variables.pop("JAX_COMPILATION_CACHE_DIR", None)
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "reverie", "train", method, "--env", env, "--out", out]
        began, path = time.perf_counter(), Path(out, name)
        with subprocess.Popen(command + NEEDS.get(method, []), env=variables, stderr=log) as run:
            while not (path.exists() and path.stat().st_size):
                if run.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read())
                time.sleep(0.005)
            seconds = time.perf_counter() - began
            run.terminate()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    playing = [name for name, entry in METHODS.items() if entry.real_steps != "none"]
    parser.add_argument("methods", nargs="*", default=playing)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(reverie.__file__).parent, quiet=1)  # as an install does
    print(f"Medians of {arguments.turns} turns. The last two columns are of one run each.\n")
    print("| Method | Begins | `import jax` | Ratio | Ends, empty cache | Ends, warm cache |")
    print("|---|---|---|---|---|---|")
    for method in arguments.methods:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = (seconds_until(ENDED, method, cache) for _ in range(2))
            turns = [
                (seconds_until(BEGUN, method, cache), baseline()) for _ in range(arguments.turns)
            ]
        begins, usual = map(statistics.median, zip(*turns, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs in turns)
        print(
            f"| `{method}` | {begins:.1f} s | {usual:.2f} s | {ratio:.1f} | {cold:.1f} s "
            f"| {warm:.1f} s |",
            flush=True,
        )


if __name__ == "__main__":
    main()
