"""One PPO update of one network: a function of its state and a segment of rollouts.

`update_network` is the textbook's: estimate the advantages with GAE, then take several epochs of
gradient steps on `losses.loss`. These are the departures, whose code is at the end of the file:

- Observations are standardised (`policy.normalise`), and so are values (`normalise_values`).
- An untrained critic starts from the value of what every step pays anyway.
- The advantages are estimated again between epochs (`estimates`), and are divided by at least a
  share of their usual spread (`advantage_floor`).
- The learning rate falls while updates move the policy too far (`target_kl`).
- The optimiser may be SOAP (`optimiser`).
- Rare, large penalties have a critic's output of their own, as `nets.penalty` describes.
- A minibatch may add the cloning loss of demonstrations, as in DAPG (Rajeswaran et al., 2018).
- Where the weights before these played the segment (`overlap`), advantages are weighted by how much
  likelier each action has since become, as in decoupled PPO (Hilton et al., 2022).
"""

import functools
from typing import NamedTuple, NotRequired, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data import reward_scale
from reverie.data.returns import generalised_advantages
from reverie.methods.ppo import losses
from reverie.methods.ppo.config import UpdateSettings
from reverie.methods.ppo.design import Tuning
from reverie.methods.ppo.imitation import ActorCloning
from reverie.methods.ppo.losses import Coefficients, Minibatch, Predictions
from reverie.methods.ppo.networks import (
    ActorCritic,
    ActorCriticParameters,
    ActorCriticScales,
    ActorCriticWeights,
)
from reverie.nets import normalisation, penalty, popart, soap
from reverie.nets.chunks import in_chunks, rows_of
from reverie.nets.normalisation import RunningMeanStd, moments_of, scale_of
from reverie.nets.optimiser import Adam, TrainState, averaged
from reverie.nets.types import Observation, Tensor, Terms
from reverie.runtime import resident
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_CHUNK, _CHUNK_OF_NUMBERS = 512, 4096  # the most rows in a forward pass
_MOST_LOG_WEIGHT = 0.7
_VALUE_MEMORY = 0.95  # how much of the value's old scale an update keeps
_KL_GAIN, _LEAST_FACTOR = 0.25, 0.02
_DEVIATION_RATE = 10  # of `log_std`, in learning rates, once a penalty has been met

_TrainState = TrainState[ActorCriticWeights]


class NetworkState(TypedDict):
    train_state: _TrainState
    scales: ActorCriticScales
    statistics: RunningMeanStd  # of all the vectors that it has observed
    state_statistics: NotRequired[RunningMeanStd]  # of all that a central critic was given
    rate_factor: NotRequired[float]  # that keeps updates within `target_kl`
    advantages: NotRequired[RunningMeanStd]  # of each segment's spread of them
    rewards: NotRequired[reward_scale.RewardStatistics]


def parameters_of(state: NetworkState) -> ActorCriticParameters:
    """What acting needs of the state."""
    weights = state["train_state"]["weights"].copy()
    weights.pop("penalty", None)
    return {"weights": weights, "scales": state["scales"]}


class Rates(NamedTuple):
    """The settings that may differ between updates. Changing them compiles nothing."""

    learning_rate: float
    discount: float
    entropy_weight: float
    clip: float
    least_spread: float = 0.0  # advantages are divided by at least this


class Imitated(NamedTuple):
    batches: Columns  # of demonstrations, which the gradient steps take in turn
    weight: float
    scales: ActorCriticScales | None = None


class UpdateJob(NamedTuple):
    net: ActorCritic
    state: NetworkState
    shard: Shard
    capacity: int  # the most decisions that a segment can hold
    normalise: bool
    rates: Rates
    tuning: Tuning
    random: np.random.Generator
    shown: Imitated | None = None
    player: ActorCriticParameters | None = None  # if those of `state` did not play the segment


class _ForwardPass(NamedTuple):
    """What some weights make of each row of a segment."""

    inputs: Observation  # (rows, ...)
    action: Tensor  # (rows, entries)
    log_prob: Tensor  # (rows,)
    value: Tensor  # (rows,), in standard units
    penalty: Tensor | None  # (rows,), the discounted sum of them that is expected


class _Estimates(NamedTuple):
    """Each is (decisions,). The values and returns are in the rewards' units, penalties aside."""

    values: Array
    returns: Array
    advantages: Array
    penalty_returns: Array | None = None


