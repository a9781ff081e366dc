"""From the keys that are held to an action, for any action space."""

import itertools
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from reverie.core.arrays import Array
from reverie.envs.registration import ActionName
from reverie.play.facts import numbered
from reverie.spaces.actions import ActionCodec

# Less, then more. The letters B, N, P, R and T work the page itself.
_PAIRS = ["←→", "↓↑", "AD", "SW", "JL", "KI", "QE", "UO", "ZC", "FH", "XV", "GY"]
_ONE_SIDED = "".join(pair[::-1] for pair in _PAIRS[1:])
_SINGLES = "1234567890ACDEFGHIJKLMOQSUVWXYZ"
_BY_WORD = {"UP": "↑", "DOWN": "↓", "LEFT": "←", "RIGHT": "→", "FIRE": "Space"}
_WORDS = "|".join(_BY_WORD)
_AT_REST = 0.01


class Binding(NamedTuple):
    keys: tuple[str, ...]  # held together
    label: str
    entries: slice  # of the action vector
    values: tuple[float, ...]


class Controls:
    """`names` are those of a `Discrete` space's choices, as Atari's are, or else of each entry."""

    def __init__(self, codec: ActionCodec, names: Sequence[ActionName] = ()) -> None:
        self.bindings, self._taken = list[Binding](), set[str]()
        self._describers: list[Callable[[Array], str]] = []
        low, high = np.array(codec.bounds)
        zero = (-(low + high) / np.maximum(high - low, 1e-30)).clip(-1, 1)
        self._rest = np.where(codec.layout.continuous(), zero, 0).astype(np.float32)
        self._sticky = np.zeros(codec.layout.size, bool)  # two choices, of which neither is a rest
        if codec.layout.groups == (codec.layout.size,) == (len(names),):
            self._add_named(list(map(str, names)))
            return
        controls = [
            (part.kind, slice(*ends))
            for place, part in codec.layout.split()
            for ends in itertools.pairwise(
                itertools.accumulate(part.groups or [1] * part.size, initial=place.start)
            )
        ]
        if len(names) != len(controls):
            names = numbered("action", len(controls))
        for (kind, entries), name in zip(controls, names, strict=True):
            if kind == "range":
                self._add_range(entries, name, low[entries.start], high[entries.start])
            elif kind == "switch":
                self._add_switch(entries, f"{name} on")
            else:
                self._add_choices(entries, str(name))

    def describe(self, vector: Array) -> str:
        """The action, in the words of the keys."""
        return ", ".join(filter(None, (say(vector) for say in self._describers))) or "do nothing"

    def action(self, held: Collection[str], last: Array | None = None) -> Array:
        """The action vector. Of bindings that compete, the one with the most keys wins."""
        vector = self._rest.copy() if last is None else np.where(self._sticky, last, self._rest)
        for binding in sorted(self.bindings, key=lambda binding: len(binding.keys)):
            if all(key in held for key in binding.keys):
                vector[binding.entries] = binding.values
        return vector

    def _add_switch(self, entries: slice, label: str) -> None:
        self._bind(self._free(_SINGLES), label, entries, (1,))
        self._describers.append(lambda vector: label if vector[entries.start] > 0.5 else "")

    def _add_range(self, entries: slice, name: ActionName, low: float, high: float) -> None:
        rest = self._rest[entries.start]
        ends = [end for end in (-1, 1) if end != rest]

        def label(entry: float) -> str:
            value = low + (entry + 1) / 2 * (high - low)
            if isinstance(name, str):
                return name if ends == [1] and entry == 1 else f"{name} = {value:.3g}"
            side = name[int(entry > rest)]
            return f"{side} {abs(value):.2g}" if abs(entry) < 1 else side

        def describe(vector: Array) -> str:
            entry = vector[entries.start]
            return "" if abs(entry - rest) < _AT_REST and low <= 0 <= high else label(entry)

        keys = self._free_pair() if len(ends) == 2 else self._free(_ONE_SIDED)
        for key, end in zip(keys, ends, strict=False):
            self._bind([key], label(end), entries, (end,))
        self._describers.append(describe)

    def _add_choices(self, entries: slice, name: str) -> None:
        count = entries.stop - entries.start
        rows, labels = np.eye(count), [f"{name}: choice {at}" for at in range(count)]
        self._rest[entries], self._sticky[entries] = rows[int(count == 3)], count == 2
        arrows = dict(zip((0, count - 1), self._free_pair(), strict=False)) if count <= 3 else {}
        for at in arrows or range(count):
            keys = [arrows[at]] if arrows else self._free(_SINGLES)
            self._bind(keys, labels[at], entries, rows[at])
        self._describers.append(lambda vector: labels[vector[entries].argmax()])

    def _add_named(self, names: Sequence[str]) -> None:
        rows, capitals, labels = np.eye(len(names)), [name.upper() for name in names], []
        rest = capitals.index("NOOP") if "NOOP" in capitals else None
        self._rest[:], self._sticky[:] = rows[rest or 0], rest is None and len(names) == 2
        for row, capital, name in zip(rows, capitals, names, strict=True):
            if re.fullmatch(f"({_WORDS})+", capital):
                words = re.findall(_WORDS, capital)
                keys, label = [_BY_WORD[word] for word in words], " ".join(words).lower()
            else:
                keys, label = ([], "") if capital == "NOOP" else (self._free(_SINGLES), name)
            self._bind(keys, label, slice(None), row)
            labels.append(label)
        self._describers.append(lambda vector: labels[vector.argmax()])

    def _bind(
        self, keys: Sequence[str], label: str, entries: slice, values: Collection[float]
    ) -> None:
        """A control for which no key is left stays at rest."""
        if keys:
            self._taken.update(keys)
            self.bindings.append(Binding(tuple(keys), label, entries, tuple(values)))

    def _free(self, keys: str) -> list[str]:
        return [key for key in keys if key not in self._taken][:1]

    def _free_pair(self) -> str:
        return next((pair for pair in _PAIRS if self._taken.isdisjoint(pair)), "")
