"""The job that improves one network on one segment of rollouts."""

import functools
from typing import NamedTuple, NotRequired, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.arrays import Array, Columns
from reverie.learning import critics, transitions
from reverie.learning.returns import generalised_advantages
from reverie.methods.ppo.config import UpdateSettings
from reverie.methods.ppo.design import Tuning
from reverie.nets import normalisation, soap
from reverie.nets.actor_critic import (
    ActorCritic,
    ActorCriticParameters,
    ActorCriticScales,
    ActorCriticWeights,
)
from reverie.nets.chunks import in_chunks
from reverie.nets.normalisation import RunningMeanStd, scale_of, statistics_of
from reverie.nets.optimiser import Adam, TrainState, averaged
from reverie.nets.types import Observation, Tensor, Terms
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_CHUNK = 512
_VALUE_MEMORY = 0.95  # how much of the value's old scale an update keeps
_KL_GAIN, _LEAST_FACTOR = 0.25, 0.02
_SoapState = soap.SoapState[ActorCriticWeights]
_TERMS = "policy_loss", "value_loss", "entropy", "approximate_kl", "clip_fraction"


class NetworkState(TypedDict):
    train_state: TrainState[ActorCriticWeights]
    scales: ActorCriticScales
    statistics: RunningMeanStd  # of all the vectors that it has observed
    state_statistics: NotRequired[RunningMeanStd]
    rate_factor: NotRequired[float]  # that keeps updates within `target_kl`
    advantages: NotRequired[RunningMeanStd]  # of each segment's spread of them


def parameters_of(state: NetworkState) -> ActorCriticParameters:
    return {"weights": state["train_state"]["weights"], "scales": state["scales"]}


class Rates(NamedTuple):
    """The settings that may differ between updates. Changing them compiles nothing."""

    learning_rate: float
    discount: float
    entropy_weight: float
    clip: float
    least_spread: float = 0  # that advantages are divided by


class UpdateJob(NamedTuple):
    net: ActorCritic
    state: NetworkState
    shard: Shard
    capacity: int  # the most decisions that a segment can hold
    normalise: bool
    rates: Rates
    tuning: Tuning
    random: np.random.Generator


class Decisions(TypedDict):
    """With the log-probability and the standardised value under the weights that made them."""

    inputs: Observation
    action: Tensor
    log_prob: Tensor
    value: Tensor


class Batch(Decisions):
    advantage: Tensor
    target: Tensor


def update_network(
    settings: UpdateSettings, job: UpdateJob
) -> tuple[NetworkState, dict[str, float]]:
    net, shard, state = job.net, job.shard, job.state
    acted, factor = episodes.action_rows(shard), state.get("rate_factor", 1.0)
    rates = job.rates._replace(learning_rate=factor * job.rates.learning_rate)
    order, each = _minibatches(settings, _window(net, settings), job, len(acted))
    first = _decisions(net, state, shard)
    epochs = job.tuning.epochs
    passes = np.array_split(np.arange(epochs), min(settings.estimates, epochs))
    history: list[Terms] = []
    explained: list[float] = []
    for own in passes:
        values = (_decisions(net, state, shard) if history else first)["value"]
        state, table, share = _estimated(settings, job, state, first, values, not history)
        explained.append(share)
        if settings.advantage_floor and not history:
            spread = statistics_of(np.std(table["advantage"]).reshape(1, 1))
            state["advantages"] = normalisation.merged(state.get("advantages", spread), spread)
            least = settings.advantage_floor * float(state["advantages"]["mean"][0])
            rates = rates._replace(least_spread=least)
        steps = own[0] * each, (own[-1] + 1) * each
        train_state, terms = jax.device_get(
            _train(net, settings, state["train_state"], table, order, steps, rates)
        )
        state = {**state, "train_state": train_state}
        history.append(terms)
    metrics = averaged(history) | {"explained_variance": explained[0]}
    if settings.optimiser == "soap":
        state["train_state"] = soap.with_new_bases(cast(_SoapState, state["train_state"]))
    if settings.target_kl:
        excess = history[-1]["approximate_kl"] / settings.target_kl
        factor *= float(np.clip(excess, 0.25, 4)) ** -_KL_GAIN
        state["rate_factor"] = min(max(factor, _LEAST_FACTOR), 1.0)
        metrics["learning_rate"] = rates.learning_rate
    return _with_new_scales(state, job, acted) if job.normalise else state, metrics


def _estimated(
    settings: UpdateSettings,
    job: UpdateJob,
    state: NetworkState,
    decisions: Decisions,
    standardised: Tensor,
    rescale: bool,
) -> tuple[NetworkState, Batch, float]:
    """The advantages that these values give, and the share of the returns' variance explained."""
    scales, train_state = state["scales"].copy(), state["train_state"]
    values = scales["value"]["mean"] + scales["value"]["std"] * np.asarray(standardised, float)
    discount, gae_lambda = job.rates.discount, job.tuning.gae_lambda
    advantages = generalised_advantages(job.shard, values, discount, gae_lambda)
    acted = episodes.action_rows(job.shard)
    values, advantages = values[acted], advantages[acted]
    targets = values + advantages
    if settings.normalise_values and rescale:
        weights, kept = train_state["weights"], _VALUE_MEMORY * bool(train_state["count"])
        critic, scales["value"] = critics.rescaled(
            weights["critic"], scales["value"], targets, kept
        )
        train_state = {**train_state, "weights": {**weights, "critic": critic}}

    # Rows repeat up to the capacity, so that every update has the same shapes.
    filled = np.resize(np.arange(len(acted)), job.capacity)
    mean, std = scales["value"]["mean"], scales["value"]["std"]
    table: Batch = {
        **transitions.rows_of(decisions, acted[filled]),
        "value": ((values[filled] - mean) / std).astype(np.float32),
        "target": ((targets[filled] - mean) / std).astype(np.float32),
        "advantage": advantages[filled].astype(np.float32),
    }
    explained = 1 - advantages.var() / targets.var() if targets.var() > 0 else 0
    return {**state, "train_state": train_state, "scales": scales}, table, float(explained)


