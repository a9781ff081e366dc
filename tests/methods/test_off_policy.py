"""`sac` and `tdmpc`."""

import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import TASKS, TOYS
from scipy import stats
from tiny import tiny
from toys import Slider

import reverie
from reverie.agents import loading
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.replay_memory import LOGGED
from reverie.data.reward_scale import AS_PAID
from reverie.data.sampler import Sampler
from reverie.engines.inline import InlineEngine
from reverie.export.writing import export
from reverie.methods.sac import losses, networks
from reverie.methods.sac.config import ActorSettings, SACConfig
from reverie.methods.sac.method import SACLearner
from reverie.methods.sac.units import Units
from reverie.methods.tdmpc import comparison
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.episodes import ShardStore

LEDGE = f"{TASKS}/toys.py:Ledge"
pytestmark = pytest.mark.xdist_group("off-policy")


def train(method, env, folder, **changes):
    settings = tiny(method) | {"env.max_steps": 10, "eval.episodes": 8}
    return reverie.train(method, env=env, out=folder, settings=settings | changes)


def test_the_actors_density_is_that_of_its_draws():
    actor = networks.new_actor(np.random.default_rng(0), 1, [4], 1)
    actor[-1]["bias"][0] = 0.7
    noise = np.linspace(-3, 3, 601, dtype=np.float32)[:, None]
    actions, log_prob = networks.action_and_log_prob(actor, np.zeros_like(noise), noise)
    density = np.gradient(stats.norm.cdf(noise[:, 0]), actions[:, 0])
    np.testing.assert_allclose(np.exp(log_prob)[1:-1], density[1:-1], rtol=0.01)


def test_a_folded_critic_gives_the_mean_quantile_under_the_statistics_of_both_batches():
    random = np.random.default_rng(0)
    critic = jax.tree.map(
        lambda own: own + np.float32(random.normal(0, 0.3, own.shape)),
        networks.new_critic(random, 3, [8, 8], 4),
    )
    rows = np.float32(random.normal([[[0]], [[2]]], 1, (2, 50, 3)))
    *outputs, statistics = networks.outputs_of_both(critic, *rows)
    first = rows.reshape(100, 3) @ critic["hidden"][0]["weights"]
    np.testing.assert_allclose(statistics[0]["variance"], first.var(axis=0), rtol=1e-4)
    twins = [networks.folded(critic, statistics)] * 2
    for batch, found in zip(rows, outputs, strict=True):
        value = networks.value_of(twins, batch[:, :2], batch[:, 2:], 1)
        np.testing.assert_allclose(value, found.quantiles.mean(axis=1), atol=1e-5)


def constant_critic(value):
    critic = networks.new_critic(np.random.default_rng(0), 2, [4], 3)
    critic["output"]["bias"] += value / networks.VALUE_GAIN
    return critic


@pytest.mark.parametrize(("pessimism", "next_value"), [(0, 6), (0.5, 5), (1, 4)])
def test_the_critics_target_is_the_soft_bellman_backup(pessimism, next_value):
    column, ones = np.zeros((2, 1), np.float32), np.ones(2, np.float32)
    batch = losses.CriticBatch(column, column, 3 * ones, 0, 0.5 * ones, column, column, -2 * ones)
    units = Units(None, AS_PAID, 0.5, pessimism)
    _, terms = losses.critic_loss(units, 0.25, [constant_critic(4), constant_critic(8)], batch)
    target = 3 + 0.5 * (next_value + 0.25 * 2)
    assert terms["td_error"] * networks.VALUE_GAIN == pytest.approx(target - 4, 1e-5)


def test_the_actors_loss_is_its_weighted_log_probability_less_the_lower_value():
    actor = networks.new_actor(np.random.default_rng(0), 1, [4], 1)
    column = np.linspace(-1, 1, 5, dtype=np.float32)[:, None]
    critics = [constant_critic(4), constant_critic(8)]
    critics = [networks.folded(one, networks.blank_statistics(one)) for one in critics]
    batch, units = losses.ActorBatch(column, column, column), Units(None, AS_PAID, 0.5, 1)
    loss, terms = losses.actor_loss(ActorSettings(), units, 0.25, critics, actor, batch)
    assert loss == pytest.approx(-0.25 * terms["entropy"] - 4)


