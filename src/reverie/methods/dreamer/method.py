"""`dreamer`. An iteration runs three jobs side by side, each on what the last iteration left.

One collects with the agent, one trains the model on the replay buffer, and one trains the actor and
the critic in the model's imagination.
"""

import functools
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

import numpy as np

from reverie.agents.policy import AnyPolicy, PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array, Columns
from reverie.core.seeds import Purpose
from reverie.data.sampler import Sampler
from reverie.methods.common import exploration, start
from reverie.methods.common.exploration import Bonus, Strength
from reverie.methods.common.learner import Job, Learner, Metrics, Streams
from reverie.methods.common.method import RunContext
from reverie.methods.common.online import OnlineMethod
from reverie.methods.dreamer import behaviour_update, design, model_update, statistics, two_hot
from reverie.methods.dreamer.config import DreamerConfig
from reverie.methods.dreamer.networks import RSSMModelWeights, RSSMNetworks, RSSMScales
from reverie.methods.dreamer.policy import DreamerParameters
from reverie.nets.soap import SoapState, new_soap_state
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import Shard

_GROWTH, _GROWTH_WITH_PATCHES = 1.0, 0.02
_IMITATION = 1.0


class DreamerState(TypedDict):
    model: SoapState[RSSMNetworks]
    behaviour: behaviour_update.BehaviourState
    starts: model_update.ImaginationStarts | None
    statistics: statistics.DreamerStatistics
    imitation: NotRequired[list[float]]  # the weights of the cloning loss, and of the imagined one
    bonus: NotRequired[Bonus]


class Dreamer(OnlineMethod):
    RANDOM_WARM_UP = False

    def __init__(self, config: DreamerConfig, context: RunContext) -> None:
        learner = DreamerLearner(config, context.preprocessor)
        super().__init__(config, context, learner, Purpose.DREAMER)
        self.config, self.policy = config, learner.policy

    def first_useful_iteration(self) -> int:
        return 3 + max(self._pretraining - 1, 0)

    def exploring(self, policy: AnyPolicy) -> AnyPolicy:
        return replace(self.policy, deterministic=False, hold=self.config.collect.hold)

    def per_update(self, iteration: int) -> float:
        collect, done = self.config.collect, (iteration - 1) * self.config.updates
        usual = _GROWTH_WITH_PATCHES if self.policy.model.patches else _GROWTH
        growth = usual if collect.growth is None else collect.growth
        return min(collect.per_update + growth * (done / 1000) ** 1.5, collect.most_per_update)


