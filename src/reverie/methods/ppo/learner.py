"""One PPO learner (Schulman et al., 2017): its networks, and a single update of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np

from reverie.agents import agent_file
from reverie.agents.actor_critic_policy import ActorCriticPolicy, Networks
from reverie.agents.policy import PolicyBundle
from reverie.engines import Engine
from reverie.envs.factory import Keywords
from reverie.envs.preprocessor import Preprocessor
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.methods.common import network_checks
from reverie.methods.common.method import StepLog
from reverie.methods.ppo import metrics
from reverie.methods.ppo.config import PPOConfig
from reverie.methods.ppo.update import NetworkState, Rates, UpdateJob, update_network
from reverie.nets.actor_critic import ActorCritic, ActorCriticParameters
from reverie.nets.normalisation import statistics_behind
from reverie.nets.optimiser import new_train_state
from reverie.rollouts import spec
from reverie.rollouts.runner import RolloutRunner
from reverie.rollouts.segments import NOT_EXACT, CollectorState
from reverie.settings import at
from reverie.storage import episodes


class LearnerState(TypedDict):
    networks: list[NetworkState]
    collectors: list[CollectorState] | None  # one for each job


@dataclass(frozen=True)
class Learner:
    config: PPOConfig
    preprocessor: Preprocessor
    policy: ActorCriticPolicy

    @classmethod
    def design(cls, config: PPOConfig, preprocessor: Preprocessor) -> Self:
        settings, seen, team = config.policy, preprocessor.observations, preprocessor.team
        unlike = bool(team and not team.alike)
        if unlike and settings.networks == "shared":
            raise InputError('These agents\' spaces differ, so policy.networks must be "separate".')
        places = [*settings.angles, settings.heading or 0]
        if settings.angles and max(places) >= seen.vector_size:
            raise InputError(f"policy.angles and policy.heading must be below {seen.vector_size}.")
        row = 16 * seen.vector_size + 4 * math.prod(seen.image_shape or [0]) + 100
        rows = float(config.ppo.envs * config.ppo.n_steps * preprocessor.agents)
        require_memory(
            rows * (row + 8 * config.ppo.epochs), "An update", "Lower ppo.envs or ppo.n_steps."
        )

        vector = seen.vector_size + 2 * len(settings.angles)
        own = network_checks.user_network(config.network, seen.image_shape, vector)
        patches = network_checks.patch_layers(
            "policy", settings.patches, settings.channels, None if own else seen.image_shape
        )
        separate = team and (unlike or settings.networks == "separate")
        networks = tuple(
            ActorCritic(
                layout,
                seen.vector_size,
                seen.image_shape,
                *patches,
                settings.hidden,
                settings.shared_trunk,
                settings.layer_norm,
                settings.angles,
                settings.heading,
                settings.half_turn,
                own,
            )
            for layout in (team.layouts if team and separate else [preprocessor.actions.layout])
        )
        return cls(config, preprocessor, ActorCriticPolicy(networks, settings.deterministic))

    def init(self, random: np.random.Generator) -> LearnerState:
        first = [net.init(random, self.config.policy.log_std) for net in self.policy.networks]
        count = 0.0
        if self.config.start.agent:
            # Its scales count as much as a hundred segments, or its inputs would shift at once.
            first = self._earlier(self.config.start.agent)
            count = 100.0 * self.config.ppo.envs * self.config.ppo.n_steps
        networks = [
            NetworkState(
                train_state=new_train_state(own["weights"]),
                scales=own["scales"],
                statistics=statistics_behind(own["scales"]["vector"], count),
            )
            for own in first
        ]
        return LearnerState(networks=networks, collectors=None)

    def _earlier(self, name: str) -> list[ActorCriticParameters]:
        """A shared network can start separate ones."""
        policy, bundle = agent_file.read_kind(ActorCriticPolicy, "start.agent", name)
        ours, theirs = self.policy.networks, policy.networks
        sources = [number % len(theirs) for number in range(len(ours))]
        if ours != tuple(theirs[source] for source in sources):
            raise InputError(f"start.agent: {name} has {theirs[0]}, but this run needs {ours[0]}.")
        return [bundle.parameters["networks"][source] for source in sources]

    def agent(self, state: LearnerState) -> PolicyBundle:
        networks = [
            ActorCriticParameters(weights=own["train_state"]["weights"], scales=own["scales"])
            for own in state["networks"]
        ]
        return PolicyBundle(self.policy, Networks(networks=networks), self.preprocessor)

    def rates(self, done: int, factors: Mapping[str, float]) -> Rates:
        settings = self.config.ppo
        schedules = settings.learning_rate, settings.discount, settings.entropy_weight
        rate, discount, entropy = (at(one, done // settings.phase) for one in schedules)
        rates = Rates(rate, discount, entropy, settings.clip)
        return rates._replace(**{name: getattr(rates, name) * by for name, by in factors.items()})

    def choices(self, done: int) -> list[Keywords]:
        curriculum = self.config.curriculum
        stages = sorted(curriculum.stages, key=lambda stage: stage.update)
        reached: list[Keywords] = [stage.kwargs for stage in stages if stage.update <= done]
        return (reached if curriculum.random else reached[-1:]) or [{}]

    def update(
        self,
        state: LearnerState,
        done: int,
        random: np.random.Generator,
        runner: RolloutRunner,
        engine: Engine,
        factors: Mapping[str, float],
    ) -> tuple[LearnerState, StepLog]:
        """Update number `done` + 1. `factors` multiply some of its settings."""
        settings, nets = self.config.ppo, self.policy.networks
        sampling = replace(self.agent(state), policy=self.policy.with_determinism(False))
        collectors = runner.segment_jobs(
            sampling,
            settings.envs,
            settings.n_steps,
            state["collectors"],
            random,
            self.choices(done),
        )
        segments = runner.collect_segments(collectors)
        result = spec.joined([segment.result for segment in segments])
        shard = episodes.concatenated(result.shards)
        last = episodes.last_rows(shard)
        owners = shard["agent"][last] % len(nets) if "agent" in shard else 0 * last
        jobs = {
            number: UpdateJob(
                net,
                state["networks"][number],
                episodes.only(shard, own),
                settings.envs * settings.n_steps * self.preprocessor.agents // len(nets),
                self.config.policy.normalise,
                self.rates(done, factors),
                stream,
            )
            for number, (net, stream) in enumerate(zip(nets, random.spawn(len(nets)), strict=True))
            if (own := (owners == number) & (shard["lengths"] > 1)).any()
        }
        updated = dict(zip(jobs, engine.map(update_network, settings, jobs.values()), strict=True))
        networks = [
            updated[number][0] if number in updated else own
            for number, own in enumerate(state["networks"])
        ]
        log = metrics.of_update(result, shard, [terms for _, terms in updated.values()], nets[0])
        if not all(segment.exact for segment in segments):
            log = log._replace(warnings={"replay": NOT_EXACT})
        state = LearnerState(networks=networks, collectors=[segment.state for segment in segments])
        return state, log._replace(env_steps=sum(segment.steps for segment in segments))
