"""PPO for one agent and for teams, and populations of it."""

import json
import struct

import jax
import numpy as np
import pytest
from helpers import TASKS, TOYS, outcome, table
from team_toys import Crew
from tensorboardX.proto.event_pb2 import Event

import reverie
from reverie.agents import loading
from reverie.core.settings import flatten
from reverie.data import reward_scale
from reverie.envs.factory import EnvFactory
from reverie.envs.vector import vec_env_cache
from reverie.rollouts.collector import collect_episodes
from reverie.rollouts.spec import EpisodeJob, RolloutSpec
from reverie.storage import files, migrations, versions
from reverie.training import check

pytestmark = pytest.mark.usefixtures("inline")

CREW = f"{TASKS}/team_toys.py:Crew"
SMALL = {
    "policy.hidden": 16,
    "ppo": {"envs": 8, "n_steps": 16, "epochs": 4, "batch_size": 32, "learning_rate": 0.01},
    "eval.episodes": 8,
}


def train(folder, env, iterations, source="ppo", **changes):
    settings = flatten(SMALL) | flatten(changes)
    return reverie.train(source, env=env, out=folder, iterations=iterations, settings=settings)


def networks(agent):
    return loading.open_agent(agent).bundle.parameters["networks"]


def episodes_in(run):
    return [json.loads(line) for line in (run.path / "episodes.jsonl").read_text().splitlines()]


def test_the_untouched_preset_balances_the_pole(tmp_path):
    run = reverie.train("ppo", env="CartPole-v1", out=tmp_path, settings={"target": 490})
    assert run.metrics[-1]["env_steps"] < 150_000
    assert reverie.evaluate(run, episodes=5).mean >= 475


def test_the_untouched_preset_finds_a_reward_that_random_play_never_does(tmp_path):
    run = reverie.train("ppo", env="MountainCar-v0", out=tmp_path, iterations=25)
    assert next(row["score"] for row in run.metrics if "score" in row) == -200
    assert run.score > -150


def test_evaluations_fit_their_steps_unless_episodes_are_named(tmp_path):
    for name, changes, played in [
        ("a", {"eval.steps": 200}, 20),
        ("b", {"eval.episodes": 500}, 500),
    ]:
        settings = changes | {"env.max_steps": 10, "policy.hidden": 16}
        reverie.train(
            "ppo", env=f"{TOYS}:Treadmill", out=tmp_path / name, iterations=0, settings=settings
        )
        assert int(table(tmp_path / name, "tests")[0]["episodes"]) == played


def test_a_new_run_takes_the_layers_of_its_earlier_agent(tmp_path):
    env, old = f"{TOYS}:Slider", {"policy.hidden": [5, 3], "policy.activation": "tanh"}
    first = train(tmp_path / "old", env, 0, **old, **{"env.max_steps": 10})
    settings = {"start.agent": str(first.path), "env.max_steps": 10, "eval.episodes": 8}
    heir = reverie.train("ppo", env=env, out=tmp_path / "new", iterations=0, settings=settings)
    assert heir.score == first.score


def test_a_run_of_format_2_remembers_that_an_episode_has_terminated():
    learner = {"networks": [{}], "ends": True}
    [member] = migrations.state_from_2({"members": [{"state": learner}]}, None)["members"]
    networks = [{"rewards": reward_scale.blank() | {"ends": True}}]
    np.testing.assert_equal(member["state"], {"networks": networks, "exploration": None})


def test_a_cut_off_is_not_learned_as_death(tmp_path):
    changes = {"ppo.discount": [0.5, 0.9], "ppo.phase": 5, "env.max_steps": 10}
    run = train(tmp_path, f"{TOYS}:Treadmill", 80, **changes)
    bundle = loading.open_agent(f"{run.path}@last").bundle
    [net], [learned] = bundle.policy.networks, bundle.parameters["networks"]
    inputs = net.inputs(learned["scales"], bundle.preprocessor.observations.blank())
    value, scale = net.apply(learned["weights"], inputs)[1], learned["scales"]["value"]
    assert scale["mean"] + scale["std"] * value == pytest.approx(10, abs=0.3)


