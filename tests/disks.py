"""Run by `test_disks` in a mount namespace of its own, where it can make a small real disk."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from helpers import EVERY_ITERATION, HOMING, TOYS, outcome

import reverie
from reverie.engines.inline import InlineEngine
from reverie.reporting.report import report
from reverie.training import request
from reverie.training.run import train_on

disk, roomy = map(Path, sys.argv[1:])


def mount(*options):
    subprocess.run(["mount", *options, disk], check=True)


def train(folder, iterations):
    asked = request.resolve(HOMING, folder, EVERY_ITERATION | {"iterations": iterations})
    train_on(InlineEngine(), asked, request.SessionOptions(time.monotonic()))


def refusal(work, *arguments):
    try:
        work(*arguments)
    except (reverie.InputError, reverie.RunError) as error:
        return f"{type(error).__name__}: {error}"
    return "none"


mount("-t", "tmpfs", "-o", "size=1m", "tmpfs")
found, run, filler = {"full": []}, disk / "run", disk / "filler"
for pages in range(20):  # so that it runs out at one write after another
    filler.write_bytes(bytes(max(shutil.disk_usage(disk).free - 4096 * pages, 0)))
    found["full"].append(refusal(train, run, pages + 1))
    filler.unlink()
for folder in (run, roomy):
    train(folder, 20)
found["exact"] = outcome(run) == outcome(roomy)

mount("-o", "remount,ro")
found["read-only"] = [
    refusal(train, run, 21),
    refusal(train, disk / "new", 1),
    refusal(report, [run]),
]
found["plays"] = reverie.evaluate(run, env=f"{TOYS}:Slider", episodes=2, workers=1).episodes
print(json.dumps(found))
