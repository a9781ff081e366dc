"""Starting from a clone of the demonstrations, or from an earlier actor, and leaving it slowly.

That actor is kept as a prior. The new one's actions may differ from its by some deviations of the
demonstrated ones, as in the trust region of MPO (Abdolmaleki et al., 2018). The radius grows as
imitation fades, so narrow demonstrations hold the actor for long, and random ones hardly at all.
"""

from dataclasses import dataclass
from typing import TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data.demonstrations import Demonstrations
from reverie.engines import Engine
from reverie.methods.common import cloning
from reverie.methods.sac import networks, units
from reverie.methods.sac.policy import SoftActor
from reverie.nets import imitation
from reverie.nets.normalisation import Scale, standardised
from reverie.nets.types import Layer, Tensor, Terms
from reverie.spaces.actions import ActionLayout

LEAST_SPREAD, _WIDE = 0.1, 0.4
_RADII = 0.1, 0.5, 6  # at first, after pretraining, and at last


class Prior(TypedDict):
    actor: list[Layer]
    scale: Scale
    log_weight: Tensor  # of the distance from it, in typical rewards
    radius: Array


def radius_at(share: float) -> Array:
    """`share` is as `Learner.faded` takes it."""
    return np.array(np.interp(share, [-1, 0, 1], _RADII), np.float32)


def actions_of(prior: Prior, obs: Tensor) -> tuple[jax.Array, jax.Array]:
    """Its action at each observation, and the unit of distance there.

    That is the demonstrated actions' spread, or more where they are so wide as to show nothing.
    """
    actions = networks.distribution(prior["actor"], standardised(prior["scale"], obs))
    spread = jnp.maximum(jnp.exp(actions.log_std), LEAST_SPREAD)
    return actions.median(), spread * (1 + (spread / _WIDE) ** 4)


@dataclass(frozen=True)
class _Cloning:
    layout: ActionLayout

    def __call__(self, actor: list[Layer], given: tuple[Scale, Columns]) -> tuple[jax.Array, Terms]:
        scale, batch = given
        predicted = networks.any_actions(self.layout, actor, standardised(scale, batch["vector"]))
        return imitation.cloning_loss(predicted, batch["action"])


def cloned(
    layout: ActionLayout,
    actor: list[Layer],
    shown: Demonstrations,
    random: np.random.Generator,
    engine: Engine,
    scale: Scale | None = None,
) -> tuple[SoftActor, dict[str, float]]:
    """`scale` is that in which the actor has been trained, if it has."""
    blank = units.blank_statistics((seen := shown.vectors).shape[1])
    scale = scale or units.state_scale(units.with_observations(blank, seen))
    actor, terms = cloning.cloned(engine, shown, _Cloning(layout), actor, scale, random)
    return SoftActor(scale=scale, actor=actor), terms
