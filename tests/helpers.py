import contextlib
import csv
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

HERE = Path(__file__).parent
TASKS = HERE / "tasks"
TOYS = TASKS / "toys.py"
BEACON, RECALL = TASKS / "beacon.toml", TASKS / "recall.toml"
HOMING = TASKS / "homing.toml"
EVERY_ITERATION = {"checkpoint.seconds": 0, "checkpoint.overhead": 1}
COMMAND = [sys.executable, "-m", "reverie"]
MPIEXEC = Path(sys.executable).with_name("mpiexec")
# Ray and MPI listen on sockets, so they get a network of their own with only loopback in it.
ISOLATED = ["unshare", "-rn" if os.geteuid() else "-n", sys.executable, HERE / "isolated.py"]


def table(folder, name):
    with (Path(folder) / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def cli(*arguments, cwd=None, launcher=()):
    command = [*map(str, [*launcher, *COMMAND, *arguments])]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=300)


def start_cli(*arguments, launcher=()):
    command = [*map(str, [*launcher, *COMMAND, *arguments])]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)


@contextlib.contextmanager
def rig(*options):
    """The example rig's port, and a function that gives its counts once it has been closed."""
    command = [sys.executable, HERE.parent / "examples/rig.py", "--port=0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:

        def line():
            return json.loads(process.stdout.readline())

        try:
            yield line()["port"], line
        finally:
            process.kill()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def rows_written(folder):
    metrics = folder / "metrics.jsonl"
    return metrics.read_bytes().count(b"\n") if metrics.exists() else 0


def outcome(folder):
    """All that two exact runs share: metrics without times, the agent, the state and episodes."""
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    last = max((folder / "checkpoints").iterdir())
    shards = json.loads((last / "manifest.json").read_text())["shards"]
    paths = [folder / "agent.safetensors", *last.glob("*.safetensors"), *folder.glob("*.csv")]
    paths += [folder / "episodes" / f"{name}.safetensors" for name in shards]
    contents = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    if "tests.csv" in contents:  # less the closing evaluations of the run's earlier ends
        due = {b"iteration", b"%d" % len(rows)}
        due |= {b"%d" % row["iteration"] for row in rows if "eval_mean" in row}
        lines = contents["tests.csv"].splitlines()
        contents["tests.csv"] = [line for line in lines if line.split(b",")[0] in due]
    return [row | {"seconds": None} for row in rows], contents


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
