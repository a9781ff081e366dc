"""A stored run keeps the settings that it began with, whatever has been renamed or retuned."""

import re
import shutil

import pins
import pytest
import tomlkit
from helpers import outcome

import reverie
from reverie.core import seeds
from reverie.core.seeds import Purpose
from reverie.core.settings import flatten
from reverie.methods.common.config import parse_config
from reverie.presets import reading
from reverie.reporting import run_data
from reverie.storage import files, versions
from reverie.storage.formats import Format
from reverie.storage.run_folder import RunFolder
from reverie.training import request
from reverie.training.sweeps import grid

pytestmark = pytest.mark.usefixtures("inline")
FIRST_DRAWS = {
    "WEIGHTS": 69477599,
    "COLLECT": 390142016,
    "VAE": 342391032,
    "RNN": 811032418,
    "CONTROLLER": 846526613,
    "DREAM_START": 814091454,
    "ES": 788136086,
    "DIP": 660807890,
    "MPC": 484678516,
    "BOOTSTRAP": 27928806,
    "FAMLE": 407886563,
    "PPO": 302312166,
    "PBT": 296351300,
}
OLD_KEYS = [
    ("es", "env.stand_in", "env.train_id"),
    ("es", "eval.most", "eval.max_evals"),
    ("dream", "memory.verdict_steps", "memory.eval_horizon"),
    ("mpc", "model.judge", "model.reward_hidden"),
    ("mpc", "planner.wariness", "planner.ood_penalty"),
    ("ppo", "ppo.decisions", "ppo.n_steps"),
]
TINY = {"env.max_steps": 5, "eval.episodes": 2, "search.population": 4}


def test_each_seed_stream_draws_what_it_always_has():
    drawn = {purpose.name: seeds.stream(1, purpose, 2, 3).integers(10**9) for purpose in Purpose}
    assert drawn.items() >= FIRST_DRAWS.items()


def test_the_released_names_are_all_there():
    names = "Agent Evaluation InputError PlanningAgent Run RunError aquarium evaluate load train"
    assert [getattr(reverie, name).__name__ for name in names.split()] == names.split()


@pytest.mark.parametrize(("preset", "old", "new"), OLD_KEYS)
def test_an_old_key_is_unknown_except_in_the_run_that_stored_it(preset, old, new, tmp_path):
    (file := tmp_path / "old.toml").write_text(f'extends = "{preset}"\n{old} = 1')
    with pytest.raises(reverie.InputError, match=f"line 2 .* There is no setting {old}"):
        request.resolve(file, None, {"env.id": "X"})

    folder = RunFolder(shutil.copytree(pins.STORED / "0.1.0" / preset, tmp_path / "run"))
    name, value = old.split(".")[1], "Y" if new == "env.train_id" else 1
    text, count = re.subn(
        rf"(?m)^(# )?{name} (=.*|is unset)$", f"{name} = {value!r}", folder.config.read_text()
    )
    assert count == 1
    folder.config.write_text(text)
    config = request.resolve(folder.path, tmp_path / "other", {}).config
    assert flatten(config.model_dump(mode="json"))[new] in (value, [value])
    assert run_data.read(folder).config[new] == value


@pytest.mark.parametrize("name", pins.RUNS)
def test_a_stored_config_gives_the_runs_settings_however_it_is_named(name, tmp_path):
    folder = RunFolder(pins.STORED / name)
    stored = parse_config(folder.checkpoints.newest_manifest()["config"])
    (file := tmp_path / "more.toml").write_text(f"extends = '{folder.config}'")
    assert request.resolve(folder.path, None, {}).config == stored
    for source in folder.path, folder.config, file:
        assert request.resolve(source, tmp_path / "other", {}).config == stored
    [cell] = grid.cells(str(folder.path), tmp_path / "sweep", {}, [stored.seed], {})
    assert cell.config == stored


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("0.2.0/ppo", "ppo.target_kl"),
        ("0.2.0/pbt", "ppo.usual_inputs"),
        ("0.2.0/ppo", "eval.steps"),
        ("0.2.0/sac", "eval.max_evals"),
        ("0.2.0/dream", "eval.max_evals"),
        ("0.2.0/dream", "dream.max_steps"),
        ("0.2.0/world-model", "controller.parent_share"),
    ],
)
def test_a_key_that_a_stored_run_left_unset_stays_unset(name, key, tmp_path):
    folder, (table, field) = RunFolder(tmp_path), key.split(".")
    shutil.copy(pins.STORED / name / "run.json", tmp_path)
    stored = tomlkit.parse((pins.STORED / name / "config.toml").read_text())
    stored[table].pop(field, None)
    folder.config.write_text(tomlkit.dumps(stored))
    assert flatten(request.resolve(tmp_path, None, {}).config.model_dump())[key] is None


