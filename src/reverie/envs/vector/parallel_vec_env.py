"""Copies of any PettingZoo parallel environment, as a `VecEnv`."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from reverie.core.arrays import AnySpace, Array, Columns
from reverie.core.errors import InputError
from reverie.envs.factory import EnvFactory, Keywords
from reverie.envs.vector import step_results
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv, SlotStep, open_env, step_of
from reverie.envs.vector.vec_env import NewSlots, Step
from reverie.runtime import step_count, watchdog
from reverie.spaces.agent_spaces import AgentSpaces

ByAgent = dict[Any, Any]


def open_vec_env(factory: EnvFactory, drawn: bool = False) -> GymnasiumVecEnv:
    first = open_env(factory.maker(drawn))
    kind = GymnasiumVecEnv if isinstance(first, gymnasium.Env) else ParallelVecEnv
    return kind(factory, drawn, first)


class ParallelVecEnv(GymnasiumVecEnv):
    team: AgentSpaces

    def _spaces(self) -> tuple[AnySpace, AnySpace]:
        from reverie.envs.turn_based import TurnBased  # late, as it imports PettingZoo

        env = self.envs[0]
        if self._factory.rendered or not getattr(env, "possible_agents", None):
            raise InputError(
                f"{self._factory.id} must list its possible_agents, and cannot use env.rendered."
            )
        self._agents = list(env.possible_agents)
        self._agent_infos: dict[int, object] = {}
        self._states: dict[int, Array] = {}
        self.turn_based = isinstance(env, TurnBased)
        self._numbers = {agent: number for number, agent in enumerate(self._agents)}
        spaces = (list(map(of, self._agents)) for of in (env.observation_space, env.action_space))
        self.team = AgentSpaces(self._agents, *spaces)
        return self.team.observation_space, self.team.action_space

    def start(
        self, indices: Sequence[int], seeds: Sequence[int], keywords: Sequence[Keywords] = ()
    ) -> NewSlots:
        firsts = super().start(indices, seeds, keywords).observations
        present = [
            self._in_slot(index, agent, seen)
            for index, seen in zip(indices, firsts, strict=True)
            for agent in self.envs[index].agents
        ]
        if not present:
            raise InputError(f"{self._factory.id} has no agents after its reset.")
        return _new_slots(present)

    def _start(self, slot: int, seed: int) -> Any:
        first = super()._start(slot, seed)
        self._agent_infos[slot] = self._infos[slot]
        return first

    def has_turn(self, index: int, agent: object) -> bool:
        return not self.turn_based or self.envs[index].mover == agent

    def mask_of(self, index: int, agent: object) -> Array | None:
        """An agent's encoded mask, in its own action space."""
        sources = self._newest[index], self._agent_infos[index], self._mask_methods[index]
        return self.team.masks[self._numbers[agent]].find_for(agent, *sources)

    def mask(self, slot: int) -> Array | None:
        index, agent = self._place(slot)
        return self.mask_of(index, agent) if self.has_turn(index, agent) else None

    def conditions(self, slots: Array) -> Columns:
        found = super().conditions(slots)
        if self.turn_based:
            found["turn"] = np.array([self.has_turn(*self._place(slot)) for slot in slots.tolist()])
        return found

    def _place(self, slot: int) -> tuple[int, object]:
        return slot // len(self._agents), self._agents[slot % len(self._agents)]

    def state(self, index: int) -> Array:
        """What the copy's `state()` gives, flattened.

        Once agents have gone it may fail or shrink, and then its last one stands.
        """
        env = self.envs[index]
        try:
            state = np.array(env.state(), np.float32).ravel()
            if state.shape == self._states.get(index, state).shape:
                self._states[index] = state
        except Exception:
            if env.agents:
                raise
        return self._states[index]

    def start_one(self, seed: int, keywords: Keywords) -> ByAgent:
        """Reset the first copy, for a caller that takes the agents' own observations."""
        return super().start([0], [seed], [keywords]).observations[0]

    def _in_slot(self, index: int, agent: object, observations: ByAgent) -> tuple[int, object]:
        if agent not in self._numbers or agent not in observations:
            raise InputError(
                f"In {self._factory.id}, {agent!r} must be in possible_agents, and be given an "
                "observation for as long as it acts."
            )
        number = self._numbers[agent]
        common = self.team.common_observation(number, observations[agent])
        return index * len(self._agents) + number, common

    def step_one(self, index: int, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent]:
        """Step one copy. An agent that is gone without either flag counts as terminated."""
        watchdog.heartbeat()
        env = self.envs[index]
        movers = [agent for agent in actions if self.has_turn(index, agent)]
        step_count.add()
        seen, rewards, terminated, truncated, infos = self._call(env.step, 5, actions)
        self._count(index, movers, infos if isinstance(infos, Mapping) else {})
        self._steps[index] += 1
        self._agent_infos[index] = infos
        self._infos[index] = {
            key: value
            for info in (infos.values() if isinstance(infos, Mapping) else ())
            if isinstance(info, Mapping)
            for key, value in info.items()
        }
        timed_out, present = self._steps[index] >= self.step_limit, set(env.agents)
        agents = [*actions, *(agent for agent in env.agents if agent not in actions)]
        cut = {agent: bool(truncated.get(agent) or timed_out) for agent in agents}
        dead = {
            agent: bool(terminated.get(agent)) or (agent not in present and not cut[agent])
            for agent in agents
        }
        rewards = {agent: self._number(reward, "reward") for agent, reward in rewards.items()}
        return self._copied(index, seen), rewards, dead, cut

    def _count(self, index: int, movers: list[object], infos: Mapping[Any, Any]) -> None:
        """The `info` of an agent that did not move counts only if it has changed."""
        totals = self._totals[index]
        for agent in dict.fromkeys([*movers, *infos]):
            numbers = step_results.metrics_in(infos.get(agent))
            is_agent = agent in self._numbers  # else it is the whole game's, as "common" is
            repeated = is_agent and numbers == totals.newest.get(agent)
            if agent in movers or (numbers and not repeated):
                totals.add(numbers, agent)

    def step(self, slots: Array, actions: Array, repeat: int) -> Step:
        rows, born, count = list[SlotStep](), list[tuple[int, object]](), len(self._agents)
        pairs = zip(slots.tolist(), actions, strict=True)
        for index, group in itertools.groupby(pairs, lambda pair: pair[0] // count):
            held = {
                self._agents[slot % count]: self.team.agent_action(slot % count, action)
                for slot, action in group
            }
            totals, outcomes = dict.fromkeys(held, 0.0), {}
            for steps in range(1, repeat + 1):
                seen, rewards, dead, cut = self.step_one(index, held)
                for agent in held:
                    totals[agent] += rewards.get(agent, 0)
                    _, observation = self._in_slot(index, agent, seen)
                    outcomes[agent] = observation, totals[agent], dead[agent], cut[agent], steps
                going = [agent for agent in dead if not (dead[agent] or cut[agent])]
                newborn = [agent for agent in going if agent not in held]
                held = {agent: held[agent] for agent in going if agent in held}
                # A newborn has no action to hold.
                if newborn or not held or (steps < repeat and self._forbids_any(index, held)):
                    born += [self._in_slot(index, agent, seen) for agent in newborn]
                    break
            rows += outcomes.values()
        return step_of(rows)._replace(born=_new_slots(born) if born else None)

    def _forbids_any(self, index: int, actions: ByAgent) -> bool:
        return any(
            self.team.masks[self._numbers[agent]].forbids(self.mask_of(index, agent), action)
            for agent, action in actions.items()
        )


def _new_slots(present: list[tuple[int, object]]) -> NewSlots:
    slots, observations = zip(*sorted(present, key=lambda pair: pair[0]), strict=True)
    return NewSlots(np.array(slots), observations)
