"""World Models, in rounds: collect, train the VAE, train the MDN-RNN, evolve the controller."""

import math
import sys
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NotRequired, TypedDict, TypeVar, cast

import jax
import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.seeds import Purpose
from reverie.core.settings import at
from reverie.data.sampler import Sampler
from reverie.methods.common import evolving
from reverie.methods.common.method import Demand, Method, RunContext, StepLog
from reverie.methods.common.rounds import Position, Rounds
from reverie.methods.world_models import build, controller, curriculum, jobs, model_eval
from reverie.methods.world_models.config import DescentSettings, WorldModelConfig
from reverie.methods.world_models.dream import DreamStarts
from reverie.methods.world_models.experience import FEWEST_EPISODES, Experience, Replay
from reverie.methods.world_models.networks.latent import LatentScales, LatentWeights
from reverie.methods.world_models.networks.mdn_rnn import MDNRNNWeights
from reverie.methods.world_models.networks.vae import VAEWeights
from reverie.methods.world_models.policy import Controller, WorldModelParameters
from reverie.nets.optimiser import TrainState, averaged
from reverie.nets.soap import first_state
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult
from reverie.storage.episodes import Shard

Random = np.random.Generator
W = TypeVar("W")
L = TypeVar("L")


class WorldModelState(TypedDict):
    replay: Replay
    vae: TrainState[VAEWeights] | None
    rnn: TrainState[MDNRNNWeights]
    scales: LatentScales
    # The agent keeps the model that its controller knows until that has moved to the new one.
    model: LatentWeights | None
    parameters: WorldModelParameters
    evolution: controller.ControllerSearch | None  # None when the model has changed since it began
    curriculum: curriculum.Curriculum
    starts: DreamStarts | None
    dream_steps: int
    temperature: NotRequired[float]  # once an evaluation has changed it


Stepped = tuple[WorldModelState, StepLog]


