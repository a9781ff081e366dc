"""A vector environment whose rows each play their own episodes, whatever its way of resetting."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, utils

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.envs.time_limits import own_step_limit
from reverie.runtime import step_count
from reverie.spaces import masks
from reverie.spaces.actions import ActionCodec

Seen = tuple[Any, dict[str, Any]]
"""One row's observation and `info`."""


class Outcome(NamedTuple):
    seen: list[Seen]  # at an ending, the final ones
    rewards: Array
    terminated: Array
    truncated: Array


def pool_of(env: VectorEnv[Any, Any, Any], name: str) -> "Pool":
    return EnvPool(env, name) if hasattr(type(env), "all_env_ids") else Pool(env, name)


class Pool:
    """All its rows step together, so those without an episode take steps that nobody sees.

    A row is reset alone, on a seed, where that is safe. Wrappers may refuse `reset_mask`, and other
    kinds ignore it. There, a row goes on with the episode that the environment has begun for it.
    """

    def __init__(self, env: Any, name: str) -> None:
        self.env, self._name, self.size = env, name, env.num_envs
        self.actions, inner = ActionCodec(env.single_action_space), env.unwrapped
        mode = getattr(inner, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._has_copies = isinstance(inner, SyncVectorEnv | AsyncVectorEnv)
        self.resets_rows = self._mode == AutoresetMode.DISABLED or (
            self._has_copies and inner is env
        )
        self.repeats = self.resets_rows and self._has_copies
        self.cost = self.size  # the least steps that a call takes
        rest = self.actions.nearest(np.zeros(self.actions.layout.size))
        self._sent = self.actions.decode(np.tile(rest, (self.size, 1)))
        self._live, self._ended = np.zeros((2, self.size), bool)
        self._newest: Any = None
        if isinstance(inner, SyncVectorEnv) and masks.method_of(inner.envs[0]):
            raise InputError(f"{name} is a batch, so its action masks must be in info.")

    def step_limit(self) -> int | None:
        inner = self.env.unwrapped
        if isinstance(inner, SyncVectorEnv):
            return own_step_limit(inner.envs[0])
        spec = inner.get_attr("spec")[0] if self._has_copies else inner.spec
        limits = (getattr(holder, "max_episode_steps", None) for holder in (inner, spec))
        return next(filter(None, limits), None)

    def start(self, rows: Array, seeds: Sequence[int]) -> None:
        """Give up any episodes in these rows. `begun` has the new ones."""
        self._live[rows] = False
        if not self._live.any():
            self._reset(np.arange(self.size), dict(zip(rows.tolist(), seeds, strict=True)))
        elif self.resets_rows:
            self._reset(rows, dict(zip(rows.tolist(), seeds, strict=True)))

    def begun(self, rows: Array) -> dict[int, Seen]:
        """Those that have a first observation. The others will get one from the next step."""
        rows = rows[~self._ended[rows]]
        self._live[rows] = True
        observations, info = self._newest
        return {row: _row_of(observations, info, row) for row in rows.tolist()}

    def _reset(self, rows: Array, seeds: Mapping[int, int]) -> None:
        each = [seeds.get(row) for row in range(self.size)]
        seed = each if self._has_copies else next(iter(seeds.values()), None)
        mask = {"reset_mask": np.isin(np.arange(self.size), rows)}
        self._newest = self.env.reset(seed=seed, options=mask if len(rows) < self.size else None)
        self._ended[rows] = False

    def step(self, rows: Array, actions: Array) -> Outcome:
        if self._mode == AutoresetMode.DISABLED and self._ended.any():
            self._reset(np.flatnonzero(self._ended), {})
        self._sent[rows] = actions
        step_count.add(self.size)
        observations, *columns, info = self.env.step(self._native(self._sent))
        rewards, terminated, truncated = self._checked(columns, self.size)
        ended, self._newest = terminated | truncated, (observations, info)
        seen = [_row_of(observations, info, row) for row in rows.tolist()]
        if self._mode == AutoresetMode.SAME_STEP or "final_obs" in info:
            for at in np.flatnonzero(ended[rows]):
                if (final := seen[at][1]).get("final_obs") is None:
                    raise InputError(f'{self._name} ended an episode without info["final_obs"].')
                seen[at] = final["final_obs"], final.get("final_info", {})
        else:
            self._ended = ended.copy()
        self._live &= ~ended
        return Outcome(seen, rewards[rows], terminated[rows], truncated[rows])

    def _native(self, actions: Array) -> Any:
        if not self.actions.nested:
            return actions.copy()
        space, each = self.actions.space, list(map(self.actions.native, actions))
        empty: Any = utils.create_empty_array(space, len(each))
        return utils.concatenate(space, each, empty)

    def _checked(self, columns: Sequence[Any], count: int) -> list[Array]:
        if [np.size(column) for column in columns] != 3 * [count]:
            raise InputError(
                f"The step of {self._name} must give observations, and for each of its {count} "
                "copies one reward, terminated and truncated, and then info."
            )
        pairs = zip(columns, (float, bool, bool), strict=True)
        return [np.array(column, kind).reshape(count) for column, kind in pairs]


class EnvPool(Pool):
    """It steps and resets any of its rows. It takes a seed only as it is made."""

    def __init__(self, env: Any, name: str) -> None:
        super().__init__(env, name)
        self.resets_rows, self.cost, self._firsts = True, 1, dict[int, Seen]()

    def step_limit(self) -> int | None:
        return limit if (limit := self.env.config["max_episode_steps"]) < 2**31 - 1 else None

    def start(self, rows: Array, seeds: Sequence[int]) -> None:
        self._live[rows] = False
        if not self._live.any():
            spec, seed = self.env.spec, seeds[0] % 2**30
            config = spec.config._replace(seed=seed, batch_size=self.size)
            self.env = type(self.env)(type(spec)(config))
        _, seen = self._in_order(rows, *self.env.reset(rows.astype(np.int32)))
        self._firsts = dict(zip(rows.tolist(), seen, strict=True))

    def begun(self, rows: Array) -> dict[int, Seen]:
        self._live[rows] = True
        return {row: self._firsts[row] for row in rows.tolist()}

    def step(self, rows: Array, actions: Array) -> Outcome:
        step_count.add(len(rows))
        observations, *columns, info = self.env.step(self._native(actions), rows.astype(np.int32))
        order, seen = self._in_order(rows, observations, info)
        outcome = Outcome(seen, *(column[order] for column in self._checked(columns, len(rows))))
        self._live[rows] = ~(outcome.terminated | outcome.truncated)
        return outcome

    def _in_order(self, rows: Array, observations: Any, info: Any) -> tuple[Array, list[Seen]]:
        order = np.argsort(info["env_id"])[np.argsort(np.argsort(rows))]
        info = {key: info[key] for key in info.keys() - {"env_id", "elapsed_step", "players"}}
        return order, [_row_of(observations, info, at) for at in order.tolist()]


def _row_of(observations: Any, info: Mapping[str, Any], row: int) -> Seen:
    return _part(observations, row), _info_of(info, row)


def _part(batch: Any, row: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _part(column, row) for key, column in batch.items()}
    if isinstance(batch, tuple):  # of a Tuple's parts, or of texts
        return batch[row] if isinstance(batch[0], str) else tuple(_part(one, row) for one in batch)
    return np.asarray(batch)[row].copy()


def _info_of(info: Mapping[str, Any], row: int) -> dict[str, Any]:
    """`_name` says which rows have `name`."""
    found = {}
    for name, column in info.items():
        if not str(name).startswith("_") and ((has := info.get(f"_{name}")) is None or has[row]):
            if isinstance(column, Mapping):
                found[name] = _info_of(column, row)
            elif len(getattr(column, "shape", ())) and row < len(column):
                found[name] = np.asarray(column)[row]
    return found
