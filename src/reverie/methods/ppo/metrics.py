"""What an update, or an evaluation, adds to the logs."""

import numpy as np

from reverie.methods.common.method import StepLog
from reverie.methods.ppo.networks import ActorCritic
from reverie.rollouts.metrics import averaged, info_metrics, with_bars
from reverie.rollouts.spec import RolloutResult
from reverie.storage import episodes
from reverie.storage.episodes import Shard
from reverie.storage.events import Histogram

_ACTION_EDGES = np.linspace(-3, 3, 31)
_ACTIONS_SHOWN = 4


def of_episodes(result: RolloutResult, purpose: str) -> StepLog:
    if not len(result.returns):
        return StepLog({})
    plain, bars = with_bars(averaged(result.metrics))
    means = {f"{purpose}/{name}": value for name, value in plain.items()}
    means[f"{purpose}/steps"] = float(result.steps.mean())
    histograms = {
        f"{purpose}/{name}": Histogram(
            np.arange(max(bar) + 2) - 0.5, np.bincount(list(bar), list(bar.values()))
        )
        for name, bar in bars.items()
    }
    rows = [
        {"purpose": purpose, "return": score, "steps": steps, "metrics": metrics}
        for score, steps, metrics in zip(
            result.returns.tolist(), result.steps.tolist(), result.metrics, strict=True
        )
    ]
    return StepLog(means, tables={"episodes": rows}, histograms=histograms)


def of_update(
    result: RolloutResult, shard: Shard, terms: list[dict[str, float]], net: ActorCritic
) -> StepLog:
    """The losses are averaged over the networks."""
    means = {"score": float(result.returns.mean())} if len(result.returns) else {}
    means |= info_metrics("train", result)
    for name in terms[0] if terms else ():
        means[name] = float(np.mean([of_network[name] for of_network in terms]))
    histograms = {}
    if net.actions.kind == "range":
        raw = shard["raw_action"][episodes.action_rows(shard)].clip(-3, 3)
        for number, column in enumerate(raw.T[:_ACTIONS_SHOWN]):
            counts, _ = np.histogram(column, len(_ACTION_EDGES) - 1, (-3, 3))
            histograms[f"train/action_{number}"] = Histogram(_ACTION_EDGES, counts)
    return StepLog(means, histograms=histograms).joined(of_episodes(result, "train"))
