"""One PPO learner (Schulman et al., 2017): its networks, and a single update of them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np

from reverie.agents import agent_file
from reverie.agents.actors import Actors
from reverie.agents.policy import Brain
from reverie.arrays import Tree
from reverie.engines import Engine
from reverie.envs.batch import Keywords
from reverie.envs.interface import Interface
from reverie.errors import InputError
from reverie.limits import require_memory
from reverie.methods import outputs
from reverie.methods.method import Report
from reverie.methods.ppo import diary, update
from reverie.methods.ppo.config import PPOConfig
from reverie.nets.actor_critic import ActorCritic
from reverie.nets.descent import new_learner
from reverie.rollouts.arena import Arena, joined
from reverie.settings import at
from reverie.storage import episodes


class State(TypedDict):
    students: list[Tree]  # one for each network
    batons: list[Tree] | None


@dataclass(frozen=True)
class Learner:
    config: PPOConfig
    interface: Interface
    policy: Actors

    @classmethod
    def design(cls, config: PPOConfig, interface: Interface) -> Self:
        settings, seen, team = config.policy, interface.observations, interface.team
        unlike = bool(team and not team.alike)
        if unlike and settings.networks == "shared":
            raise InputError('These agents\' spaces differ, so policy.networks must be "separate".')
        if seen.channels:
            outputs.check_patches("policy", settings.patches, settings.channels, seen.settings.size)
        places = [*settings.angles, settings.heading or 0]
        if settings.angles and max(places) >= seen.vector_size:
            raise InputError(f"policy.angles and policy.heading must be below {seen.vector_size}.")
        row = 16 * seen.vector_size + 4 * seen.channels * np.prod(seen.settings.size) + 100
        needed = float(config.ppo.envs * config.ppo.decisions * interface.seats) * (
            row + 8 * config.ppo.epochs
        )
        require_memory(needed, "An update", "Lower ppo.envs or ppo.decisions.")
        separate = team and (unlike or settings.networks == "separate")
        networks = tuple(
            ActorCritic(
                layout,
                seen.vector_size,
                (*seen.settings.size, seen.channels) if seen.channels else None,
                settings.patches if seen.channels else (),
                settings.channels if seen.channels else (),
                settings.hidden,
                settings.shared_trunk,
                settings.layer_norm,
                settings.angles,
                settings.heading,
                settings.half_turn,
            )
            for layout in (team.layouts if team and separate else [interface.actions.layout])
        )
        return cls(config, interface, Actors(networks, settings.deterministic))

    def start(self, random: np.random.Generator) -> State:
        networks, name = self.policy.networks, self.config.start.agent
        first = [net.new(random, self.config.policy.log_std) for net in networks]
        seen = 0.0
        if name:
            donor = agent_file.read(agent_file.locate(name)).brain
            theirs = donor.policy.networks if isinstance(donor.policy, Actors) else ()
            turns = [number % max(len(theirs), 1) for number in range(len(networks))]
            if not theirs or networks != tuple(theirs[turn] for turn in turns):
                raise InputError(
                    f"start.agent: {name} has {theirs[0] if theirs else 'no PPO network'}, but "
                    f"this run needs {networks[0]}."
                )
            # Its scales count as much as a hundred segments, or its inputs would shift at once.
            first = [donor.parameters["networks"][turn] for turn in turns]
            seen = 100.0 * self.config.ppo.envs * self.config.ppo.decisions
        students = []
        for own in first:
            mean, std = (own["scales"]["vector"][key].astype(float) for key in ("mean", "std"))
            sums = seen * np.stack([np.ones_like(mean), mean, mean**2 + std**2])
            students.append(
                {"learner": new_learner(own["weights"]), "scales": own["scales"], "sums": sums}
            )
        return State(students=students, batons=None)

    def brain(self, state: State) -> Brain:
        networks = [
            {"weights": student["learner"]["weights"], "scales": student["scales"]}
            for student in state["students"]
        ]
        return Brain(self.policy, {"networks": networks}, self.interface)

    def rates(self, done: int, factors: Mapping[str, float]) -> update.Rates:
        settings = self.config.ppo
        schedules = settings.learning_rate, settings.discount, settings.entropy_weight
        rate, discount, entropy = (at(one, done // settings.phase) for one in schedules)
        rates = update.Rates(rate, discount, entropy, settings.clip)
        return rates._replace(**{name: getattr(rates, name) * by for name, by in factors.items()})

    def choices(self, done: int) -> list[Keywords]:
        curriculum = self.config.curriculum
        stages = sorted(curriculum.stages, key=lambda stage: stage.update)
        reached: list[Keywords] = [stage.kwargs for stage in stages if stage.update <= done]
        return (reached if curriculum.random else reached[-1:]) or [{}]

    def update(
        self,
        state: State,
        done: int,
        random: np.random.Generator,
        arena: Arena,
        engine: Engine,
        factors: Mapping[str, float],
    ) -> tuple[State, Report]:
        """Update number `done` + 1. `factors` multiply some of its settings."""
        settings, networks = self.config.ppo, self.policy.networks
        brain = replace(self.brain(state), policy=self.policy.with_determinism(False))
        segments = arena.relay(
            brain, settings.envs, settings.decisions, state["batons"], random, self.choices(done)
        )
        played = joined([segment.played for segment in segments])
        shard = episodes.concatenated(played.shards)
        finals = np.cumsum(shard["lengths"]) - 1
        owners = shard["seat"][finals] % len(networks) if "seat" in shard else 0 * finals
        lessons = {
            number: update.Lesson(
                net,
                state["students"][number],
                episodes.only(shard, own),
                settings.envs * settings.decisions * self.interface.seats // len(networks),
                self.config.policy.normalise,
                self.rates(done, factors),
                stream,
            )
            for number, (net, stream) in enumerate(
                zip(networks, random.spawn(len(networks)), strict=True)
            )
            if (own := (owners == number) & (shard["lengths"] > 1)).any()
        }
        results = dict(
            zip(lessons, engine.map(update.learn, settings, lessons.values()), strict=True)
        )
        students = [
            results[number][0] if number in results else student
            for number, student in enumerate(state["students"])
        ]
        report = diary.of_update(
            played, shard, [terms for _, terms in results.values()], networks[0]
        )
        if not all(segment.exact for segment in segments):
            report = report._replace(
                notes=("The environment did not repeat itself, so the run is not exact from here.",)
            )
        steps = sum(segment.steps for segment in segments)
        batons = [segment.baton for segment in segments]
        return State(students=students, batons=batons), report._replace(env_steps=steps)
