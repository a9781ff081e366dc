"""What must stay the same for a run to continue, and for it to continue exactly."""

import contextlib
import importlib.metadata
import logging
import platform
from pathlib import Path
from typing import Any

from reverie.envs import robot_logs, user_code
from reverie.errors import InputError
from reverie.methods import registry
from reverie.methods.run_config import RunConfig
from reverie.presets.reading import code_in
from reverie.settings import flatten

_PACKAGES = ("reverie", "jax", "jaxlib", "numpy", "numba", "optax", "gymnasium")

log = logging.getLogger(__name__)


def describe(config: RunConfig, accelerator: str) -> dict[str, Any]:
    code = {key: user_code.fingerprint(name) for key, name in code_in(config).items()}
    code |= {"data": robot_logs.fingerprint(config.logs)} if config.logs else {}
    return {
        "config": config.model_dump(mode="json"),
        "code": code,
        "platform": {
            "Python": platform.python_version(),
            "CPU": _cpu(),
            "the device for gradients": accelerator,
            "the workers' device": "gpu" if config.devices else "cpu",
            **{name: importlib.metadata.version(name) for name in _PACKAGES},
        },
    }


def _cpu() -> str:
    name = platform.machine()
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
        facts = {
            key.strip(): value
            for key, _, value in (line.partition(":") for line in first.splitlines())
        }
        name += "".join(
            facts.get(key, "") for key in ("model name", "cpu family", "model", "CPU part")
        )
    return name


def require_same_run(before: dict[str, Any], now: dict[str, Any], folder: Path) -> None:
    old, new = _fixed(before), _fixed(now)
    changed = [
        f"  {key} is {old.get(key)!r} in the run, but {new.get(key)!r} now"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]
    if changed:
        raise InputError(
            f"{folder} holds a run that cannot continue with these changes:\n"
            + "\n".join(changed)
            + "\n"
            "Undo them to continue it, choose another --out, or add --fresh to move it aside."
        )
    for name, was in before["platform"].items():
        if now["platform"].get(name) != was:
            log.warning(
                "The run continues, but is not exact: %s was %s and is now %s.",
                name,
                was,
                now["platform"].get(name),
            )


def _fixed(identity: dict[str, Any]) -> dict[str, Any]:
    # Parsed again, so that a key added since the run began has its default.
    config = registry.parse(identity["config"])
    return (
        flatten(config.model_dump(mode="json", exclude=set(config.FREE_ON_RESUME)))
        | identity["code"]
    )
