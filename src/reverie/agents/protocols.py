"""What a policy may offer besides its step. Commands ask for these, and never for a class."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, TypedDict, runtime_checkable

import jax
import numpy as np

from reverie.agents.model.world_model import ModelState, WorldModel
from reverie.agents.policy import AnyPolicy, C, P_contra, PolicyBundle
from reverie.core.arrays import Array, Columns, Tree
from reverie.core.errors import InputError
from reverie.core.settings import Values
from reverie.envs.factory import EnvFactory
from reverie.nets.types import Tensor
from reverie.nets.user_network import UserNetwork

StepFunction = Callable[[Any, Any, Any, Any], Any]
"""A reward or a constraint, of the observation, the action, the next observation and the goal."""


class Overrides(NamedTuple):
    """What a user changes or supplies in opening a saved agent."""

    settings: Values
    reward: Callable[..., object] | None = None
    command: Sequence[str] = ()  # the command line that they ran, if any
    constraint: Callable[..., object] | None = None
    plans: bool = True  # false if only its networks are wanted

    def how_to_name(self, code: Mapping[str, str]) -> str:
        """The command or call with which the user would give these values, by config key."""
        if self.command:
            options = (word for key in code for word in ("--set", f"{key}={code[key]}"))
            return shlex.join([*self.command, *options])
        if all(key.endswith(".function") for key in code):
            keywords = ", ".join(key.replace(".", "=") for key in code)
            return f"reverie.load(path, {keywords})  # {', '.join(code.values())}"
        return f"reverie.load(path, settings={dict(code)!r})"

    def refuse(self) -> None:
        """Raise if anything is overridden. A policy that takes no overrides calls this."""
        if self.settings or self.reward or self.constraint:
            given = "A reward" if self.reward else "A constraint"
            raise InputError(
                f"{next(iter(self.settings), given)} cannot be set here: this agent is fixed "
                "once trained. Only limits.*, env.kwargs.NAME, env.faults.* and env.max_steps can."
            )


@runtime_checkable
class Configurable(Protocol):
    def configured(self, bundle: PolicyBundle, overrides: Overrides) -> PolicyBundle:
        """Apply the overrides. This runs whenever the agent is opened, even if there are none."""


@runtime_checkable
class FitsEnv(Protocol):
    def fitted_to(self, bundle: PolicyBundle, factory: EnvFactory) -> PolicyBundle:
        """Adapt a scripted policy to the keywords of the environment that it is shown in."""


@runtime_checkable
class HasUserNetwork(Protocol):
    @property
    def user_network(self) -> UserNetwork | None: ...

    def with_user_network(self, network: UserNetwork) -> AnyPolicy: ...


@runtime_checkable
class HasSizes(Protocol):
    def sizes(self, parameters: Tree) -> Values:
        """The config keys under which a new run has networks like these."""


@runtime_checkable
class Exportable(Protocol):
    def graphs(self, parameters: Tree) -> list[tuple[AnyPolicy, Tree]]:
        """The policy and parameters to trace: one pair, one for each agent of a team, or none."""


@runtime_checkable
class Constrained(Protocol):
    def unconstrained(self) -> AnyPolicy:
        """This policy without its constraint and its limits."""

    def violations(self, shard: Columns, rows: Array) -> dict[str, Array]:
        """Say for each of its limits whether the decision in each of these rows broke it.

        The shard may have a column `goal`.
        """


@runtime_checkable
class Shrinkable(Protocol):
    def shrunk(self, share: float) -> AnyPolicy:
        """This policy with a search that takes about this share of the time, if there is one."""

    @property
    def search_size(self) -> str:
        """The settings that `shrunk` changes, in words."""


@runtime_checkable
class HasModel(Protocol):
    @property
    def world_model(self) -> WorldModel[Any]: ...

    def model_weights(self, bundle: PolicyBundle, carry: Tree) -> Tree:
        """The model's weights, or None until there are any. `carry` has a single slot."""


@runtime_checkable
class ActsInModel(HasModel, Protocol):
    def act_in_model(self, parameters: Tree, state: ModelState) -> jax.Array: ...

    def trained_in(self, weights: Tree) -> bool:
        """Whether it learned to act inside this model, and not in the real environment."""


def model_weights(bundle: PolicyBundle, carry: Tree = None) -> Tree:
    """The weights of its world model, or None. With no carry, they are those it was saved with."""
    if not isinstance(bundle.policy, HasModel):
        return None
    return bundle.policy.model_weights(bundle, carry or bundle.initial_carry(np.zeros(1, int)))


class Transition(TypedDict):
    obs: Tensor
    action: Tensor
    next_obs: Tensor
    reward: Tensor
    has_reward: Tensor


@runtime_checkable
class Adaptive(Protocol[P_contra, C]):
    """A policy that may learn as it acts. These methods are pure, and take one slot's carry."""

    LASTING: ClassVar[tuple[str, ...]]  # the entries of the carry that outlast an episode

    @property
    def situations(self) -> tuple[str, ...]: ...

    @property
    def goal_size(self) -> int:
        """The numbers in its goal, or 0 if it has none."""

    @property
    def fits_on_reset(self) -> bool: ...

    def record(self, parameters: P_contra, carry: C, transition: Transition) -> C: ...

    def fit(self, parameters: P_contra, carry: C) -> C:
        """Fine-tune the model between episodes."""

    def forget(self, carry: C) -> C: ...

    def belief(self, parameters: P_contra, carry: C) -> jax.Array: ...

    def predict(self, parameters: P_contra, carry: C, transition: Transition) -> jax.Array: ...

    def saved(self, bundle: PolicyBundle, carry: C) -> PolicyBundle:
        """The bundle that begins each episode with what this carry has learned."""
