"""Trains and scores the rows of scoreboard.toml, and writes the scoreboard's pages.

Each finished run adds a line to scoreboard.jsonl, and a stopped one continues. A run that has a
line is not repeated if the code gives the same first twentieth of it, bit for bit.
"""

import argparse
import hashlib
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scoreboard_page
from filelock import FileLock
from scoreboard_page import RECORDS, ROOT, TASKS, records
from turns import watched

from reverie.agents.match_policy import random_play
from reverie.core import seeds
from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine
from reverie.evaluation import eval_env
from reverie.rollouts.runner import RolloutRunner
from reverie.storage import final_eval_file
from reverie.storage.run_folder import RunFolder
from reverie.training import request
from reverie.training.sweeps import grid

REVERIE = sys.executable, "-m", "reverie"


def keep(record: dict, home: Path) -> None:
    with FileLock(home / "records.lock"):
        every = records() | {(record["task"], record["seed"]): record}
        RECORDS.write_text("".join(f"{json.dumps(every[key])}\n" for key in sorted(every)))


def digest(rows: list[dict]) -> str:
    timeless = [{key: row[key] for key in row if "seconds" not in key} for row in rows]
    return hashlib.sha256(json.dumps(timeless, sort_keys=True).encode()).hexdigest()[:16]


def still_holds(record: dict, train: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        start = ["--iterations", str(record["checked"]), "--set", "report.page=false"]
        subprocess.run([*train, *start, "--out", f"{scratch}/run"], check=True)
        return digest(RunFolder(Path(scratch, "run")).logs.read_metrics()) == record["digest"]


def beside(task: dict, folder: RunFolder, episodes: int) -> dict:
    """Random play on the same seeds, and what `auto` picks if it is given as many steps."""
    config = request.resolve(folder.path, None, {}).config
    episodes = min(episodes, task.get("random_episodes", 100))
    prepared = eval_env.prepare(folder.path, config.env.id, {}, [])
    saved, factory = prepared.agent, prepared.factory
    with LocalEngine(EngineOptions()) as engine:
        runner, chosen = RolloutRunner(engine, factory, 1), seeds.FINAL + np.arange(episodes)
        random = runner.collect_episodes(random_play(saved.bundle), chosen).returns.mean()
    if task["train"].split()[0] == "auto":
        return {"random": random, "auto": config.method}
    steps = config.steps or final_eval_file.read(folder)["env_steps"]
    asked = {"env.id": config.env.id, "steps": steps, "seed": config.seed}
    picked = request.resolve("auto", None, asked, fresh=True).config
    ours, theirs = (side.model_dump(exclude=set(side.FREE_ON_RESUME)) for side in (config, picked))
    return {"random": random, "auto": "the same" if ours == theirs else picked.method}


def commands_of(name: str) -> dict:
    return {key: TASKS[name].get(key, "") for key in ("train", "eval")}


def scored(name: str, seed: int, folder: RunFolder, peak: int) -> dict:
    """Score a finished run, and keep its line."""
    scoring = shlex.split(commands_of(name)["eval"])
    score = json.loads(watched([*REVERIE, "eval", folder.path, "--json", *scoring])[1])
    record = {"task": name, "seed": seed} | figures(TASKS[name], folder, score, peak)
    keep(record | {"commands": commands_of(name)}, folder.path.parent)
    print(json.dumps(record), flush=True)
    return score


def figures(task: dict, folder: RunFolder, score: dict, peak: int) -> dict:
    rows = folder.logs.read_metrics()
    checked = max(math.ceil(len(rows) / 20), min(len(rows), 3))
    return {key: score[key] for key in ("mean", "std", "episodes")} | {
        "rates": [score[f"{kind}_rate"] for kind in ("win", "draw", "loss") if "win_rate" in score],
        "success": score.get("success_rate"),
        "steps": final_eval_file.read(folder)["env_steps"],
        "minutes": round(rows[-1]["seconds"] / 60, 2),
        "cores": len(os.sched_getaffinity(0)),
        "gigabytes": round(peak / 1e9, 2),
        **beside(task, folder, score["episodes"]),
        "checked": checked,
        "digest": digest(rows[:checked]),
    }


def run(name: str, seed: int, home: Path, engine: list[str]) -> None:
    task, old = TASKS[name], records().get((name, seed))
    train = [*REVERIE, "train", *shlex.split(task["train"]), "--seed", str(seed), *engine]
    folder = RunFolder(home / f"{name}-seed{seed}")
    if "record" in task and not Path((recording := shlex.split(task["record"]))[-1]).exists():
        subprocess.run([*REVERIE, "record", *recording], check=True)
    if old and old["commands"] == commands_of(name) and still_holds(old, train):
        return
    if old and final_eval_file.read(folder):
        train.append("--fresh")
    peak, _ = watched([*train, "--out", folder.path, "--set", "report.page=false"])
    scored(name, seed, folder, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=TASKS, default=list(TASKS), metavar="ROW")
    parser.add_argument("--seeds", default="0-2")
    parser.add_argument("--out", type=Path, default=Path("runs/scoreboard"))
    parser.add_argument("--no-table", action="store_true", help="leave the docs as they are")
    given, engine = parser.parse_known_args()  # such as --engine ray --workers 8
    home = given.out.absolute()
    home.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)
    for seed in grid.parse_seeds(given.seeds):
        for name in given.only:
            run(name, seed, home, engine)
    if not given.no_table:
        scoreboard_page.write()


if __name__ == "__main__":
    main()
