"""Which settings of a run have no effect, given the others and the task.

A key that some runs do not read needs a line here. A line may name keys that a method lacks.
"""

import collections
import functools
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from reverie.core.settings import Unused, asks_for_nothing, flatten, nest, require_effect
from reverie.envs.goals import observes_goals
from reverie.envs.probe.game_rules import Rules
from reverie.methods.common.config import RunConfig, SizedConfig, parse_config
from reverie.methods.planning.unused_settings import of_planner
from reverie.presets import reading
from reverie.spaces.preprocessor import Preprocessor

Flat = Mapping[str, Any]

_ADAM = "learning_rate rate_decay rate_floor beta1 beta2"
_OWN_STEPS = "step_rate step_change"
_BY_STRATEGY = {
    **dict.fromkeys(["cma", "sep-cma"], f"step_decay step_floor {_OWN_STEPS} {_ADAM} keep_parents"),
    "pepg": "parent_share keep_parents",
    "open-es": f"parent_share {_OWN_STEPS} keep_parents",
    "simple-es": f"{_ADAM} keep_parents",
    "simple-ga": f"{_OWN_STEPS} {_ADAM}",
}
_LAYERS = "network.hidden policy.hidden"
_PATCHES = "network.patches network.channels policy.patches policy.channels"
_VISION_SIZES = "iterations steps replicas batch_size latents patches channels hidden"


def given_keys(config: RunConfig, asked: reading.Source) -> frozenset[str]:
    """The keys with which the user asks for something other than what the preset has anyway.

    A file that extends no preset may be a printed copy of any.
    """
    values, name = _flat(config), config.method if asked.preset == reading.AUTO else asked.preset
    usual = _presets(config.method, name)
    asking = (key for key in asked.given & values.keys() if not asks_for_nothing(values[key]))
    return frozenset(key for key in asking if values[key] not in (row.get(key) for row in usual))


@functools.cache
def _presets(method: str, only: str | None) -> list[Flat]:
    names = [only] if only in reading.PRESETS else reading.PRESETS
    sources = [reading.read(name, Path()).values for name in names]
    matching = [values for values in sources if values.get("method") == method]
    return [_flat(parse_config(nest(values))) for values in matching or [{"method": method}]]


def check(config: RunConfig, given: Collection[str]) -> None:
    """Refuse the given keys that the config alone shows to have no effect."""
    cases = list(in_config(config))
    harmless = {key for key in given for case in cases if case.harmless and case.covers(key)}
    require_effect({*given} - harmless, cases)


def check_for_task(
    config: RunConfig, given: Collection[str], preprocessor: Preprocessor, rules: Rules
) -> None:
    require_effect(given, [*in_config(config), *_in_task(_flat(config), preprocessor, rules)])


def _flat(config: RunConfig) -> Flat:
    return collections.defaultdict(lambda: None, flatten(config.model_dump(mode="json")))


def _within(table: str, keys: str) -> str:
    return " ".join(f"{table}.{key}" for key in keys.split())


def _needs(values: Flat, keys: str, other: str, off: str, **more: Any) -> Unused:
    """Keys that have no effect while another is off. `off` is the word for that, such as "0"."""
    return Unused(keys, not values[other], f"{other} is {off}", **more)


def _replaced(values: Flat, keys: str, other: str, how: str = "is set") -> Unused:
    """Keys that have no effect once another is set."""
    return Unused(keys, bool(values[other]), f"{other} {how}")


def in_config(config: RunConfig) -> Iterator[Unused]:
    values = _flat(config)
    for rules in _of_any_run, _of_evolution, _of_world_models, _of_ppo, _of_planners:
        yield from rules(values)
    if isinstance(config, SizedConfig) and config.size != "small":
        scaled = _flat(
            parse_config(nest({"method": config.method} | dict(config.scaled(config.size))))
        )
        is_named = all(values[key] != scaled[key] for key in config.SIZES)
        yield Unused("size", is_named, "every key that it scales has been given another value")


