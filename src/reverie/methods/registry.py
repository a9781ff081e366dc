"""The methods, by the name that a config's `method` key gives."""

import pkgutil
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from reverie.errors import InputError, suggestion
from reverie.methods.neuroevolution.config import DIPConfig, ESConfig
from reverie.methods.planning.config import FAMLEConfig, MPCConfig
from reverie.methods.ppo.config import PBTConfig, PPOConfig
from reverie.methods.run_config import RunConfig
from reverie.methods.world_models.config import DreamConfig, WorldModelConfig
from reverie.settings import validate

if TYPE_CHECKING:
    from reverie.methods.method import Method, Workshop

# A method itself is imported late, so that checking a config does not wait for JAX.
METHODS: dict[str, tuple[type[RunConfig], str]] = {
    "world-model": (WorldModelConfig, "reverie.methods.world_models.method:WorldModels"),
    "dream": (DreamConfig, "reverie.methods.world_models.method:Dream"),
    "es": (ESConfig, "reverie.methods.neuroevolution.es:EvolutionStrategy"),
    "dip": (DIPConfig, "reverie.methods.neuroevolution.dip:InnovationProtection"),
    "mpc": (MPCConfig, "reverie.methods.planning.mpc:MPC"),
    "famle": (FAMLEConfig, "reverie.methods.planning.famle:FAMLE"),
    "ppo": (PPOConfig, "reverie.methods.ppo.methods:PPO"),
    "pbt": (PBTConfig, "reverie.methods.ppo.methods:PBT"),
}


def parse(values: Mapping[str, Any]) -> RunConfig:
    name = values.get("method")
    if name is None:
        raise InputError('The config names no method. Add a line such as extends = "world-model".')
    name = name.lower() if isinstance(name, str) else name
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"There is no method {name!r}. {suggestion(str(name), METHODS)}")
    return validate(METHODS[name][0], {**values, "method": name})


def build(config: RunConfig, workshop: "Workshop") -> "Method":
    return pkgutil.resolve_name(METHODS[config.method][1])(config, workshop)
