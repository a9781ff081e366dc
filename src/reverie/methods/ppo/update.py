"""The job that improves one network on one segment of rollouts."""

import functools
from typing import NamedTuple, NotRequired, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data import reward_scale
from reverie.data.returns import generalised_advantages
from reverie.methods.ppo.config import UpdateSettings
from reverie.methods.ppo.design import Tuning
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
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_CHUNK = 512
_VALUE_MEMORY = 0.95  # how much of the value's old scale an update keeps
_KL_GAIN, _LEAST_FACTOR = 0.25, 0.02
_DEVIATION_RATE = 10  # of `log_std`, in learning rates, once a penalty has been met
_SoapState = soap.SoapState[ActorCriticWeights]
_TERMS = "policy_loss", "value_loss", "entropy", "approximate_kl", "clip_fraction"


class NetworkState(TypedDict):
    train_state: TrainState[ActorCriticWeights]
    scales: ActorCriticScales
    statistics: RunningMeanStd  # of all the vectors that it has observed
    state_statistics: NotRequired[RunningMeanStd]
    rate_factor: NotRequired[float]  # that keeps updates within `target_kl`
    advantages: NotRequired[RunningMeanStd]  # of each segment's spread of them
    rewards: NotRequired[reward_scale.RewardStatistics]


def parameters_of(state: NetworkState) -> ActorCriticParameters:
    weights = state["train_state"]["weights"].copy()
    weights.pop("penalty", None)
    return {"weights": weights, "scales": state["scales"]}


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
    penalty: NotRequired[Tensor]  # the discounted sum that is expected, or in a batch its target


class Batch(Decisions):
    advantage: Tensor
    target: Tensor


def update_network(
    settings: UpdateSettings, job: UpdateJob
) -> tuple[NetworkState, dict[str, float]]:
    net, shard, state = job.net, job.shard, _with_rewards(job)
    acted, factor = episodes.action_rows(shard), state.get("rate_factor", 1.0)
    rates = job.rates._replace(learning_rate=factor * job.rates.learning_rate)
    penalised = (shard["reward"][acted] < reward_scale.scale_of(state["rewards"]).floor).any()
    order, each = _minibatches(settings, _window(net, settings), job, len(acted))
    first = _decisions(net, state, shard)
    epochs = job.tuning.epochs
    passes = np.array_split(np.arange(epochs), min(settings.estimates, epochs))
    history: list[Terms] = []
    explained: list[float] = []
    for own in passes:
        latest = _decisions(net, state, shard) if history else first
        state, table, share = _estimated(settings, job, state, first, latest, not history)
        explained.append(share)
        if penalised:  # a minibatch that has none of them would be all noise
            rates = rates._replace(least_spread=float(np.std(table["advantage"])))
        elif settings.advantage_floor and not history:
            spread = moments_of(np.std(table["advantage"]).reshape(1, 1))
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


def _with_rewards(job: UpdateJob) -> NetworkState:
    """An untrained critic starts from the value of what every step pays anyway."""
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


def _estimated(
    settings: UpdateSettings,
    job: UpdateJob,
    state: NetworkState,
    decisions: Decisions,
    latest: Decisions,
    rescale: bool,
) -> tuple[NetworkState, Batch, float]:
    """The advantages that the `latest` values give, and the share of the returns' variance that
    those explain."""
    scales, train_state = state["scales"].copy(), state["train_state"]
    acted, scale = episodes.action_rows(job.shard), reward_scale.scale_of(state["rewards"])

    def advantages_of(rewards: Array, values: Array) -> Array:
        shard = job.shard | {"reward": rewards}
        return generalised_advantages(shard, values, job.rates.discount, job.tuning.gae_lambda)

    penalties = scale.split(job.shard["reward"])[1]
    values = scales["value"]["mean"] + scales["value"]["std"] * np.asarray(latest["value"], float)
    advantages = advantages_of(job.shard["reward"] + scale.penalty * penalties, values)[acted]
    values = values[acted]
    targets = values + advantages
    explained = 1 - advantages.var() / targets.var() if targets.var() > 0 else 0
    if "penalty" in latest:
        expected = np.asarray(latest["penalty"], float)
        excess = advantages_of(penalties, expected)
        decisions = {**decisions, "penalty": (expected + excess).astype(np.float32)}
        # Where none was met, the critic's errors about them would be all that this adds.
        advantages -= scale.penalty * excess[acted] * penalties[acted].any()
    if settings.normalise_values and rescale:
        weights, kept = train_state["weights"], _VALUE_MEMORY * bool(train_state["count"])
        critic, scales["value"] = popart.rescaled(weights["critic"], scales["value"], targets, kept)
        train_state = {**train_state, "weights": {**weights, "critic": critic}}

    # Rows repeat up to the capacity, so that every update has the same shapes.
    filled = np.resize(np.arange(len(acted)), job.capacity)
    mean, std = scales["value"]["mean"], scales["value"]["std"]
    table: Batch = {
        **rows_of(decisions, acted[filled]),
        "value": ((values[filled] - mean) / std).astype(np.float32),
        "target": ((targets[filled] - mean) / std).astype(np.float32),
        "advantage": advantages[filled].astype(np.float32),
    }
    return {**state, "train_state": train_state, "scales": scales}, table, float(explained)


