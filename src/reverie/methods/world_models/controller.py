"""Evolving the controller.

The search runs in whitened feature space. The entries of z and h are strongly correlated and of
unequal size, and CMA-ES would spend thousands of generations finding that out.
"""

from typing import NotRequired

import numpy as np

from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.settings import at
from reverie.methods.common import evolving
from reverie.methods.world_models.config import ControllerSettings
from reverie.methods.world_models.policy import Controller
from reverie.search.strategies import strategy_for

_RIDGE = 0.01  # of the regression that carries a controller over to new features


class ControllerSearch(evolving.Evolving):
    whitening: Array  # (features + 1, features + 1): centres and decorrelates, and keeps the 1
    units: int  # of the first layer. The rest of a point in the search is the readout, if any.
    round: NotRequired[int]  # in which the search began, and whose scales it keeps
    hard_seeds: Array  # the episodes on which a population did worst
    hard_scores: Array


class ControllerEvolver:
    def __init__(self, settings: ControllerSettings, features: int, parameters: int) -> None:
        self.settings, self.features = settings, features
        self.strategy = strategy_for(settings, parameters)

    def begin(self, moments: Array, readout: Array | None, round_: int) -> ControllerSearch:
        """Start a search on new features, from the best imitation of the controller that played.

        `moments` sums x x' for x = (the features, 1, the outputs of that controller's first layer).
        """
        settings, features = self.settings, self.features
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
        layers = [imitation] if readout is None else [imitation, readout]
        layers[-1] = layers[-1] / self._scales(round_, len(layers[-1]))
        point = np.concatenate(layers, axis=None)
        return ControllerSearch(
            whitening=whitening,
            units=len(imitation),
            round=round_,
            search=self.strategy.init(point, at(settings.step_size, round_)),
            best=None,
            hard_seeds=np.zeros(0, np.int64),
            hard_scores=np.zeros(0),
        )

    def weights(self, evolution: ControllerSearch, points: Array) -> Controller:
        """Map points of (..., parameters) in the search to controllers on the raw features."""
        whitening, units, leading = evolution["whitening"], evolution["units"], points.shape[:-1]
        first, rest = np.split(points, [units * len(whitening)], axis=-1)
        first = first.reshape(*leading, units, -1) @ whitening
        last = rest.reshape(*leading, -1, units + 1) if rest.size else first
        last = (last * self._scales(evolution.get("round", 0), last.shape[-2])).astype(np.float32)
        if rest.size:
            return Controller(controller=first.astype(np.float32), readout=last)
        return Controller(controller=last)

    def _scales(self, round_: int, outputs: int) -> Array:
        scales = at(self.settings.output_scales, round_)
        return np.array([[at(scales, output)] for output in range(outputs)])

    def ask(
        self, evolution: ControllerSearch, round_: int, groups: int, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """A generation's candidates, and the seeds that each group plays: (episodes, groups)."""
        settings = self.settings
        candidates = self.strategy.ask(evolution["search"], at(settings.population, round_), random)
        episodes = at(settings.episodes, round_) * groups
        replayed = int(episodes * at(settings.replay_share, round_))
        hard = random.permutation(evolution["hard_seeds"])[:replayed]
        chosen = np.concatenate([hard, seeds.for_training(random, episodes - len(hard))])
        return candidates, chosen.reshape(-1, groups)

    def groups_of(self, population: int, groups: int) -> Array:
        """Each candidate's group. A mirrored pair is never parted."""
        return self.strategy.pairs(population) % groups

    def tell(
        self,
        evolution: ControllerSearch,
        candidates: Array,
        episodes: Array,
        returns: Array,
        round_: int,
    ) -> tuple[ControllerSearch, Array]:
        """Return the next search, and the fitness from `returns` of (episodes, candidates)."""
        settings, fitness = self.settings, evolving.scores_of(returns, self.settings)
        group = self.groups_of(len(candidates), episodes.shape[1])
        within = [np.flatnonzero(group == number) for number in range(episodes.shape[1])]
        # The median takes out the luck of a group's seeds, and a single crash does not move it.
        medians = np.array([np.median(fitness[members]) for members in within])
        compared, limit = fitness, at(settings.score_clip, round_) or np.inf
        if len(within) > 1 or limit < np.inf:
            compared = np.clip(fitness - medians[group], -limit, limit)
        search = self.strategy.tell(evolution["search"], candidates, compared)
        played = np.column_stack([returns.take(members, axis=1).mean(axis=1) for members in within])
        untried = ~np.isin(evolution["hard_seeds"], episodes)
        known = np.append(evolution["hard_seeds"][untried], episodes)
        scores = np.append(evolution["hard_scores"][untried], played)
        worst = np.argsort(scores, kind="stable")[: settings.replay_pool]
        hard, low = known[worst], scores[worst]
        return {**evolution, "search": search, "hard_seeds": hard, "hard_scores": low}, fitness
