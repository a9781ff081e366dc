"""Where a run's networks train: on its workers, or in a process with more threads or a GPU."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import loky

from reverie.core.errors import InputError
from reverie.engines import Engine, EngineOptions
from reverie.engines.local import LocalEngine
from reverie.methods.common.config import RunConfig

_MOST_JOBS = 2  # that a learner has side by side


def uses_gpu(config: RunConfig) -> bool:
    found = config.device != "cpu" and jax.default_backend() == "gpu"
    if config.device == "gpu" and not found:
        raise InputError(
            'device is "gpu", but JAX finds none. It needs its plugin: pip install ".[cuda]"'
        )
    return found


def described(config: RunConfig) -> str:
    threads = f", with {config.threads} threads" if config.threads > 1 else ""
    device = f"GPU ({jax.devices()[0].device_kind})" if uses_gpu(config) else f"CPU{threads}"
    workers = f" Workers use the GPUs {list(config.devices)}." if config.devices else ""
    return f"Networks train on the {device}.{workers}"


@contextlib.contextmanager
def opened(config: RunConfig, workers: Engine) -> Iterator[Engine]:
    """The engine for gradients and dreams. Meanwhile this process leaves any GPU to that."""
    on_gpu = uses_gpu(config)
    settings: Any = jax.config  # whose stub lists no options
    with contextlib.ExitStack() as stack:
        if jax.default_backend() != "cpu":
            stack.callback(settings.update, "jax_default_device", settings.jax_default_device)
            settings.update("jax_default_device", "cpu")
        if on_gpu or config.threads > 1:
            count = 1 if on_gpu else min(max(loky.cpu_count() // config.threads, 1), _MOST_JOBS)
            options = EngineOptions(
                workers=count,
                retries=config.retries,
                devices=(0,) * on_gpu,
                background=config.env.hardware,
                threads=config.threads,
            )
            workers = stack.enter_context(LocalEngine(options))
        yield workers
