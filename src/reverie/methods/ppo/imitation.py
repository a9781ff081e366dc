"""Cloning demonstrations into the actor, and holding it while the critic catches up."""

from dataclasses import dataclass

import jax
import numpy as np

from reverie.core.arrays import Columns
from reverie.methods.ppo.networks import ActorCritic, ActorCriticScales, ActorCriticWeights
from reverie.nets.imitation import cloning_loss
from reverie.nets.types import Terms

_WINDOW = 32  # decisions, from a blank memory


@dataclass(frozen=True)
class ActorCloning:
    net: ActorCritic

    @property
    def window(self) -> int:
        return _WINDOW if self.net.memory else 1

    def __call__(
        self, weights: ActorCriticWeights, given: tuple[ActorCriticScales, Columns]
    ) -> tuple[jax.Array, Terms]:
        (scales, batch), net = given, self.net
        blank = np.zeros((len(batch["action"]), net.memory), np.float32)
        inputs = net.inputs(scales, {**batch, "h": blank})
        inputs = {**inputs, "begins": batch["begins"]} if net.memory else inputs
        predicted = net.apply(weights, inputs, self.window).distribution
        return cloning_loss(predicted, batch["action"][:, : net.actions.size])


def actor_part(weights: ActorCriticWeights) -> ActorCriticWeights:
    """Without the critic's own layers, which would only slow cloning down."""
    return {**weights, "trunks": weights["trunks"][:1]}


def with_actor(weights: ActorCriticWeights, other: ActorCriticWeights) -> ActorCriticWeights:
    """These weights, with all of the other's that choose actions."""
    trunks = [other["trunks"][0], *weights["trunks"][1:]]
    weights = {**weights, "trunks": trunks, "actor": other["actor"], "log_std": other["log_std"]}
    return {**weights, "core": other["core"]} if "core" in other else weights
