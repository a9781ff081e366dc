"""Evolving C.

The search runs in whitened feature space. The entries of z and h are strongly correlated and of
unequal size, and CMA-ES would spend thousands of generations finding that out.
"""

from typing import TypedDict

import numpy as np

from reverie import seeds
from reverie.agents.policy import Brain
from reverie.arrays import Array
from reverie.methods.method import Report
from reverie.methods.world_models.config import ControllerSettings
from reverie.rollouts.arena import Arena
from reverie.search import cma_es
from reverie.settings import at


class Evolution(TypedDict):
    whitening: Array  # maps (z, h, 1) to features that are uncorrelated, centred, and the 1
    search: cma_es.Search
    hard_seeds: Array  # the episodes on which a population did worst
    hard_scores: Array


def begin(moments: Array, features: int, settings: ControllerSettings, turn: int) -> Evolution:
    """Start a search on new features, from the best imitation of the controller that played.

    `moments` sums x x' for x = (the features, 1, that controller's outputs).
    """
    moments = moments / moments[features, features]
    mean = moments[features, :features]
    variances, axes = np.linalg.eigh(moments[:features, :features] - np.outer(mean, mean))
    scaled = (axes / np.sqrt(np.maximum(variances, 0) + settings.whitening_floor)).T
    whitening = np.eye(features + 1)
    whitening[:features] = np.column_stack([scaled, -scaled @ mean])
    # In whitened space, ridge regression is a plain correlation.
    imitation = moments[features + 1 :, : features + 1] @ whitening.T
    return Evolution(
        whitening=whitening,
        search=cma_es.start(imitation.ravel(), at(settings.step_size, turn)),
        hard_seeds=np.zeros(0, np.int64),
        hard_scores=np.zeros(0),
    )


def weights(evolution: Evolution, points: Array) -> Array:
    """Points of the search as controllers on the raw features: (..., outputs, features + 1)."""
    whitening = evolution["whitening"]
    return (points.reshape(*points.shape[:-1], -1, len(whitening)) @ whitening).astype(np.float32)


def generation(
    evolution: Evolution,
    brain: Brain,
    arena: Arena,
    settings: ControllerSettings,
    turn: int,
    random: np.random.Generator,
) -> tuple[Evolution, Report]:
    population, episodes = at(settings.population, turn), at(settings.episodes, turn)
    candidates = cma_es.ask(evolution["search"], population, random)
    hard = random.permutation(evolution["hard_seeds"])[
        : int(episodes * at(settings.replay_share, turn))
    ]
    shared_seeds = np.concatenate([hard, seeds.for_training(random, episodes - len(hard))])

    # A job holds many candidates on one seed, so that its episodes end at about the same time.
    played = arena.play(
        brain,
        np.repeat(shared_seeds, population),
        members={"controller": np.tile(weights(evolution, candidates), (episodes, 1, 1))},
        patience=settings.patience,
    )
    returns = played.returns.reshape(episodes, population)
    fitness = returns.mean(axis=0) - settings.weight_decay * np.square(candidates).mean(axis=1)
    search = cma_es.tell(evolution["search"], candidates, fitness, settings.parent_share)

    untried = ~np.isin(evolution["hard_seeds"], shared_seeds)
    known = np.concatenate([evolution["hard_seeds"][untried], shared_seeds])
    scores = np.concatenate([evolution["hard_scores"][untried], returns.mean(axis=1)])
    worst = np.argsort(scores, kind="stable")[: settings.replay_pool]
    metrics = {
        "score": float(returns.mean()),
        "best_candidate_score": float(returns.mean(axis=0).max()),
        "step_size": search["step_size"],
    }
    return (
        {**evolution, "search": search, "hard_seeds": known[worst], "hard_scores": scores[worst]},
        Report(metrics, int(played.steps.sum())),
    )
