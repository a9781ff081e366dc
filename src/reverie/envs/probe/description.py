"""What an environment declares, which takes no step to find."""

import contextlib
from typing import NamedTuple

from reverie.core import registry
from reverie.core.arrays import AnySpace
from reverie.core.errors import InputError
from reverie.envs.batched.single import with_batch
from reverie.envs.factory import EnvFactory
from reverie.envs.goals import has_goals
from reverie.envs.rendering import fps_of
from reverie.envs.time_limits import own_step_limit
from reverie.envs.traits import Traits
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.spaces.agent_spaces import AgentSpaces


class Description(NamedTuple):
    observation_space: AnySpace
    action_space: AnySpace
    step_limit: int
    own_step_limit: int | None = None
    team: AgentSpaces | None = None
    fps: float = 0  # 0 if it gives none
    goals: bool = False  # whether hindsight replay applies
    traits: Traits = Traits()  # those that show without playing

    def require_reachable(self, factory: EnvFactory) -> None:
        if (factory.max_steps or 0) > self.step_limit:
            raise InputError(
                f"env.max_steps is {factory.max_steps}, but {factory.id} ends its own episodes "
                f"after {self.step_limit} steps. Raise that limit through env.kwargs, or lower "
                "env.max_steps."
            )

    def require_trainable(self, factory: EnvFactory, method: str) -> None:
        if self.team and not registry.METHODS[method].teams:
            others = " or ".join(name for name, entry in registry.METHODS.items() if entry.teams)
            raise InputError(
                f"{factory.id} has several agents, and {method} trains one. Use {others}."
            )
        self.require_reachable(factory)


def describe(_: None, factory: EnvFactory) -> Description:
    """Open the environment and describe it, as a job."""
    with contextlib.closing(open_vec_env(factory)) as vec_env:
        return description_of(vec_env)


def description_of(vec_env: GymnasiumVecEnv) -> Description:
    env, spaces = vec_env.envs[0], (vec_env.observation_space, vec_env.action_space)
    limits, goals = (vec_env.step_limit, own_step_limit(env)), not vec_env.team and has_goals(env)
    return Description(
        *spaces, *limits, vec_env.team, fps_of(env), goals, with_batch(Traits(), env)
    )
