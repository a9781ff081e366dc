"""Trains and scores the rows of scoreboard.toml, and writes the scoreboard's pages.

Each finished run adds a line to scoreboard.jsonl, and a stopped one continues. A run that has a
line is not repeated if its preset is unchanged, and so is its first twentieth, bit for bit.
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
import tomllib
from pathlib import Path

import numpy as np
import papers_page
from filelock import FileLock
from papers_page import PAPERS
from scoreboard_page import RECORDS, ROOT, TASKS, preset_of, records
from turns import watched

from reverie.agents.match_policy import random_play
from reverie.core import seeds
from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine
from reverie.evaluation import eval_env
from reverie.presets import catalogue
from reverie.rollouts.runner import RolloutRunner
from reverie.storage import final_eval_file
from reverie.storage.run_folder import RunFolder
from reverie.training import request
from reverie.training.sweeps import grid

ROWS = TASKS | PAPERS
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
    if preset_of(task) == "auto":
        return {"random": random, "auto": config.method}
    steps = config.steps or final_eval_file.read(folder)["env_steps"]
    asked = {"env.id": config.env.id, "steps": steps, "seed": config.seed}
    picked = request.resolve("auto", None, asked, fresh=True).config
    ours, theirs = (side.model_dump(exclude=set(side.FREE_ON_RESUME)) for side in (config, picked))
    return {"random": random, "auto": "the same" if ours == theirs else picked.method}


def commands_of(name: str) -> dict:
    """With a digest of the preset, since a budget or a late phase does not show at the start."""
    preset = tomllib.loads(catalogue.as_toml(preset_of(ROWS[name])))
    return {key: ROWS[name].get(key, "") for key in ("train", "eval")} | {
        "preset": digest([preset])
    }


def evaluated(agent: Path | str, arguments: str) -> dict:
    return json.loads(watched([*REVERIE, "eval", agent, "--json", *shlex.split(arguments)])[1])


def particular(task: dict, folder: RunFolder, score: dict) -> dict:
    """A row's own figure and baseline, and the first round of a deployment."""
    found = {"first": score["returns"][0]} if score["beliefs"] else {}
    if figure := task.get("figure"):
        found |= {"mean": score["metrics"][figure], "std": None}
    if baseline := task.get("baseline"):
        arguments = f"{task.get('eval', '')} {baseline.get('eval', '')}"
        theirs = evaluated(baseline.get("agent", folder.path), arguments)
        figure = baseline.get("figure", figure)
        found["baseline"] = theirs["metrics"][figure] if figure else theirs["mean"]
    return found


def scored(name: str, seed: int, folder: RunFolder, peak: int) -> dict:
    """Score a finished run, and keep its line."""
    task = ROWS[name]
    score = evaluated(folder.path, task.get("eval", ""))
    record = {"task": name, "seed": seed} | figures(task, folder, score, peak)
    record |= particular(task, folder, score)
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
    task, old = ROWS[name], records().get((name, seed))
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


def options(description: str, rows: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Those of the script, and any others, such as --engine ray --workers 8."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="*", choices=rows, default=rows, metavar="ROW")
    parser.add_argument("--seeds", help="default: the row's own, or 0-2")
    parser.add_argument("--out", type=lambda name: Path(name).absolute(), default="runs/scoreboard")
    parser.add_argument("--no-table", action="store_true", help="leave the docs as they are")
    return parser.parse_known_args()


def run_all(names: list[str], given: argparse.Namespace, engine: list[str]) -> None:
    """Every row has its first seed before any has its second."""
    given.out.mkdir(parents=True, exist_ok=True)
    os.chdir(ROOT)
    runs = [
        (name, seed)
        for name in names
        for seed in grid.parse_seeds(given.seeds or ROWS[name].get("seeds", "0-2"))
    ]
    for name, seed in sorted(runs, key=lambda run: run[1]):
        run(name, seed, given.out, engine)


def main() -> None:
    given, engine = options(__doc__, list(TASKS))
    run_all(given.only, given, engine)
    if not given.no_table:
        papers_page.write()


if __name__ == "__main__":
    main()
