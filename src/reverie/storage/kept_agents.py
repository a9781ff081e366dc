"""The agent with which a run ended, each time that it did. None is ever removed."""

from pathlib import Path

from reverie.core.errors import InputError
from reverie.storage import files, versions


def iteration_of(path: Path) -> int | None:
    """An agent file's iteration, or None if the file is missing or damaged."""
    try:
        found = files.unpack(versions.AGENT, path, ["iteration"], verify=True)["iteration"]
    except InputError:
        return None
    return found if type(found) is int else None


class KeptAgents:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def path(self, iteration: int) -> Path:
        return self._folder / f"{iteration:06d}.safetensors"

    def iterations(self) -> list[int]:
        paths = self._folder.glob("*.safetensors")
        return sorted(int(path.stem) for path in paths if path.stem.isdecimal())

    def newest_intact(self) -> Path | None:
        paths = map(self.path, reversed(self.iterations()))
        return next((path for path in paths if iteration_of(path) is not None), None)

    def keep(self, iteration: int, agent: bytes) -> None:
        path = self.path(iteration)
        if path.exists():
            if path.read_bytes() == agent:
                return
            files.move_aside(path)
        self._folder.mkdir(exist_ok=True)
        files.write_atomically(path, agent)
