"""`reverie check`: what an environment is like, what is wrong with it, and what suits it."""

from reverie import registry
from reverie.engines import EngineOptions
from reverie.engines.local import LocalEngine
from reverie.envs import checker
from reverie.envs.observations import ObservationSettings
from reverie.envs.preprocessor import Preprocessor
from reverie.envs.settings import EnvSettings
from reverie.evaluation import eval_env
from reverie.settings import Values

_STEPS = 60
_SLOW = 2000  # steps a second, below which a search in the real environment takes hours
_FINDINGS = {
    "unlimited": "It has no time limit. Episodes are cut off at env.max_steps.",
    "seedable": "It ignores the seed. Reverie seeds `random` and `np.random`, which is enough.",
    "unseeded": "It ignores the seed, so runs cannot be exact. Draw from self.np_random.",
    "interfering": "Copies interfere, through a shared display or global random state. Training "
    "plays one copy in each process, which is slower.",
    "reusing": "It reuses one buffer for its observations. Reverie copies them.",
    "sleeping": "It sleeps, perhaps to hold a frame rate. Do that only for a human player.",
    "unrendered": 'It has no render_mode="rgb_array", so `watch` can show only its observations.',
}


def check(env: str, settings: Values) -> str:
    factory = eval_env.factory_for(EnvSettings(), env, settings, [])
    with LocalEngine(EngineOptions(workers=1, retries=0)) as engine:
        [description] = engine.map(checker.describe, None, [factory])
        preprocessor = Preprocessor(
            description.observation_space, description.action_space, ObservationSettings(), 1
        )
        [behaviour] = engine.map(checker.behaviour, _STEPS, [factory])
        [raw] = engine.map(checker.raw_behaviour, _STEPS, [factory])
        [speed] = engine.map(checker.speed, None, [factory])

    applies = {
        "unlimited": not description.has_step_limit,
        "seedable": behaviour.repeatable and not raw.follows_seed,
        "unseeded": not behaviour.repeatable,
        "interfering": behaviour.copies_interfere,
        "reusing": raw.reuses_buffer,
        "sleeping": behaviour.sleeps,
        "unrendered": not raw.renders,
    }
    found = [text for name, text in _FINDINGS.items() if applies[name]]
    return "\n".join(
        [
            factory.id,
            *([f"Agents: {', '.join(description.team.names)}"] if description.team else []),
            f"Observations: {description.observation_space}, seen as {preprocessor.observations}",
            f"Actions: {description.action_space}",
            f"Episodes: at most {description.step_limit:,} steps",
            f"Speed: {speed:,.0f} steps/s on one core",
            "Findings:" if found else "Findings: none",
            *(f"  - {text}" for text in found),
            "Methods:",
            *_advice(preprocessor, bool(description.team), speed),
        ]
    )


def _advice(preprocessor: Preprocessor, team: bool, speed: float) -> list[str]:
    """A line for each group of methods that suit alike."""
    cost = f"a million steps take {1e6 / speed / 60:.1f} core-minutes"
    by_steps = {
        "many": f"{'suited' if speed >= _SLOW else 'will be slow'}, as {cost}",
        "some": "suited, with real steps only to learn a model and to evaluate",
        "few": "suited, with the fewest real steps",
    }
    groups: dict[str, list[str]] = {}
    for name, entry in registry.METHODS.items():
        if team and not entry.teams:
            advice = "not suited to several agents"
        elif preprocessor.observations.channels and not entry.images:
            advice = "not suited to images"
        else:
            advice = by_steps[entry.real_steps]
        groups.setdefault(advice, []).append(name)
    return [f"  - {', '.join(names)}: {advice}." for advice, names in groups.items()]