def test_a_learner_needs_only_a_replay_buffer(tmp_path):
    random = np.random.default_rng(0)
    cue, action = np.float32(random.uniform(-1, 1, (2, 2001, 1)))
    shard = {"vector": cue, "action": action, "reward": -np.abs(action - cue / 2)[:, 0]}
    shard |= {"terminated": np.zeros(2001, bool), "first": np.arange(2001) == 0}
    shard |= {"stream": np.full(2001, LOGGED), "lengths": np.array([2001])}
    sampler = Sampler(ReplayBuffer(ShardStore(tmp_path), []).extended("log", [shard]))
    sizes = {"actor": {"hidden": 32, "learning_rate": 0.02}, "critic": {"hidden": [32, 32]}}
    config = SACConfig(method="sac", env={"id": "unused"}, iterations=1, **sizes)
    space = spaces.Box(-1, 1, (1,))
    learner = SACLearner(config, Preprocessor(space, space, config.observation, 1), 10)
    state = learner.measure(learner.init(), shard)
    for _ in range(4):
        state, _ = learner.learn(state, sampler, random.spawn(2), InlineEngine())
    agent = reverie.Agent(learner.agent(state))
    assert [agent.act([cue])[0] for cue in (-0.8, 0.8)] == pytest.approx([-0.4, 0.4], abs=0.15)


@pytest.mark.usefixtures("inline")
def test_a_time_limit_is_no_ending(tmp_path):
    """With a mean of 1 a step and a discount of 0.9, the value is 10."""
    changes = {"critic.discount": 0.9, "actor.temperature": 1e-6, "env.kwargs.continuous": True}
    changes["env.kwargs.swing"] = 0.5  # a constant would be left out of what the critics learn
    changes["critic.pessimism"] = 0
    run = train("sac", f"{TOYS}:Treadmill", tmp_path, iterations=16, **changes)
    assert run.metrics[-1]["value"] == pytest.approx(10, rel=0.05)


@pytest.mark.usefixtures("inline")
def test_the_agent_has_the_average_of_the_weights_that_training_went_through(tmp_path):
    def last_bias(averaging, iterations):
        out = tmp_path / str(averaging)
        train("sac", f"{TOYS}:Slider", out, averaging=averaging, iterations=iterations)
        return loading.open_agent(f"{out}@last").bundle.parameters["actor"][-1]["bias"]

    latest = [last_bias(0, iterations) for iterations in (2, 3, 4)]
    assert not np.allclose(latest[0], latest[2])
    assert last_bias(1, 4) == pytest.approx(np.average(latest, 0, [2, 1, 1]), abs=1e-6)


@pytest.mark.usefixtures("inline")
def test_logs_take_the_place_of_real_steps(tmp_path):
    env, random, lines = Slider(), np.random.default_rng(0), ["episode,obs,action,reward"]
    for seed in range(100):
        seen = env.reset(seed=seed)[0]
        for action in random.uniform(-1, 1, (6, 1)):
            after, reward, *_ = env.step(action)
            lines.append(f"{seed},{seen[0]},{action[0]},{reward}")
            seen = after
    (tmp_path / "log.csv").write_text("\n".join(lines))
    changes = {"data": str(tmp_path / "log.csv"), "collect.per_update": 0.01}
    run = train("sac", f"{TOYS}:Slider", tmp_path / "run", **changes)
    assert run.metrics[-1]["env_steps"] < 40
    assert run.score > -2  # standing still earns -8


@pytest.fixture(scope="module")
def ledge(tmp_path_factory):
    """Dict observations, a termination, and a reward that is further off than a plan is long."""
    changes = {"iterations": 14, "env.max_steps": 20, "planner.horizon": 2, "limits.rate": 1.5}
    return train("tdmpc", LEDGE, tmp_path_factory.mktemp("ledge"), **changes)


def test_its_value_takes_short_plans_to_a_distant_reward_and_not_over_the_edge(ledge, here):
    result = reverie.evaluate(ledge, env=LEDGE, episodes=8)
    assert result.lengths == [20] * 8
    assert result.mean > 13
    model = reverie.load(ledge).model
    future = model.imagine(model.observe({"place": [1.4], "wind": [7]}), [[[1.0]], [[-1.0]]], None)
    assert future.observations["place"].ravel() == pytest.approx([1.65, 1.15], abs=0.05)
    assert future.continues.ravel() == pytest.approx([0, 1], abs=0.4)
    page = (ledge.path / "report.html").read_text()
    assert all(text in page for text in ("nothing changes", "Violations", "unconstrained"))


