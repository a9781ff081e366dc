import tomllib
from types import SimpleNamespace

import gymnasium as gym
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import HERE, outcome

import reverie
from reverie.envs.factory import EnvFactory
from reverie.envs.probe.description import Description
from reverie.envs.probe.examination import Examination, Plan, examine
from reverie.envs.traits import HARDWARE, Traits
from reverie.spaces.observation_settings import ObservationSettings
from reverie.training import check, request
from reverie.training.auto import advice
from reverie.training.auto import choice as auto
from reverie.training.auto.advice import Budget
from reverie.training.sweeps import grid

pytestmark = pytest.mark.usefixtures("inline")
BLIND = f"{HERE.parent}/benchmarks/hidden_velocities.py:cartpole"
VIDEO = {"image_values": 64 * 64 * 3, "step_seconds": 1e-3}
RIG = {"action_space": Box(-1, 1), "traits": HARDWARE, "step_seconds": 0.05, "step_size": 1}
QUICK = {"ppo": {"envs": 4, "n_steps": 16}, "eval.episodes": 2}


def examined(action_space=None, team=None, fps=30, goals=False, **found):
    description = Description(Box(-1, 1), action_space or Discrete(2), 500, 500, team, fps, goals)
    usual = {"step_seconds": 2e-5, "ends_early": True, "step_size": 0.3}
    return Examination(description, **usual | found)


@pytest.mark.parametrize(
    ("found", "steps", "minutes", "preset", "settings"),
    [
        ({}, None, 10, "ppo", {}),
        ({}, 20_000, None, "dreamer", {}),
        ({}, 2000, None, "mpc", {}),
        ({"step_seconds": 0.05}, None, 10, "dreamer", {}),
        ({"team": SimpleNamespace(names="abc")}, 2000, None, "ppo", {}),
        ({"needs_memory": True}, 200_000, None, "ppo", {"policy.memory": 64}),
        ({"action_space": Box(-1, 1)}, 100_000, None, "sac", {}),
        ({"action_space": Box(-1, 1)}, None, 3, "ppo", {}),
        ({"action_space": Box(-1, 1), "step_seconds": 0.01}, None, 10, "sac", {}),
        ({"action_space": Box(-1, 1), "step_seconds": 0.2}, None, 10, "mpc", {}),
        (
            {"action_space": Box(-1, 1), "ends_early": False},
            10**5,
            None,
            "tdmpc",
            {"action_repeat": 2},
        ),
        (
            {"image_values": 100, "fps": 50, "step_seconds": 0.01},
            None,
            30,
            "dreamer",
            {"action_repeat": 4},
        ),
        ({"action_space": Box(-1, 1), "goals": True}, None, 3, "sac", {}),
        (RIG, None, 10, "tdmpc", {}),
        (RIG, 1500, None, "mpc", {}),
        (RIG, None, 60, "sac", {}),
        (RIG | {"action_space": Discrete(2)}, 3000, None, "mpc", {}),
        (VIDEO, None, 10, "dreamer", {"collect.per_update": 32}),
        (VIDEO, 90_000, 10, "dreamer", {"collect.per_update": 8}),
        (VIDEO, 20_000, 10, "dreamer", {"collect.per_update": 2}),
        (VIDEO | {"step_seconds": 0.03}, None, 30, "dreamer", {"collect.per_update": 2}),
        (VIDEO | {"step_seconds": 0.2}, None, 30, "dreamer", {"collect.per_update": 1}),
        (VIDEO | {"step_seconds": 1e-4}, None, 30, "dreamer", {"collect.per_update": 32}),
        (VIDEO, 2 * 10**7, None, "ppo", {}),
        (VIDEO, 200_000, None, "dreamer", {}),
        ({"image_values": 100}, 10**7, None, "ppo", {}),
        ({"image_values": 100}, 500, None, "dreamer", {"collect.warm_up": 100}),
    ],
)
def test_the_choice_follows_the_environment_and_the_budget(found, steps, minutes, preset, settings):
    seen, budget = examined(**found), Budget(steps, minutes, 2)
    choice = next(advice.choices(seen, budget))
    assert choice[:2] == (preset, settings)
    assert advice.explained(seen, budget, choice).count("\n") == 1


