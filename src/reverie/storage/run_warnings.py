"""A run's warnings, kept for its report."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter

from reverie.storage import files

_BY_TOPIC = TypeAdapter(dict[str, list[str]])


class RunWarnings:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> list[str]:
        return [text for texts in self._by_topic().values() for text in texts]

    def replace(self, topic: str, texts: Sequence[str]) -> None:
        """Put these warnings in the place of the earlier ones on their topic."""
        before = self._by_topic()
        now = {name: kept for name, kept in (before | {topic: list(texts)}).items() if kept}
        if now != before:
            self._path.parent.mkdir(exist_ok=True)
            files.write_atomically(self._path, json.dumps(now, indent=1, sort_keys=True).encode())

    def _by_topic(self) -> dict[str, list[str]]:
        try:
            return _BY_TOPIC.validate_python(json.loads(self._path.read_bytes()))
        except (OSError, *files.MALFORMED):
            return {}