def _with_new_scales(state: NetworkState, job: UpdateJob, acted: Array) -> NetworkState:
    state = {**state, "scales": state["scales"].copy()}
    if job.net.vector:
        state["statistics"] = normalisation.updated(state["statistics"], job.shard["vector"][acted])
        state["scales"]["vector"] = scale_of(state["statistics"])
    if job.net.state:
        seen = job.shard["state"][acted]
        state["state_statistics"] = normalisation.updated(state["state_statistics"], seen)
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
    parameters = jax.device_put(parameters_of(state) | {"weights": state["train_state"]["weights"]})
    beside: Columns = {key: shard[key] for key in ("mask", "state") if key in shard}
    beside |= _memory(shard) if net.memory else {}

    def compute(rows: Array) -> Decisions:
        observation = episodes.observations(shard, rows, net.image)
        observation |= rows_of(beside, rows)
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
    distribution, value, _, output = net.apply(parameters["weights"], inputs)
    log_prob, _ = distribution.log_prob_and_entropy(action)
    found = Decisions(inputs=inputs, action=action, log_prob=log_prob, value=value)
    return found if output is None else {**found, "penalty": penalty.expected(output)}


def loss(
    net: ActorCritic,
    settings: UpdateSettings,
    rates: Rates,
    weights: ActorCriticWeights,
    batch: Batch,
) -> tuple[jax.Array, Terms]:
    distribution, value, _, output = net.apply(weights, batch["inputs"], _window(net, settings))
    log_prob, entropy = distribution.log_prob_and_entropy(batch["action"])
    spread = jnp.maximum(batch["advantage"].std(), rates.least_spread)
    advantage = (batch["advantage"] - batch["advantage"].mean()) / (spread + 1e-8)
    log_ratio = log_prob - batch["log_prob"]
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - rates.clip, 1 + rates.clip)
    if output is not None:  # or a draw in the tail could be made only a little less likely
        clipped = jnp.minimum(ratio, 1 + rates.clip)
    value_clip = rates.clip if settings.clip_values else None
    terms = {
        "policy_loss": -jnp.minimum(ratio * advantage, clipped * advantage).mean(),
        "value_loss": popart.value_loss(value, batch["target"], batch["value"], value_clip),
        "entropy": entropy.mean(),
        "approximate_kl": (ratio - 1 - log_ratio).mean(),
        "clip_fraction": (jnp.abs(ratio - 1) > rates.clip).mean(),
    }
    if output is not None:
        terms["value_loss"] += penalty.loss(output, batch["penalty"]).mean()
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
        batch = rows_of(table, order[at])
        after, _, terms = optimiser.step(objective, before[0], batch, rates.learning_rate)
        if "penalty" in (weights := after["weights"]):
            moved = weights["log_std"] - before[0]["weights"]["log_std"]
            weights["log_std"] += (_DEVIATION_RATE - 1) * moved
        return after, {name: before[1][name] + term / count for name, term in terms.items()}

    return jax.lax.fori_loop(*steps, step, (state, dict.fromkeys(_TERMS, jnp.zeros(()))))
