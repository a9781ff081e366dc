"""A run's progress, and how it is kept on disk."""

import time
from dataclasses import dataclass, field, fields

from reverie.arrays import Tree
from reverie.methods.common.config import CheckpointSettings
from reverie.storage import checkpoints, files, versions
from reverie.storage.checkpoints import Manifest
from reverie.storage.logs import Lengths
from reverie.storage.run_folder import RunFolder


@dataclass(frozen=True)
class Progress:
    """A run between two iterations. Each iteration makes a new one, so one is always whole."""

    state: Tree
    best: bytes = b""  # the agent file that did best in an evaluation
    best_score: float | None = None
    best_rating: float | None = None
    best_iteration: int = 0
    evaluated: str = ""  # a digest of the last parameters evaluated, so that none are twice
    evaluations: int = 0
    iteration: int = 0
    env_steps: int = 0
    seconds: float = 0.0
    iteration_seconds: float = 0.0  # what the last iteration and the last evaluation took
    eval_seconds: float = 0.0
    log_bytes: Lengths = field(default_factory=dict)


_FACTS = [fact.name for fact in fields(Progress) if fact.name not in ("state", "best")]


class Checkpointer:
    def __init__(self, folder: RunFolder, settings: CheckpointSettings, identity: Manifest) -> None:
        self._folder, self._settings, self._identity = folder, settings, identity
        self._saved_iteration: int | None = None
        self._due_at = time.monotonic() + settings.seconds

    def restore(self, manifest: Manifest) -> Progress:
        """Read a checkpoint, and cut the folder back to it."""
        store, iteration = self._folder.checkpoints, manifest["iteration"]
        state = files.unpack(versions.STATE, store.path(iteration) / checkpoints.STATE)
        has_best = checkpoints.BEST in manifest["files"]
        best = (store.path(iteration) / checkpoints.BEST).read_bytes() if has_best else b""
        self._folder.logs.restore(manifest["log_bytes"], iteration)
        self._keep([kept for kept in store.iterations() if kept <= iteration])
        self._saved_iteration = iteration
        return Progress(
            state, best, **{name: manifest[name] for name in _FACTS if name in manifest}
        )

    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    def save(self, progress: Progress, agent: bytes, shards: list[str]) -> None:
        began = time.monotonic()
        self._folder.logs.cut(progress.log_bytes)
        files.write_atomically(self._folder.agent, progress.best or agent)
        if progress.iteration != self._saved_iteration:
            facts = {name: getattr(progress, name) for name in _FACTS}
            contents = {
                checkpoints.STATE: files.pack(versions.STATE, progress.state),
                checkpoints.AGENT: agent,
            } | ({checkpoints.BEST: progress.best} if progress.best else {})
            self._folder.checkpoints.write(
                progress.iteration, {**facts, **self._identity, "shards": shards}, contents
            )
            self._saved_iteration = progress.iteration
        self._keep(self._folder.checkpoints.iterations()[-self._settings.keep :])
        ended = time.monotonic()
        pause = (ended - began) * (1 / self._settings.overhead - 1)
        self._due_at = ended + max(self._settings.seconds, pause)

    def _keep(self, iterations: list[int]) -> None:
        """Remove the other checkpoints, and then the shards that no checkpoint names."""
        store = self._folder.checkpoints
        store.keep_only(iterations)
        manifests = filter(None, map(store.manifest, iterations))
        self._folder.episodes.keep_only(
            {name for manifest in manifests for name in manifest["shards"]}
        )