def update_network(
    settings: UpdateSettings, job: UpdateJob
) -> tuple[NetworkState, dict[str, float]]:
    """The network's next state, and the update's metrics."""
    state = _with_rewards(job)
    old = _forward_pass(job, _trained(state))
    weights = _importance_weights(job, old)
    estimates = _estimates(job, state, old)
    explained = _explained_variance(estimates)
    state = _with_target_scales(settings, job, state, estimates)

    order, stretches = _minibatches(settings, job)
    history: list[Terms] = []
    shown = job.shown and job.shown._replace(scales=state["scales"])
    for steps in stretches:  # whole epochs, between which the advantages are estimated again
        if history:
            estimates = _estimates(job, state, _forward_pass(job, _trained(state)))
        table = _table(
            job, state, old, estimates._replace(advantages=weights * estimates.advantages)
        )
        rates = _adapted_rates(settings, job, state, estimates)
        trained = resident.placed(state["train_state"])
        state["train_state"], terms = _gradient_steps(
            job.net, settings, trained, table, order, steps, rates, shown
        )
        history.append(jax.device_get(terms))

    metrics = averaged(history) | {"explained_variance": explained}
    if settings.target_kl:
        metrics["learning_rate"] = rates.learning_rate
    return _for_next_update(settings, job, state, history[-1]), metrics


def _estimates(job: UpdateJob, state: NetworkState, critic: _ForwardPass) -> _Estimates:
    acted, scale = episodes.action_rows(job.shard), state["scales"]["value"]
    reward = reward_scale.scale_of(state["rewards"])
    penalties = reward.split(job.shard["reward"])[1]
    values = scale["mean"] + scale["std"] * np.asarray(critic.value, float)
    ordinary = job.shard["reward"] + reward.penalty * penalties
    advantages = _gae(job, ordinary + job.shard.get("bonus", 0), values)
    estimates = _Estimates(values[acted], (values + advantages)[acted], advantages[acted])
    if critic.penalty is None:
        return estimates
    return _with_penalties(job, estimates, penalties, critic.penalty, reward.penalty)


def _gae(job: UpdateJob, rewards: Array, values: Array) -> Array:
    shard = job.shard | {"reward": rewards}
    return generalised_advantages(shard, values, job.rates.discount, job.tuning.gae_lambda)


def _explained_variance(estimates: _Estimates) -> float:
    variance = estimates.returns.var()
    return float(1 - (estimates.returns - estimates.values).var() / variance) if variance else 0.0


@functools.partial(jax.jit, static_argnums=(0, 1))
def _gradient_steps(
    net: ActorCritic,
    settings: UpdateSettings,
    state: _TrainState,
    table: Minibatch,
    order: Array,
    steps: tuple[int, int],
    rates: Rates,
    shown: Imitated | None,
) -> tuple[_TrainState, Terms]:
    """Take a step on the rows `order[i]` of the table, for each i in `range(*steps)`."""
    kind = soap.Soap if settings.optimiser == "soap" else Adam
    optimiser, count = kind(1e-5, max_norm=settings.gradient_norm), steps[1] - steps[0]
    coefficients = Coefficients(
        clip=rates.clip,
        value_weight=settings.value_weight,
        entropy_weight=rates.entropy_weight,
        kl_weight=settings.kl_weight,
        least_spread=rates.least_spread,
        clip_values=settings.clip_values,
    )

    def objective(weights: ActorCriticWeights, batch: Minibatch) -> tuple[jax.Array, Terms]:
        outputs = net.apply(weights, batch["inputs"], _window(net, settings))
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
        imitation, _ = ActorCloning(net)(fixed, (cast(ActorCriticScales, shown.scales), rows))
        total, terms = objective(weights, batch)
        return total + shown.weight * imitation, terms

    def step(at: int, carry: tuple[_TrainState, Terms]) -> tuple[_TrainState, Terms]:
        (before, means), batch = carry, rows_of(table, order[at])
        loss = functools.partial(with_imitation, shown, at) if shown else objective
        after, _, terms = optimiser.step(loss, before, batch, rates.learning_rate)
        means = {name: means[name] + term / count for name, term in terms.items()}
        return _with_faster_deviation(before, after), means

    return jax.lax.fori_loop(*steps, step, (state, dict.fromkeys(losses.TERMS, jnp.zeros(()))))


# From a segment to minibatches. Every update has the same shapes, so that it compiles once.


def _trained(state: NetworkState) -> ActorCriticParameters:
    return {"weights": state["train_state"]["weights"], "scales": state["scales"]}


