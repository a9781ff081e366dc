"""The job around `update`: it gives a shard fixed shapes, and keeps the statistics in doubles."""

from typing import NamedTuple, NotRequired, TypedDict

import jax
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.data import reward_scale
from reverie.methods.ppo import update
from reverie.methods.ppo.config import UpdateSettings
from reverie.methods.ppo.design import Tuning
from reverie.methods.ppo.estimates import Rows
from reverie.methods.ppo.networks import (
    ActorCritic,
    ActorCriticParameters,
    ActorCriticScales,
)
from reverie.methods.ppo.update import Given, Imitated, Rates, Trained, Updated
from reverie.nets import normalisation, penalty, soap
from reverie.nets.normalisation import RunningMeanStd, moments_of, scale_of
from reverie.runtime import resident
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_KL_GAIN, _LEAST_FACTOR = 0.25, 0.02


class NetworkState(TypedDict):
    train_state: Trained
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


def update_network(
    settings: UpdateSettings, job: UpdateJob
) -> tuple[NetworkState, dict[str, float]]:
    """The network's next state, and the update's metrics."""
    state, acted = _with_rewards(job), episodes.action_rows(job.shard)
    rows, rate = _rows(job, state, acted), state.get("rate_factor", 1.0) * job.rates.learning_rate
    spreads = None if "bonus" in job.shard else state.get("advantages")  # A bonus fades.
    given = Given(
        rows,
        state["scales"],
        job.rates._replace(learning_rate=rate),
        *_minibatches(settings, job, acted),
        (float(spreads["mean"][0]), 1 / (1 + spreads["count"])) if spreads else (0.0, 1.0),
        job.shown,
        job.player,
    )
    trained, *rest = update.update(job.net, settings, resident.placed(state["train_state"]), given)
    result = Updated(trained, *jax.device_get(rest))

    state = _for_next_update(settings, job, state, result, acted)
    if settings.advantage_floor and not rows.largest_penalty:
        spread = moments_of(np.reshape(result.spread, (1, 1)))
        state["advantages"] = normalisation.merged(spreads or spread, spread)
    metrics = {name: float(term.mean()) for name, term in result.terms.items()}
    metrics["explained_variance"] = float(result.explained_variance)
    return state, metrics | ({"learning_rate": rate} if settings.target_kl else {})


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


def _rows(job: UpdateJob, state: NetworkState, acted: Array) -> Rows:
    net, shard, count = job.net, job.shard, len(job.shard["reward"])
    # An eighth more holds the final observations, unless the episodes are very short.
    size = job.capacity * 9 // 8
    size = size if count <= size else job.capacity * max(2, -(-count // job.capacity))

    def padded(column: Array) -> Array:
        dtype = np.float32 if column.dtype.kind == "f" else column.dtype
        whole = np.empty((size, *column.shape[1:]), dtype)
        whole[:count], whole[count:] = column, 0
        return whole

    seen: Columns = {key: shard[key] for key in ("vector", "mask", "state") if key in shard}
    seen |= {"image": episodes.images(shard, range(count), net.image)} if net.image else {}
    seen |= _memory(shard) if net.memory else {}
    scale, value = reward_scale.scale_of(state["rewards"]), state["scales"]["value"]
    penalties = scale.split(shard["reward"])[1]
    discounts = job.rates.discount * ~shard["terminated"]
    rewards = shard["reward"] + scale.penalty * penalties + shard.get("bonus", 0)
    return Rows(
        observations=jax.tree.map(padded, seen),
        action=padded(shard["raw_action"][:, : net.actions.size]),
        reward=padded((rewards - (1 - discounts) * value["mean"]) / value["std"]),
        discount=padded(discounts),
        acted=np.bincount(acted, minlength=size) > 0,
        penalty=padded(penalties),
        largest_penalty=scale.penalty if penalties[acted].any() else 0.0,
        filled=count,
        decisions=np.resize(acted.astype(np.int32), job.capacity),
        gae_lambda=job.tuning.gae_lambda,
    )


def _memory(shard: Shard) -> Columns:
    """The recurrent inputs of each row. An episode's last has those that the row before left."""
    h, previous, last = shard["h"].copy(), shard["previous"].copy(), episodes.last_rows(shard)
    h[last], previous[last] = shard["next_h"][last - 1], shard["action"][last - 1]
    begins = np.isin(np.arange(len(h)), episodes.first_rows(shard))
    return {"h": h, "previous": previous, "begins": begins}


def _minibatches(settings: UpdateSettings, job: UpdateJob, acted: Array) -> tuple[Array, Array]:
    """The rows of each gradient step, in whole windows, and the steps that follow each estimate."""
    window, epochs = update.window(job.net, settings), job.tuning.epochs
    windows, room = -(-len(acted) // window), -(-job.capacity // window)
    size = min(settings.batch_size // window, room)
    per_epoch, most_per_epoch = -(-windows // size), -(-room // size)
    shuffles = [np.resize(job.random.permutation(windows), per_epoch * size) for _ in range(epochs)]
    order = np.resize(np.concatenate(shuffles), (epochs * most_per_epoch, 1, size))
    rows = acted.astype(np.int32).take(order * window + np.arange(window)[:, None], mode="wrap")
    groups = np.array_split(np.arange(epochs), min(settings.estimates, epochs))
    stretches = np.array([(group[0], group[-1] + 1) for group in groups], np.int32) * per_epoch
    return rows.reshape(len(rows), -1), stretches


def _for_next_update(
    settings: UpdateSettings, job: UpdateJob, state: NetworkState, result: Updated, acted: Array
) -> NetworkState:
    """The state with new bases for SOAP, a new learning rate, and new scales."""
    trained, state = soap.between_updates(result.trained), state.copy()
    state["train_state"] = resident.kept(trained)
    state["scales"] = {**state["scales"], "value": result.value_scale}
    if settings.target_kl:
        excess = float(np.clip(result.terms["approximate_kl"][-1] / settings.target_kl, 0.25, 4))
        factor = state.get("rate_factor", 1.0) * excess**-_KL_GAIN
        state["rate_factor"] = min(max(factor, _LEAST_FACTOR), 1.0)
    if job.normalise and job.net.vector:
        seen = job.shard["vector"].take(acted, axis=0)
        state["statistics"] = normalisation.updated(state["statistics"], seen)
        state["scales"]["vector"] = scale_of(state["statistics"])
    if job.normalise and job.net.state:
        seen = job.shard["state"].take(acted, axis=0)
        state["state_statistics"] = normalisation.updated(state["state_statistics"], seen)
        state["scales"]["state"] = scale_of(state["state_statistics"])
    return state
