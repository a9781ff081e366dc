"""The cells of a sweep: every combination of the varied keys, on every seed."""

import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from reverie.core.errors import InputError
from reverie.core.settings import Values, flatten
from reverie.envs import keywords
from reverie.envs.factory import EnvFunction
from reverie.methods.common.config import RunConfig
from reverie.presets.reading import parse_assignments
from reverie.training import request, unused_settings
from reverie.training.auto import choice as auto
from reverie.training.request import RunRequest

MOST_CELLS = 10_000
_LONGEST_VALUE = 40


def cells(
    source: str,
    out: Path | None,
    changes: Values,
    seeds: Iterable[int],
    vary: Mapping[str, Iterable[object]],
    fresh: bool = False,
    function: EnvFunction | None = None,
) -> list[RunRequest]:
    """Seeds change fastest. Every cell's config is checked before any runs."""
    if "seed" in vary or "seed" in changes:
        raise InputError("Seeds belong in --seeds.")
    axes = {key: _listed(key, values) for key, values in flatten(vary).items()}
    for key in axes.keys() & (RunConfig.FREE_ON_RESUME - RunConfig.BUDGET):
        raise InputError(f"{key} does not change a run's result, so it cannot be varied.")
    axes["seed"] = _listed("seeds", seeds)
    combinations = list(itertools.islice(itertools.product(*axes.values()), MOST_CELLS + 1))
    if len(combinations) > MOST_CELLS:
        raise InputError(f"A sweep may have at most {MOST_CELLS:,} cells.")
    found, examiner = dict[str, RunRequest](), auto.Examiner(function)
    for values in combinations:
        chosen = dict(zip(axes, values, strict=True))
        settings = flatten(changes) | flatten(chosen)
        if out is None:
            alone = request.default_folder(source, settings).name
            name = Path(source).stem if "env.id" in axes else alone.rpartition("-seed")[0]
            out = Path("runs", f"sweep-{name or alone}")
        name = ",".join(_part(key, value, axes[key]) for key, value in chosen.items())
        if name in found:
            raise InputError(f"The sweep has the cell {name} twice. Remove the repeated value.")
        found[name] = request.resolve(
            source, out.expanduser().absolute() / name, settings, fresh, examiner, alone=False
        )
    return _checked(list(found.values()), axes)


def _listed(key: str, values: object) -> list[object]:
    is_list = isinstance(values, Iterable) and not isinstance(values, str)
    if not (listed := is_list and [*itertools.islice(cast(Any, values), MOST_CELLS + 1)]):
        raise InputError(f"A sweep needs a list of values for {key}, not {values!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _checked(runs: list[RunRequest], axes: Values) -> list[RunRequest]:
    """A key must have an effect in some cell. Where the task varies, that is not known yet."""
    given = frozenset[str]().union(*(run.given for run in runs))
    idle = [
        {key for case in unused_settings.in_config(run.config) for key in given if case.covers(key)}
        for run in runs
    ]
    unused_settings.check(runs[0].config, set.intersection(*idle))
    tasks_differ = any(key.startswith(("env.", "data", "observation.kind")) for key in axes)
    return [
        run._replace(given=frozenset() if tasks_differ else run.given - unused)
        for run, unused in zip(runs, idle, strict=True)
    ]


def _part(key: str, value: object, values: list[object]) -> str:
    """Reports show a run's name, so a value that could be a secret goes by its place."""
    is_secret = "kwargs." in key and keywords.looks_secret(key.partition("kwargs.")[2], value)
    return f"{_text(key)}={f'value{values.index(value) + 1}' if is_secret else _text(value)}"


def parse_seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for part in text.split(","):
        span = re.fullmatch(r"\s*([0-9]+)(?:-([0-9]+))?\s*", part)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise InputError(f"--seeds {text} should be numbers or ranges, such as 0-9 or 1,5,7-9.")
        seeds += range(int(span[1]), int(span[2] or span[1]) + 1)[: MOST_CELLS + 1]
    return seeds


def parse_axes(assignments: list[str]) -> dict[str, list[object]]:
    if len(axes := dict(map(_axis, assignments))) < len(assignments):
        raise InputError("--vary takes each key once.")
    return axes


def _axis(assignment: str) -> tuple[str, list[object]]:
    key, _, text = (part.strip() for part in assignment.partition("="))
    if not key or not text:
        raise InputError(f"--vary {assignment} should have the form KEY=A,B.")
    values = parse_assignments([f"{key}=[{text}]"])[key]
    if not isinstance(values, list):  # bare words
        return key, [parse_assignments([f"{key}={word}"])[key] for word in text.split(",")]
    return key, values


def _text(value: object) -> str:
    """Make it safe in a file name. A hash keeps apart the values that had to be changed."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    safe = re.sub(r"[^\w.+-]+", "_", text, flags=re.ASCII).strip("_")[-_LONGEST_VALUE:]
    return text if safe == text else f"{safe}_{hashlib.sha256(text.encode()).hexdigest()[:6]}"
