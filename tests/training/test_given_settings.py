"""A setting that the user gives has an effect or is refused, and two tasks are never one run."""

import functools
import json
import pkgutil
import re
import shutil
import subprocess
import sys
import types

import gymnasium as gym
import pytest
from helpers import HERE, TASKS
from task_toys import Paid

import reverie
from reverie import InputError
from reverie.core import registry, settings
from reverie.envs.factory import name_of
from reverie.envs.probe.game_rules import Rules
from reverie.presets import catalogue
from reverie.presets.reading import PRESETS, parse_assignments
from reverie.spaces.observation_settings import ObservationSettings
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage import checkpoints
from reverie.training import unused_settings
from reverie.training.request import resolve
from reverie.training.sweeps import grid

pytestmark = pytest.mark.usefixtures("inline")

PAID = f"{TASKS}/task_toys.py:Paid"
TINY = {"search.population": 4, "eval.episodes": 1}
NUMBERS = Preprocessor(Paid.observation_space, Paid.action_space, ObservationSettings(), 1)


def train(out, env, changes=(), source="es", iterations=1):
    changes = TINY | dict(changes)
    return reverie.train(source, env=env, out=out, iterations=iterations, settings=changes)


def checked(source, assignments):
    """For an environment of one agent that observes numbers, and chooses."""
    asked = resolve(source, None, parse_assignments(["env.id=X", *assignments.split()]))
    unused_settings.check_for_task(asked.config, asked.given, NUMBERS, Rules())
    return asked.config


@pytest.mark.parametrize(
    ("source", "assignments"),
    [
        ("ppo", "observation.size=64"),
        ("sac", "observation.grey=true"),
        ("dreamer", "observation.range=[0,9]"),
        ("world-model", "vision.kl_weight=2"),
        ("ppo", "self_play.share=0.5"),
        ("pbt", "policy.networks=separate"),
        ("pbt", "population.factor=2"),
        ("ppo", "ppo.window=4"),
        ("ppo", "policy.log_std=-2"),
        ("es", "search.learning_rate=0.1"),
        ("dream", "controller.strategy=pepg controller.parent_share=0.2"),
        ("dream", "dream.end_threshold=0.9"),
        ("dip", "evolution.step_floor=0.5"),
        ("mpc", "planner.temperature=3"),
        ("tdmpc", "planner.kind=mppi planner.elites=3"),
        ("mpc", "adapt.steps=3"),
        ("mpc", "constraint.margin=1"),
        ("famle", "actor.hidden=3"),
        ("famle", "data=logs rounds=2"),
        ("sac", "columns.reward=pay"),
        ("es", "env.faults.quaternion=3"),
    ],
)
def test_a_setting_with_no_effect_is_refused_by_name(source, assignments):
    key = assignments.split()[-1].partition("=")[0]
    with pytest.raises(InputError, match=f"^{re.escape(key)} would have no effect, as "):
        checked(source, assignments)


@pytest.mark.parametrize(
    ("source", "assignments"),
    [
        ("ppo", "observation.size=32 self_play.mode=off policy.memory=4 ppo.window=4"),
        ("es", "search.strategy=pepg search.learning_rate=0.1"),
        ("mpc", "planner.kind=mppi planner.temperature=3 adapt.mode=online adapt.steps=3"),
    ],
)
def test_what_has_an_effect_or_changes_nothing_passes(source, assignments, caplog):
    checked(source, assignments)
    assert not caplog.text


def test_the_size_of_a_part_that_is_not_there_is_only_warned_of(caplog):
    checked("world-model", "vision.steps=3")
    assert "vision.steps has no effect" in caplog.text


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"auto"}))
def test_a_presets_own_values_are_never_refused_nor_those_of_a_printed_copy(name, tmp_path):
    (copy := tmp_path / "copy.toml").write_text(catalogue.as_toml(name))
    assert resolve(name, None, {"env.id": "X"}).given == {"env.id"}
    assert resolve(copy, None, {"env.id": "X"}).given == {"env.id"}


def test_every_key_that_a_case_names_exists():
    kinds = [pkgutil.resolve_name(entry.config) for entry in registry.METHODS.values()]
    keys = {key for kind in kinds for key in settings.keys(kind)}
    cases = [*unused_settings.of_observations(NUMBERS)]
    for name in "famle", "es":
        cases += unused_settings.in_config(resolve(name, None, {"env.id": "X"}).config)
    named = {own for case in cases for own in case.keys.split()} - {"evolution.rate_floor"}
    assert not [own for own in named if not any(f"{key}.".startswith(f"{own}.") for key in keys)]


def test_a_file_is_refused_with_its_line_and_a_sweep_only_if_no_cell_uses_the_key(tmp_path):
    (path := tmp_path / "a.toml").write_text('extends = "mpc"\n\nplanner.temperature = 3')
    with pytest.raises(InputError, match=r"line 3 .* planner\.temperature would have no effect"):
        resolve(path, None, {"env.id": "X"})
    cells = functools.partial(grid.cells, str(path), tmp_path, {"env.id": "X"}, [0])
    assert len(cells({"planner.kind": ["cem", "mppi"]})) == 2
    with pytest.raises(InputError, match=r"planner\.temperature would have no effect"):
        cells({"planner.kind": ["cem", "icem"]})


def test_a_saved_agent_refuses_what_its_planner_does_not_read():
    with pytest.raises(InputError, match=r"planner\.temperature would have no effect"):
        reverie.load("zoo:arm-famle", settings={"planner.temperature": 3})


