"""Evolving the controller.

The search runs in whitened feature space. The entries of z and h are strongly correlated and of
unequal size, and CMA-ES would spend thousands of generations finding that out.
"""

from typing import TypedDict

import numpy as np

from reverie import seeds
from reverie.agents.world_model_policy import Controller
from reverie.arrays import Array
from reverie.methods.common import evolving
from reverie.methods.world_models.config import ControllerSettings
from reverie.search.strategy import AnyStrategy, Search
from reverie.settings import at

_RIDGE = 0.01  # of the regression that carries a controller over to new features


class Evolution(TypedDict):
    whitening: Array  # maps (features, 1) to ones that are uncorrelated and centred, and the 1
    units: int  # of the first layer. The rest of a point in the search is the readout, if any.
    search: Search
    best: evolving.Best | None
    hard_seeds: Array  # the episodes on which a population did worst
    hard_scores: Array


def begin(
    strategy: AnyStrategy,
    moments: Array,
    features: int,
    readout: Array | None,
    settings: ControllerSettings,
    round_: int,
) -> Evolution:
    """Start a search on new features, from the best imitation of the controller that played.

    `moments` sums x x' for x = (the features, 1, the outputs of that controller's first layer).
    """
    moments = moments / moments[features, features]
    mean = moments[features, :features]
    variances, axes = np.linalg.eigh(moments[:features, :features] - np.outer(mean, mean))
    variances, floor = np.maximum(variances, 0), settings.whitening_floor
    scaled = (axes / np.sqrt(variances + floor)).T
    whitening = np.eye(features + 1)
    whitening[:features] = np.column_stack([scaled, -scaled @ mean])
    # In whitened space, ridge regression is a plain correlation, scaled along each axis.
    imitation = moments[features + 1 :, : features + 1] @ whitening.T
    imitation[:, :features] *= (variances + floor) / (variances + min(floor, _RIDGE))
    point = np.append(imitation, [] if readout is None else readout)
    return Evolution(
        whitening=whitening,
        units=len(imitation),
        search=strategy.init(point, at(settings.step_size, round_)),
        best=None,
        hard_seeds=np.zeros(0, np.int64),
        hard_scores=np.zeros(0),
    )


def weights(evolution: Evolution, points: Array) -> Controller:
    """Points of the search as the parameters of controllers on the raw features."""
    whitening, units, leading = evolution["whitening"], evolution["units"], points.shape[:-1]
    first, rest = np.split(points, [units * len(whitening)], axis=-1)
    layers = Controller(
        controller=(first.reshape(*leading, units, -1) @ whitening).astype(np.float32)
    )
    if rest.size:
        layers["readout"] = rest.reshape(*leading, -1, units + 1).astype(np.float32)
    return layers


def ask(
    strategy: AnyStrategy,
    evolution: Evolution,
    settings: ControllerSettings,
    round_: int,
    random: np.random.Generator,
) -> tuple[Array, Array]:
    """A generation's candidates, and the seeds of the episodes that they all play."""
    candidates = strategy.ask(evolution["search"], at(settings.population, round_), random)
    episodes = at(settings.episodes, round_)
    hard = random.permutation(evolution["hard_seeds"])[
        : int(episodes * at(settings.replay_share, round_))
    ]
    return candidates, np.concatenate([hard, seeds.for_training(random, episodes - len(hard))])


def tell(
    strategy: AnyStrategy,
    evolution: Evolution,
    candidates: Array,
    episodes: Array,
    returns: Array,
    settings: ControllerSettings,
) -> tuple[Evolution, Array]:
    """`returns` is (episodes, candidates). Also gives the fitness of each candidate."""
    fitness = evolving.scores_of(returns, settings)
    search = strategy.tell(evolution["search"], candidates, fitness)
    untried = ~np.isin(evolution["hard_seeds"], episodes)
    known = np.concatenate([evolution["hard_seeds"][untried], episodes])
    scores = np.concatenate([evolution["hard_scores"][untried], returns.mean(axis=1)])
    worst = np.argsort(scores, kind="stable")[: settings.replay_pool]
    hard, low = known[worst], scores[worst]
    return {**evolution, "search": search, "hard_seeds": hard, "hard_scores": low}, fitness