@pytest.mark.parametrize(
    ("cores", "steps", "minutes", "size"),
    [
        (2, None, 600, None),
        (16, None, 10, None),
        (16, 100_000, 600, None),
        (4, None, 3000, "medium"),
        (16, None, 600, "medium"),
        (16, None, 3000, "large"),
    ],
)
def test_a_larger_size_needs_both_the_cores_and_the_time(cores, steps, minutes, size):
    seen = examined(Box(-1, 1), step_seconds=0.005)
    choice = next(advice.choices(seen, Budget(steps, minutes, cores)))
    assert (choice.preset, choice.settings.get("size")) == ("sac", size)


def test_steps_in_jax_are_spent_freely_unless_they_are_the_budget():
    seen = examined(Box(-1, 1), ends_early=False, traits=Traits(batch="jax"))
    timed, counted = (
        next(advice.choices(seen, budget))
        for budget in (Budget(None, 5, 2), Budget(10**6, None, 2))
    )
    assert (timed.preset, timed.settings["ppo.epochs"]) == ("ppo", 2)
    assert counted[:2] == ("ppo", {})


@pytest.mark.parametrize(
    ("env", "hidden", "ends"),
    [(BLIND, True, True), ("CartPole-v1", False, True), ("Pendulum-v1", False, False)],
)
def test_random_play_shows_hidden_velocities_and_early_endings(env, hidden, ends):
    found = examine(Plan(ObservationSettings(), timed=True), EnvFactory(env))
    assert (found.needs_memory, found.ends_early) == (hidden, ends)


@pytest.mark.parametrize(
    ("env", "named", "values"),
    [
        ("CartPole-v1", {}, 0),
        ("reverie/CarRacing-v0", {}, 48 * 48 * 3),
        ("reverie/CarRacing-v0", {"observation.size": 16, "observation.grey": True}, 16 * 16),
        ("reverie/CarRacing-v0", {"observation.crop": [0, 0, 0.125, 1]}, 12 * 48 * 3),
    ],
)
def test_an_image_is_as_large_as_dreamer_would_see_it(env, named, values):
    config = auto.common_settings({"env.id": env} | named)
    assert auto.Examiner().examined(config)[0].image_values == values


def test_the_choice_is_stored_so_that_the_run_resumes_exactly(tmp_path, monkeypatch, capsys):
    def train(out, iterations):
        given = {"env": lambda: gym.make("CartPole-v1"), "settings": QUICK}
        return reverie.train("auto", out=tmp_path / out, iterations=iterations, **given)

    whole = train("whole", 3)
    said = capsys.readouterr().err
    stored = tomllib.loads((whole.path / "config.toml").read_text())
    assert (stored["method"], stored["notes"] in said) == ("ppo", True)
    train("parts", 1)
    monkeypatch.setattr(auto, "choose", None)
    assert outcome(train("parts", 3).path) == outcome(whole.path)


def test_named_settings_hold_and_narrow_the_choice(tmp_path):
    (tmp_path / "mine.toml").write_text('extends = "auto"\nsteps = 30000\n[planner]\nhorizon = 7')
    changes = {"env.id": "Pendulum-v1"}
    config = request.resolve(tmp_path / "mine.toml", tmp_path / "run", changes).config
    assert (config.method, config.planner.horizon) == ("tdmpc", 7)
    assert (config.steps, config.minutes) == (30_000, None)
    with pytest.raises(reverie.InputError, match="stepz"):
        request.resolve("auto", None, changes | {"stepz": 1})
    with pytest.raises(reverie.InputError, match="No environment"):
        request.resolve("auto", None, {})


def test_a_sweep_and_check_give_the_same_advice(tmp_path):
    cells = grid.cells("auto", tmp_path, {"env.id": "Pendulum-v1", "steps": 3000}, range(3), {})
    [reason] = {cell.reason for cell in cells}
    assert reason.splitlines()[1].startswith("Chose mpc")
    assert reason.splitlines()[1] in check.check("Pendulum-v1", {"steps": 3000})
