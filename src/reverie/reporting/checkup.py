"""`reverie check`: what an environment is like, what is wrong with it, and what suits it."""

from collections.abc import Mapping
from typing import Any

from reverie.engines import Terms
from reverie.engines.local import LocalEngine
from reverie.envs import examination
from reverie.envs.interface import Interface
from reverie.envs.observations import ObservationSettings
from reverie.envs.recipe import EnvSettings
from reverie.reporting import venue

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


def check(env: str, settings: Mapping[str, Any]) -> str:
    recipe = venue.recipe_for(EnvSettings(), env, settings, [])
    with LocalEngine(Terms(workers=1, retries=0)) as engine:
        [traits] = engine.map(examination.traits, None, [recipe])
        interface = Interface(
            traits.observation_space, traits.action_space, ObservationSettings(), 1
        )
        [habits] = engine.map(examination.habits, _STEPS, [recipe])
        [manners] = engine.map(examination.manners, _STEPS, [recipe])
        [speed] = engine.map(examination.speed, None, [recipe])

    applies = {
        "unlimited": not traits.has_step_limit,
        "seedable": habits.repeatable and not manners.follows_seed,
        "unseeded": not habits.repeatable,
        "interfering": habits.copies_interfere,
        "reusing": manners.reuses_buffer,
        "sleeping": habits.sleeps,
        "unrendered": not manners.renders,
    }
    found = [text for name, text in _FINDINGS.items() if applies[name]]
    images = interface.observations.channels
    search = "suit" if speed >= _SLOW else "will be slow"
    single = [
        f"  - es, dip, ga and world-model {search}: "
        f"a million steps take {1e6 / speed / 60:.1f} core-minutes.",
        "  - dream suits: it needs real steps only to learn the model and to check the agent.",
        "  - mpc and famle "
        + ("do not suit: they need numbers." if images else "suit: they need the fewest steps."),
    ]
    return "\n".join(
        [
            recipe.id,
            *([f"Agents: {', '.join(traits.team.names)}"] if traits.team else []),
            f"Observations: {traits.observation_space}, seen as {interface.observations}",
            f"Actions: {traits.action_space}",
            f"Episodes: at most {traits.step_limit:,} steps",
            f"Speed: {speed:,.0f} steps/s on one core",
            "Findings:" if found else "Findings: none",
            *(f"  - {text}" for text in found),
            "Methods:",
            "  - ppo and pbt suit" + (", and alone train several agents." if traits.team else "."),
            *([] if traits.team else single),
        ]
    )