def _of_any_run(values: Flat) -> Iterator[Unused]:
    alone = not values["env.id"]
    played = "eval.episodes eval.steps report.episodes report.seconds report.video"
    yield Unused("hindsight", alone, "it needs the compute_reward of an environment")
    yield Unused("env", alone, "no environment is named")
    yield Unused(played, alone, "nothing is played", harmless=True)
    yield Unused("report.baseline start.agent", alone, "nothing is played")
    yield Unused("report.estimate", not alone, "the run has an environment", harmless=True)
    yield _needs(values, "env.faults.quaternion", "env.faults.yaw", "0")
    hardware, why = bool(values["env.hardware"]), "hardware has one copy, in the caller's process"
    yield Unused("timeout curriculum ppo.overlap", hardware, why)
    yield Unused("job_size", hardware, why, harmless=True)
    for key in "collect.envs", "ppo.envs":
        yield Unused(key, hardware and values[key] != 1, why)
    played = "report.episodes report.seconds report.video"
    yield Unused(played, hardware, "the report of hardware plays nothing", harmless=True)
    why = "the report of hardware plays nothing. Use reverie eval with --baseline"
    yield Unused("report.baseline", hardware, why)
    yield _needs(values, "start.noise start.warm_up", "start.agent", "not set")
    shown = values["data"] or values["start.agent"]
    yield Unused("demonstrations", not shown, "there is neither data nor start.agent")
    yield Unused("collect.per_fit", not hardware, "the environment is not hardware")
    evolves = values["method"] in ("es", "dip", "ga", "pbt")
    yield Unused("threads", evolves, "a population trains on the workers", harmless=True)
    yield Unused("columns", not values["data"], "data names no logs")
    yield _needs(values, "report", "report.page", "false", but="report.estimate", harmless=True)
    yield Unused("workers", values["engine"] == "mpi", "MPI has one for each rank", harmless=True)
    yield Unused("eval.every", values["eval.max_evals"] == 1, "eval.max_evals is 1", harmless=True)
    short = values["eval.every"] > (values["iterations"] or math.inf)
    yield Unused("target", short, "the run has fewer iterations than eval.every", harmless=True)
    how = "takes the place of those layers"
    yield _replaced(values, f"{_LAYERS} {_PATCHES}", "network.file", how)._replace(harmless=True)
    yield _replaced(values, "policy.activation policy.layer_norm", "network.file", how)


def _of_evolution(values: Flat) -> Iterator[Unused]:
    for table in "search", "controller":
        name = values[f"{table}.strategy"] or "cma"
        yield Unused(_within(table, _BY_STRATEGY[name]), True, f'{table}.strategy is "{name}"')
    for table in "search", "controller", "evolution":
        for decay in f"{table}.step_decay", f"{table}.rate_decay":
            yield Unused(decay.replace("decay", "floor"), values[decay] == 1, f"{decay} is 1")
    by_phase = "evolution.episodes", "evolution.crossover"
    constant = all(len(values[key] or ()) == 1 for key in by_phase)
    yield Unused("evolution.phase", constant, f"{' and '.join(by_phase)} each have one value")
    yield _replaced(values, "evolution.reset_age", "evolution.random_age")


def _of_world_models(values: Flat) -> Iterator[Unused]:
    convolutions, why = values["vision.layers"] == "convolutions", "V has convolutions"
    yield Unused("vision.patches vision.hidden", convolutions, why, harmless=True)
    yield Unused("vision.leak", convolutions, why)
    replays, dreams = any(values["controller.replay_share"] or ()), values["method"] == "dream"
    yield Unused("controller.replay_pool", not replays, "controller.replay_share is 0")
    yield Unused("controller.group_size", dreams, "all candidates share each dream")
    yield _replaced(values, "controller.initial_bias", "start.controller")
    yield _needs(values, "curriculum.step curriculum.tolerance", "curriculum.start", "not set")
    if values["collect.patience"]:
        yield _needs(values, "collect.patience", "collect.decisions", "not set")
    if values["rounds"] == 1:
        noise = "collect.noise collect.noise_persistence"
        yield _replaced(values, noise, "collect.policy", "plays the only round")
    ending = values["dream.ending"]
    yield Unused("dream.end_threshold", ending != "threshold", f'dream.ending is "{ending}"')


