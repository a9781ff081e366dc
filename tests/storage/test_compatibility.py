"""Released names keep working, and a run keeps the defaults that it began with."""

import json
import shutil

import pins
import pytest
from helpers import outcome

import reverie
from reverie.agents import loading
from reverie.agents.protocols import Overrides
from reverie.core import seeds
from reverie.core.seeds import Purpose
from reverie.core.settings import dotted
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
    ("es", "env.stand_in", "env.train_id", "CartPole-v0"),
    ("es", "env.stand_in_kwargs.size", "env.train_kwargs.size", 7),
    ("es", "eval.most", "eval.max_evals", 7),
    ("dream", "memory.verdict_steps", "memory.eval_horizon", 7),
    ("mpc", "model.judge", "model.reward_hidden", 7),
    ("mpc", "planner.wariness", "planner.ood_penalty", 0.7),
    ("ppo", "ppo.decisions", "ppo.n_steps", 7),
]
TINY = {"env.max_steps": 5, "eval.episodes": 2, "search.population": 4}


def test_each_seed_stream_draws_what_it_always_has():
    drawn = {purpose.name: seeds.stream(1, purpose, 2, 3).integers(10**9) for purpose in Purpose}
    assert drawn.items() >= FIRST_DRAWS.items()


def test_the_released_names_are_all_there():
    names = "Agent Evaluation InputError PlanningAgent Run RunError aquarium evaluate load train"
    assert [getattr(reverie, name).__name__ for name in names.split()] == names.split()


@pytest.mark.parametrize(("preset", "old", "new", "value"), OLD_KEYS)
def test_an_old_key_means_the_new_one_wherever_it_is_written(preset, old, new, value, tmp_path):
    def config(source, changes):
        return request.resolve(source, None, {"env.id": "X"} | changes).config

    file = tmp_path / "old.toml"
    file.write_text(f'extends = "{preset}"\nenv.id = "X"\n{old} = {json.dumps(value)}')
    wanted = config(preset, {new: value})
    assert config(preset, {old: value}) == config(file, {}) == wanted != config(preset, {})
    other = "Y" if isinstance(value, str) else 1
    assert config(file, {new: other}) == config(preset, {new: other})
    [cell] = grid.cells(preset, None, {"env.id": "X"}, "0", [f"{old}={value}"])
    assert (cell.config, cell.folder.path.name) == (wanted, f"{old}={value},seed=0")
    with pytest.raises(reverie.InputError, match=f"{old} is another name for {new}, and both"):
        config(preset, {old: value, new: 3})


def test_old_keys_reach_a_loaded_agent_and_old_runs_compare_by_the_new_ones(tmp_path):
    overrides = Overrides(dotted({"planner": {"wariness": 0.5}}))
    policy = loading.open_agent(pins.STORED / "0.1.0/mpc", overrides).bundle.policy
    assert policy.settings.planner.ood_penalty == 0.5
    assert run_data.read(RunFolder(pins.STORED / "0.1.0/ppo")).config["ppo.n_steps"] == 4
    (tmp_path / "a.toml").write_text('extends = "ppo"\n[ppo]\ndecisions = 0')
    with pytest.raises(reverie.InputError, match="line 3"):
        request.resolve(tmp_path / "a.toml", None, {})


@pytest.mark.xdist_group("tiny")
def test_the_command_that_began_a_released_run_continues_it_and_logs_both_names(tmp_path, caplog):
    folder = shutil.copytree(pins.STORED / "0.1.0/ppo", tmp_path / "run")
    settings = {"env.max_steps": 6, "eval.every": 1, "eval.episodes": 2, "job_size": 2}
    settings |= {"policy.hidden": 4, "ppo": {"envs": 2, "decisions": 4, "epochs": 1}}
    run = reverie.train("ppo", env="Pendulum-v1", out=folder, iterations=3, settings=settings)
    assert run.metrics[-1]["eval/steps"] == run.metrics[-1]["check/steps"] == 6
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
    for kind in (own for own in vars(versions).values() if isinstance(own, Format)):
        assert list(kind.upgrades) == list(range(1, kind.version))


@pytest.fixture
def change_preset(tmp_path, monkeypatch):
    def change(name, old, new):
        text = reading.PRESETS[name].read_text()
        assert old in text
        (tmp_path / f"{name}.toml").write_text(text.replace(old, new))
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
    change_preset("es", "step_size = 0.3", "step_size = 0.5\nepisodes = 1\n[env.kwargs]\ng = 3.0")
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

    [cell] = grid.cells("es", tmp_path / "sweep", {"env.id": "Pendulum-v1"}, "0", [])
    shutil.copytree(whole.path, cell.folder.path)
    sizes = [
        grid.cells("es", tmp_path / "sweep", {"env.id": "Pendulum-v1"}, "0", [], fresh)[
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
    change_preset("dip", "normalise = 3", "normalise = 9")
    for iterations in (3, 4):  # from a checkpoint of format 1, and then from a newer one
        with pytest.raises(reverie.InputError, match=r"evolution\.reset_age is"):
            reverie.train("ga", env="Pendulum-v1", out=folder, iterations=9)
        reverie.train("dip", env="Pendulum-v1", out=folder, iterations=iterations)
    assert "normalise = 3" in (folder / "config.toml").read_text()
