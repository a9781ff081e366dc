"""What must stay the same for a run to continue, and for it to continue exactly."""

import importlib.metadata
import platform
from pathlib import Path

import gymnasium

from reverie.core import user_code
from reverie.core.errors import InputError
from reverie.core.settings import flatten
from reverie.data.logs import sources
from reverie.envs import callables
from reverie.envs.factory import CALLABLE, without_digest
from reverie.methods.common.config import RunConfig, parse_config
from reverie.presets.reading import code_in
from reverie.runtime.compile_cache import processor
from reverie.storage.checkpoints import Manifest

_PACKAGES = ("reverie", "jax", "jaxlib", "numpy", "numba", "optax", "gymnasium")
_REGISTERED = "the registration of env.id"  # a script may register one id as several tasks


def describe(config: RunConfig) -> Manifest:
    code = {key: user_code.fingerprint(name) for key, name in code_in(config).items()}
    code |= {"data": sources.fingerprint(config.logs.place)} if config.logs else {}
    if spec := gymnasium.registry.get(config.env.id or ""):
        maker = spec.entry_point if callable(spec.entry_point) else None
        code[_REGISTERED] = callables.digest((maker, spec.kwargs, spec.max_episode_steps))
    return {"config": config.model_dump(mode="json"), "code": code}


def platform_of(config: RunConfig, accelerator: str) -> dict[str, str]:
    return {
        "Python": platform.python_version(),
        "CPU": f"{platform.machine()} {processor()[0]}",
        "the device for gradients": accelerator,
        "the workers' device": "gpu" if config.devices else "cpu",
        **{name: importlib.metadata.version(name) for name in _PACKAGES},
    }


def require_same_run(before: Manifest, now: Manifest, folder: Path) -> None:
    old, new = _fixed(before), _fixed(now)
    if old.get("env.id") == without_digest(str(new.get("env.id"))):  # it was stored by name alone
        old["env.id"] = new["env.id"]
    if _REGISTERED not in old.keys() & new.keys():
        old[_REGISTERED] = new[_REGISTERED] = None
    changed = [
        f"  {key} is {old.get(key)!r} in the run, but {new.get(key)!r} now"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
    ]
    if old.get("env.id") != new.get("env.id") and str(old.get("env.id")).startswith(CALLABLE):
        changed.append("  A callable is known by its code, and by the values that it uses.")
    if changed:
        heading = f"{folder} holds a run that cannot continue with these changes:"
        remedy = "Undo them to continue it, choose another --out, or add --fresh to move it aside."
        raise InputError("\n".join([heading, *changed, remedy]))


def inexact(before: Manifest, now: Manifest) -> list[str]:
    """A warning for each thing that may change the numbers from here on."""
    return [
        f"The run continues, but is not exact: {name} was {was} and is now {now['platform'][name]}."
        for name, was in before["platform"].items()
        if now["platform"].get(name, was) != was
    ]


def _fixed(identity: Manifest) -> dict[str, object]:
    # Parsed again, so that a key added since the run began has its default.
    config = parse_config(identity["config"])
    fixed = config.model_dump(mode="json", exclude=set(config.FREE_ON_RESUME))
    return flatten(fixed) | identity["code"]
