"""One PPO update of one network, in one compiled call.

`update` is the textbook's: estimate the advantages with GAE, then take several epochs of gradient
steps on `losses.loss`. These are the departures. Those with a star are made by `update_job.py`.

- Observations are standardised (`policy.normalise`)*, and so are values (`normalise_values`).
- An untrained critic starts from the value of what every step pays anyway*.
- The advantages are estimated again between epochs (`estimates`), and are divided by at least a
  share of their usual spread (`advantage_floor`).
- The learning rate falls while updates move the policy too far (`target_kl`)*.
- The optimiser may be SOAP (`optimiser`).
- Rare, large penalties have a critic's output of their own, as `nets.penalty` describes.
- A minibatch may add the cloning loss of demonstrations, as in DAPG (Rajeswaran et al., 2018).
- Where the weights before these played the segment (`overlap`), advantages are weighted by how much
  likelier each action has since become, as in decoupled PPO (Hilton et al., 2022).
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from reverie.core.arrays import Array, Columns
from reverie.methods.ppo import estimates, losses
from reverie.methods.ppo.config import UpdateSettings
from reverie.methods.ppo.estimates import Estimates, Rows
from reverie.methods.ppo.imitation import ActorCloning
from reverie.methods.ppo.losses import Coefficients, Minibatch, Predictions
from reverie.methods.ppo.networks import (
    ActorCritic,
    ActorCriticParameters,
    ActorCriticScales,
    ActorCriticWeights,
)
from reverie.nets import popart, soap
from reverie.nets.chunks import rows_of
from reverie.nets.normalisation import Scale
from reverie.nets.optimiser import TrainState
from reverie.nets.types import Terms

_MOST_LOG_WEIGHT = 0.7
_VALUE_MEMORY = 0.95  # how much of the value's old scale an update keeps
_DEVIATION_RATE = 10  # of `log_std`, in learning rates, once a penalty has been met

Trained = TrainState[ActorCriticWeights]


class Rates(NamedTuple):
    """The settings that may differ between updates. Changing them compiles nothing."""

    learning_rate: float
    discount: float
    entropy_weight: float
    clip: float


class Imitated(NamedTuple):
    batches: Columns  # of demonstrations, which the gradient steps take in turn
    weight: float


class Given(NamedTuple):
    """All that an update takes, besides the networks' state."""

    rows: Rows
    scales: ActorCriticScales
    rates: Rates
    order: Array  # (steps, batch): the rows of each gradient step
    stretches: Array  # (estimates, 2): the range of the steps that follow each estimate
    usual_spread: tuple[float, float]  # the mean of the advantages' spreads, and this one's share
    shown: Imitated | None
    player: ActorCriticParameters | None


class Updated(NamedTuple):
    trained: Trained
    value_scale: Scale
    spread: jax.Array  # of the first advantages
    explained_variance: jax.Array
    terms: Terms  # of the loss, each (estimates,)


@functools.partial(jax.jit, static_argnums=(0, 1))
def update(net: ActorCritic, settings: UpdateSettings, state: Trained, given: Given) -> Updated:
    rows, scales = given.rows, given.scales
    evaluate = functools.partial(estimates.forward_pass, net, settings.batch_size, rows)
    old = evaluate({"weights": state["weights"], "scales": scales})
    first = estimates.of(rows, old, scales["value"], scales["value"])
    importance = jnp.ones(())
    if given.player:
        log_ratio = old.log_prob - evaluate(given.player).log_prob
        importance = jnp.exp(jnp.minimum(log_ratio, _MOST_LOG_WEIGHT))

    scale = scales["value"]
    if settings.normalise_values:
        returns = estimates.moments(rows, first.returns)
        scale = popart.adapted(scale, *returns, _VALUE_MEMORY * (state["count"] > 0))
        critic = popart.preserved(state["weights"]["critic"], scales["value"], scale)
        state = {**state, "weights": {**state["weights"], "critic": critic}}
    spread, (usual, share) = first.advantages[rows.decisions].std(), given.usual_spread
    floor = settings.advantage_floor * ((1 - share) * usual + share * spread)

    def estimated_again(weights: ActorCriticWeights) -> Estimates:
        critic = evaluate({"weights": weights, "scales": scales})
        return estimates.of(rows, critic, scale, scales["value"])

    def stretch(state: Trained, steps: Array) -> tuple[Trained, Terms]:
        now = first
        if len(given.stretches) > 1:
            now = jax.lax.cond(steps[0] > 0, estimated_again, lambda _: first, state["weights"])
        table = Minibatch(
            inputs=rows.observations,
            action=rows.action,
            log_prob=old.log_prob,
            value=popart.converted(now.values, scales["value"], scale),
            target=popart.converted(now.returns, scales["value"], scale),
            advantage=importance * now.advantages,
        )
        if now.penalty_returns is not None:
            table["penalty"] = now.penalty_returns
        # With penalties, a minibatch that has none of them would be all noise.
        least = jnp.where(rows.largest_penalty > 0, now.advantages[rows.decisions].std(), floor)
        return _gradient_steps(net, settings, given, state, table, steps, least)

    state, terms = jax.lax.scan(stretch, state, given.stretches)
    return Updated(state, scale, spread, estimates.explained_variance(rows, first), terms)