def test_it_learns_from_an_image_and_a_choice_in_a_dict(tmp_path):
    sight = {"observation.size": 8, "policy.patches": 4, "policy.channels": 4, "env.max_steps": 5}
    run = train(
        tmp_path,
        f"{TOYS}:Mixed",
        20,
        **sight,
        **{"policy.layer_norm": True, "policy.shared_trunk": True},
    )
    assert run.score == 10
    assert len(networks(run)[0]["weights"]["trunks"]) == 1


def test_unlike_agents_that_join_and_leave_each_learn_their_own_task(tmp_path):
    run = train(tmp_path / "run", CREW, 20, **{"env.kwargs.late": True})
    result = reverie.evaluate(run, env=CREW, episodes=3)
    assert result.lengths == [9] * 3
    assert result.metrics == {"return of cook": 102, "return of pilot": 105, "return of 7": 108}

    agent, env = reverie.load(run, deterministic=False), Crew()
    seen, _ = env.reset(seed=0)
    while env.agents:  # which checks that each action is in its agent's space
        seen, *_ = env.step(agent.act({name: seen[name] for name in env.agents}))
    with pytest.raises(reverie.InputError, match="no agent stowaway"):
        agent.act({"stowaway": 0})

    rules = RolloutSpec(EnvFactory(CREW), loading.open_agent(run).bundle, record=True)
    [shard] = collect_episodes(rules, EpisodeJob(np.array([0]), {})).shards
    assert shard["lengths"].tolist() == [3, 6, 10]
    assert np.flatnonzero(shard["terminated"]).tolist() == [1, 7, 17]


def test_unlike_agents_agree_on_a_signal_that_neither_can_use_alone(tmp_path):
    run = train(
        tmp_path,
        f"{TASKS}/team_toys.py:Signal",
        25,
        **{"env.max_steps": 2, "eval.episodes": 32, "ppo.n_steps": 32},
    )
    assert run.score == 2  # with no signal, 1


def test_teams_are_refused_where_they_do_not_fit(tmp_path):
    with pytest.raises(reverie.InputError, match="Use ppo or pbt"):
        reverie.train("es", env=CREW, out=tmp_path)
    with pytest.raises(reverie.InputError, match="spaces differ"):
        train(tmp_path, CREW, 1, **{"policy.networks": "shared"})
    assert not list(tmp_path.iterdir())
    assert "Agents: cook, pilot, 7" in check.check(CREW, {})


@pytest.mark.xdist_group("aquarium")
@pytest.mark.parametrize(
    ("env", "changes"),
    [
        ("mpe/simple_spread-v4", {"action_repeat": 2}),
        (
            "reverie/Aquarium-v0",
            {
                "env.kwargs": {"sharks": 2, "size": 10, "life": 20, "max_steps": 40},
                "policy.networks": "separate",
                "curriculum.stages": [{"kwargs": {"fish": 1}}, {"kwargs": {"fish": 14}}],
                "curriculum.random": True,
            },
        ),
    ],
)
def test_resuming_in_mid_episode_is_exact(tmp_path, env, changes):
    changes = changes | {"job_size": 4, "ppo.n_steps": 9}
    whole = train(tmp_path / "whole", env, 6, **changes)
    for iterations in (1, 4, 6):
        vec_env_cache._reserved.clear()  # as in a new process
        run = train(tmp_path / "parts", env, iterations, **changes)
    extended, unbroken = outcome(run.path), outcome(whole.path)
    if run.score > whole.score:  # An agent that it handed out earlier has stayed the best.
        del extended[1]["agent.safetensors"], unbroken[1]["agent.safetensors"]
    assert extended == unbroken
    closings = ("eval", 1), ("eval", 4)
    episodes = [
        row for row in episodes_in(run) if (row["purpose"], row["iteration"]) not in closings
    ]
    assert episodes == episodes_in(whole)
    assert len(networks(run)) == 1 + ("policy.networks" in changes)


