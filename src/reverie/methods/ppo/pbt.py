"""`pbt`: population-based training of PPO learners. An iteration is a generation."""

import functools
from typing import NamedTuple, TypedDict

import jax
import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.seeds import Purpose
from reverie.engines.inline import InlineEngine
from reverie.envs.factory import EnvFactory
from reverie.envs.vector import vec_env_cache
from reverie.methods.common import evolving
from reverie.methods.common.method import Demand, RunContext, StepLog
from reverie.methods.ppo import games
from reverie.methods.ppo.config import PBTConfig
from reverie.methods.ppo.learner import PPOLearner, PPOLearnerState
from reverie.methods.ppo.method import OnPolicyMethod, Rated, iterate
from reverie.methods.ppo.update_job import NetworkState
from reverie.rollouts.runner import Played, RolloutRunner
from reverie.rollouts.spec import RolloutResult
from reverie.runtime import step_count
from reverie.runtime.limits import require_memory

_FITNESS_SHARE = 1 / 3  # of a member's steps, that are kept for its held-out episodes


class Member(TypedDict):
    id: int
    state: PPOLearnerState
    factors: dict[str, float]  # of the settings that the population tunes


class Population(Rated):
    members: list[Member]  # in order of merit: those that go on unchanged come first


class _Generation(NamedTuple):
    learner: PPOLearner
    factory: EnvFactory
    job_size: int
    updates: range
    held_out: Array
    anchors: list[games.Anchor]
    allowance: float  # of steps, for each member


class PBT(OnPolicyMethod[Population]):
    def __init__(self, config: PBTConfig, context: RunContext) -> None:
        super().__init__(config, context)
        self.settings = config.population

    def init(self) -> Population:
        sample = self.learner.init(seeds.stream(self.seed, Purpose.WEIGHTS))["networks"]
        size = sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(sample))
        remedy = "Lower population.size or the network's size."
        require_memory(4.0 * size * self.settings.size, "The population", remedy)
        members = [
            Member(
                id=number,
                state=self.learner.init(seeds.stream(self.seed, Purpose.WEIGHTS, index=number)),
                factors=dict.fromkeys(self.settings.tuned, 1.0),
            )
            for number in range(self.settings.size)
        ]
        return {"members": members}

    def step(self, state: Population, iteration: int) -> tuple[Population, StepLog]:
        if (first := state["members"][0]["state"]).get("to_clone"):
            cloned, log = self.cloned(first)
            return {**state, "members": [{**one, "state": cloned} for one in state["members"]]}, log
        settings, runner = self.settings, self.context.runner
        random = seeds.stream(self.seed, Purpose.PBT, iteration)
        updates = range((iteration - 1) * settings.updates, iteration * settings.updates)
        held_out = seeds.for_fitness(random, settings.episodes)
        generation = _Generation(
            self.learner,
            runner.factory,
            runner.job_size,
            updates,
            held_out,
            state.get("anchors", []),
            runner.left / settings.size,
        )
        jobs = zip(state["members"], random.spawn(settings.size), strict=True)
        trained = self.context.engine.map(_train_member, generation, jobs)
        members, logs, results = zip(*trained, strict=True)
        runner.played += [
            Played(result.returns, result.steps, not result.cut, result.cut) for result in results
        ]
        fitness = np.array([result.returns.mean() for result in results])
        order = np.argsort(-fitness, kind="stable")
        kept = order[: max(round(settings.parent_share * settings.size), 1)]
        parents = [members[kept[at % len(kept)]] for at in range(settings.size - len(kept))]
        children = [
            self._child(parent, iteration * settings.size + number, random)
            for number, parent in enumerate(parents)
        ]

        rates = [self.learner.rates(updates[0], member["factors"]) for member in members]
        ranking = evolving.generation_log(
            fitness,
            settings.noise,
            float(np.mean([result.steps for result in results])),
            id=np.array([member["id"] for member in members]),
            rank=np.argsort(order) + 1,
            **{name: np.array([getattr(rate, name) for rate in rates]) for name in settings.tuned},
        )
        births = [
            {"id": child["id"], "parent": parent["id"]}
            for child, parent in zip(children, parents, strict=True)
        ]
        steps = sum(log.env_steps for log in logs)
        steps += sum(int(result.steps.sum()) for result in results)
        log = logs[order[0]].joined(ranking).joined(StepLog({}, tables={"lineage": births}))
        survivors = [members[at] for at in kept]
        return {**state, "members": survivors + children}, log._replace(env_steps=steps)

    def demand(self, iteration: int) -> Demand:
        update, settings = super().demand(iteration), self.settings
        return Demand(
            settings.size * settings.episodes,
            settings.size * settings.updates * update.decisions,
            settings.size * update.fewest_decisions,
        )

    def _child(self, parent: Member, number: int, random: np.random.Generator) -> Member:
        def perturbed(weights: Array) -> Array:
            return weights + np.float32(random.normal(0, self.settings.noise, weights.shape))

        networks: list[NetworkState] = []
        for network in parent["state"]["networks"]:
            trained = network["train_state"]
            weights = jax.tree.map(perturbed, trained["weights"])
            networks.append({**network, "train_state": {**trained, "weights": weights}})
        factors = {
            name: factor * self.settings.factor ** int(random.choice([-1, 1]))
            for name, factor in sorted(parent["factors"].items())
        }
        return Member(id=number, state={**parent["state"], "networks": networks}, factors=factors)

    def stage(self, iteration: int) -> str:
        return "pbt"

    def agent(self, state: Population) -> PolicyBundle:
        return self.learner.agent(state["members"][0]["state"])


def _train_member(
    generation: _Generation, job: tuple[Member, np.random.Generator]
) -> tuple[Member, StepLog, RolloutResult]:
    """A job: one member's updates, and then its held-out episodes."""
    (member, random), learner, engine = job, generation.learner, InlineEngine()
    runner = RolloutRunner(engine, generation.factory, generation.job_size)
    state, logs = member["state"], list[StepLog]()
    # Which member's episodes wait here follows the number of workers, and the steps must not.
    vec_env_cache.forget_waiting_episodes()
    episodes = len(generation.held_out) * (1 + len(generation.anchors))
    allowance, began = generation.allowance - step_count.claim_wasted(), step_count.own()
    runner.allow(allowance - min(episodes * learner.step_limit, allowance * _FITNESS_SHARE))
    for done in generation.updates:
        if logs and runner.left < logs[-1].env_steps:
            break
        state, log = iterate(learner, state, done, random, runner, engine, member["factors"])
        logs.append(log)
    runner.allow(allowance - (step_count.own() - began), episodes)
    agent, held_out = learner.agent(state), generation.held_out
    if learner.self_play:
        result = games.against_all(runner, agent, generation.anchors, held_out)
    else:
        result = runner.collect_episodes(agent, held_out)
    return {**member, "state": state}, functools.reduce(StepLog.joined, logs), result
