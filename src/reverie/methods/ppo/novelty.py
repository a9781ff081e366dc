"""PPO's bonus for novelty, which also suits a task whose layout changes with each episode.

A step earns its distance from all that its episode has seen, times the disagreement of an ensemble
(Henaff et al., 2023, compare such products). Noise is kept out of that distance in two ways. A
feature counts only if the ensemble predicts its changes. And what the ensemble expected to see must
be new as well.
"""

from typing import NamedTuple

import jax
import numpy as np

from reverie.core.arrays import Array
from reverie.data.coverage import Features, squared_distances
from reverie.nets import disagreement
from reverie.nets.chunks import in_chunks
from reverie.nets.disagreement import BATCH, Ensemble
from reverie.nets.normalisation import MAX_DEVIATIONS, Scale
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_STEPS, _CHUNK = 8, 512  # of the ensemble in an update, and the rows in a forward pass
_DIRECTIONS = 32  # random ones, along which distances are measured
_REMEMBERED = 256  # decisions of an episode


Episodes = dict[str, Array]
"""By stream, the newest one's (decisions, 2, directions): each state as seen and as expected."""


class NoveltyJob(NamedTuple):
    ensemble: Ensemble
    episodes: Episodes
    features: Features
    scale: Scale
    shard: Shard  # with streams
    random: np.random.Generator


def bonuses(_: None, job: NoveltyJob) -> tuple[Array, Ensemble, Episodes]:
    """Each row's bonus, with a mean of about 1, and what the next update goes on from."""
    shard, acted = job.shard, episodes.action_rows(job.shard)
    seen = job.features.rows(shard, np.arange(len(shard["reward"])))
    seen = ((seen - job.scale["mean"]) / job.scale["std"]).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    inputs = np.hstack([seen[acted], shard["action"][acted]])
    rows = job.random.integers(len(acted), size=_STEPS * BATCH)
    ensemble = disagreement.trained(
        job.ensemble, inputs[rows], seen[acted[rows] + 1] - seen[acted[rows]]
    )
    weights = jax.device_put(ensemble["train_state"]["weights"])
    relevance = disagreement.predictability(ensemble)
    changes, novelty = in_chunks(
        lambda at: disagreement.predicted(weights, inputs[at], relevance), len(acted), _CHUNK
    )

    directions = np.random.default_rng(0).standard_normal((len(relevance), _DIRECTIONS), np.float32)
    directions *= relevance[:, None]
    points = np.repeat((seen @ directions)[:, None], 2, axis=1)
    moves = (changes * disagreement.typical_change(ensemble)) @ directions
    points[acted + 1, 1] = points[acted, 0] + moves
    distances, newest = _distances(shard, points, job.episodes)

    bonus = np.zeros(len(seen), np.float32)
    bonus[acted] = np.sqrt(distances[acted + 1]) * novelty
    return np.minimum(bonus / (bonus[acted].mean() or 1), disagreement.MOST), ensemble, newest


def _distances(shard: Shard, points: Array, before: Episodes) -> tuple[Array, Episodes]:
    """Each row's least squared distance from its episode's earlier ones, and the new `Episodes`."""
    distances, memory = np.zeros(len(points), np.float32), {}
    for first, last in zip(episodes.first_rows(shard), episodes.last_rows(shard), strict=True):
        stream, new = str(shard["stream"][first]), points[first + 1 : last + 1]
        goes_on = not shard["first"][first] and stream in before
        every = np.concatenate([before[stream] if goes_on else points[first, None], new])
        each = np.minimum(*(squared_distances(new[:, at], every[:, at]) for at in (0, 1)))
        earlier = np.tri(len(new), len(every), len(every) - len(new) - 1, bool)
        distances[first + 1 : last + 1] = each.min(axis=1, where=earlier, initial=np.inf)
        memory[stream] = every[-_REMEMBERED:]
    return distances, memory
