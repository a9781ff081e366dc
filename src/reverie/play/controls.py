"""From the keys that are held to an action, for any action space."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reverie.arrays import Array
from reverie.envs.actions import ActionCodec

# Less, then more. The letters B, N, P, R and T work the page itself.
_PAIRS = ["←→", "↓↑", "AD", "SW", "JL", "KI", "QE", "UO", "ZC", "FH", "XV", "GY"]
_SINGLES = "1234567890ACDEFGHIJKLMOQSUVWXYZ"
_BY_WORD = {"UP": "↑", "DOWN": "↓", "LEFT": "←", "RIGHT": "→", "FIRE": "Space"}
_WORDS = "|".join(_BY_WORD)


class Binding(NamedTuple):
    keys: tuple[str, ...]  # held together
    label: str
    entries: slice  # of the action vector
    values: tuple[float, ...]


class Controls:
    """`meanings` name a `Discrete` space's choices, as Atari's do, or the entries of a `Box`."""

    def __init__(self, codec: ActionCodec, meanings: Sequence[str] = ()) -> None:
        self._codec, self.bindings, self._taken = codec, list[Binding](), set[str]()
        low, high = np.array(codec.bounds)
        zero = (-(low + high) / np.maximum(high - low, 1e-30)).clip(-1, 1)
        self._rest = np.where(codec.layout.continuous(), zero, 0).astype(np.float32)
        self._sticky = np.zeros(codec.layout.size, bool)  # two choices, of which neither is a rest
        number, several = itertools.count(), codec.layout.groups != (codec.layout.size,)
        for place, part in codec.layout.split():
            edges = itertools.accumulate(part.groups or [1] * part.size, initial=place.start)
            for entries in itertools.starmap(slice, itertools.pairwise(edges)):
                name = f"action[{next(number)}]" if several else "action"
                if part.kind == "range":
                    name = meanings[entries.start] if len(meanings) == len(low) else name
                    self._add_range(entries, name, low[entries.start], high[entries.start])
                elif part.kind == "switch":
                    self._bind(self._free(_SINGLES), f"{name} on", entries, (1,))
                elif not several and len(meanings) == part.size:
                    self._add_named(entries, meanings)
                else:
                    self._add_choices(entries, name)

    def action(self, held: Collection[str], last: Array | None = None) -> Array:
        """As a vector. Of bindings that compete, the one with the most keys wins."""
        vector = self._rest.copy() if last is None else np.where(self._sticky, last, self._rest)
        for binding in sorted(self.bindings, key=lambda own: len(own.keys)):
            if all(key in held for key in binding.keys):
                vector[binding.entries] = binding.values
        return vector

    def _add_range(self, entries: slice, name: str, low: float, high: float) -> None:
        ends = [(end, own) for end, own in ((-1, low), (1, high)) if end != self._rest[entries]]
        keys = self._free_pair() if len(ends) == 2 else self._free(_one_sided())
        for key, (end, value) in zip(keys, ends, strict=False):
            self._bind([key], f"{name} = {value:g}", entries, (end,))

    def _add_choices(self, entries: slice, name: str) -> None:
        count = entries.stop - entries.start
        rows = np.eye(count)
        self._rest[entries], self._sticky[entries] = rows[int(count == 3)], count == 2
        arrows = dict(zip((0, count - 1), self._free_pair(), strict=False)) if count <= 3 else {}
        for at in arrows or range(count):
            keys = [arrows[at]] if arrows else self._free(_SINGLES)
            self._bind(keys, f"{name}: choice {at}", entries, rows[at])

    def _add_named(self, entries: slice, meanings: Sequence[str]) -> None:
        rows, names = np.eye(len(meanings)), [str(own).upper() for own in meanings]
        self._rest[entries] = rows[names.index("NOOP") if "NOOP" in names else 0]
        for row, name, meaning in zip(rows, names, meanings, strict=True):
            if re.fullmatch(f"({_WORDS})+", name):
                words = re.findall(_WORDS, name)
                self._bind([_BY_WORD[own] for own in words], " ".join(words).lower(), entries, row)
            elif name != "NOOP":
                self._bind(self._free(_SINGLES), str(meaning), entries, row)

    def _bind(
        self, keys: Sequence[str], label: str, entries: slice, values: Collection[float]
    ) -> None:
        """With no key left, it stays at rest."""
        if keys:
            self._taken.update(keys)
            self.bindings.append(Binding(tuple(keys), label, entries, tuple(values)))

    def _free(self, keys: Iterator[str] | str) -> list[str]:
        return [key for key in keys if key not in self._taken][:1]

    def _free_pair(self) -> str:
        return next((pair for pair in _PAIRS if self._taken.isdisjoint(pair)), "")


def _one_sided() -> Iterator[str]:
    return (key for pair in _PAIRS[1:] for key in reversed(pair))