def test_spacing_evaluations_lifts_a_presets_single_one():
    assert checked("sac", "eval.every=5").eval.max_evals is None
    assert checked("sac", "").eval.max_evals == 1


def test_training_keywords_apply_to_the_one_environment_but_not_to_its_score(tmp_path, capsys):
    (path := tmp_path / "a.toml").write_text('extends = "es"\nenv.train_kwargs.pay = 7')
    run = train(tmp_path / "run", PAID, {"env.kwargs.pay": 2}, path)
    assert (run.metrics[0]["score"], reverie.evaluate(run, env=PAID, episodes=1).mean) == (7, 2)
    said = capsys.readouterr().err
    assert "(with env.train_kwargs) that chose it" in said
    assert "Networks train on the CPU." in said
    tables = checked("es", "env.kwargs.a.b=1 env.train_kwargs.a.c=2").env.training().kwargs
    assert tables == {"a": {"b": 1, "c": 2}}
    assert not resolve("carracing", None, {"env.train_id": None}).config.env.train_kwargs


def test_an_older_run_goes_on_without_the_keywords_that_it_never_passed(tmp_path):
    folder = shutil.copytree(HERE / "stored/0.2.0/es", tmp_path / "run")
    config = folder / "config.toml"
    config.write_text(config.read_text().replace("train_kwargs = {}", "train_kwargs = {a = 1}"))
    for path in folder.glob("checkpoints/*/manifest.json"):
        manifest = json.loads(path.read_text())
        manifest["config"]["env"]["train_kwargs"] = {"a": 1}
        path.write_text(json.dumps(manifest | {"checksum": checkpoints._checksum(manifest)}))
    assert resolve(folder, None, {}).config.env.train_kwargs == {}


class Maker:
    def __init__(self, pay):
        self.pay = pay

    def __call__(self):
        return Paid(self.pay)


def makers(pay):
    instance, config = Paid(pay), types.ModuleType("config")
    config.pay = pay

    class Local(Paid):
        def step(self, action):
            return self.observation_space.sample(), pay, True, False, {}

    return [
        lambda: Paid(pay),
        lambda own=pay: Paid(own),
        lambda: instance,
        eval("lambda: Paid(pay)", {"Paid": Paid, "pay": pay}),
        eval("lambda: Paid(config.pay)", {"Paid": Paid, "config": config}),
        eval(f"lambda: Paid({pay})"),
        functools.partial(Paid, pay=pay),
        Maker(pay),
        Maker(pay).__call__,
        Local,
    ]


def test_callables_differ_by_their_code_and_values_and_not_by_their_process():
    first, again, other = ([*map(name_of, makers(pay))] for pay in (1, 1, 2))
    assert first == again
    assert len({*first, *other}) == 2 * len(first)
    script = (
        "import gymnasium; from reverie.envs.factory import name_of\n"
        "env, names = gymnasium.make('Pendulum-v1'), {'a', 'b', 'c'}; env.action_space.sample()\n"
        "class Own(gymnasium.Wrapper):\n  def step(self, action): return super().step(names)\n"
        "print(name_of(lambda: Own(env)))"
    )
    assert len({subprocess.check_output([sys.executable, "-c", script]) for _ in "ab"}) == 1


def test_another_callable_or_registration_cannot_continue_a_run(tmp_path, monkeypatch):
    train(tmp_path / "a", makers(1)[0])
    with pytest.raises(InputError, match="known by its code"):
        train(tmp_path / "a", makers(2)[0])
    assert train(tmp_path / "a", makers(1)[0], iterations=2).score == 1

    def register(pay):
        spec = gym.envs.registration.EnvSpec("Paid-v0", Paid, kwargs={"pay": pay})
        monkeypatch.setitem(gym.registry, spec.id, spec)
        return spec.id

    train(tmp_path / "b", register(1))
    with pytest.raises(InputError, match=r"registration of env\.id"):
        train(tmp_path / "b", register(2))


@pytest.mark.parametrize(
    ("method", "advice"),
    [("sac", "add --from "), ("dream", "--set start.controller="), ("dip", "dip cannot")],
)
def test_a_runs_settings_in_another_folder_are_said_to_start_from_nothing(method, advice, tmp_path):
    stored = HERE / "stored/0.2.0" / method
    said = resolve(stored, tmp_path, {"seed": 1}).reason
    assert "starts from random weights" in said
    assert advice in said
    assert not resolve(stored, None, {}).reason


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("seed =\u00a01", "no-break space"),
        ("notes = \u201ca\u201d", "left double quotation mark"),
        ('notes = "caf\u00e9\u201d', "right double quotation mark"),
        ("target = \u22125", "minus sign"),
        ("\u200bseed = 1", "zero width space"),
        ("seed \uff1d 1", "fullwidth equals sign"),
    ],
)
def test_a_pasted_character_is_named_with_its_line(line, name, tmp_path):
    for end in "", "\n":
        (path := tmp_path / "a.toml").write_text(f'extends = "es"\n{line}{end}', encoding="utf-8")
        with pytest.raises(InputError, match=f"Line 2 has an? {name}"):
            resolve(path, None, {})


def test_curly_quotes_around_a_value_on_the_command_line_are_refused():
    with pytest.raises(InputError, match="curly quotes"):
        parse_assignments(["env.kwargs.split=\u201ctrain\u201d"])
