import json
import re
import tomllib
from pathlib import Path

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reverie
from reverie import InputError
from reverie.core import seeds
from reverie.core.registry import METHODS
from reverie.core.settings import flatten, nest
from reverie.methods.common.config import RunConfig, parse_config
from reverie.methods.common.rounds import Rounds
from reverie.presets import catalogue
from reverie.presets.reading import PRESETS, parse_assignments, read
from reverie.presets.writing import to_toml
from reverie.training.request import resolve


def config_of(source, *assignments):
    return resolve(source, None, parse_assignments(list(assignments)))[0]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("vision.latent=3", "Did you mean vision.latents?"),
        ("visoin.latents=3", "Did you mean vision.latents?"),
        ("population=8", "Did you mean controller.population?"),
        ("qqq=1", "`reverie presets NAME` lists them"),
        (
            "vision.latents=0",
            "vision.latents = 0 is not allowed: it should be greater than or equal to 1",
        ),
        ("vision.latents=true", "should be a number"),
        ("vision.latents=2.5", "should be a valid integer"),
        ("vision.learning_rate=nan", "should be a finite number"),
        ("controller.population=[8, 2]", "greater than or equal to 4"),
        ("controller.population=[]", "at least 1 item"),
        ("vision=3", "vision is a table"),
        ("seed=-1", "greater than or equal to 0"),
        ("engine=spark", "should be 'local'"),
        ("method=worldmodel", "Did you mean world-model?"),
        ("observation.size=50", "must be a multiple of 16"),
        ("observation.crop=[0.5, 0, 0.2, 1]", "top < bottom"),
        ("collect.iterations=0", "at least 1 in round 1"),
        ("env.kwargs.speed=none", "may hold only"),
        ("latents", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_remedy(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        config_of("carracing", assignment)


@pytest.mark.parametrize(
    ("preset", "assignment", "reason"),
    [
        ("doom-dream", "dream.temperature=-1", "should be greater than 0"),
        ("doom-dream", "dream.horizon=[0]", "should be greater than or equal to 1"),
        ("aquarium-coop", "ppo.discount=[0.9, 2]", "should be less than or equal to 1"),
    ],
)
def test_a_key_that_may_be_auto_is_named_plainly(preset, assignment, reason):
    key = assignment.split("=")[0]
    message = rf"^{key} = \S+ is not allowed: it {reason}\. It may also be 'auto'\.$"
    with pytest.raises(InputError, match=message):
        config_of(preset, assignment)


def test_values_are_read_as_people_type_them():
    config = config_of(
        "carracing",
        "iterations=1e6",
        "observation.grey=True",
        "notes=a = b",
        "env.kwargs.day=2020-01-02",
    )
    assert (config.iterations, config.observation.grey, config.notes) == (10**6, True, "a = b")
    assert config.env.kwargs == {"day": "2020-01-02"}


def test_configs_are_frozen():
    with pytest.raises(pydantic.ValidationError):
        config_of("carracing").vision.latents = 5


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"auto"}))
def test_a_printed_preset_is_the_same_config_and_explains_every_key(name, tmp_path):
    text = catalogue.as_toml(name)
    (tmp_path / "copy.toml").write_text(text)
    assert config_of(tmp_path / "copy.toml", "env.id=X") == config_of(name, "env.id=X")
    assert to_toml(parse_config(tomllib.loads(text))) == text
    lines = text.splitlines()
    for above, line in zip(lines, lines[1:], strict=False):  # noqa: RUF007
        assert not re.match(r"\w+ = ", line) or re.match(r"# \w", above)


@pytest.mark.parametrize("method", METHODS)
def test_a_methods_defaults_are_its_preset_but_for_the_budget(method):
    tuned, preset = parse_config({"method": method}), config_of(method, "env.id=X")
    rest = {"notes", "env", *RunConfig.BUDGET}
    assert tuned.model_dump(exclude=rest) == preset.model_dump(exclude=rest)


@pytest.mark.parametrize("name", sorted(PRESETS.keys() - {"auto"}))
def test_a_preset_says_only_what_differs(name):
    written = flatten(tomllib.loads(PRESETS[name].read_text()))
    parent = written.get("extends")
    below = read(parent, Path()).values if parent else {"method": written["method"]}
    configs = (parse_config(nest(values)) for values in (below, read(name, Path()).values))
    before, after = (flatten(config.model_dump()) for config in configs)
    keys = written.keys() & before.keys() - {"method"}
    assert not [key for key in keys if before[key] == after[key]]


