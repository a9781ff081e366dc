"""What the methods that evolve have in common: fitness, its tables, and returning to the best."""

from typing import TypedDict, TypeVar, cast

from reverie.core.arrays import Array
from reverie.methods.common.method import StepLog
from reverie.search.settings import StrategySettings
from reverie.search.strategy import AnyStrategy, Search


class Best(TypedDict):
    """The search's mean at its best evaluation."""

    point: Array
    score: float


class Evolving(TypedDict):
    search: Search
    best: Best | None


E = TypeVar("E", bound=Evolving)


def scores_of(returns: Array, settings: StrategySettings) -> Array:
    """`returns` has a row for each episode and a column for each candidate."""
    return returns.min(axis=0) if settings.aggregate == "worst" else returns.mean(axis=0)


def generation_log(scores: Array, step_size: float, mean_steps: float, **columns: Array) -> StepLog:
    """Scores are in the environment's own units. `columns` say more about each candidate."""
    summary = {
        "mean": float(scores.mean()),
        "min": float(scores.min()),
        "max": float(scores.max()),
        "std": float(scores.std()),
        "step_size": step_size,
        "mean_steps": mean_steps,
    }
    table = {"candidate": list(range(len(scores))), "score": scores.tolist()}
    table |= {name: column.tolist() for name, column in columns.items()}
    rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
    return StepLog(
        {"score": summary["mean"], "best_candidate_score": summary["max"], "step_size": step_size},
        tables={"generations": [summary], "candidates": rows},
    )


def after_eval(strategy: AnyStrategy, state: E, score: float) -> E:
    """With `return_to_best`, remember a better mean, or go back from a worse one."""
    search, best = state["search"], state["best"]
    if not strategy.settings.return_to_best:
        best = None
    elif best is None or score > best["score"]:
        best = Best(point=search["mean"], score=score)
    else:
        search = strategy.moved_to(search, best["point"])
    return cast(E, {**state, "search": search, "best": best})
