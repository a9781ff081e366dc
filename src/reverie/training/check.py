"""`reverie check`: what an environment is like, what is wrong with it, and what suits it."""

import contextlib
import functools
import textwrap
from collections.abc import Iterator

from reverie.core import registry
from reverie.core.arrays import AnySpace
from reverie.core.errors import EnvError, RunError
from reverie.core.settings import Values, asks_for_nothing, flatten, require_effect
from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine
from reverie.envs.hardware.device import opened_once
from reverie.envs.probe.description import Description
from reverie.envs.probe.examination import Examination, Plan, examine
from reverie.envs.probe.unaided import RawBehaviour, raw_behaviour
from reverie.envs.settings import EnvSettings
from reverie.envs.traits import NO_SEEDS
from reverie.evaluation import eval_env
from reverie.methods.common.config import RunConfig
from reverie.spaces.preprocessor import Preprocessor
from reverie.training import unused_settings
from reverie.training.auto import advice
from reverie.training.auto import choice as auto

_STEPS = 60
_NOT_THE_ENVIRONMENTS = "observation", "limits", "steps", "minutes", "workers"
_SLOW = 2000  # steps a second, below which a search in the real environment takes hours


def check(env: str, settings: Values) -> str:
    changes = flatten(settings)
    shared = [key for key in changes if key.split(".")[0] in _NOT_THE_ENVIRONMENTS]
    config = auto.common_settings({key: changes.pop(key) for key in shared})
    factory = eval_env.factory_for(EnvSettings(), env, changes, [])
    vet = functools.partial(Description.require_reachable, factory=factory)
    plan = Plan(auto.observation_of(config), vet=vet, limits=config.limits)
    if factory.traits.hardware:
        from reverie.training import check_hardware  # late, as it imports JAX

        with opened_once():
            examined = examine(plan, factory)
            preprocessor = _preprocessor(examined, config, settings)
            clock = check_hardware.clock_of(factory, config.limits)
            examined = examined._replace(step_seconds=clock.timing.period or examined.step_seconds)
            methods = check_hardware.verdicts(factory, examined, clock, settings)
        speed, faults = f"Period: {clock}", []
    else:
        plan = plan._replace(repeated_steps=_STEPS, timed=True, whole_episodes=True)
        with _failure_reported(factory.id), LocalEngine(EngineOptions(1, retries=0)) as engine:
            [examined] = engine.map(examine, plan, [factory])
            preprocessor = _preprocessor(examined, config, settings)
            [raw] = engine.map(raw_behaviour, _STEPS, [factory])
        rate, faults = 1 / examined.step_seconds, _faults(examined, raw)
        speed = f"Speed: {rate:,.0f} steps/s on one core"
        methods = _suitability(preprocessor, bool(examined.description.team), rate)

    budget, description = auto.budget_of(config), examined.description
    chosen = advice.explained(examined, budget, next(advice.choices(examined, budget)))
    if not (description.own_step_limit or factory.max_steps):
        faults.insert(0, "It has no time limit. Episodes are cut off at env.max_steps.")
    found = [*examined.findings, *faults]
    lines = [
        factory.id,
        *([f"Agents: {', '.join(description.team.names)}"] if description.team else []),
        f"Observations: {_shown(description.observation_space)}, seen as "
        f"{preprocessor.observations}",
        *(f"  - {text}" for text in preprocessor.observations.explained()),
        f"Actions: {_shown(description.action_space)}",
        *(f"  - {text}" for text in examined.rules.explained()),
        f"Episodes: at most {description.step_limit:,} steps",
        speed,
        "Findings:" if found else "Findings: none",
        *(f"  - {text}" for text in found),
        "Methods:",
        *methods,
        "With reverie train auto:",
        textwrap.indent(chosen, "  "),
    ]
    return "\n".join(lines)


def _preprocessor(examined: Examination, config: RunConfig, settings: Values) -> Preprocessor:
    spaces = examined.description.observation_space, examined.description.action_space
    preprocessor = Preprocessor(*spaces, config.observation, 1, readings=examined.readings)
    given = [key for key, value in flatten(settings).items() if not asks_for_nothing(value)]
    require_effect(given, unused_settings.of_observations(preprocessor))
    return preprocessor


def _faults(examined: Examination, raw: RawBehaviour) -> list[str]:
    traits, sleeps = examined.traits, examined.sleeps
    seedable, unseeded = traits.repeats and not raw.follows_seed, not traits.repeats
    seeds_itself = not examined.description.traits.repeats
    faults = {
        f"It {NO_SEEDS}.": seeds_itself,
        "It ignores the seed. Reverie seeds `random` and `np.random`, which is enough.": seedable,
        "It ignores the seed, so runs cannot be exact. Draw from self.np_random.": unseeded
        and not seeds_itself,
        "Copies interfere, through a shared display or global random state. Training plays one "
        "copy in each process, which is slower.": traits.copies_interfere,
        "Copies share their state, as through a global or one physics client. `ppo` and `dreamer` "
        "are slow unless each copy has a worker to itself.": traits.shares_state,
        "It reuses one buffer for its observations. Reverie copies them.": raw.reuses_buffer,
        "It sleeps, perhaps to hold a frame rate. Do that only for a human player, or add "
        "--hardware.": sleeps,
        f"{raw.no_picture} Until then, `watch` cannot draw it, and can show only images that it "
        "observes.": raw.no_picture and traits.batch != "jax",
    }
    return [text for text, applies in faults.items() if applies]


@contextlib.contextmanager
def _failure_reported(name: str) -> Iterator[None]:
    """Report the environment's error with only the last place in its traceback."""
    try:
        yield
    except EnvError:
        raise
    except RunError as error:
        before, traceback, frames = str(error).partition("Traceback (most recent call last):")
        cause = frames[frames.rfind('  File "') :] if traceback else before
        raise EnvError(
            f"{name} fails in random play, so training would stop. Mend this:\n{cause}"
        ) from None


def _shown(space: AnySpace) -> str:
    """The space on one line, though it may have an array of bounds."""
    return textwrap.shorten(str(space), 400, placeholder=" ...")


def _suitability(preprocessor: Preprocessor, team: bool, speed: float) -> list[str]:
    """A line for each group of methods that suit alike."""
    cost = f"a million steps take {1e6 / speed / 60:.1f} core-minutes"
    by_steps = {
        "many": f"{'suited' if speed >= _SLOW else 'will be slow'}, as {cost}",
        "some": "suited, with real steps only to learn a model and to evaluate",
        "few": "suited, with the fewest real steps",
        "none": "suited, if you have logs",
    }
    groups: dict[str, list[str]] = {}
    for name, entry in registry.METHODS.items():
        if team and not entry.teams:
            verdict = "not suited to several agents"
        elif preprocessor.observations.channels and not entry.images:
            verdict = "not suited to images"
        elif preprocessor.actions.layout.kind != "range" and not entry.choices:
            verdict = "not suited to discrete actions"
        else:
            verdict = by_steps[entry.real_steps]
        groups.setdefault(verdict, []).append(name)
    return [f"  - {', '.join(names)}: {verdict}." for verdict, names in groups.items()]
