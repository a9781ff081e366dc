"""A model of some logs, in whose members an agent plays whole episodes."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core.arrays import Array
from reverie.data import transitions
from reverie.data.coverage import squared_distances
from reverie.methods.planning.config import EnsembleSettings
from reverie.methods.planning.design import design
from reverie.methods.planning.dynamics import model_fitting
from reverie.methods.planning.dynamics.model_fitting import Dataset, FitJob
from reverie.methods.planning.dynamics.networks import (
    Dynamics,
    DynamicsScales,
    DynamicsWeights,
    Examples,
    fitted_to,
)
from reverie.methods.planning.dynamics.scales import scales_of
from reverie.methods.planning.settings import MPCSettings
from reverie.nets.normalisation import MAX_DEVIATIONS, restored
from reverie.nets.optimiser import new_train_state
from reverie.rollouts.action_sources import PolicyActions
from reverie.rollouts.slots import Slots
from reverie.runtime import stopping
from reverie.spaces.decoding import ObservationDecoder
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_MODEL = EnsembleSettings(hidden=(128, 128, 128), reward_hidden=(64, 64), members=3)
_STEPS, _BATCH, _RATE = (1500, 8000), 256, 5e-3  # the fewest and the most steps of the fit
_STARTS, _MEASURED = 100, 4096
_KNOWN = 99  # the percentile of the members' disagreement on the logs, up to which a step is known
MOST_UNKNOWN = 0.1  # the share of an agent's steps, up to which the logs cover it
_LEAST_ENDING = 0.02  # A lower chance is the reward head's noise, and would add up.


class Imagined(NamedTuple):
    returns: Array  # (members, starts)
    unknown: float  # the share of the steps on which the members disagree more than on the logs
    unfinished: float  # the share of the episodes that last as long as the longest logged one


class Simulator(NamedTuple):
    model: Dynamics
    weights: DynamicsWeights
    scales: DynamicsScales
    bounds: Array  # (2, state + 1): of the states, and of the rewards
    known: float
    states: Array  # a sample of the logged ones
    low_reward: float  # that of an unknown step
    starts: Array
    horizon: int
    has_time_limit: bool  # whether a longest episode was cut off, so that none can be longer

    def starts_within(self, steps: int) -> Array:
        count = np.clip(steps // (self.horizon * self.model.members), 2, _STARTS)
        places = np.linspace(0, len(self.starts) - 1, min(count, len(self.starts)))
        return self.starts[places.round().astype(int)]

    def play(self, job: tuple[PolicyBundle, Array]) -> Imagined:
        """An unknown step leads to the nearest logged state. If there are many, they pay little.

        Otherwise a long episode would drift to where the model means nothing, and flatters.
        """
        (agent, starts), random = job, np.random.default_rng(0)
        fit, obs = agent.preprocessor, np.tile(starts, (self.model.members, 1))
        slots = Slots(len(obs), 1, self.horizon, fit.history.size)
        slots.live = slots.seeds = np.arange(len(obs))
        source, decoder = PolicyActions(agent, slots), ObservationDecoder(fit.observations)
        source.regroup(slots.live[:0], [slots.live], slots.live)
        given = jax.device_put((self.weights, self.scales, self.bounds))
        going, returns, steps, unknown = np.ones(len(obs)), np.zeros(len(obs)), 0.0, 0.0
        spread, doubtful = self.states.std(axis=0) + 1e-6, np.zeros(len(obs))
        for _ in range(self.horizon):
            stopping.check()
            if agent.controllers:
                source.note(slots.live, [decoder.decode({"vector": row}) for row in obs])
            actions = source.act({"vector": obs})[0].clip(-1, 1)
            if fit.history.size:
                actions = fit.history.limited(actions, slots.history)
                slots.history = fit.history.after(slots.history, actions)
            noise = random.standard_normal(obs.shape, np.float32)
            after, reward, ending, apart = jax.device_get(
                _step(self.model, *given, obs, actions, noise)
            )
            if (is_unknown := apart > self.known).any():
                doubtful += going * is_unknown * np.maximum(reward - self.low_reward, 0)
                after = after.copy()
                after[is_unknown] = self._nearest(after[is_unknown], spread)
            returns += going * reward
            steps, unknown = steps + going.sum(), unknown + going @ is_unknown
            going *= 1 - ending * (ending > _LEAST_ENDING)
            obs = np.where(going[:, None] > _LEAST_ENDING, after, obs)
            if going.max() <= _LEAST_ENDING:
                break
        returns -= doubtful * (unknown > MOST_UNKNOWN * steps)
        return Imagined(returns.reshape(self.model.members, -1), unknown / steps, going.mean())

    def _nearest(self, states: Array, spread: Array) -> Array:
        centre = self.states[0]
        rows = ((one - centre) / spread for one in (states, self.states))
        return self.states[squared_distances(*rows).argmin(axis=1)]


def fitted(fit: Preprocessor, shard: Shard) -> Simulator:
    table, unseen = (transitions.of_shards([shard], unseen=flag) for flag in (False, True))
    model, random = design(_MODEL, MPCSettings(), fit, logged=table).model, np.random.default_rng(0)
    count, weights, scales = len(table["obs"]), model.init(random), scales_of(model, table, unseen)
    state = fitted_to(
        scales, new_train_state({key: weights[key] for key in ("members", "reward_head")})
    )
    rates = _RATE * np.linspace(1, 0.02, np.clip(count // 4, *_STEPS))
    resamples = random.integers(count, size=(model.members, count))
    job = FitJob(weights, state, rates, _BATCH, random, resamples, unseen)
    trained = model_fitting.fit(Dataset(model, scales, table), job)[0]["weights"]
    weights = {**weights, "members": trained["members"], "reward_head": trained["reward_head"]}

    rewards = shard["reward"][episodes.action_rows(shard)]
    low, high = np.min(shard["vector"], axis=0), np.max(shard["vector"], axis=0)
    margin = (high - low) / 4
    bounds = np.array(
        [[*(low - margin), rewards.min()], [*(high + margin), rewards.max()]], np.float32
    )
    rows = random.integers(count, size=_MEASURED * model.members)
    seen = table["obs"][rows], table["action"][rows]
    apart = _step(model, weights, scales, bounds, *seen, 0 * seen[0])[3]
    lengths, is_ended = shard["lengths"] - 1, shard["terminated"][episodes.last_rows(shard) - 1]
    is_longest = lengths == lengths.max()
    return Simulator(
        *(model, weights, scales, bounds),
        known=float(np.percentile(apart, _KNOWN)),
        states=seen[0][:_MEASURED],
        low_reward=float(np.percentile(rewards, 100 - _KNOWN)),
        starts=shard["vector"][episodes.first_rows(shard)],
        horizon=int(lengths.max()),
        has_time_limit=bool(not is_ended[is_longest].all() or is_longest.all()),
    )


@functools.partial(jax.jit, static_argnums=0)
def _step(
    model: Dynamics,
    weights: DynamicsWeights,
    scales: DynamicsScales,
    bounds: Array,
    obs: Array,
    actions: Array,
    noise: Array,
) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
    """The next states, the rewards, the chances of ending, and how far the members disagree.

    Each member has an equal run of the rows.
    """
    inputs, rows = model.inputs_of(scales, obs, actions), np.arange(len(obs))
    guesses = jnp.array(
        [model.predict(one, jnp.zeros(0), inputs) for one in model.each(weights["members"])]
    )
    mean, log_variance = guesses[rows * model.members // len(obs), :, rows].swapaxes(0, 1)
    change = (mean + jnp.exp(log_variance / 2) * noise).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    reward, ending = model.reward_and_ending(
        weights["reward_head"], scales, Examples(inputs=inputs, change=change)
    )
    after = model.moved(obs, restored(scales["change"], change)).clip(*bounds[:, :-1])
    return (
        model.with_last_action(after, obs, actions),
        reward.clip(*bounds[:, -1]),
        jax.nn.sigmoid(ending) * scales["ends"],
        guesses[:, 0].var(axis=0).mean(axis=1),
    )