def _gradient_steps(
    net: ActorCritic,
    settings: UpdateSettings,
    given: Given,
    state: Trained,
    table: Minibatch,
    steps: Array,
    least_spread: jax.Array,
) -> tuple[Trained, Terms]:
    """Take a step on the rows `order[i]` of the table, for each i in `range(*steps)`."""
    kind, rates = soap.OPTIMISERS[settings.optimiser], given.rates
    optimiser, count = kind(1e-5, max_norm=settings.gradient_norm), steps[1] - steps[0]
    coefficients = Coefficients(
        clip=rates.clip,
        value_weight=settings.value_weight,
        entropy_weight=rates.entropy_weight,
        kl_weight=settings.kl_weight,
        least_spread=least_spread,
        clip_values=settings.clip_values,
    )

    def objective(weights: ActorCriticWeights, batch: Minibatch) -> tuple[jax.Array, Terms]:
        inputs = {**batch["inputs"], **net.inputs(given.scales, batch["inputs"])}
        outputs = net.apply(weights, inputs, window(net, settings))
        log_prob, entropy = outputs.distribution.log_prob_and_entropy(batch["action"])
        new = Predictions(log_prob, entropy, outputs.value)
        if outputs.penalty is None:
            return losses.loss(new, batch, coefficients)
        return losses.loss_with_penalties(new, outputs.penalty, batch, coefficients)

    def with_imitation(
        shown: Imitated, at: int, weights: ActorCriticWeights, batch: Minibatch
    ) -> tuple[jax.Array, Terms]:
        rows = {key: column[at % len(column)] for key, column in shown.batches.items()}
        fixed: ActorCriticWeights = {
            **weights,
            "log_std": jax.lax.stop_gradient(weights["log_std"]),
        }
        imitation, _ = ActorCloning(net)(fixed, (given.scales, rows))
        total, terms = objective(weights, batch)
        return total + shown.weight * imitation, terms

    def step(at: int, carry: tuple[Trained, Terms]) -> tuple[Trained, Terms]:
        (before, means), batch = carry, rows_of(table, given.order[at])
        loss = functools.partial(with_imitation, given.shown, at) if given.shown else objective
        after, _, terms = optimiser.step(loss, before, batch, rates.learning_rate)
        means = {name: means[name] + term / count for name, term in terms.items()}
        return _with_faster_deviation(before, after), means

    start = state, dict.fromkeys(losses.TERMS, jnp.zeros(()))
    return jax.lax.fori_loop(steps[0], steps[1], step, start)


def window(net: ActorCritic, settings: UpdateSettings) -> int:
    return min(settings.window, settings.batch_size) if net.memory else 1


def _with_faster_deviation(before: Trained, after: Trained) -> Trained:
    """Lengthen the step of `log_std` once a penalty has been met, so that wild draws soon stop."""
    if "penalty" in (weights := after["weights"]):
        moved = weights["log_std"] - before["weights"]["log_std"]
        weights["log_std"] += (_DEVIATION_RATE - 1) * moved
    return after