def test_its_policy_and_its_model_export(ledge, tmp_path, caplog):
    agent = reverie.load(ledge, settings={"planner.kind": "policy"})
    policy, model = (
        onnxruntime.InferenceSession(export(str(ledge.path), tmp_path / f"{own}.onnx", {}, own))
        for own in (False, True)
    )
    assert "It makes no plans" in caplog.text
    for place in np.float32([[-0.3], [0.4], [1.2]]):
        agent.reset()
        seen = {"place": place, "wind": np.float32([7])}
        feed, action = {f"observation.{key}": seen[key] for key in seen}, agent.act(seen)
        [found] = policy.run(["action"], feed | {"state": np.zeros(3, np.float32)})
        assert found == pytest.approx(action, abs=1e-4)
        future = agent.model.imagine(agent.model.observe(seen), [action], samples=None)
        found = model.run(None, feed | {"action": action})
        wanted = [*future.observations.values(), future.rewards, future.continues]
        assert np.hstack(found) == pytest.approx(np.hstack([*map(np.ravel, wanted)]), abs=1e-4)


@pytest.mark.parametrize(
    ("method", "env", "changes", "message"),
    [
        ("sac", "beacon", {}, "For images, use dreamer"),
        ("tdmpc", "Cliff", {}, "needs continuous actions"),
        ("sac", "Slider", {"updates": 100}, "multiple of actor.every"),
        ("sac", "Slider", {"updates": 3 * 10**9}, "Lower updates"),
        ("tdmpc", "Slider", {"reward.function": "reach"}, "takes no reward.function"),
    ],
)
@pytest.mark.usefixtures("inline")
def test_what_cannot_work_is_refused(method, env, changes, message, tmp_path):
    with pytest.raises(reverie.InputError, match=message):
        train(method, f"{TOYS}:{env}", tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("inline")
def test_a_planner_without_a_policy_cannot_act_by_one(tmp_path):
    with pytest.raises(reverie.InputError, match="has learned none"):
        reverie.train(
            "mpc", env=f"{TOYS}:Slider", out=tmp_path, settings={"planner.kind": "policy"}
        )


def test_the_comparison_counts_whole_episodes_of_the_copies_with_a_role():
    def shard(*parts):
        """A part is a stream, whether an episode begins with it, and its rewards."""
        rows = [
            (stream, begins and not at, reward)
            for stream, begins, rewards in parts
            for at, reward in enumerate([*rewards, 0])
        ]
        columns = dict(zip(("stream", "first", "reward"), np.array(rows).T, strict=True))
        return columns | {"lengths": np.array([len(part[2]) + 1 for part in parts])}

    first = shard((1, False, [99]), (1, True, [1, 2]), (2, True, [5]), (0, True, [7]))
    second = shard((1, False, [3]), (2, False, [5]), (0, True, [7]), (1, True, []), (2, True, []))
    state = comparison.advanced(comparison.advanced(comparison.blank(), first), second)
    assert [side.tolist() for side in comparison.returns(state)] == [[6], [10]]
    assert comparison.lead(state) is None
    state = comparison.advanced(state, shard((1, False, [8]), (2, False, [12])))
    state = comparison.advanced(state, shard((1, True, []), (2, True, [])))
    assert comparison.lead(state) == pytest.approx(4 / 2**0.5)


@pytest.mark.usefixtures("inline")
def test_tdmpc_leaves_a_useless_model_aside_until_its_planner_is_asked_for(tmp_path):
    useless = {"fit.learning_rate": 1e-12, "planner.spread": 1.0, "iterations": 9}
    run = train("tdmpc", f"{TOYS}:Slider", tmp_path, **useless)
    last = run.metrics[-1]
    assert last["actor_score"] > last["planner_score"]
    assert not last["plans"]

    def score(**settings):
        return reverie.evaluate(run, env=f"{TOYS}:Slider", episodes=16, settings=settings).mean

    assert score() == pytest.approx(score(**{"planner.kind": "policy"}), abs=1e-4)
    assert score() > -2 > score(**{"planner.kind": "icem"})
