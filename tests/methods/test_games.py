"""PPO with memory, with a central critic, and against its past selves."""

import json

import numpy as np
import onnxruntime
import pytest
from game_toys import Delayed
from helpers import TASKS, cli, outcome
from PIL import Image
from test_ppo import CREW, networks, train

import reverie
from reverie.agents import loading
from reverie.envs.probe.game_rules import is_competitive
from reverie.envs.vector import vec_env_cache
from reverie.export import agent_graph
from reverie.methods.ppo.games import own_turns, performance_rating
from reverie.training import check, session

pytestmark = pytest.mark.usefixtures("inline")

TOYS = f"{TASKS}/game_toys.py"
NIM = f"{TOYS}:Nim"
REPORT = session._report
MEMORY = {"policy.memory": 8, "ppo.window": 8}


def test_memory_recalls_a_bit_and_exports(tmp_path):
    run = train(tmp_path, f"{TOYS}:Delayed", 30, **MEMORY)
    assert reverie.evaluate(run, env=f"{TOYS}:Delayed", episodes=30).mean == 1  # without, 0.5
    model = agent_graph.build(loading.open_agent(run).bundle, False)
    graph, env = onnxruntime.InferenceSession(model.SerializeToString()), Delayed()
    for seed in range(10):
        (seen, _), state, done = env.reset(seed=seed), np.zeros(13, np.float32), False
        while not done:
            action, state = graph.run(None, {"observation": seen, "state": state})
            seen, reward, done, *_ = env.step(action)
        assert reward == 1


@pytest.mark.parametrize("env", [f"{TOYS}:Delayed", CREW, NIM])
def test_replaying_across_episode_ends_gives_ratios_of_one(env, tmp_path):
    """The last update leaves the weights alone, and counts each ratio that is 1e-4 from 1."""
    still = {"ppo.phase": 3, "ppo.learning_rate": [0.03, 1e-12], "ppo.clip": 1e-4}
    first, *_, last = train(tmp_path, env, 4, **MEMORY, **still).metrics
    assert first["clip_fraction"] > 0.5
    assert last["clip_fraction"] == 0


@pytest.mark.parametrize(("env", "size"), [("Windfall", 4), ("WindfallWithState", 3)])
def test_a_central_critic_explains_what_an_agent_cannot_see(env, size, tmp_path):
    env, myopic = f"{TOYS}:{env}", {"ppo.discount": 0}
    central = train(tmp_path / "central", env, 8, **myopic)
    assert networks(central)[0]["scales"]["state"]["mean"].shape == (size,)
    assert central.metrics[-1]["explained_variance"] > 0.9
    myopic |= {"policy.critic": "local", "start.agent": str(central.path)}
    assert train(tmp_path / "local", env, 3, **myopic).metrics[-1]["explained_variance"] < 0.3


def test_a_decision_runs_until_the_players_next_turn():
    """A loser, a player whose game goes on, and one that never had the turn."""
    shard = {
        "turn": np.array([0, 1, 0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0], bool),
        "reward": np.float32([9, 1, 2, 0, -1, 0, 3, 4, 5, 6, 0, 7, 0]),
        "terminated": np.isin(np.arange(13), [4, 11]),
        "truncated": np.zeros(13, bool),
        "vector": np.arange(13),
        "lengths": np.array([6, 5, 2]),
    }
    found = {name: own.tolist() for name, own in own_turns(shard).items()}
    assert found["vector"] == [1, 3, 5, 6, 8]
    assert found["reward"] == [3, -1, 0, 7, 0]
    assert found["terminated"] == [0, 1, 0, 0, 0]
    assert found["lengths"] == [3, 2]
    shard["truncated"][9] = True
    found = {name: own.tolist() for name, own in own_turns(shard).items()}
    assert found["vector"] == [1, 3, 5, 6, 8, 10]
    assert found["reward"] == [3, -1, 0, 7, 11, 0]
    assert found["terminated"] == [0, 1, 0, 0, 0, 0]


def test_ratings_and_opposition_have_their_known_values():
    assert performance_rating([100], [10 / 11], 10**9) == pytest.approx(500)
    assert performance_rating([0, 400], [1, 0], 32) == pytest.approx(200)
    assert performance_rating([0], [1], 32) == pytest.approx(400 * np.log10(65))
    quiet, won, shared = np.zeros(2), np.array([1, 0]), np.array([2, 1])
    assert is_competitive([quiet, won - won[::-1]], turn_based=False)
    assert is_competitive([quiet, won], turn_based=True)
    assert not any(is_competitive([own], turn_based=False) for own in (quiet, won))
    assert not is_competitive([won, shared], turn_based=True)