def test_a_runs_config_is_refused_if_it_is_newer_or_damaged_and_may_lose_its_first_line(tmp_path):
    changes = TINY | {"env.train_kwargs.g": 3}
    run = reverie.train("es", env="Pendulum-v1", out=tmp_path, iterations=0, settings=changes)
    config, file = request.resolve(run, None, {}).config, RunFolder(tmp_path).config
    stamp, text = file.read_text().split("\n", 1)
    file.write_text(text)
    assert request.resolve(run, tmp_path / "other", {}).config == config
    for content, message in (f"{stamp}0\n{text}", "Upgrade Reverie"), ("env = 1", "is damaged"):
        file.write_text(content)
        with pytest.raises(reverie.InputError, match=message):
            request.resolve(run, None, {})


@pytest.mark.xdist_group("tiny")
def test_the_command_that_began_a_released_run_continues_it(tmp_path, caplog):
    folder = shutil.copytree(pins.STORED / "0.1.0/ppo", tmp_path / "run")
    settings = {"env.max_steps": 6, "eval.every": 1, "eval.episodes": 2, "job_size": 2}
    settings |= {"policy.hidden": 4, "ppo": {"envs": 2, "n_steps": 4, "epochs": 1}}
    run = reverie.train("ppo", env="Pendulum-v1", out=folder, iterations=3, settings=settings)
    assert [row["eval/steps"] for row in run.metrics] == [6, 6, 6]
    for log in "metrics.jsonl", "episodes.jsonl":
        newest = (folder / log).read_text().splitlines()[-1]
        assert '"eval' in newest
        assert '"check' not in newest
    assert 'policy.activation = "tanh" (a new run: "swish")' in caplog.text


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (
            "ppo",
            lambda policy: policy["networks"][0].update(
                bearing=policy["networks"][0].pop("heading")
            ),
        ),
        ("world-model", lambda policy: policy["vision"].update(bearing=0.2)),
        ("mpc", lambda policy: policy.update(bearing=True)),
    ],
)
def test_an_unknown_field_of_a_stored_policy_is_an_error(name, damage, tmp_path):
    first = Format("agent", 1)
    tree = files.unpack(first, pins.STORED / "0.1.0" / name / "agent.safetensors")
    damage(tree["policy"])
    (tmp_path / "agent").write_bytes(files.pack(first, tree))
    with pytest.raises(reverie.InputError, match=r"damaged agent file \(.*bearing"):
        reverie.load(tmp_path / "agent")


def test_every_format_can_be_upgraded_from_each_earlier_version():
    for kind in (value for value in vars(versions).values() if isinstance(value, Format)):
        assert list(kind.upgrades) == list(range(1, kind.version))


@pytest.fixture
def change_preset(tmp_path, monkeypatch):
    def change(name, lines):
        (tmp_path / f"{name}.toml").write_text(reading.PRESETS[name].read_text() + lines)
        monkeypatch.setitem(reading.PRESETS, name, tmp_path / f"{name}.toml")

    monkeypatch.chdir(tmp_path)
    return change


def test_a_run_keeps_its_values_when_defaults_change(change_preset, tmp_path, caplog):
    def train(iterations, **more):
        return reverie.train(
            "es", env="Pendulum-v1", iterations=iterations, **{"settings": TINY} | more
        )

    whole = train(3, out="whole")
    train(1)
    change_preset("es", "search = {step_size = 0.5, episodes = 1}\nenv.kwargs.g = 3.0")
    assert not caplog.messages
    found, expected = outcome(train(3).path), outcome(whole.path)
    for _, contents in found, expected:
        del contents["agent.safetensors"]  # the agent of iteration 1 competes in only one of them
    assert found == expected
    assert caplog.messages == [
        "Keys that you did not name keep the run's stored values: env.kwargs.g = unset (a new run: "
        "3.0), search.episodes = 2 (a new run: 1), search.step_size = 0.3 (a new run: 0.5)."
    ]
    with pytest.raises(
        reverie.InputError, match=r"search\.step_size is 0\.3 in the run, but 0\.5 now"
    ):
        train(4, settings=TINY | {"search.step_size": 0.5})

    [cell] = grid.cells("es", tmp_path / "sweep", {"env.id": "Pendulum-v1"}, [0], {})
    shutil.copytree(whole.path, cell.folder.path)
    sizes = [
        grid.cells("es", tmp_path / "sweep", {"env.id": "Pendulum-v1"}, [0], {}, fresh)[
            0
        ].config.search.step_size
        for fresh in (False, True)
    ]
    assert sizes == [0.3, 0.5]
    assert "step_size = 0.5" in (train(0, fresh=True).path / "config.toml").read_text()


def test_a_released_run_keeps_its_values_too_but_another_preset_is_a_change(
    change_preset, tmp_path
):
    folder = shutil.copytree(pins.STORED / "0.1.0/dip", tmp_path / "run")
    change_preset("dip", "network.normalise = 9")
    for iterations in (3, 4):  # from a checkpoint of format 1, and then from a newer one
        with pytest.raises(reverie.InputError, match=r"evolution\.reset_age is"):
            reverie.train("ga", env="Pendulum-v1", out=folder, iterations=9)
        reverie.train("dip", env="Pendulum-v1", out=folder, iterations=iterations)
    assert "normalise = 3" in (folder / "config.toml").read_text()
