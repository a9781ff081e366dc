"""A run's config and warnings as a page may show them: with nothing that could be a secret."""

from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

import tomlkit

from reverie.envs import keywords

_TABLES = "kwargs", "train_kwargs", "stand_in_kwargs"
_MARK = "(withheld)"
_SHORTEST = 8  # a shorter value is taken out of sentences only if it looks secret


class Withholder:
    """All the runs of a page share one, so that withheld values still tell runs apart."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str, str], list[object]] = {}
        self._hidden: dict[str, str] = {}

    def config(self, text: str, folder: str) -> str:
        """A value that a sweep has put in the name of the run's folder is shown anyway."""
        document = tomlkit.parse(text)
        if isinstance(data := document.get("data"), str):
            document["data"] = self._hidden[data] = self._numbered("data", data, Path(data).name)
        self._visit(document, "", folder.split(","))
        if isinstance(notes := document.get("notes"), str):
            document["notes"] = self.text(notes)
        return tomlkit.dumps(document)

    def text(self, text: str) -> str:
        """The text without the values that have been withheld, or the credentials of any URL."""
        for value in sorted(self._hidden, key=len, reverse=True):
            text = text.replace(value, self._hidden[value])
        return keywords.CREDENTIALS.sub(_MARK, text)

    def _visit(self, node: object, place: str, shown: list[str]) -> None:
        if isinstance(node, list):
            for row in node:
                self._visit(row, place, shown)
        elif isinstance(node, MutableMapping):
            for name, inner in node.items():
                if name in _TABLES and isinstance(inner, MutableMapping):
                    self._withhold(inner, f"{place}{name}.", shown)
                else:
                    self._visit(inner, f"{place}{name}.", shown)

    def _withhold(self, table: Any, place: str, shown: list[str]) -> None:
        def is_shown(key: str, value: object) -> bool:
            if keywords.looks_secret(key, value):
                return False
            is_network = place == "network.kwargs."
            return (
                is_network or f"{place}{key}={value}" in shown or keywords.is_harmless(key, value)
            )

        for key in keywords.split_keywords(table.unwrap(), is_shown)[1]:
            holder, names = table, [key] if key in table else key.split(".")
            for name in names[:-1]:
                holder = holder[name]
            value = holder.unwrap()[names[-1]]
            self._hidden |= {
                part: _MARK
                for part in keywords.texts_in(value)
                if len(part) >= _SHORTEST or (part and keywords.looks_secret(key, part))
            }
            holder[names[-1]] = self._numbered(place + key, value, _MARK)

    def _numbered(self, key: str, value: object, label: str) -> str:
        values = self._seen.setdefault((key, label), [])
        if value not in values:
            values.append(value)
        return f"{label} {number + 1}" if (number := values.index(value)) else label