class DreamerLearner(Learner[DreamerState]):
    NEEDS_REWARDS = False

    def __init__(self, config: DreamerConfig, preprocessor: Preprocessor) -> None:
        self.config, self.preprocessor = config, preprocessor
        self.policy = design.policy_for(config, preprocessor)

    def init(self) -> DreamerState:
        random = seeds.stream(self.config.seed, Purpose.WEIGHTS)
        networks, found = self.policy.model.init(random), statistics.blank(self.policy.model)
        behaviour = behaviour_update.new_behaviour(self.policy, self.config.imagination, random)
        earlier = start.earlier(self.config.start, self.policy.kind, self.preprocessor)
        weights = behaviour["train_state"]["weights"]
        theirs = earlier and (earlier.model["networks"], earlier.parameters["actor"])
        if earlier and theirs and start.same_shapes(theirs, (networks, weights["actor"])):
            (networks, weights["actor"]), scales = theirs, earlier.model["scales"]
            found = statistics.behind(scales, self.policy.model)
        return DreamerState(
            model=new_soap_state(networks), behaviour=behaviour, starts=None, statistics=found
        )

    def agent(self, state: DreamerState) -> PolicyBundle:
        networks, scales = state["model"]["weights"], statistics.scales(state["statistics"])
        parameters = DreamerParameters(
            scales=scales,
            encoder=networks["encoder"],
            rssm=networks["rssm"],
            actor=state["behaviour"]["train_state"]["weights"]["actor"],
        )
        model = RSSMModelWeights(networks=networks, scales=scales)
        return PolicyBundle(self.policy, parameters, self.preprocessor, model)

    def measure(self, state: DreamerState, shard: Shard) -> DreamerState:
        found = statistics.updated(state["statistics"], self.policy.model, shard)
        old, new = map(statistics.rewards, (state["statistics"], found))
        conversion = new.conversion(old, self.config.imagination.discount)
        behaviour = behaviour_update.rescaled(state["behaviour"], *conversion)
        return {**state, "statistics": found, "behaviour": behaviour}

    def with_results(self, state: DreamerState, results: list[Any]) -> tuple[DreamerState, Metrics]:
        model, starts, metrics = results[0]
        behaviour, more, bonus = results[1] if len(results) > 1 else (state["behaviour"], {}, None)
        state = {**state, "bonus": bonus} if bonus else state
        state = {**state, "model": model, "starts": starts, "behaviour": behaviour}
        return state, metrics | more

    def jobs(self, state: DreamerState, sampler: Sampler, streams: Streams) -> list[Job]:
        """One trains the model. Once that has left some starts, another trains the behaviour."""
        first, second = streams
        config, scales = self.config, statistics.scales(state["statistics"])
        weights = statistics.error_weights(state["statistics"], config.model.observation_nats)
        sequences, may_start = self._sample(sampler, first)
        rewards = statistics.rewards(state["statistics"])
        span = statistics.reward_range(state["statistics"])
        sequences["reward"] = (sequences["reward"] - rewards.centre) / rewards.unit
        imitation = state.get("imitation")
        shown = sequences.pop("logged") & (imitation is not None)
        job = model_update.ModelJob(
            state["model"], scales, weights, span, sequences, may_start, first, shown
        )
        updates: list[Job] = [
            functools.partial(model_update.train_model, self.policy.model, config, job)
        ]
        if starts := state["starts"]:
            networks = state["model"]["weights"]
            best, centre = np.array([span[1], rewards.centre / rewards.unit], np.float32)
            centred: RSSMScales = {**scales, "reward_values": two_hot.values_within(*span)}
            dynamics = behaviour_update.FrozenModel(
                networks["rssm"], networks["outcome"], centred, best, centre
            )
            dreams = behaviour_update.BehaviourJob(
                state["behaviour"], dynamics, starts, second, imitation, state.get("bonus")
            )
            updates.append(
                functools.partial(behaviour_update.train_behaviour, self.policy, config, dreams)
            )
        return updates

    def with_bonus(self, state: DreamerState, strength: Strength | None) -> DreamerState:
        sizes = self.policy.model.rssm.memory, self.policy.actions.size
        scale = statistics.rewards(state["statistics"]).unit, self.config.imagination.discount
        if (factor := exploration.shrinking(state, strength, *scale)) < 1:
            state = {**state, "behaviour": behaviour_update.rescaled(state["behaviour"], factor, 0)}
        return exploration.with_bonus(state, strength, self.config.seed, *sizes)

    def faded(self, state: DreamerState, share: float) -> DreamerState:
        state = {**state, "imitation": [_IMITATION * min(1 - share, 1) ** 2, float(share >= 0)]}
        if share == 1:
            del state["imitation"]
        return state

    def _sample(self, sampler: Sampler, random: np.random.Generator) -> tuple[Columns, Array]:
        """Return an iteration's batches, and whether a dream may start at each of their rows.

        All are (updates, window, batch, ...). Each batch goes on where the one before stopped.
        """
        config, settings = self.config, self.config.model
        shape = config.updates, settings.window, settings.batch_size
        columns = sampler.sequences(shape[2], shape[0] * shape[1], settings.context, random)
        # After a jump into mid-episode, the model does not yet know what is going on.
        may_start = columns.pop("history") >= config.imagination.burn_in
        may_start &= ~columns["terminated"] | columns["terminated"][may_start].all()
        columns = {key: rows.reshape(*shape, *rows.shape[2:]) for key, rows in columns.items()}
        if "image" in columns:
            columns["image"] = np.array([b"".join(rows.flat) for rows in columns["image"]], object)
        return columns, may_start.reshape(shape)
