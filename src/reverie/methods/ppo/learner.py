"""One PPO learner: its networks, and how they learn from a segment, wherever that came from."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NotRequired, TypedDict

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core.errors import InputError
from reverie.core.settings import at
from reverie.data import coverage
from reverie.data.demonstrations import Demonstrations
from reverie.engines import Engine
from reverie.envs.probe.game_rules import Rules
from reverie.methods.common import cloning, exploration
from reverie.methods.common.discounts import usual_discount
from reverie.methods.common.exploration import Bonus, Explored, Explorer
from reverie.methods.common.fading import Fading
from reverie.methods.ppo import design, novelty
from reverie.methods.ppo.config import PPOConfig, UpdateSettings
from reverie.methods.ppo.imitation import ActorCloning, actor_part, with_actor
from reverie.methods.ppo.networks import ActorCriticParameters
from reverie.methods.ppo.policy import TeamParameters
from reverie.methods.ppo.update import Imitated, Rates
from reverie.methods.ppo.update_job import NetworkState, UpdateJob, parameters_of, update_network
from reverie.nets.normalisation import no_statistics, scale_of, statistics_behind
from reverie.nets.optimiser import with_average
from reverie.nets.soap import first_state
from reverie.rollouts.segments import CollectorState
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_SMOOTH = 0.7  # on hardware, the correlation of the exploration's noise with that before
_LEAST_LOG_STD = np.float32(-1.6)  # with which a clone explores
_FIRST_RATE = 0.05  # of the learning rate, once the actor is let go
_IMITATED_BATCHES = 16
_IMITATION = 0.3  # the weight of the demonstrations' loss, before it fades


Updated = tuple[int, NetworkState, dict[str, float]]
"""A network's number, its next state, and its update's metrics."""


class Waiting(TypedDict):
    """A segment that is learnt from while the next is collected."""

    shard: Shard
    players: TeamParameters


class PPOLearnerState(Explored):
    networks: list[NetworkState]
    average: NotRequired[TeamParameters]
    bonus: NotRequired[Bonus]
    episodic: NotRequired[novelty.Episodes]
    sparse: NotRequired[bool]  # whether rewards had to be looked for
    to_clone: NotRequired[bool]
    taught: NotRequired[Shard]  # a teacher's warm-up, for as long as it is imitated
    fading: NotRequired[Fading]
    held: NotRequired[int]  # updates for which the actor still stays as it began
    waiting: NotRequired[Waiting]
    # Only collecting reads these.
    collectors: list[CollectorState] | None  # one for each job
    pool: NotRequired[list[TeamParameters]]  # of past selves


def newest(state: PPOLearnerState) -> TeamParameters:
    return {"networks": [parameters_of(network) for network in state["networks"]]}


class PPOLearner:
    def __init__(
        self,
        config: PPOConfig,
        preprocessor: Preprocessor,
        rules: Rules,
        step_limit: int,
        shown: Demonstrations | None = None,
    ) -> None:
        self.shown = shown
        self.config, self.preprocessor, self.step_limit = config, preprocessor, step_limit
        self.central, state = design.critic_state(config, preprocessor, rules)
        self.tuning = design.tuning(config, preprocessor, rules, step_limit)
        self.policy = design.policy_for(config, preprocessor, state, self.tuning.epochs)
        self.self_play = design.plays_itself(config, preprocessor, rules)
        self.turn_based, is_shown = rules.turn_based, bool(config.data or config.start.agent)
        self.exploration = Explorer(preprocessor, step_limit, config.ppo.novelty, is_shown)

    def init(self, random: np.random.Generator) -> PPOLearnerState:
        config, nets = self.config, self.policy.networks
        first, count = [net.init(random, config.policy.log_std) for net in nets], 0.0
        if earlier := design.inherited(config, self.preprocessor, nets):
            # Its scales count as much as a hundred segments, or its inputs would shift at once.
            first, count = earlier, 100.0 * config.ppo.envs * config.ppo.n_steps
        state = self._with_weights(first, count)
        if config.start.agent and not earlier and self.preprocessor.team:
            raise InputError(
                "A team can start only from an agent of ppo or pbt with the same networks, and "
                f"{config.start.agent} is none."
            )
        if earlier:
            return {**state, "held": config.demonstrations.pretraining}
        return {**state, "to_clone": True} if config.start.agent or config.data else state

    def cloned(
        self,
        state: PPOLearnerState,
        shown: Demonstrations,
        random: np.random.Generator,
        engine: Engine,
    ) -> tuple[PPOLearnerState, dict[str, float]]:
        """A new state, whose actor imitates them."""
        [net], [first] = self.policy.networks, newest(state)["networks"]
        scales, loss = first["scales"], ActorCloning(net)
        if net.vector and self.config.policy.normalise:
            scales = {**scales, "vector": scale_of(shown.statistics())}
        weights, terms = cloning.cloned(
            engine, shown, loss, actor_part(first["weights"]), scales, random, loss.window
        )
        weights = with_actor(first["weights"], weights)
        weights["log_std"] = np.maximum(weights["log_std"], _LEAST_LOG_STD)
        count = 100.0 * self.config.ppo.envs * self.config.ppo.n_steps
        state = self._with_weights([{"weights": weights, "scales": scales}], count)
        return {**state, "held": self.config.demonstrations.pretraining}, terms

    def _with_weights(self, first: list[ActorCriticParameters], count: float) -> PPOLearnerState:
        config, nets = self.config, self.policy.networks
        networks = []
        for net, parameters in zip(nets, first, strict=True):
            network = NetworkState(
                train_state=first_state(config.ppo.optimiser, parameters["weights"]),
                scales=parameters["scales"],
                statistics=statistics_behind(parameters["scales"]["vector"], count),
            )
            if net.state:
                network["state_statistics"] = no_statistics(net.state)
            networks.append(network)
        return PPOLearnerState(networks=networks, collectors=None)

    def agent(self, state: PPOLearnerState) -> PolicyBundle:
        return PolicyBundle(self.policy, state.get("average", newest(state)), self.preprocessor)

    def explorer(self, state: PPOLearnerState) -> PolicyBundle:
        is_smooth = self.config.env.hardware and self.policy.networks[0].actions.kind == "range"
        policy = replace(self.policy, deterministic=False, persistence=_SMOOTH * is_smooth)
        return PolicyBundle(policy, newest(state), self.preprocessor)

    def rates(
        self, done: int, factors: Mapping[str, float], ends: bool = False, sparse: bool = False
    ) -> Rates:
        """The rates after `done` updates. `ends` says whether any episode has terminated."""
        settings = self.config.ppo
        usual = usual_discount(self.step_limit / self.config.action_repeat, ends, sparse)
        discounts = (usual,) if settings.discount == "auto" else settings.discount
        schedules = settings.learning_rate, discounts, settings.entropy_weight
        rate, discount, entropy = (at(schedule, done // settings.phase) for schedule in schedules)
        rate, entropy = rate * self.tuning.rate_share, entropy + self.tuning.added_entropy
        rates = Rates(rate, discount, entropy, settings.clip)
        return rates._replace(**{name: getattr(rates, name) * by for name, by in factors.items()})

    def with_bonus(
        self,
        state: PPOLearnerState,
        shard: Shard,
        done: int,
        random: np.random.Generator,
        engine: Engine,
    ) -> tuple[PPOLearnerState, Shard]:
        """Add the column `bonus`, which counts in the advantages and in no statistic of rewards."""
        search, state = state.get("exploration"), state.copy()
        strength, episodic = self.exploration.strength(state), state.pop("episodic", {})
        sizes = len(search["coverage"]["bounds"][0]) if search else 0, shard["action"].shape[1]
        state = exploration.with_bonus(state, strength, self.config.seed, *sizes)
        if not (search and strength):
            return state, shard
        seen = self.exploration.features, coverage.scale_of(search["coverage"]), shard
        job = novelty.NoveltyJob(state["bonus"]["ensemble"], episodic, *seen, *random.spawn(1))
        [(bonus, ensemble, state["episodic"])] = engine.map(novelty.bonuses, None, [job])
        state["bonus"], state["sparse"] = {**state["bonus"], "ensemble": ensemble}, True
        found, rate = search["rewards"], max(1 - self.rates(done, {}, sparse=True).discount, 1e-3)
        gain = (
            strength.weight
            * rate
            * (exploration.PRIZE_SHARE * strength.prize or found["size"] or 1)
        )
        costs = (1 - strength.rewards) * (shard["reward"] - found["usual"][0])
        return state, shard | {"bonus": gain * bonus - costs}

    def jobs(
        self,
        state: PPOLearnerState,
        shard: Shard,
        done: int,
        random: np.random.Generator,
        factors: Mapping[str, float],
        players: TeamParameters | None = None,
    ) -> list[Callable[[], Updated]]:
        """Update number `done` + 1, with a job for each network whose agents made a decision.

        The newest weights played the shard, unless these `players` did. `factors` multiply some of
        the `Rates`.
        """
        settings, nets = self.config.ppo, self.policy.networks
        rates = self.rates(done, factors, _has_terminated(state, shard), "sparse" in state)
        last = episodes.last_rows(shard)
        owners = shard["agent"][last] % len(nets) if "agent" in shard else np.zeros_like(last)
        agents_each = 1 if self.turn_based else self.preprocessor.agents // len(nets)
        image = self.preprocessor.observations.image_shape
        shown = Demonstrations(state["taught"], image) if "taught" in state else self.shown
        jobs = {
            number: UpdateJob(
                net=net,
                state=state["networks"][number],
                shard=episodes.only(shard, owners == number),
                capacity=settings.envs * settings.n_steps * agents_each,
                normalise=self.config.policy.normalise,
                rates=rates,
                tuning=self.tuning,
                random=stream,
                shown=self._to_imitate(shown, state.get("fading"), stream),
                player=players["networks"][number] if players else None,
            )
            for number, (net, stream) in enumerate(zip(nets, random.spawn(len(nets)), strict=True))
            if (shard["lengths"][owners == number] > 1).any()
        }
        return [functools.partial(_updated, settings, *job) for job in jobs.items()]

    def with_results(
        self, state: PPOLearnerState, results: list[Updated], done: int
    ) -> tuple[PPOLearnerState, list[dict[str, float]]]:
        networks, metrics, held = state["networks"].copy(), [], state.get("held", 0)
        state = {**state, "held": held - 1} if held else state
        for number, network, terms in results:
            networks[number] = _held(network, networks[number], held) if held else network
            metrics.append(terms)
        state = {**state, "networks": networks}
        return with_average(state, newest(state), self.config.averaging, done + 1), metrics

    def _to_imitate(
        self, shown: Demonstrations | None, faded: Fading | None, random: np.random.Generator
    ) -> Imitated | None:
        """Demonstrations for each of a few minibatches, and their loss's weight."""
        settings = self.config.demonstrations
        if not (shown and faded and settings.share):
            return None
        window = ActorCloning(self.policy.networks[0]).window
        count = math.ceil(settings.share * self.config.ppo.batch_size)
        batches = [shown.draw(count, random, window) for _ in range(_IMITATED_BATCHES)]
        stacked = {key: np.stack([batch[key] for batch in batches]) for key in batches[0]}
        return Imitated(stacked, _IMITATION * (1 - faded["share"]) ** 2)


def _updated(settings: UpdateSettings, number: int, job: UpdateJob) -> Updated:
    return number, *update_network(settings, job)


def _held(new: NetworkState, old: NetworkState, left: int) -> NetworkState:
    trained = new["train_state"]
    weights = with_actor(trained["weights"], old["train_state"]["weights"])
    factor = _FIRST_RATE if left == 1 and "rate_factor" in new else 1.0
    return {**new, "train_state": {**trained, "weights": weights}, "rate_factor": factor}


def _has_terminated(state: PPOLearnerState, shard: Shard) -> bool:
    earlier = [network["rewards"]["ends"] for network in state["networks"] if "rewards" in network]
    return any(earlier) or bool(shard["terminated"].any())
