"""Making a log of a table: where its episodes begin and end, and what belongs to each step."""

import numpy as np
from gymnasium.spaces import Box

from reverie.core.arrays import Array
from reverie.core.errors import InputError
from reverie.data.logs import clock
from reverie.data.logs.log import Log, Origin
from reverie.data.logs.settings import ColumnSettings
from reverie.data.logs.table import Table

_ENDINGS = "terminated", "truncated", "done"
_OF_RUNS = "run", "session", "env"  # labels that may span several episodes
TOO_SHORT = "it needs at least two transitions."


def read_rows(table: Table, source: str, settings: ColumnSettings) -> Log:
    if len(table.row_numbers) < 2:
        raise InputError(TOO_SHORT)
    return _Rows(table, settings).log(source)


def _next_row(column: Array) -> Array:
    """Give each row the value of the row below it."""
    return np.roll(column, -1, axis=0)


class _Rows:
    def __init__(self, table: Table, settings: ColumnSettings) -> None:
        self.table, self.roles, self.settings = table, table.roles, settings
        self.notes: list[str] = []
        self.observations, self.actions = table.numbers("observations"), table.numbers("actions")
        self._require("observations", self.observations, True)
        self.rewards = table.numbers("reward").sum(axis=1)  # zeros, if it has none
        self.terminated, truncated, done = map(table.flags, _ENDINGS)
        self.ended = self.terminated | truncated | done
        if not self.roles["terminated"]:
            self.terminated = done & ~truncated
        names = [table.names[place].casefold() for place in self.roles["episode"]]
        self.labelled = bool(settings.episode) or not all(n.startswith(_OF_RUNS) for n in names)
        self.starts = table.flags("first") | self._label_changes()
        self.starts[0] = True
        self.clock = clock.read(table, self.starts, settings)
        self.starts |= self.clock.restarts

    def log(self, source: str) -> Log:
        roles, names, following = self.roles, self.table.names, None
        if roles["next_observations"]:
            following, final = self._next_observations(), np.zeros_like(self.starts)
        else:
            self._align_actions()
            self._split_at_endings()
            self._align_rewards()
            final = self._final_rows()
            self.terminated |= _next_row(self.terminated & final & ~self.starts)
        self._require("actions", self.actions, ~final)
        self._require("reward", self.rewards[:, None], ~final)
        if self.clock.times is not None:
            self._require("time", self.clock.times[:, None], ~final)
        if (~final).sum() < 2:
            raise InputError(TOO_SHORT)
        unused = {*roles["step"], *roles["time"]} - self.clock.used
        used = {role: [at for at in places if at not in unused] for role, places in roles.items()}
        taken = {at for places in used.values() for at in places}
        counted = bool(roles["step"] and self.clock.restarts.any())
        origin = Origin(
            {role: [names[at] for at in places] for role, places in used.items() if places},
            tuple(name for at, name in enumerate(names) if name and at not in taken),
            self.settings,
            states_bounds=False,
            marks_episodes=self.labelled
            or counted
            or bool(roles["first"] or roles["next_observations"])
            or bool(roles["truncated"] and (roles["terminated"] or roles["done"])),
            notes=tuple(filter(None, [*self.notes, self.clock.note])),
        )
        seen = self.actions[~final]
        log = Log(
            self.observations,
            np.where(final[:, None], 0, self.actions),
            self.starts,
            Box(seen.min(axis=0), seen.max(axis=0), dtype=np.float64),
            np.where(final, 0, self.rewards) if roles["reward"] else None,
            self.terminated & ~final if roles["terminated"] or roles["done"] else None,
            source=source,
            row_numbers=self.table.row_numbers,
            times=self.clock.times,
            origin=origin,
        )
        last = _next_row(self.starts) & ~final
        log, skips = log.ended_after(last), np.repeat(self.clock.skips, 1 + last)
        if following is not None and log.unseen is not None:
            known = np.isfinite(following[last]).all(axis=1)
            added = np.flatnonzero(log.unseen)[known]
            log.observations[added], log.unseen[added] = following[last][known], False
            return log
        return log.cut_after(skips & log.acted & ~np.repeat(last, 1 + last))

    def _require(self, role: str, values: Array, needed: Array | bool) -> None:
        if len(bad := np.argwhere(np.isnan(values) & np.reshape(needed, (-1, 1)))):
            raise self.table.refuse(bad[0][0], self.roles[role][bad[0][1]], "has no number.")

    def _label_changes(self) -> Array:
        places = self.roles["episode"]
        if not places:
            return np.zeros(len(self.observations), bool)
        labels = np.column_stack([self.table.labels(place) for place in places])
        changed = np.diff(labels, axis=0, prepend=-1) != 0
        rows = np.flatnonzero(changed.any(axis=1))
        again = np.setdiff1d(rows, rows[np.unique(labels[rows], return_index=True, axis=0)[1]])
        if len(again) and not self.roles["next_observations"]:
            raise self.table.refuse(
                again[0],
                places[changed[again[0]].argmax()],
                "goes back to an earlier episode. Keep each episode's rows together, under a "
                "label of its own.",
            )
        return changed.any(axis=1)

    def _next_observations(self) -> Array:
        """Read them, with NaN for none, and end an episode where the next row begins elsewhere."""
        following, below = self.table.numbers("next_observations"), _next_row(self.observations)
        self._require("next_observations", following, ~(self.ended | _next_row(self.starts)))
        slack = 1e-3 * self.observations.std(axis=0)
        same = (np.abs(following - below) <= slack).all(axis=1)
        # An environment that resets by itself returns the next episode's first observation.
        if self.ended[:-1].any() and same[:-1][self.ended[:-1]].all():
            following[self.ended] = np.nan
        self.starts |= np.roll(self.ended | ~same, 1)
        return following

    @property
    def _blank(self) -> Array:
        return np.asarray(np.isnan(self.actions).all(axis=1))

    def _align_actions(self) -> None:
        if self._blank[self.starts].all() and not self._blank[1]:
            self.notes.append("each row's action and reward are taken to have led to it")
            self.actions, self.terminated, self.ended = map(
                _next_row, (self.actions, self.terminated, self.ended)
            )
            self.rewards = np.where(self._blank, 0, _next_row(self.rewards))

    def _align_rewards(self) -> None:
        first, last = self.rewards[self.starts], self.rewards[_next_row(self.starts)]
        after_no_action = np.nan_to_num(self.rewards[self._blank]).any()
        if (np.isnan(first).all() and not np.isnan(last).any()) or (
            after_no_action and not np.nan_to_num(first).any()
        ):
            self.notes.append("each row's reward is taken to be that of the action before it")
            self.rewards = np.where(_next_row(self.starts), np.nan, _next_row(self.rewards))

    def _split_at_endings(self) -> None:
        """The row after an ending holds the final observation, or begins the next episode."""
        last, blank = _next_row(self.starts), self._blank
        endings = self.ended & ~last & ~blank
        endings &= ~np.roll(endings, 1) | self.starts
        if self.labelled:
            if len(bad := np.flatnonzero(self.ended & ~last & ~_next_row(last))):
                role = next(flag for flag in _ENDINGS if self.table.flags(flag)[bad[0] :][:2].any())
                what = "is true, but the episode goes on."
                raise self.table.refuse(bad[0], self.roles[role][0], what)
            return
        after = np.roll(endings, 1)
        final = after & (blank | np.append(last[:-1], False))
        if self._are_final(np.flatnonzero(after & ~final)):
            final = after
        final |= blank & (np.isnan(self.rewards) | self.ended | (not self.roles["reward"]))
        self.starts |= np.roll(final | (self.ended & ~_next_row(final)), 1)

    def _are_final(self, rows: Array) -> bool:
        """Whether these rows, each after an ending, come before the reset and not after it."""
        if not len(rows) or (
            np.nan_to_num(self.rewards[rows]).any() and not self.ended[rows].all()
        ):
            return False
        filler, inner = not self.actions[rows].any(), rows[rows + 1 < len(self.starts)]
        if not len(inner):
            return filler
        changes = np.abs(np.diff(self.observations, axis=0))
        sizes = (changes / np.maximum(changes.mean(axis=0), 1e-300)).sum(axis=1)
        into, out_of = np.median(sizes[inner - 1]), np.median(sizes[inner])
        return bool(into <= 2 * out_of if filler else out_of > 2 * into)

    def _final_rows(self) -> Array:
        """The last rows that hold only an observation. The others are steps like any."""
        last, rewards = _next_row(self.starts), self.rewards
        final: Array = np.isnan(self.actions).any(axis=1) | np.isnan(rewards)
        final = last & (final | (np.roll(self.ended, 1) & ~self.starts))
        steps = np.column_stack([self.actions, rewards])
        zeros = np.asarray(~steps.any(axis=1))
        repeats = (steps == np.roll(steps, 1, axis=0)).all(axis=1)
        doubtful = last & ~final
        for filler in (zeros, repeats) if not last.all() else ():
            if filler[doubtful].all() and filler[~last].mean() ** doubtful.sum() < 0.01:
                return last
        plain = doubtful & ~self.ended
        return final if rewards[plain].any() else final | plain
