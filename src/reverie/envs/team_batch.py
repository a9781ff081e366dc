"""Copies of any PettingZoo parallel environment, behind the batch interface."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space

from reverie import watchdog
from reverie.arrays import Array
from reverie.envs.batch import Arrivals, GymnasiumBatch, Keywords, Step, opened, step_of
from reverie.envs.recipe import Recipe
from reverie.envs.team import Team
from reverie.errors import InputError

ByAgent = dict[Any, Any]


def foreign_batch(recipe: Recipe, drawn: bool = False) -> GymnasiumBatch:
    first = opened(recipe.maker(drawn))
    return (GymnasiumBatch if isinstance(first, gymnasium.Env) else TeamBatch)(recipe, drawn, first)


class TeamBatch(GymnasiumBatch):
    team: Team

    def _spaces(self) -> tuple[Space[Any], Space[Any]]:
        env = self.envs[0]
        if self._recipe.rendered or not getattr(env, "possible_agents", None):
            raise InputError(
                f"{self._recipe.id} must list its possible_agents, and cannot use env.rendered."
            )
        self._agents = list(env.possible_agents)
        self._seat_of = {agent: seat for seat, agent in enumerate(self._agents)}
        spaces = (list(map(of, self._agents)) for of in (env.observation_space, env.action_space))
        self.team = Team(self._agents, *spaces)
        return self.team.observation_space, self.team.action_space

    def start(
        self, worlds: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> Arrivals:
        firsts = super().start(worlds, seeds, keywords).observations
        present = [
            self._arrival(world, agent, seen)
            for world, seen in zip(worlds, firsts, strict=True)
            for agent in self.envs[world].agents
        ]
        if not present:
            raise InputError(f"{self._recipe.id} has no agents after its reset.")
        return _arrivals(present)

    def first_sight(self, seed: int, keywords: Keywords) -> ByAgent:
        """Begin an episode in world 0, for a player that takes the agents' own observations."""
        return super().start([0], [seed], [keywords]).observations[0]

    def _arrival(self, world: int, agent: Any, observations: ByAgent) -> tuple[int, Any]:
        if agent not in self._seat_of or agent not in observations:
            raise InputError(
                f"In {self._recipe.id}, {agent!r} must be in possible_agents, and be given an "
                "observation for as long as it acts."
            )
        seat = self._seat_of[agent]
        return world * len(self._agents) + seat, self.team.seen(seat, observations[agent])

    def play(self, world: int, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent]:
        """One step. An agent that is gone without either flag counts as terminated."""
        watchdog.beat()
        env = self.envs[world]
        seen, rewards, terminated, truncated, infos = self._checked(env.step(actions), "step", 5)
        self._steps[world] += 1
        self._infos[world] = {
            key: value
            for info in infos.values()
            if isinstance(info, Mapping)
            for key, value in info.items()
        }
        timed_out, present = self._steps[world] >= self.step_limit, set(env.agents)
        agents = [*actions, *(agent for agent in env.agents if agent not in actions)]
        cut = {agent: bool(truncated.get(agent) or timed_out) for agent in agents}
        dead = {
            agent: bool(terminated.get(agent)) or (agent not in present and not cut[agent])
            for agent in agents
        }
        return self._kept(world, seen), rewards, dead, cut

    def step(self, lanes: Array, actions: Array, repeat: int) -> Step:
        rows, born, seats = list[Any](), list[tuple[int, Any]](), len(self._agents)
        pairs = zip(lanes.tolist(), actions, strict=True)
        for world, group in itertools.groupby(pairs, lambda pair: pair[0] // seats):
            held = {
                self._agents[lane % seats]: self.team.done(lane % seats, action)
                for lane, action in group
            }
            totals, outcomes = dict.fromkeys(held, 0.0), {}
            for steps in range(1, repeat + 1):
                seen, rewards, dead, cut = self.play(world, held)
                for agent in held:
                    totals[agent] += float(rewards.get(agent, 0))
                    _, observation = self._arrival(world, agent, seen)
                    outcomes[agent] = observation, totals[agent], dead[agent], cut[agent], steps
                going = [agent for agent in dead if not (dead[agent] or cut[agent])]
                newborn = [agent for agent in going if agent not in held]
                held = {agent: held[agent] for agent in going if agent in held}
                if newborn or not held:  # a newborn has no action to hold
                    born += [self._arrival(world, agent, seen) for agent in newborn]
                    break
            rows += outcomes.values()
        return step_of(rows)._replace(born=_arrivals(born) if born else None)


def _arrivals(present: list[tuple[int, Any]]) -> Arrivals:
    lanes, observations = zip(*sorted(present, key=lambda pair: pair[0]), strict=True)
    return Arrivals(np.array(lanes), observations)