def test_an_environment_that_cannot_be_replayed_says_so_and_goes_on(tmp_path, capsys):
    for iterations in (1, 2):
        vec_env_cache._reserved.clear()
        run = train(tmp_path, f"{TOYS}:Unseeded", iterations, **{"ppo.n_steps": 3})
    assert "does not repeat itself" in capsys.readouterr().err
    assert len(run.metrics) == 2


def test_a_curriculum_changes_new_episodes_and_tensorboard_follows_resumes(tmp_path):
    stages = [{"update": 0, "kwargs": {"pay": 2}}, {"update": 2, "kwargs": {"pay": 3}}]
    changes = {"curriculum.stages": stages, "env.kwargs.length": 4, "env.max_steps": 10}
    for iterations in (2, 4):
        run = train(tmp_path, f"{TOYS}:Treadmill", iterations, **changes)
    assert [run.metrics[at]["score"] for at in (0, 1, 3)] == [8, 8, 12]
    assert run.score == 4

    content, events = next(tmp_path.glob("events.out.tfevents.*")).read_bytes(), []
    while content:
        [size] = struct.unpack("<Q", content[:8])
        events.append(Event.FromString(content[12 : 12 + size]))
        content = content[16 + size :]
    assert [event.step for event in events[1:]] == [1, 2, 3, 4]
    assert {value.tag: value.simple_value for value in events[-1].summary.value}["score"] == 12
    with pytest.raises(reverie.InputError, match="wage"):
        train(
            tmp_path / "x",
            f"{TOYS}:Treadmill",
            1,
            **{"curriculum.stages": [{"kwargs": {"wage": 1}}]},
        )


def test_a_population_inherits_and_a_new_run_starts_from_its_best(tmp_path):
    env, changes = f"{TOYS}:Slider", {"env.max_steps": 10}
    population = {"size": 4, "updates": 3, "episodes": 8, "noise": 0.01, "tuned": "learning_rate"}
    run = train(tmp_path / "pbt", env, 4, "pbt", population=population, **changes)
    assert run.score > -3  # standing still earns -8
    for iterations in (1, 4):
        vec_env_cache._reserved.clear()
        parts = train(tmp_path / "parts", env, iterations, "pbt", population=population, **changes)
    assert outcome(parts.path) == outcome(run.path)

    last = [row for row in table(run.path, "candidates") if row["iteration"] == "4"]
    ranked = [int(row["id"]) for row in sorted(last, key=lambda row: -float(row["score"]))]
    assert [int(row["parent"]) for row in table(run.path, "lineage")[-2:]] == ranked[:2]
    state = run.path / "checkpoints/000004/state.safetensors"
    members = files.unpack(versions.STATE, state)["members"]
    assert [member["id"] for member in members[:2]] == ranked[:2]
    parent, child = (
        np.concatenate(
            jax.tree.leaves(jax.tree.map(np.ravel, state["networks"][0]["train_state"]["weights"]))
        )
        for state in (members[0]["state"], members[2]["state"])
    )
    assert (child - parent).std() == pytest.approx(0.01, rel=0.3)
    ratio = members[2]["factors"]["learning_rate"] / members[0]["factors"]["learning_rate"]
    assert round(ratio, 2) in (0.8, 1.25)

    heir = train(tmp_path / "heir", env, 0, **changes, **{"start.agent": str(run.path)})
    assert heir.score == run.score
    other = train(tmp_path / "other", env, 0, **{"start.agent": str(run.path), "policy.hidden": 8})
    assert other.score != run.score  # It has other sizes, and so has only a teacher.


def test_workers_give_the_same_run(tmp_path, monkeypatch):
    changes = {"env.max_steps": 10, "job_size": 3, "ppo.n_steps": 7}
    here = train(tmp_path / "here", f"{TOYS}:Slider", 4, **changes)
    monkeypatch.undo()
    there = train(
        tmp_path / "there", f"{TOYS}:Slider", 4, workers=2, **changes, report={"page": False}
    )
    assert outcome(there.path) == outcome(here.path)