def test_self_play_solves_nim_and_every_command_knows_the_seats(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_report", REPORT)
    shown = {"report": {"page": True, "episodes": 8, "video": True}, "self_play.every": 3}
    run = train(tmp_path / "run", NIM, 30, **shown, **{"ppo.entropy_weight": 0.05})
    agent = reverie.load(run)
    for stones in (1, 2, 3, 5, 6, 7, 9):
        assert agent.act(stones, np.arange(3) < stones, player="second") + 1 == stones % 4
    mirrored = reverie.evaluate(run, env=NIM, episodes=4, opponent=run)
    assert (mirrored.returns, mirrored.win_rate, mirrored.draw_rate) == ([1, -1, 1, -1], 0.5, 0)
    assert "win_rate" not in reverie.evaluate(run, env=NIM, episodes=2).to_dict()

    options = [run.path, "--env", NIM, "--opponent", "random"]
    found = json.loads(cli("eval", *options, "--episodes", 40, "--json").stdout)
    assert found["returns"][::2] == [1] * 20
    assert found["win_rate"] == 1 - found["loss_rate"] > 0.8
    watched = cli("watch", *options, "--out", tmp_path / "game.gif")
    assert f"1.0 in {found['lengths'][0]} steps" in watched.stderr
    assert Image.open(tmp_path / "game.gif").n_frames == found["lengths"][0] + 1
    page = (run.path / "report.html").read_text()
    assert "Won against random play" in page
    assert "From games against anchors" in page


def test_a_zero_sum_game_keeps_a_strong_agent(tmp_path):
    run = train(tmp_path, f"{TOYS}:Race", 10, **{"eval.every": 1})
    assert run.metrics[-1]["rating"] > 200
    scored = reverie.evaluate(run, env=f"{TOYS}:Race", episodes=40, opponent="random")
    assert scored.mean == pytest.approx(2, abs=0.4)
    assert scored.loss_rate == 0


@pytest.mark.parametrize("source", ["ppo", "pbt"])
def test_a_board_game_from_its_id_resumes_exactly(source, tmp_path):
    env, changes = "classic/tictactoe-v3", {"job_size": 4, "ppo.n_steps": 7, "eval.every": 1}
    changes |= MEMORY | {"self_play": {"every": 1, "pool": 2}}
    changes |= {"population": {"size": 2, "updates": 1, "episodes": 4}} if source == "pbt" else {}
    whole = train(tmp_path / "whole", env, 4, source, **changes)
    for iterations in (1, 4):
        vec_env_cache._reserved.clear()  # as in a new process
        run = train(tmp_path / "parts", env, iterations, source, **changes)
    assert outcome(run.path) == outcome(whole.path)


def test_what_a_game_cannot_do_is_refused(tmp_path):
    assert "Its players take turns" in check.check(NIM, {})
    for env, changes, cause in [
        (NIM, {"action_repeat": 2}, "take turns"),
        ("CartPole-v1", {"self_play.mode": "on"}, "the environment has one agent"),
        ("CartPole-v1", {"policy.critic": "central"}, "two or more agents"),
        (NIM, {"policy.critic": "central", "policy.shared_trunk": True}, "layers of its own"),
    ]:
        with pytest.raises(reverie.InputError, match=cause):
            train(tmp_path, env, 1, **changes)
    assert not list(tmp_path.iterdir())
    with pytest.raises(reverie.InputError, match="agent is alone"):
        reverie.evaluate("zoo:arm-famle", opponent="random")
    with pytest.raises(reverie.InputError, match="they differ in"):
        reverie.evaluate("zoo:aquarium-coop", opponent="zoo:carracing")


@pytest.mark.parametrize("env", ["classic/tictactoe-v3", f"{TOYS}:Lanes"])
def test_copies_with_masks_are_not_taken_to_interfere(env):
    assert "interfere" not in check.check(env, {})


@pytest.mark.parametrize(
    ("env", "limit", "values"),
    [
        ("CartPole-v1", 20, (6, 0.85, 0)),
        (CREW, 100, (3, 0.4, 0)),
        (f"{TOYS}:Race", 101, (6, 0.85, 0.1)),
        (NIM, 500, (3, 0.4, 0.2)),
    ],
)
def test_automatic_settings_train_as_their_stated_values_do(env, limit, values, tmp_path):
    keys = "ppo.epochs", "ppo.gae_lambda", "self_play.entropy_weight"
    limited = {"env.max_steps": limit}
    auto, named = (
        train(tmp_path / str(at), env, 1, **limited, **dict(zip(keys, own, strict=True)))
        for at, own in enumerate([["auto"] * 3, values])
    )
    assert auto.metrics[-1]["policy_loss"] == named.metrics[-1]["policy_loss"]
