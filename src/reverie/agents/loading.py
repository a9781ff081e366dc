"""`reverie.load`: opening a saved agent, with the few things that may be changed after training."""

import functools
import json
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from reverie.agents import agent_file, validation, withheld
from reverie.agents.agent import Agent, PoolingAgent
from reverie.agents.agent_file import SavedAgent
from reverie.agents.controller import Act, Controller, controller_of
from reverie.agents.match_policy import played_by
from reverie.agents.planning_agent import PlanningAgent
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import Adaptive, Configurable, HasUserNetwork, Overrides, StepFunction
from reverie.core import user_code
from reverie.core.errors import InputError
from reverie.core.settings import Settings, Values, flatten, nest, validate
from reverie.core.user_code import is_controller
from reverie.envs.factory import merged
from reverie.envs.settings import EnvSettings
from reverie.nets.user_network import UserNetwork
from reverie.spaces.action_limits import LimitSettings
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import HasSpaces, Preprocessor

log = logging.getLogger(__name__)


class _LimitsOnly(Settings):
    limits: LimitSettings


def load(
    agent: str | os.PathLike[str],
    *,
    deterministic: bool | None = None,
    reward: StepFunction | None = None,
    constraint: StepFunction | None = None,
    settings: Values | None = None,
) -> Agent:
    """Load a run's best agent, `DIR@last`, `DIR@ITERATION`, an agent file or `zoo:NAME`.

    It acts as it did when it was scored, unless `deterministic` says otherwise. Loading runs no
    code from the file, and imports nothing that the file names. If the agent has a network of your
    own, name it again: `settings={"network.file": "my_network.py"}`. Any agent takes `limits.*`.

    An agent from `mpc`, `tdmpc` or `famle` is a `PlanningAgent`. It also takes a `reward` function,
    a `constraint` function, and `settings` with the keys of the tables `planner`, `reward`,
    `constraint` and `adapt`.
    """
    if is_controller(agent):
        raise InputError(f"{agent} is a controller, which needs no loading. Import it.")
    saved = open_agent(agent, Overrides(flatten(settings), reward, constraint=constraint))
    if deterministic is not None:
        policy = saved.bundle.policy.with_determinism(deterministic)
        if not deterministic and policy == policy.with_determinism(True):
            log.warning("deterministic=False has no effect, as this agent has nothing to sample.")
        saved = replace(saved, bundle=replace(saved.bundle, policy=policy))
    if pools_frames(saved):
        return PoolingAgent(saved.bundle, saved.episodes)
    return as_agent(saved)


def pools_frames(saved: SavedAgent) -> bool:
    """Whether it has to pool Atari's frames itself, outside the environments that Reverie makes."""
    env = saved.env
    is_atari = re.search("ALE/|^ale_py:|NoFrameskip", env.id or "")
    if not (env.pool_frames and is_atari and saved.bundle.preprocessor.observations.channels):
        return False
    if (skip := env.kwargs.get("frameskip", 1 if "NoFrameskip" in str(env.id) else 4)) != 1:
        log.warning(
            "This agent sees the maximum of the emulator's last two frames, and %s gives only the "
            "last. In your own loop, make it with frameskip=1, inside "
            "gymnasium.wrappers.MaxAndSkipObservation(env, %s).",
            env.id,
            skip,
        )
    return skip == 1


def as_agent(saved: SavedAgent, noise: float = 0) -> Agent:
    plans = isinstance(saved.bundle.policy, Adaptive)
    agent = PlanningAgent(saved) if plans else Agent(saved.bundle, saved.episodes)
    agent._noise = noise
    return agent


def around(controller: Controller, env: HasSpaces) -> SavedAgent:
    """The controller as an agent with these spaces."""
    spaces = env.observation_space, env.action_space
    fit = Preprocessor(*spaces, ObservationSettings(size=(8, 8)), 1, env.team)
    return SavedAgent(played_by(controller, fit), EnvSettings(), 0, "controller")


def as_bundle(agent: object, like: Preprocessor) -> PolicyBundle:
    """Any AGENT, with its own action repeat, in the environment that `like` fits."""
    if is_controller(agent):
        return around(controller_of(agent), like.spaces).bundle
    bundle = open_agent(os.fspath(cast(str, agent))).bundle
    bundle.preprocessor.fitted_to("the environment", like.spaces, str(agent))
    return bundle