def test_a_shared_table_keeps_its_methods_defaults_beside_a_given_key_and_none_unsets():
    config = config_of("tdmpc", "env.id=X", "planner.passes=2")
    assert (config.planner.horizon, config.planner.passes) == (3, 2)
    config = config_of("ppo", "env.id=X", 'ppo.target_kl="None"', "eval.every=5")
    assert (config.ppo.target_kl, config.eval.steps) == (None, 4000)
    assert config_of("ppo", "env.id=X", "eval.episodes=5").eval.steps is None
    assert config_of("mpc", "data=logs", 'columns.reward="none"').columns.reward == "none"


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.text())
def test_any_text_stays_text_in_a_written_config(text):
    values = {"method": "world-model", "notes": text, "env": {"kwargs": {"a": {"b": [text]}}}}
    config = parse_config(values)
    assert parse_config(tomllib.loads(to_toml(config))) == config


def test_files_extend_files_and_name_code_relative_to_themselves(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "base/first.toml").write_text(
        'extends = "carracing"\nenv.id = "game.py:make"\n[vision]\nlatents = 5\nhidden = 6'
    )
    (tmp_path / "second.toml").write_bytes(
        b'\xef\xbb\xbfextends = "base/first.toml"\r\nvision.latents = 7\r\n'
    )
    config = config_of(tmp_path / "second.toml")
    assert (config.vision.latents, config.vision.hidden, config.action_repeat) == (7, 6, 3)
    assert config.env.id == f"{tmp_path}/base/game.py:make"
    assert config.env.train_id is None  # the preset's stood in for another environment


@pytest.mark.parametrize(
    ("text", "message"),
    [('extends = "a.toml"', "extends itself"), ("seed = 1\nseed 2", "line 2"), ("", "no method")],
)
def test_a_wrong_file_is_refused(text, message, tmp_path):
    (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        config_of(tmp_path / "a.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_means_the_same_however_it_was_saved(tmp_path, encoding):
    lines = ['extends = "DIP"', 'notes = "café"', "iterations = 1e3", 'engine = "Local"']
    lines += ['env.id = "CartPole-v1"', "[evolution]", 'mutable = ["Memory"]']
    path = tmp_path / "é é.toml"
    path.write_bytes("\r\n".join(lines).encode(encoding))
    config = resolve(path, None, {}).config
    assert (config.notes, config.iterations, config.engine) == ("café", 1000, "local")
    assert config.evolution.mutable == ("memory",)
    path.write_bytes("\r\n".join([*lines, "population = 1"]).encode(encoding))
    with pytest.raises(InputError, match=r"line 8 of .*evolution\.population = 1"):
        resolve(path, None, {})
    path.write_bytes("\n".join(lines).encode("cp1252"))
    with pytest.raises(InputError, match="Line 2 of"):
        resolve(path, None, {})


@pytest.mark.parametrize(
    ("preset", "key"),
    [
        ("es", "search.population"),
        ("dip", "evolution.population"),
        ("world-model", "controller.population"),
        ("ppo", "ppo.n_steps"),
        ("famle", "collect.episodes"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(tmp_path, inline, preset, key):
    with pytest.raises(InputError, match=f"GB. Lower .*{key}"):
        reverie.train(preset, env="Pendulum-v1", out=tmp_path / "run", settings={key: 1e12})
    assert not list(tmp_path.iterdir())


def test_a_new_budget_replaces_the_presets():
    config = config_of("carracing", "minutes=90")
    assert (config.minutes, config.iterations) == (90, None)


def test_the_default_folder_is_named_from_preset_environment_and_seed():
    folder = resolve("world-model", None, {"env.id": "ALE/Pong-v5", "seed": 3}).folder
    assert folder.path == Path("runs/world-model-ALE-Pong-v5-seed3")


def test_schedules_hold_their_last_value_and_the_last_stage_goes_on():
    lengths = ["collect.iterations=1", "vision.iterations=[2, 0]", "memory.iterations=1"]
    config = config_of("carracing", "rounds=3", "controller.iterations=[1, 2]", *lengths)
    places = [Rounds(config.stages(True), 3).position(iteration) for iteration in range(1, 16)]
    assert " ".join(f"{place.round}{place.stage[:3]}" for place in places) == (
        "0col 0vis 0vis 0mem 0con 1col 1mem 1con 1con 2col 2mem 2con 2con 2con 2con"
    )


def test_training_selection_and_final_seeds_are_disjoint():
    training = seeds.for_training(seeds.stream(0, "test"), 100_000)
    selection = seeds.for_selection(len(seeds.SELECTION))
    assert selection.max() < training.min()
    assert training.max() < seeds.FINAL == 1_000_000


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_config_has_the_types_of_a_new_one(method):
    """Code is compiled for its values, and 1 may then round otherwise than 1.0."""
    new = parse_config({"method": method})
    assert repr(parse_config(json.loads(new.model_dump_json()))) == repr(new)
