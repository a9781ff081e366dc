"""A turn-based (AEC) game of PettingZoo's, behind the parallel interface.

A step is one move. Every player is asked for an action, and only the mover's is played. The others
keep the observation of their last turn, and are paid what the move earns them. A player that is
truncated observes once more, since its last move is valued by what follows.
"""

from collections.abc import Mapping
from typing import Any

from pettingzoo import AECEnv, ParallelEnv

from reverie.core.errors import InputError
from reverie.envs import time_limits
from reverie.spaces import masks

ByAgent = dict[Any, Any]


class TurnBased(ParallelEnv):  # type: ignore[misc]
    def __init__(self, game: AECEnv) -> None:
        self._game, self._mask_method = game, masks.method_of(game)
        self.possible_agents = list(getattr(game, "possible_agents", ()))
        self.metadata, self._seen = getattr(game, "metadata", {}), ByAgent()
        moves = time_limits.cycles_of(game.unwrapped) * len(self.possible_agents)
        self.max_cycles = moves or time_limits.home_made_limit(game.unwrapped)
        self.mover: object = None  # kept, as the game's wrappers make its attributes slow to read

    def observation_space(self, agent: object) -> Any:
        return self._game.observation_space(agent)

    def action_space(self, agent: object) -> Any:
        return self._game.action_space(agent)

    def action_masks(self) -> Mapping[Any, Any]:
        found = self._mask_method and self._mask_method()
        return found if isinstance(found, Mapping) and self.mover in found else {self.mover: found}

    def reset(self, seed: int | None = None, options: object = None) -> tuple[ByAgent, ByAgent]:
        self._game.reset(seed=seed)
        self.agents, self._seen = list(self._game.agents), {}
        self.mover = self._game.agent_selection
        return self._observations(), dict(self._game.infos)

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        game = self._game
        game.step(actions[self.mover])
        rewards, infos = dict(game.rewards), dict(game.infos)
        terminated, truncated = dict(game.terminations), dict(game.truncations)
        present, self.mover = list(game.agents), game.agent_selection
        self.agents = [agent for agent in present if not (terminated[agent] or truncated[agent])]
        self._seen = self._seen | {
            agent: game.observe(agent) for agent in present if truncated[agent]
        }
        for _ in present:
            if self.agents and self.mover not in self.agents:
                game.step(None)  # the last turn of a player that is out
                self.mover = game.agent_selection
        if self.agents and self.mover not in self.agents:
            raise InputError(
                f"{self.mover} is out of the game, and still has the turn. Call "
                "self._was_dead_step(action) for it in step."
            )
        return self._observations(), rewards, terminated, truncated, infos

    def _observations(self) -> ByAgent:
        due = [agent for agent in self.agents if agent == self.mover or agent not in self._seen]
        self._seen = self._seen | {agent: self._game.observe(agent) for agent in due}
        return self._seen

    def render(self) -> Any:
        return self._game.render()

    def close(self) -> None:
        self._game.close()
