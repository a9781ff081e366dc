"""The collector's loop for a JAX environment: acting, stepping and resetting in compiled code."""

import functools
from dataclasses import dataclass
from typing import Any, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.policy import AnyPolicy
from reverie.core.arrays import Array, Tree
from reverie.envs.batched.jax_env import JaxEnv
from reverie.nets.types import Tensor
from reverie.spaces.parts import part_of
from reverie.spaces.preprocessor import Preprocessor

FAULTS = "The agent's action", "The environment's reward", "The observation"


class Playing(TypedDict):
    """Each copy's place in its episode."""

    state: list[Tensor]
    seeds: Tensor
    steps: Tensor
    caps: Tensor
    returns: Tensor  # (copies, 2): their sum so far, and what rounding has left out of it
    info: Tensor  # (copies, 3, numbers): their sums, maxima and last values
    observations: dict[str, Tensor]
    carry: Tree
    live: Tensor
    fault: Tensor  # 1 + its place in `FAULTS`, where a number was not finite


@dataclass(frozen=True, eq=False)
class Loop:
    """There should be one for each environment and policy, as JAX knows it by its identity."""

    env: JaxEnv
    limit: int
    fit: Preprocessor
    policy: AnyPolicy

    @functools.partial(jax.jit, static_argnums=0)
    def begun(self, seeds: Tensor, carry: Tree, caps: Tensor) -> Playing:
        seen, state = jax.vmap(self.env.first)(seeds)
        count, zeros = len(seeds), jnp.zeros(len(seeds), np.int32)
        totals = jnp.array([[0], [-np.inf], [0]], np.float32)
        return Playing(
            state=state,
            seeds=seeds,
            steps=zeros,
            caps=zeros + caps,
            returns=jnp.zeros((count, 2), np.float32),
            info=jnp.broadcast_to(totals, (count, 3, len(self.env.numbers))),
            observations=self._encoded(seen),
            carry=carry,
            live=zeros == 0,
            fault=zeros,
        )

    @functools.partial(jax.jit, static_argnums=(0, 1))
    def play(
        self, room: int, parameters: Tree, now: Playing, count: Tensor, new: Any = None
    ) -> tuple[Playing, dict[str, Any], jax.Array]:
        """Make up to `count` decisions, and record them in `room` rows, if that is not 0.

        `new` has the seeds and the carries for each decision, and the cap, of the episodes that
        replace those that end. The last result is the number of decisions.
        """

        def decide(before: tuple[Playing, Any, Any]) -> tuple[Playing, Any, Any]:
            now, rows, at = before
            now, row = self._decision(parameters, now)
            if new is not None:
                fresh = jax.tree.map(lambda leaf: leaf[at], new[:2])
                ended = ~now["live"] & (now["fault"] == 0)
                now = jax.lax.cond(
                    ended.any(), lambda: _where(ended, self.begun(*fresh, new[2]), now), lambda: now
                )
            rows = jax.tree.map(lambda all_, one: all_.at[at].set(one), rows, row) if room else rows
            return now, rows, at + 1

        def goes_on(before: tuple[Playing, Any, Any]) -> Any:
            now, _, at = before
            return (at < count) & now["live"].any() & ~now["fault"].any()

        like = jax.eval_shape(self._decision, parameters, now)[1] if room else {}
        rows = jax.tree.map(lambda one: jnp.zeros((room, *one.shape), one.dtype), like)
        return jax.lax.while_loop(goes_on, decide, (now, rows, jnp.int32(0)))

    @functools.partial(jax.jit, static_argnums=0)
    def _decision(self, parameters: Tree, before: Playing) -> tuple[Playing, dict[str, Any]]:
        vectors, carry, extras = self.policy.step(
            parameters, before["carry"], before["observations"]
        )
        actions = self.env.native(self.fit.actions.values(cast(Array, vectors), jnp))

        def step(held: tuple[Playing, Any, Any], _: None) -> tuple[Any, None]:
            now, total, _ = held
            seen, state, reward, terminated, truncated, info = jax.vmap(self.env.next)(
                now["seeds"], now["steps"], now["state"], actions
            )
            after: Playing = {
                **now,
                "state": state,
                "steps": now["steps"] + 1,
                "info": self._counted(now["info"], info),
                "observations": self._encoded(seen),
                "live": ~(terminated | truncated) & (now["steps"] + 1 < self.limit),
            }
            return _where(now["live"], (after, total + reward, terminated), held), None

        held = before, jnp.zeros(len(vectors), np.float32), jnp.zeros(len(vectors), bool)
        (now, reward, terminated), _ = jax.lax.scan(step, held, length=self.fit.action_repeat)
        checked = vectors, reward[:, None], now["observations"].get("vector", reward[:, None])
        faults = jnp.stack([~jnp.isfinite(one).all(axis=1) for one in checked])
        fault = (before["live"] & faults.any(axis=0)) * (1 + faults.argmax(axis=0))
        total, lost = jnp.transpose(now["returns"])  # Kahan's sum
        added = total + (reward + lost)
        returns = jnp.stack([added, reward + lost - (added - total)], axis=1)
        carry = jax.tree.map(lambda new, old: new.astype(old.dtype), carry, before["carry"])
        live = now["live"] & (now["steps"] < now["caps"])
        now = {**now, "carry": carry, "fault": fault, "returns": returns, "live": live}
        row = {**before["observations"], **extras, "action": vectors}
        outcome = {key: now[key] for key in ("returns", "steps", "caps", "info", "observations")}
        return now, {
            "row": row | {"reward": reward, "terminated": terminated},
            "acted": before["live"],
            "ended": before["live"] & ~now["live"],
            **outcome,
        }

    def _encoded(self, seen: Tree) -> dict[str, Any]:
        codec = self.fit.observations
        encoded = codec.joined(lambda path, _: part_of(seen, path), jnp)
        if codec.offset.any():
            encoded["vector"] -= codec.offset.astype(np.float32)
        return encoded

    def _counted(self, totals: Tensor, info: dict[str, Any]) -> Tensor:
        if not self.env.numbers:
            return totals
        last = jnp.stack([info[name].ravel().astype(np.float32) for name in self.env.numbers], 1)
        return jnp.stack([totals[:, 0] + last, jnp.maximum(totals[:, 1], last), last], axis=1)


def _where(chosen: Tensor, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda one, other: jnp.where(chosen, one.T, other.T).T, first, second)