def as_controller(agent: object, preprocessor: Preprocessor, noise: float = 0) -> Controller:
    """Any AGENT, to be asked once for each decision, on the raw observations."""
    if is_controller(agent):
        return replace(controller_of(agent), noise=noise)
    bundle = replace(open_agent(os.fspath(cast(str, agent))).bundle, model=None)
    fitted = bundle.preprocessor.fitted_to("the environment", preprocessor.spaces, str(agent))
    fitted.action_repeat = max(round(fitted.action_repeat / preprocessor.action_repeat), 1)
    bundle = replace(bundle, preprocessor=fitted)
    return Controller(str(agent), functools.partial(_begin, bundle), noise=noise, compiled=bundle)


def _begin(bundle: PolicyBundle, seed: int, _: bool) -> Act:
    (agent := Agent(bundle)).reset(seed)
    return agent.act


def open_agent(name: str | os.PathLike[str], overrides: Overrides | None = None) -> SavedAgent:
    return configured(agent_file.read(agent_file.locate(name)), overrides or Overrides({}))


def configured(saved: SavedAgent, overrides: Overrides) -> SavedAgent:
    bundle, policy = saved.bundle, saved.bundle.policy
    if isinstance(policy, HasUserNetwork) and policy.user_network:
        network = _named_again(policy.user_network, overrides, saved.withheld)
        bundle = replace(bundle, policy=policy.with_user_network(network))
        with agent_file.damage_reported("This"):
            validation.check_shapes(bundle)
        used = network_settings(overrides.settings, saved.withheld)
        others = {key: value for key, value in overrides.settings.items() if key not in used}
        overrides = overrides._replace(settings=others)
    if isinstance(bundle.policy, Configurable):
        return replace(saved, bundle=bundle.policy.configured(bundle, overrides))
    limits = {key: value for key, value in overrides.settings.items() if key.startswith("limits.")}
    others = {key: value for key, value in overrides.settings.items() if key not in limits}
    overrides._replace(settings=others).refuse()
    before = flatten(bundle.preprocessor.limits.model_dump(), "limits.")
    limited = bundle.preprocessor.with_limits(validate(_LimitsOnly, nest(before | limits)).limits)
    return replace(saved, bundle=replace(bundle, preprocessor=limited))


def network_settings(settings: Values, names: Sequence[str]) -> dict[str, object]:
    """The settings that give the user's network: its file, and the keywords with these names."""
    keywords = (f"{name}." for name in names if name.startswith(withheld.NETWORK))
    prefixes = ("network.file.", *keywords)
    return {key: value for key, value in settings.items() if f"{key}.".startswith(prefixes)}


def _named_again(stored: UserNetwork, overrides: Overrides, names: Sequence[str]) -> UserNetwork:
    lacking = withheld.lacking(names, withheld.NETWORK, overrides.settings)
    if not (file := overrides.settings.get("network.file")):
        raise InputError(
            "This agent's network is code that the file only names. If you trust that code, "
            f"name it yourself:\n  {overrides.how_to_name({'network.file': stored.file} | lacking)}"
        )
    if lacking:
        raise InputError(
            "This agent's file lacks keywords of its network that could be secrets. Give their "
            f"values:\n  {overrides.how_to_name({'network.file': str(file)} | lacking)}"
        )
    given = nest(network_settings(overrides.settings, names))["network"].get("kwargs", {})
    kwargs = json.dumps(merged(json.loads(stored.kwargs), given), sort_keys=True)
    file = user_code.anchored(str(file), Path.cwd())
    network = UserNetwork.from_file(file, kwargs, stored.image, stored.vector)
    if (network.shapes, network.features) != (stored.shapes, stored.features):
        raise InputError(
            f"This agent has weights of the shapes {list(stored.shapes)} and {stored.features} "
            f"features, but {file} gives {list(network.shapes)} and {network.features}. Name the "
            "file that it was trained with."
        )
    if network.fingerprint != stored.fingerprint:
        log.warning("%s has changed since this agent was trained, so it may act differently.", file)
    return network