class WorldModels(Method[WorldModelState]):
    """The controller is evolved in the real environment."""

    def __init__(self, config: WorldModelConfig, context: RunContext) -> None:
        self.config, self.context = config, context
        self.policy = build.design(config, context.preprocessor)
        build.require_room(config, self.policy)
        size = sum(map(math.prod, self.policy.controller_shapes.values()))
        self.evolver = controller.ControllerEvolver(config.controller, self.policy.features, size)
        self.experience = Experience(config, context)
        self.step_limit = context.step_limit
        self.rounds = Rounds(config.stages(has_images=self.policy.vae is not None), config.rounds)

    def init(self) -> WorldModelState:
        config = self.config
        if name := config.collect.policy:  # so that a wrong one fails now
            build.first_player(name, self.context.preprocessor)
        model = build.first_model(self.config, self.policy, self.context.preprocessor)
        scales = {key: part for key, part in model.items() if key in LatentScales.__optional_keys__}
        return WorldModelState(
            replay=Replay(recorded=[], newest=0, held_out=[], encoded=[]),
            vae=first_state(config.vision.optimiser, model["vae"]) if model["vae"] else None,
            rnn=first_state(config.memory.optimiser, model["rnn"]),
            scales=cast(LatentScales, scales),
            model=None,
            parameters=build.first_parameters(self.config, self.policy, model),
            evolution=None,
            curriculum=curriculum.begin(self.config.curriculum, self.step_limit),
            starts=None,
            dream_steps=0,
        )

    def step(self, state: WorldModelState, iteration: int) -> Stepped:
        now = self.rounds.position(iteration)
        work, purpose = {
            "collect": (self._collect, Purpose.COLLECT),
            "vision": (self._train_vae, Purpose.VAE),
            "memory": (self._train_rnn, Purpose.RNN),
            "controller": (self._evolve, Purpose.CONTROLLER),
        }[now.stage]
        return work(state, now, seeds.stream(self.config.seed, purpose, iteration))

    def stage(self, iteration: int) -> str:
        return str(self.rounds.position(iteration))

    def agent(self, state: WorldModelState) -> PolicyBundle:
        return PolicyBundle(
            self.policy, state["parameters"], self.context.preprocessor, state["model"]
        )

    def first_useful_iteration(self) -> int:
        if self.config.start.controller:
            return 1
        return self.rounds.first_of("controller")

    def shards(self, state: WorldModelState) -> list[str]:
        replay = state["replay"]
        return replay["recorded"] + replay["held_out"] + replay["encoded"]

    def without(
        self, state: WorldModelState, lost: Collection[str], iteration: int
    ) -> WorldModelState | None:
        replay = self.experience.without(state["replay"], lost)
        return replay and {**state, "replay": replay}

    def demand(self, iteration: int) -> Demand:
        now = self.rounds.position(iteration)
        collect, search = self.config.collect, self.config.controller
        if now.stage == "collect":
            count = min(collect.episodes, FEWEST_EPISODES if collect.decisions else sys.maxsize)
            return Demand(count + (0 if now.done else collect.held_out), share=0.5)
        if now.stage == "controller":
            return Demand(at(search.population, now.round) * at(search.episodes, now.round))
        return Demand()

    def on_eval(self, state: WorldModelState, result: RolloutResult) -> Stepped:
        if evolution := state["evolution"]:
            strategy, score = self.evolver.strategy, float(result.returns.mean())
            state = self._with_evolution(state, evolving.after_eval(strategy, evolution, score))
        return state, StepLog({})

    def _collect(self, state: WorldModelState, now: Position, random: Random) -> Stepped:
        settings = self.config.collect
        noise, persistence = at(settings.noise, now.round), settings.noise_persistence
        explorer = replace(self.policy, noise=noise, noise_persistence=persistence)
        player = replace(self.agent(state), policy=explorer)
        if settings.policy and not now.round:
            player = build.first_player(settings.policy, self.context.preprocessor)
        replay, log = self.experience.collect(state["replay"], player, now, random)
        return {**state, "replay": replay}, log

    def _train_vae(self, state: WorldModelState, now: Position, random: Random) -> Stepped:
        assert self.policy.vae is not None
        assert state["vae"] is not None
        replay, loss = state["replay"], jobs.VAELoss(self.policy.vae, self.config.vision)
        sample = Sampler(self.experience.buffer(replay["recorded"])).images
        vae, log = self._train(jobs.train_vae, loss, state["vae"], sample, now, random)
        return {**state, "vae": vae, "replay": {**replay, "encoded": []}, "evolution": None}, log

    def _train_rnn(self, state: WorldModelState, now: Position, random: Random) -> Stepped:
        state, loss = self._encoded(state, now), jobs.RNNLoss(self.policy.rnn, self.config.memory)
        sampler = Sampler(self.experience.buffer(state["replay"]["encoded"]))

        def sample(count: int, random: Random) -> Shard:
            return sampler.windows(count, loss.settings.window, random, loss.settings.burn_in)

        rnn, log = self._train(jobs.train_rnn, loss, state["rnn"], sample, now, random)
        return {**state, "rnn": rnn, "evolution": None}, log

    def _train(
        self,
        train: Callable[[L, jobs.TrainJob[W]], tuple[TrainState[W], dict[str, float]]],
        loss: L,
        start: TrainState[W],
        sample: Callable[[int, Random], Shard],
        now: Position,
        random: Random,
    ) -> tuple[TrainState[W], StepLog]:
        """Each replica takes its own gradient steps from the same start, and they are averaged."""
        settings: DescentSettings = getattr(self.config, now.stage)
        count, iterations = settings.steps * settings.batch_size, at(settings.iterations, now.round)
        streams = [random, *random.spawn(settings.replicas - 1)]
        replicas = (
            jobs.TrainJob(start, sample(count, stream), now.done, iterations, stream)
            for stream in streams
        )
        results = self.context.accelerated.map(train, loss, replicas)
        trained = jobs.merged([state for state, _ in results])
        return trained, StepLog(averaged([terms for _, terms in results]))

    def _evolve(self, state: WorldModelState, now: Position, random: Random) -> Stepped:
        model_log = StepLog({})
        if state["evolution"] is None:
            state, model_log = self._adopt_model(state, now)
            state = {**state, "starts": self._starts(state, random)}
        evolution, evolver = state["evolution"], self.evolver
        assert evolution is not None
        groups = self._groups(at(self.config.controller.population, now.round))
        candidates, episodes = evolver.ask(evolution, now.round, groups, random)
        cap, dreamed = state["curriculum"]["cap"], state["dream_steps"]
        members = evolver.weights(evolution, candidates)
        group = evolver.groups_of(len(candidates), groups)
        state, returns, spent = self._play(state, members, episodes[:, group], cap)
        evolution, fitness = evolver.tell(evolution, candidates, episodes, returns, now.round)
        mean_steps = (spent.env_steps + state["dream_steps"] - dreamed) / returns.size
        log = evolving.generation_log(fitness, evolution["search"]["step_size"], mean_steps)
        if self.config.curriculum.start:
            log.metrics["episode_cap"] = cap
        grown = curriculum.after(
            state["curriculum"], float(returns.mean()), self.config.curriculum, self.step_limit
        )
        state = {**self._with_evolution(state, evolution), "curriculum": grown}
        return state, log.joined(spent).joined(model_log)

    def _groups(self, population: int) -> int:
        return max(population // (self.config.controller.group_size or population), 1)

    def _play(
        self, state: WorldModelState, members: Controller, episodes: Array, cap: int
    ) -> tuple[WorldModelState, Array, StepLog]:
        """Play each member on its seeds. `episodes` and the returns are (episodes, members)."""
        # A job holds many members on one seed, so that its episodes end at about the same time.
        order = np.argsort(episodes, axis=1, kind="stable")
        played = self.context.runner.collect_episodes(
            self.agent(state),
            np.take_along_axis(episodes, order, axis=1).ravel(),
            members=jax.tree.map(lambda rows: rows[order.ravel()], members),
            patience=self.config.controller.patience,
            cap=cap,
        )
        returns = np.empty(episodes.shape)
        np.put_along_axis(returns, order, played.returns.reshape(episodes.shape), axis=1)
        return state, returns, StepLog(info_metrics("train", played), int(played.steps.sum()))

    def _adopt_model(self, state: WorldModelState, now: Position) -> Stepped:
        """Give the agent the new model, evaluate that, and carry the controller over to it."""
        state, engine = self._encoded(state, now), self.context.engine
        model, replay, horizon = _model(state), state["replay"], self.config.memory.eval_horizon
        trained = jobs.TrainedModel(self.policy, model)
        held_out = self.experience.buffer(replay["held_out"]).shards()
        errors = engine.map(model_eval.errors, (trained, horizon), held_out)
        newest = self.experience.newest(replay).shards()
        moments = np.sum(engine.map(jobs.feature_moments, trained, newest), axis=0)
        evolution = self.evolver.begin(moments, state["parameters"].get("readout"), now.round)
        parameters = build.with_model(state["parameters"], model)
        state = {**state, "model": model, "parameters": parameters, "evolution": evolution}
        return state, model_eval.summarise(errors, horizon)

    def _starts(self, state: WorldModelState, random: Random) -> DreamStarts | None:
        """The states from which dreams start. There are none in the real environment."""
        return None

    def _encoded(self, state: WorldModelState, now: Position) -> WorldModelState:
        """Pass every recorded episode through the present VAE, unless that has been done."""
        if state["replay"]["encoded"]:
            return state
        if now.stage == "memory" or "reward" not in state["scales"]:  # else the RNN needs the old
            state = {**state, "scales": self.experience.scales(state["replay"])}
        trained = jobs.TrainedModel(self.policy, _model(state))
        return {**state, "replay": self.experience.encode(state["replay"], trained, now.iteration)}

    def _with_evolution(
        self, state: WorldModelState, evolution: controller.ControllerSearch
    ) -> WorldModelState:
        """The agent acts with the search's mean."""
        weights = self.evolver.weights(evolution, evolution["search"]["mean"])
        return {**state, "evolution": evolution, "parameters": {**state["parameters"], **weights}}


def _model(state: WorldModelState) -> LatentWeights:
    vae = state["vae"]["weights"] if state["vae"] else None
    return cast(LatentWeights, {**state["scales"], "vae": vae, "rnn": state["rnn"]["weights"]})
