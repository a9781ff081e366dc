"""What an update, or a check, adds to the logs."""

import numpy as np

from reverie.methods.method import Report
from reverie.nets.actor_critic import ActorCritic
from reverie.rollouts.figures import averaged, with_bars
from reverie.rollouts.player import Played
from reverie.storage.episodes import Shard
from reverie.storage.events import Histogram

_ACTION_EDGES = np.linspace(-3, 3, 31)
_ACTIONS_SHOWN = 4


def of_episodes(played: Played, purpose: str) -> Report:
    if not len(played.returns):
        return Report({})
    plain, bars = with_bars(averaged(played.metrics))
    means = {f"{purpose}/{name}": value for name, value in plain.items()}
    means[f"{purpose}/steps"] = float(played.steps.mean())
    histograms = {
        f"{purpose}/{name}": Histogram(
            np.arange(max(own) + 2) - 0.5, np.bincount(list(own), list(own.values()))
        )
        for name, own in bars.items()
    }
    rows = [
        {"purpose": purpose, "return": score, "steps": steps, "metrics": metrics}
        for score, steps, metrics in zip(
            played.returns.tolist(), played.steps.tolist(), played.metrics, strict=True
        )
    ]
    return Report(means, tables={"episodes": rows}, histograms=histograms)


def of_update(
    played: Played, shard: Shard, terms: list[dict[str, float]], net: ActorCritic
) -> Report:
    """The losses are averaged over the networks."""
    figures = {"score": float(played.returns.mean())} if len(played.returns) else {}
    figures |= {name: float(np.mean([own[name] for own in terms])) for name in terms[0]}
    histograms = {}
    if net.actions.kind == "range":
        drawn = np.delete(shard["drawn"], np.cumsum(shard["lengths"]) - 1, axis=0).clip(-3, 3)
        for number, column in enumerate(drawn.T[:_ACTIONS_SHOWN]):
            counts, _ = np.histogram(column, len(_ACTION_EDGES) - 1, (-3, 3))
            histograms[f"train/action_{number}"] = Histogram(_ACTION_EDGES, counts)
    return Report(figures, histograms=histograms).joined(of_episodes(played, "train"))