def _of_ppo(values: Flat) -> Iterator[Unused]:
    schedules = (values[f"ppo.{key}"] for key in ("learning_rate", "discount", "entropy_weight"))
    phased = any(isinstance(schedule, list) and len(schedule) > 1 for schedule in schedules)
    yield Unused("ppo.phase", not phased, "no setting has a value for each phase")
    yield _needs(values, "ppo.window", "policy.memory", "0")
    yield _needs(values, "policy.heading policy.half_turn", "policy.angles", "empty")
    for other in "start.agent", "data":
        yield _replaced(values, "policy.log_std", other, "brings its own")
    yield Unused("self_play", values["self_play.mode"] == "off", 'self_play.mode is "off"')
    yield _needs(values, "curriculum.random", "curriculum.stages", "empty")
    yield _needs(values, "population.factor", "population.tuned", "empty")


def _of_planners(values: Flat) -> Iterator[Unused]:
    if not values["planner.kind"]:
        return
    method, logs = values["method"], bool(values["data"])
    learns = method == "tdmpc" or (bool(values["behaviour.iterations"]) and not logs)
    yield from of_planner(values, method == "famle", learns, method == "famle")
    yield _needs(values, "model.degrees", "model.angles", "not set")
    if method == "tdmpc":
        return
    why = f"{method} learns from the logs alone"
    yield Unused("collect.steps collect.episodes collect.cap", logs, why, harmless=True)
    yield Unused("start collect rounds situations behaviour actor critic replay", logs, why)
    yield Unused("fit.held_out", method == "mpc" and not logs, "data names no logs")
    yield Unused("behaviour actor critic replay", not learns, "behaviour.iterations is 0")
    yield Unused("collect.persistence collect.reach", learns, "its learned policy plays first")
    yield _needs(values, "joint", "joint.iterations", "0")
    yield _needs(values, "meta", "meta.updates", "0", but="meta.iterations", harmless=True)
    yield _needs(values, "meta.embedding_step_size", "model.embedding", "0")


def of_observations(preprocessor: Preprocessor) -> Iterator[Unused]:
    seen, why = preprocessor.observations, "no part of the observation is read as an image"
    sizes = f"{_PATCHES} model.patches model.channels model.decode_every"
    if not seen.channels:
        shaping = _within("observation", "size enlarge crop grey masks")
        yield Unused(f"{sizes} {_within('vision', _VISION_SIZES)}", True, why, harmless=True)
        yield Unused(f"{shaping} vision memory.sample_latents controller.sample_latents", True, why)
    yield Unused("observation.range", all(part.kind != "image" for part in seen.readings), why)
    only_images = not seen.observed_size
    yield Unused("ppo.usual_inputs", only_images, "the observation is only images")


def _in_task(values: Flat, preprocessor: Preprocessor, rules: Rules) -> Iterator[Unused]:
    yield from of_observations(preprocessor)
    why = "the observation has no achieved_goal and desired_goal"
    yield Unused("hindsight", not observes_goals(preprocessor.observations.space), why)
    layout = preprocessor.actions.layout
    layouts = preprocessor.team.layouts if preprocessor.team else [layout]
    choices = not any(part.continuous().any() for part in layouts)
    yield Unused("policy.log_std", choices, "no action is continuous")
    yield Unused("planner.regulator", layout.kind != "range", "not all actions are continuous")
    alone, friendly = preprocessor.agents < 2, not rules.competitive
    yield Unused("self_play policy.networks", alone, "the environment has one agent")
    why = 'random play did not show the agents to be opponents, and self_play.mode is not "on"'
    yield Unused(
        "self_play", friendly and values["self_play.mode"] == "auto", why, "self_play.mode"
    )