def _with_new_scales(state: NetworkState, job: UpdateJob, acted: Array) -> NetworkState:
    state = {**state, "scales": state["scales"].copy()}
    if job.net.vector:
        seen = statistics_of(job.shard["vector"][acted])
        state["statistics"] = normalisation.merged(state["statistics"], seen)
        state["scales"]["vector"] = scale_of(state["statistics"])
    if job.net.state:
        seen = statistics_of(job.shard["state"][acted])
        state["state_statistics"] = normalisation.merged(state["state_statistics"], seen)
        state["scales"]["state"] = scale_of(state["state_statistics"])
    return state


def _window(net: ActorCritic, settings: UpdateSettings) -> int:
    return min(settings.window, settings.batch_size) if net.memory else 1


def _minibatches(
    settings: UpdateSettings, window: int, job: UpdateJob, decisions: int
) -> tuple[Array, int]:
    """The rows of each gradient step, in whole windows, and how many steps make an epoch."""
    windows, room = -(-decisions // window), -(-job.capacity // window)
    size = min(settings.batch_size // window, room)
    each, most = -(-windows // size), -(-room // size)
    passes = [job.random.permutation(windows) for _ in range(job.tuning.epochs)]
    order = np.concatenate([np.resize(one, each * size) for one in passes])
    order = np.resize(order, (len(passes) * most, 1, size))
    rows = (order * window + np.arange(window)[:, None]) % decisions
    return rows.reshape(len(rows), -1).astype(np.int32), each


def _memory(shard: Shard) -> Columns:
    """As it was before each row, which for an episode's last is as the one before left it."""
    h, previous, last = shard["h"].copy(), shard["previous"].copy(), episodes.last_rows(shard)
    h[last], previous[last] = shard["next_h"][last - 1], shard["action"][last - 1]
    return {"h": h, "previous": previous}


def _decisions(net: ActorCritic, state: NetworkState, shard: Shard) -> Decisions:
    parameters = jax.device_put(parameters_of(state))
    beside: Columns = {key: shard[key] for key in ("mask", "state") if key in shard}
    beside |= _memory(shard) if net.memory else {}

    def compute(rows: Array) -> Decisions:
        observation = episodes.observations(shard, rows, net.image)
        observation |= transitions.rows_of(beside, rows)
        return _replayed(
            net, parameters, observation, shard["raw_action"][rows, : net.actions.size]
        )

    found = in_chunks(compute, len(shard["reward"]), _CHUNK)
    if net.memory:
        begins = np.isin(np.arange(len(shard["reward"])), episodes.first_rows(shard))
        found["inputs"] = {**found["inputs"], "begins": begins}
    return found


@functools.partial(jax.jit, static_argnums=0)
def _replayed(
    net: ActorCritic, parameters: ActorCriticParameters, observation: Observation, action: Tensor
) -> Decisions:
    inputs = net.inputs(parameters["scales"], observation)
    distribution, value, _ = net.apply(parameters["weights"], inputs)
    log_prob, _ = distribution.log_prob_and_entropy(action)
    return {"inputs": inputs, "action": action, "log_prob": log_prob, "value": value}


def loss(
    net: ActorCritic,
    settings: UpdateSettings,
    rates: Rates,
    weights: ActorCriticWeights,
    batch: Batch,
) -> tuple[jax.Array, Terms]:
    distribution, value, _ = net.apply(weights, batch["inputs"], _window(net, settings))
    log_prob, entropy = distribution.log_prob_and_entropy(batch["action"])
    spread = jnp.maximum(batch["advantage"].std(), rates.least_spread)
    advantage = (batch["advantage"] - batch["advantage"].mean()) / (spread + 1e-8)
    log_ratio = log_prob - batch["log_prob"]
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - rates.clip, 1 + rates.clip)
    value_clip = rates.clip if settings.clip_values else None
    terms = {
        "policy_loss": -jnp.minimum(ratio * advantage, clipped * advantage).mean(),
        "value_loss": critics.value_loss(value, batch["target"], batch["value"], value_clip),
        "entropy": entropy.mean(),
        "approximate_kl": (ratio - 1 - log_ratio).mean(),
        "clip_fraction": (jnp.abs(ratio - 1) > rates.clip).mean(),
    }
    total = terms["policy_loss"] + settings.value_weight * terms["value_loss"]
    if settings.kl_weight:
        total += settings.kl_weight * terms["approximate_kl"]
    return total - rates.entropy_weight * terms["entropy"], terms


_Totals = tuple[TrainState[ActorCriticWeights], Terms]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _train(
    net: ActorCritic,
    settings: UpdateSettings,
    state: TrainState[ActorCriticWeights],
    table: Batch,
    order: Array,
    steps: tuple[int, int],
    rates: Rates,
) -> _Totals:
    kind = soap.Soap if settings.optimiser == "soap" else Adam
    optimiser = kind(1e-5, max_norm=settings.gradient_norm)
    objective, count = functools.partial(loss, net, settings, rates), steps[1] - steps[0]

    def step(at: int, before: _Totals) -> _Totals:
        batch = transitions.rows_of(table, order[at])
        after, _, terms = optimiser.step(objective, before[0], batch, rates.learning_rate)
        return after, {name: before[1][name] + term / count for name, term in terms.items()}

    return jax.lax.fori_loop(*steps, step, (state, dict.fromkeys(_TERMS, jnp.zeros(()))))
