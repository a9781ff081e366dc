"""PPO's bonus for novelty, which also suits a task whose layout changes with each episode.

A step earns its distance from all that its episode has seen, times the disagreement of an ensemble
(Henaff et al., 2023, compare such products). Noise is kept out of that distance in two ways. A
feature counts only if the ensemble predicts its changes. And what the ensemble expected to see must
be new as well.
"""

import os
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.data.coverage import Features, squared_distances
from reverie.nets import disagreement
from reverie.nets.chunks import in_chunks
from reverie.nets.disagreement import BATCH, Ensemble, EnsembleWeights
from reverie.nets.normalisation import MAX_DEVIATIONS, Scale
from reverie.nets.types import Tensor
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_STEPS, _CHUNK = 8, 512  # of the ensemble in an update, and the rows in a forward pass
_DIRECTIONS = 32  # random ones, along which distances are measured
_REMEMBERED = 256  # decisions of an episode
_MEMORY = 0.9  # of the features' errors, in each update
_PREDICTED = 0.2  # the share of a feature's variance, with which it counts in full
_P, _G = float(os.environ.get("P", 0.5)), float(os.environ.get("G", 1))


class EpisodicState(TypedDict):
    episodes: dict[str, Array]  # by stream, (decisions, 2, directions): as seen and as expected
    sums: Array  # (4, features), over their changes: 1, the new value, its square, and its error's


class NoveltyJob(NamedTuple):
    ensemble: Ensemble
    state: EpisodicState | None
    features: Features
    scale: Scale
    shard: Shard  # with streams
    random: np.random.Generator


def bonuses(_: None, job: NoveltyJob) -> tuple[Array, Ensemble, EpisodicState]:
    """Each row's bonus, with a mean of about 1, and what the next update goes on from."""
    shard, acted = job.shard, episodes.action_rows(job.shard)
    seen = job.features.rows(shard, np.arange(len(shard["reward"])))
    seen = ((seen - job.scale["mean"]) / job.scale["std"]).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    inputs, reached = np.hstack([seen[acted], shard["action"][acted]]), seen[acted + 1]
    changes, rows = reached - seen[acted], job.random.integers(len(acted), size=_STEPS * BATCH)
    weights = jax.device_put(job.ensemble["train_state"]["weights"])
    unit = disagreement.typical_change(job.ensemble)
    expected, novelty = in_chunks(
        lambda at: _expected(weights, unit, inputs[at]), len(acted), _CHUNK
    )

    changed = changes != 0
    terms = changed, reached, np.square(reached), np.square(expected - reached)
    sums = np.array([(term * changed).sum(axis=0) for term in terms], float)
    sums += _MEMORY * job.state["sums"] if job.state else 0
    directions = np.random.default_rng(0).standard_normal((len(unit), _DIRECTIONS), np.float32)
    directions *= _predictability(sums)[:, None]
    points = np.repeat((seen @ directions)[:, None], 2, axis=1)
    points[acted + 1, 1] = expected @ directions
    distances, memory = _distances(shard, points, job.state["episodes"] if job.state else {})

    bonus = np.zeros(len(seen), np.float32)
    bonus[acted] = distances[acted + 1] ** _P * novelty**_G
    bonus = np.minimum(bonus / (bonus[acted].mean() or 1), disagreement.MOST)
    ensemble = disagreement.trained(job.ensemble, inputs[rows], changes[rows])
    return bonus, ensemble, EpisodicState(episodes=memory, sums=sums)


@jax.jit
def _expected(
    weights: EnsembleWeights, unit: Tensor, inputs: Tensor
) -> tuple[jax.Array, jax.Array]:
    change, novelty = disagreement.predicted(weights, inputs)
    return jnp.asarray(inputs[:, : len(unit)]) + unit * change, novelty


def _predictability(sums: Array) -> Array:
    """For each feature, from 0 where its new values are noise to 1."""
    mean, square, error = sums[1:] / (sums[0] + 1e-9)
    explained = 1 - error / np.maximum(square - mean**2, 1e-9)
    return np.clip(explained / _PREDICTED, 0, 1).astype(np.float32)


def _distances(
    shard: Shard, points: Array, before: dict[str, Array]
) -> tuple[Array, dict[str, Array]]:
    """Each row's least squared distance from its episode's earlier ones, and the newest episodes."""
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
