"""Workers on a Ray cluster, one for each of its CPUs, as nodes come and go."""

import functools
import logging
import math
import os
import re
import signal
import socket
import threading
import time
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from typing import Any

import loky

from reverie.core.errors import InputError
from reverie.engines import EngineOptions
from reverie.engines.pool import TICK, NodeLost, Pool, Worker
from reverie.engines.process import SECONDS_TO_CLOSE, HostedProcess, without_steps
from reverie.engines.worker import JobRequest, Outcome
from reverie.runtime import imports

_SECONDS_BETWEEN_COUNTS, _SECONDS_BEFORE_WARNING = 1, 30
_SECONDS_TO_CONNECT = 10
_MOST_FALSE_STARTS = 5
_SHARED_BLOBS = 64  # the newest ones stay in Ray's store, from which each node fetches them once
_STORE_BYTES = 2**28  # of a private Ray

log = logging.getLogger(__name__)


class _Host:
    """The actor. Jobs run in a process of its own, so that they run just as they do locally."""

    def __init__(self) -> None:
        self._process = HostedProcess()

    def ready(self) -> None:
        pass

    def run(self, request: JobRequest, digests: list[bytes], *blobs: bytes) -> tuple[Outcome, int]:
        if request.device is not None:  # Ray shows an actor only the card that it has a share of
            request = request._replace(device=0)
        request.message.blobs.update(zip(digests, blobs, strict=True))
        return self._process.with_steps(self._process.collect(self._process.submit(request)))

    def retire(self) -> None:
        self._process.retire()


class _Actor:
    def __init__(self, ray: Any, host: Any, put: Any) -> None:
        self._ray, self._put = ray, put
        self.handle = host.remote()
        self.started: Future[None] = self.handle.ready.remote().future()
        self.killed = False

    def submit(self, request: JobRequest) -> Future[Any]:
        blobs, self._tally = request.message.blobs, request.tally
        bare = request._replace(message=request.message._replace(blobs={}))
        return self.handle.run.remote(bare, list(blobs), *map(self._put, blobs.values())).future()

    def collect(self, job: Future[Any]) -> Outcome:
        if error := job.exception():
            return NodeLost(f"Ray lost its worker ({type(error).__name__}).\n{error}")
        return without_steps(job.result(), self._tally)

    def kill(self) -> None:
        self.killed = True
        self._ray.kill(self.handle)


class RayEngine(Pool):
    """A pool on this process's Ray if it has one, else on `RAY_ADDRESS`, else on a private Ray."""

    def __init__(self, options: EngineOptions) -> None:
        super().__init__(options)
        self._ray, self._owned = _connect(options.workers)
        self._host = self._ray.remote(num_cpus=1, num_gpus=self._gpu_share())(_Host)
        self._put = functools.lru_cache(_SHARED_BLOBS)(self._ray.put)
        self._actors: dict[Worker, _Actor] = {}
        self._wanted, self._counted_at, self._false_starts = 0, -1e9, 0
        self._warn_at = time.monotonic() + _SECONDS_BEFORE_WARNING

    def _gpu_share(self) -> float:
        if not self._options.devices:
            return 0
        resources = self._ray.cluster_resources()
        if not (cards := resources.get("GPU")):
            if self._owned:
                self._ray.shutdown()
            raise InputError("devices is set, but the Ray cluster has no GPU.")
        workers = self._options.workers or resources.get("CPU", 1)
        return 1 / math.ceil(workers / cards)

    def __exit__(self, *_: object) -> None:
        closing = [self._actors[worker].handle.retire.remote() for worker in self._started()]
        self._ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE + 1)
        for actor in self._actors.values():
            actor.kill()
        self._put.cache_clear()
        if self._owned:
            self._ray.shutdown()

    @property
    def workers(self) -> int:
        self._available()
        return max(self._wanted, 1)

    def _available(self) -> list[Worker]:
        """An actor that was lost is asked for again, and starts wherever Ray finds a CPU."""
        now = time.monotonic()
        if now - self._counted_at >= _SECONDS_BETWEEN_COUNTS:
            self._wanted = self._options.workers or int(self._ray.cluster_resources().get("CPU", 0))
            self._counted_at = now
        for worker, actor in list(self._actors.items()):
            error = actor.started.done() and actor.started.exception()
            if actor.killed or error:
                del self._actors[worker]
                self._false_starts = self._false_starts + 1 if error else 0
            if error and self._false_starts > _MOST_FALSE_STARTS * max(self._wanted, 1):
                raise InputError(f"Ray cannot start a worker. Is Reverie on every node?\n{error}")
        if len(self._actors) < self._wanted:
            for number in set(range(self._wanted)) - {worker.number for worker in self._actors}:
                actor = _Actor(self._ray, self._host, self._put)
                self._actors[Worker(actor, number)] = actor
        if workers := self._started():
            self._warn_at = now + _SECONDS_BEFORE_WARNING
        elif now >= self._warn_at:
            log.warning("Waiting for a free CPU in the Ray cluster.")
            self._warn_at = float("inf")
        return workers

    def _started(self) -> list[Worker]:
        return [
            worker
            for worker, actor in self._actors.items()
            if actor.started.done() and not actor.started.exception() and not actor.killed
        ]

    def _wait(self, jobs: Collection[Future[Any]]) -> Iterable[Future[Any]]:
        if not jobs:
            time.sleep(TICK)
        return super()._wait(jobs)


def _require_listener(address: str) -> None:
    """Fail early, as Ray itself would go on trying for many minutes, deaf to signals."""
    if parts := re.fullmatch(r"(?:ray://)?\[?([^/]+?)\]?:([0-9]{1,5})", address):
        try:
            socket.create_connection((parts[1], int(parts[2])), _SECONDS_TO_CONNECT).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise InputError(
                f"Nothing answers at RAY_ADDRESS={address} ({error}). Start the cluster, or unset "
                "RAY_ADDRESS for a private Ray."
            ) from None


def _connect(workers: int | None) -> tuple[Any, bool]:
    """The module, and whether it is ours to shut down."""
    address = os.environ.get("RAY_ADDRESS")
    # Ray reads these on import. They keep it on loopback, and from reporting its use to anyone.
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # Under `uv run`, Ray would send the current folder to each worker, and start it through uv.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    if not address:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        os.environ.setdefault("RAY_worker_niceness", "0")
    ray = imports.require("ray", ".[ray]", "--engine ray")
    if ray.is_initialized():
        return ray, False
    _require_listener(address or "")
    private = {
        "address": "local",
        "num_cpus": workers or loky.cpu_count(),
        "include_dashboard": False,
        "resources": {"TPU": 0},  # else it asks a cloud's metadata address
        "object_store_memory": _STORE_BYTES,
        "_node_ip_address": "127.0.0.1",
    }
    ours = signal.getsignal(signal.SIGTERM)  # Ray's own handler would exit without saving
    try:
        ray.init(**({"address": address} if address else private), logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"Cannot use Ray at {address or 'this machine'}: {error}") from None
    finally:
        if ours is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, ours)
    return ray, True