def _forward_pass(job: UpdateJob, parameters: ActorCriticParameters) -> _ForwardPass:
    net, shard, count = job.net, job.shard, len(job.shard["reward"])
    weights, scales = resident.placed((parameters["weights"], parameters["scales"]))
    extras: Columns = {key: shard[key] for key in ("mask", "state") if key in shard}
    extras |= _memory(shard) if net.memory else {}

    def compute(rows: Array) -> _ForwardPass:
        observation = episodes.observations(shard, rows, net.image) | rows_of(extras, rows)
        action = shard["raw_action"][rows, : net.actions.size]
        return _compiled_pass(net, weights, scales, observation, action)

    # Two calls hold a segment, with an eighth to spare for its final observations.
    size = _CHUNK if net.image else min(max(job.capacity * 9 // 16, _CHUNK), _CHUNK_OF_NUMBERS)
    result = in_chunks(compute, count, size)
    if not net.memory:
        return result
    begins = np.isin(np.arange(count), episodes.first_rows(shard))
    return result._replace(inputs={**result.inputs, "begins": begins})


@functools.partial(jax.jit, static_argnums=0)
def _compiled_pass(
    net: ActorCritic,
    weights: ActorCriticWeights,
    scales: ActorCriticScales,
    observation: Observation,
    action: Tensor,
) -> _ForwardPass:
    inputs = net.inputs(scales, observation)
    outputs = net.apply(weights, inputs)
    log_prob, _ = outputs.distribution.log_prob_and_entropy(action)
    expected = None if outputs.penalty is None else penalty.expected(outputs.penalty)
    return _ForwardPass(inputs, action, log_prob, outputs.value, expected)


def _memory(shard: Shard) -> Columns:
    """The recurrent inputs of each row. An episode's last has those that the row before left."""
    h, previous, last = shard["h"].copy(), shard["previous"].copy(), episodes.last_rows(shard)
    h[last], previous[last] = shard["next_h"][last - 1], shard["action"][last - 1]
    return {"h": h, "previous": previous}


def _table(
    job: UpdateJob, state: NetworkState, old: _ForwardPass, estimates: _Estimates
) -> Minibatch:
    """All the decisions, from which the minibatches take their rows."""
    rows, scale = np.resize(episodes.action_rows(job.shard), job.capacity), state["scales"]["value"]
    table = Minibatch(
        inputs=rows_of(old.inputs, rows),
        action=old.action[rows],
        log_prob=old.log_prob[rows],
        value=_filled(job, (estimates.values - scale["mean"]) / scale["std"]),
        target=_filled(job, (estimates.returns - scale["mean"]) / scale["std"]),
        advantage=_filled(job, estimates.advantages),
    )
    if estimates.penalty_returns is not None:
        table["penalty"] = _filled(job, estimates.penalty_returns)
    return table


def _filled(job: UpdateJob, column: Array) -> Array:
    """The column in singles, repeated up to the segment's capacity."""
    return np.resize(column.astype(np.float32), job.capacity)


def _window(net: ActorCritic, settings: UpdateSettings) -> int:
    return min(settings.window, settings.batch_size) if net.memory else 1


def _minibatches(settings: UpdateSettings, job: UpdateJob) -> tuple[Array, list[tuple[int, int]]]:
    """The rows of each gradient step, in whole windows, and the steps that follow each estimate."""
    window, epochs = _window(job.net, settings), job.tuning.epochs
    decisions = len(episodes.action_rows(job.shard))
    windows, room = -(-decisions // window), -(-job.capacity // window)
    size = min(settings.batch_size // window, room)
    per_epoch, most_per_epoch = -(-windows // size), -(-room // size)
    shuffles = [np.resize(job.random.permutation(windows), per_epoch * size) for _ in range(epochs)]
    order = np.resize(np.concatenate(shuffles), (epochs * most_per_epoch, 1, size))
    rows = (order * window + np.arange(window)[:, None]) % decisions
    groups = np.array_split(np.arange(epochs), min(settings.estimates, epochs))
    stretches = [(group[0] * per_epoch, (group[-1] + 1) * per_epoch) for group in groups]
    return rows.reshape(len(rows), -1).astype(np.int32), stretches


# The departures from the textbook.


def _with_rewards(job: UpdateJob) -> NetworkState:
    """The state with the segment's rewards counted, and with a critic that is ready for them."""
    state, value, trained = job.state, job.state["scales"]["value"], job.state["train_state"]
    before = state.get("rewards", reward_scale.blank())
    rewards = reward_scale.updated(before, job.shard)
    old, new = map(reward_scale.scale_of, (before, rewards))
    if not (trained["count"] or value["mean"].any()) and job.rates.discount < 1:
        value = {**value, "mean": np.full(1, new.centre / (1 - job.rates.discount), np.float32)}
    if new.penalty:
        inputs = len(trained["weights"]["critic"]["weights"])
        trained = penalty.with_layer(trained, inputs, old.penalty / new.penalty)
    scales: ActorCriticScales = {**state["scales"], "value": value}
    return {**state, "train_state": trained, "rewards": rewards, "scales": scales}


def _importance_weights(job: UpdateJob, old: _ForwardPass) -> Array | float:
    if job.player is None:
        return 1
    log_ratio = np.subtract(old.log_prob, _forward_pass(job, job.player).log_prob)
    return np.exp(np.minimum(log_ratio[episodes.action_rows(job.shard)], _MOST_LOG_WEIGHT))


def _with_target_scales(
    settings: UpdateSettings, job: UpdateJob, state: NetworkState, estimates: _Estimates
) -> NetworkState:
    """The state with the scales of the returns and of the advantages brought up to date."""
    state = state.copy()
    if settings.normalise_values:
        trained, old = state["train_state"], state["scales"]["value"]
        new = popart.adapted(old, estimates.returns, _VALUE_MEMORY if trained["count"] else 0.0)
        critic = popart.preserved(trained["weights"]["critic"], old, new)
        state["train_state"] = {**trained, "weights": {**trained["weights"], "critic": critic}}
        state["scales"] = {**state["scales"], "value": new}
    if settings.advantage_floor and not _has_penalty(job, state):
        spread = moments_of(_filled(job, estimates.advantages).std().reshape(1, 1))
        before = spread if "bonus" in job.shard else state.get("advantages", spread)  # It fades.
        state["advantages"] = normalisation.merged(before, spread)
    return state


def _adapted_rates(
    settings: UpdateSettings, job: UpdateJob, state: NetworkState, estimates: _Estimates
) -> Rates:
    least_spread = 0.0
    if _has_penalty(job, state):  # a minibatch that has none of them would be all noise
        least_spread = float(_filled(job, estimates.advantages).std())
    elif settings.advantage_floor:
        least_spread = settings.advantage_floor * float(state["advantages"]["mean"][0])
    learning_rate = state.get("rate_factor", 1.0) * job.rates.learning_rate
    return job.rates._replace(learning_rate=learning_rate, least_spread=least_spread)


def _for_next_update(
    settings: UpdateSettings, job: UpdateJob, state: NetworkState, last_terms: Terms
) -> NetworkState:
    """The state with new bases for SOAP, a new learning rate, and new scales for the inputs."""
    state, acted = {**state, "scales": state["scales"].copy()}, episodes.action_rows(job.shard)
    if settings.optimiser == "soap":
        trained = cast(soap.SoapState[ActorCriticWeights], state["train_state"])
        state["train_state"] = soap.with_new_bases(trained)
    state["train_state"] = resident.kept(state["train_state"])
    if settings.target_kl:
        excess = float(np.clip(last_terms["approximate_kl"] / settings.target_kl, 0.25, 4))
        factor = state.get("rate_factor", 1.0) * excess**-_KL_GAIN
        state["rate_factor"] = min(max(factor, _LEAST_FACTOR), 1.0)
    if job.normalise and job.net.vector:
        state["statistics"] = normalisation.updated(state["statistics"], job.shard["vector"][acted])
        state["scales"]["vector"] = scale_of(state["statistics"])
    if job.normalise and job.net.state:
        seen = job.shard["state"][acted]
        state["state_statistics"] = normalisation.updated(state["state_statistics"], seen)
        state["scales"]["state"] = scale_of(state["state_statistics"])
    return state


def _has_penalty(job: UpdateJob, state: NetworkState) -> bool:
    rewards = job.shard["reward"][episodes.action_rows(job.shard)]
    return bool((rewards < reward_scale.scale_of(state["rewards"]).floor).any())


def _with_penalties(
    job: UpdateJob, estimates: _Estimates, penalties: Array, expected: Tensor, largest: float
) -> _Estimates:
    """`penalties` and their `expected` discounted sums are (rows,), as shares of the `largest`."""
    acted, values = episodes.action_rows(job.shard), np.asarray(expected, float)
    excess = _gae(job, penalties, values)[acted]
    estimates = estimates._replace(penalty_returns=values[acted] + excess)
    if not penalties[acted].any():  # the critic's errors about them would be all that they add
        return estimates
    return estimates._replace(advantages=estimates.advantages - largest * excess)


def _with_faster_deviation(before: _TrainState, after: _TrainState) -> _TrainState:
    """Lengthen the step of `log_std` once a penalty has been met, so that wild draws soon stop."""
    if "penalty" in (weights := after["weights"]):
        moved = weights["log_std"] - before["weights"]["log_std"]
        weights["log_std"] += (_DEVIATION_RATE - 1) * moved
    return after
