"""The earlier spellings of public names, which keep working."""

from collections.abc import Mapping
from typing import TypeVar

from reverie.core.errors import InputError

CONFIG_KEYS = {
    "env.stand_in": "env.train_id",
    "env.stand_in_kwargs": "env.train_kwargs",
    "eval.most": "eval.max_evals",
    "memory.verdict_steps": "memory.eval_horizon",
    "model.judge": "model.reward_hidden",
    "planner.wariness": "planner.ood_penalty",
    "ppo.decisions": "ppo.n_steps",
}
"""Each old key, and the one in the same table that has taken its place."""

METRIC_PREFIXES = {"check/": "eval/"}
"""Rows of metrics.jsonl have both, since programs read that file by themselves."""

V = TypeVar("V")


def current(key: str) -> str:
    """Today's spelling of a dotted key."""
    for old, new in CONFIG_KEYS.items():
        if key == old or key.startswith(f"{old}."):
            return new + key.removeprefix(old)
    return key


def respelled(values: Mapping[str, V]) -> dict[str, V]:
    """Settings with dotted keys, in today's spelling."""
    for key, value in values.items():
        if (new := current(key)) != key and values.get(new, value) != value:
            raise InputError(f"{key} is another name for {new}, and both are set. Keep {new}.")
    return {current(key): value for key, value in values.items()}


def respelled_tables(tables: Mapping[str, object], prefix: str = "") -> dict[str, object]:
    """The same for a stored config, whose tables are nested."""
    return {
        CONFIG_KEYS.get(prefix + name, prefix + name).removeprefix(prefix): (
            respelled_tables(value, f"{prefix}{name}.") if isinstance(value, dict) else value
        )
        for name, value in tables.items()
    }


def with_old_metrics(metrics: Mapping[str, V]) -> dict[str, V]:
    return dict(metrics) | {
        old + name.removeprefix(new): value
        for old, new in METRIC_PREFIXES.items()
        for name, value in metrics.items()
        if name.startswith(new)
    }
