"""What an update, or a check, adds to the logs."""

import re

import numpy as np

from reverie.methods.method import Report
from reverie.nets.actor_critic import ActorCritic
from reverie.rollouts.player import Played, averaged
from reverie.storage.episodes import Shard
from reverie.storage.events import Histogram

_ACTION_EDGES = np.linspace(-3, 3, 31)
_ACTIONS_SHOWN = 4


def of_episodes(played: Played, purpose: str) -> Report:
    """An environment's metrics named NAME/0, NAME/1 and so on are the bars of a histogram."""
    if not len(played.returns):
        return Report({})
    means, bars = {}, dict[str, dict[int, float]]()
    for name, value in averaged(played.metrics).items():
        if bar := re.fullmatch(r"(.+)/([0-9]{1,4})", name):
            bars.setdefault(f"{purpose}/{bar[1]}", {})[int(bar[2])] = value
        else:
            means[f"{purpose}/{name}"] = value
    means[f"{purpose}/steps"] = float(played.steps.mean())
    histograms = {
        name: Histogram(np.arange(max(own) + 2) - 0.5, np.bincount(list(own), list(own.values())))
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
