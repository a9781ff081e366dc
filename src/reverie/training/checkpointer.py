"""A run's progress, and how it is kept on disk."""

import time
from dataclasses import dataclass, field, fields

from reverie.core.arrays import Tree
from reverie.core.errors import InputError
from reverie.methods.common.config import CheckpointSettings
from reverie.runtime import step_count
from reverie.storage import checkpoints, files, kept_agents, versions
from reverie.storage.checkpoints import Latest, Manifest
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
    env_steps: int = 0  # of those iterations and evaluations, the same whatever the stops
    taken_until: int = 0  # on hardware, the last of the run's steps that the state has been given
    latest: Latest | None = None
    seconds: float = 0.0
    iteration_seconds: float = 0.0  # what the last iteration and the last evaluation took
    eval_seconds: float = 0.0
    log_bytes: Lengths = field(default_factory=dict)


_FACTS = [fact.name for fact in fields(Progress) if fact.name not in ("state", "best")]


def to_resume_from(folder: RunFolder) -> Manifest | None:
    """The newest intact manifest, or None for a new run. It never starts a trained run anew."""
    manifest, store = folder.checkpoints.newest_intact(), folder.checkpoints
    if manifest and manifest["iteration"]:
        return manifest
    trained = any(store.iterations()) or kept_agents.iteration_of(folder.agent)
    rows = folder.logs.metrics.exists() and folder.logs.metrics.stat().st_size
    if trained or (not manifest and (rows or store.iterations())):
        loads = ", and its agent still loads" if kept_agents.iteration_of(folder.agent) else ""
        raise InputError(
            f"{folder.path} cannot continue, as every checkpoint from its training is missing or "
            f"damaged. Nothing has been changed{loads}. Restore a checkpoint, choose another "
            "--out, or add --fresh to move it aside."
        )
    return manifest


class Checkpointer:
    def __init__(self, folder: RunFolder, settings: CheckpointSettings, identity: Manifest) -> None:
        self._folder, self._settings, self._identity = folder, settings, identity
        self._saved_iteration: int | None = None
        self._due_at = time.monotonic() + settings.seconds

    def read_state(self, manifest: Manifest) -> Tree:
        folder = self._folder.checkpoints.path(manifest["iteration"])
        return files.unpack(versions.STATE, folder / checkpoints.STATE)

    def restore(self, manifest: Manifest, state: Tree) -> Progress:
        """Cut the folder back to a checkpoint."""
        store, iteration = self._folder.checkpoints, manifest["iteration"]
        has_best = checkpoints.BEST in manifest["files"]
        best = (store.path(iteration) / checkpoints.BEST).read_bytes() if has_best else b""
        facts = {name: manifest[name] for name in _FACTS if name in manifest}
        facts["log_bytes"] = self._folder.logs.restore(manifest["log_bytes"], iteration)
        store.set_aside_after(iteration)
        self._saved_iteration = iteration
        return Progress(state, best, **facts)

    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    def save(self, progress: Progress, agent: bytes, leader: bytes, shards: list[str]) -> None:
        """Save a checkpoint with the present `agent`, and make `leader` the folder's agent."""
        began = time.monotonic()
        self._folder.logs.cut(progress.log_bytes)
        if progress.iteration != self._saved_iteration:
            facts = {name: getattr(progress, name) for name in _FACTS}
            facts |= {"real_steps": step_count.total(), **self._identity, "shards": shards}
            state = files.pack(versions.STATE, progress.state)
            contents = {checkpoints.STATE: state, checkpoints.AGENT: agent}
            contents |= {checkpoints.BEST: progress.best} if progress.best else {}
            self._folder.checkpoints.write(progress.iteration, facts, contents)
            self._saved_iteration = progress.iteration
        files.write_atomically(self._folder.agent, leader)
        self._keep(self._folder.checkpoints.iterations()[-self._settings.keep :], shards)
        ended = time.monotonic()
        pause = (ended - began) * (1 / self._settings.overhead - 1)
        self._due_at = ended + max(self._settings.seconds, pause)

    def _keep(self, iterations: list[int], shards: list[str]) -> None:
        """Remove the other checkpoints, and then the other shards that no checkpoint names."""
        store = self._folder.checkpoints
        store.keep_only(iterations)
        manifests = filter(None, map(store.manifest, iterations))
        self._folder.episodes.keep_only(
            {name for manifest in manifests for name in manifest["shards"]}.union(shards)
        )
