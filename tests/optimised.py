"""Trains each named method's preset at a tiny size, and prints the rows of its metrics as JSON.

`pins.optimised_rows` runs it in a process of its own, since XLA reads its flags only once.
"""

import contextlib
import gc
import json
import sys
import tempfile
from unittest import mock

from helpers import TOYS
from stored.record import settings_of

import reverie
from reverie.engines.inline import InlineEngine

CHEAPER = {"reverie/CarRacing-v0": f"{TOYS}:beacon"}  # its simulator would have to be compiled
UNPINNED = {"seconds", "eval_std"}  # the spread of two close scores magnifies their rounding


def rows(method):
    with tempfile.TemporaryDirectory() as out:
        settings = settings_of(method, out) | {"report.page": False, "progress": False}
        settings.pop("report.episodes", None)
        env = CHEAPER.get(settings.get("env.id"))
        run = reverie.train(method, env=env, out=f"{out}/run", settings=settings)
        return [{key: row[key] for key in row.keys() - UNPINNED} for row in run.metrics]


if __name__ == "__main__":
    gc.set_threshold(50_000)  # tracing makes many objects, and few cycles
    inline = contextlib.nullcontext(InlineEngine())
    with mock.patch("reverie.training.run.open_engine", return_value=inline):
        print(json.dumps({method: rows(method) for method in sys.argv[1:]}))
