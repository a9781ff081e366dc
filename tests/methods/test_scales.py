"""Nothing needs scaling by hand: observations, rewards and the range of actions."""

import jax
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from helpers import TASKS, TOYS
from scale_toys import NORTH
from tiny import tiny

import reverie
from reverie.data import reward_scale
from reverie.envs import action_range
from reverie.export.writing import export
from reverie.methods.sac import networks, update
from reverie.methods.sac.config import ActorSettings, CriticSettings
from reverie.methods.sac.method import behaviour_of
from reverie.methods.sac.units import Units
from reverie.methods.sac.update import SACUpdate
from reverie.nets import normalisation
from reverie.nets.normalisation import standardised
from reverie.spaces import readings
from reverie.training.check import check

CUE = f"{TASKS}/scale_toys.py:Cue"
LEARNER = SACUpdate(ActorSettings(hidden=(16,)), CriticSettings(hidden=(16, 16)))
pytestmark = pytest.mark.xdist_group("scales")


def train(method, folder, kwargs, **changes):
    settings = tiny(method) | {"env.max_steps": 5, "eval.episodes": 16}
    settings |= {f"env.kwargs.{key}": value for key, value in kwargs.items()}
    return reverie.train(method, env=CUE, out=folder, settings=settings | changes)


def scale_of(rewards, ends=False):
    seen = reward_scale.with_rewards(reward_scale.blank(), np.array(rewards, float), ends)
    return reward_scale.scale_of(seen)


@pytest.mark.parametrize("size", [16, 400, 4000])
def test_wild_readings_stay_out_of_a_scale_and_lasting_changes_do_not(size):
    random = np.random.default_rng(0)
    rows = random.normal(3, 2, (8000, 3))
    rows[random.random(8000) < 0.01, 0] = -1e6
    rows[4000:, 1] += 1000
    rows[:, 2] = random.random(8000) < 0.01  # a contact sensor
    scale = normalisation.measured(np.split(rows, 8000 // size))
    assert scale["mean"] == pytest.approx([3, 500, 0.01], rel=0.2)
    assert scale["std"] == pytest.approx([2, 500, 0.1], rel=0.1)


def test_only_numbers_that_a_float32_would_blur_get_an_offset():
    change = np.linspace(-1, 1, 101)
    rows = np.column_stack([1.7e9 + change, 1000 + change, 0 * change + 1.25, 0 * change - 4e6])
    assert readings.offset_for(rows) == (1.7e9, 0, 0, -4e6)
    assert readings.offset_for(rows[:, 1:3]) == readings.offset_for(np.float32(rows)) == ()


def test_a_scale_of_rewards_leaves_out_a_constant_and_a_fine_but_not_a_prize():
    usual = [-1, 1] * 500
    assert scale_of(np.add(usual, 100))[:3] == pytest.approx((100, 1, 0))
    assert scale_of(np.add(usual, 100), ends=True).centre == 0  # it pays for going on
    assert scale_of([*usual, -5000])[:3] == pytest.approx((0, 1, 5000))
    assert scale_of([0] * 1000 + [70])[:3] == pytest.approx((0, 70, 0))
    assert scale_of([*usual, 5000]).unit > 100


def valued(state, units, obs, actions):
    found = behaviour_of(state, units)
    inputs = standardised(units.state, obs)
    value = networks.value_of(found["critics"], inputs, actions, 0, found.get("penalty", 0))
    return np.array(value * found["value_unit"])


@pytest.mark.parametrize(
    ("rare", "chance", "usual"), [(100, 0.02, 0), (-100, 0.01, 0), (-100, 0.01, 0.5)]
)
def test_critics_learn_the_mean_of_a_rare_reward(rare, chance, usual):
    random, count = np.random.default_rng(0), 75 * LEARNER.critic.batch_size
    rewards = np.where(np.arange(count) % round(1 / chance) == 0, rare, usual).astype(np.float32)
    scale = scale_of(rewards, ends=True)
    units = Units(normalisation.unscaled(1), scale, 0.9, 0)
    state, values = LEARNER.init(1, 1, random), []
    state = update.with_penalty(state) if scale.penalty else state
    for _ in range(40):
        obs, actions = np.float32(random.uniform(-1, 1, (2, count, 1)))
        reward, penalty = scale.split(random.permutation(rewards))
        batch = {"obs": obs, "action": actions, "reward": reward, "penalty": penalty}
        batch |= {"next_obs": obs, "discount": 0 * reward}
        state, terms = LEARNER.train(state, units, batch, random)
        values.append(terms["value"])
    assert np.mean(values[15:]) == pytest.approx(rewards.mean(), abs=0.1 * abs(rare) * chance)


def test_networks_act_and_value_alike_across_a_change_of_units():
    random = np.random.default_rng(0)
    state = LEARNER.init(2, 1, random)
    for part in "actor", "critics":
        state[part]["weights"] = jax.tree.map(
            lambda own: own + np.float32(random.normal(0, 0.3, own.shape)), state[part]["weights"]
        )
    old = Units(normalisation.unscaled(2), scale_of([99, 101]), 0.9, 0)
    moved = {"mean": np.float32([1, -1]), "std": np.float32([2, 0.5])}
    new = Units(moved, scale_of([0, 300]), 0.9, 0)
    after = update.rescaled(state, old, new)
    obs, actions = np.float32(random.normal(size=(9, 2))), np.zeros((9, 1), np.float32)
    assert valued(after, new, obs, actions) == pytest.approx(valued(state, old, obs, actions), 1e-3)
    wanted = networks.action_of(state["actor"]["weights"], obs)
    found = networks.action_of(after["actor"]["weights"], standardised(moved, obs))
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("method", ["sac", "tdmpc", "dreamer", "ppo"])
def test_wild_readings_far_from_zero_and_a_base_pay_are_learned_from(method, tmp_path, inline):
    longer = {"sac": {"iterations": 12}, "dreamer": {"iterations": 26}}.get(method, {})
    run = train(method, tmp_path, {"untidy": True, "base": 500}, **longer)
    assert run.score - 5 * 500 > 4.4


@pytest.mark.parametrize(
    ("method", "iterations"), [("sac", 24), ("tdmpc", 40), ("dreamer", 10), ("ppo", 40), ("mpc", 4)]
)
def test_a_large_fine_does_not_drown_the_other_rewards(method, iterations, tmp_path, inline):
    assert train(method, tmp_path, {"fine": 2000}, iterations=iterations).score > 4.4


def test_what_users_see_of_a_centred_number_is_in_their_units(tmp_path, inline):
    run = train("tdmpc", tmp_path / "run", {"untidy": True}, iterations=4)
    agent = reverie.load(run, settings={"planner.kind": "policy"})
    policy, model = (
        onnxruntime.InferenceSession(export(str(run.path), tmp_path / f"{own}.onnx", {}, own))
        for own in (False, True)
    )
    actions = []
    for seen in NORTH + np.array([[-0.004], [0.004]]):  # one float32
        actions.append(action := agent.act(seen))
        [found] = policy.run(["action"], {"observation": seen, "state": np.zeros(2, np.float32)})
        assert found == pytest.approx(action, abs=1e-4)
        future = agent.model.imagine(agent.model.observe(seen), [action], samples=None)
        assert future.observations.ravel() == pytest.approx(NORTH, abs=0.02)
        found = model.run(["next_observation"], {"observation": seen, "action": action})[0]
        assert found == pytest.approx(future.observations.ravel(), abs=1e-5)
    assert actions[1] - actions[0] > 0.2

    paid = {"reward.function": f"{TASKS}/scale_toys.py:far_north", "iterations": 1}
    model = reverie.load(
        train("mpc", tmp_path / "mpc", {"untidy": True}, **paid),
        settings={"reward.function": paid["reward.function"]},
    ).model
    assert model.imagine(model.observe(seen), [action]).rewards == pytest.approx(NORTH, abs=1)


@pytest.mark.parametrize(
    ("kwargs", "text", "wanted"),
    [
        ({"bound": 1000}, "-1000 to 1000, may be far too wide", [-1, 1]),
        ({"bound": "inf", "unit": 300}, "taken to reach 10", [[-300], [300]]),
    ],
)
def test_a_doubtful_range_of_actions_is_named_and_can_be_set(
    kwargs, text, wanted, tmp_path, inline, caplog
):
    train("sac", tmp_path / "as it is", kwargs, iterations=1)
    for said in caplog.text, check(CUE, {"env.kwargs": kwargs}):
        assert text in said
        assert "env.action_range" in said
    caplog.clear()
    settings = {"env.action_range": wanted, "critic.n_steps": 1, "critic.discount": 0.5}
    run = train("sac", tmp_path / "run", kwargs, **settings)
    assert "env.action_range" not in caplog.text
    assert reverie.evaluate(run, env=CUE, episodes=16).mean > 4.4
    assert reverie.load(run).act([0.5]) == pytest.approx(0.5 * kwargs.get("unit", 1), rel=0.3)


def test_a_range_narrows_each_continuous_part_of_an_action():
    env = reverie.envs.factory.EnvFactory(CUE).make()
    env.action_space = spaces.Tuple([spaces.Box(0, 9, (2,)), spaces.Discrete(2), env.action_space])
    found = action_range.narrow_actions(env, (-0.5, (1, 20, 0)), "it").action_space
    wanted = spaces.Box(0, np.float32([1, 9])), spaces.Discrete(2), spaces.Box(-0.5, 0, (1,))
    assert found == spaces.Tuple(wanted)


@pytest.mark.parametrize(
    ("env", "wanted", "message"),
    [
        (f"{TOYS}:Cliff", [-1, 1], "needs continuous actions"),
        (CUE, [1, -1], "leaves nothing"),
        (CUE, [-5, 5], "can only narrow"),
        (CUE, [[0, 0], 1], "a list of 1"),
    ],
)
def test_a_range_that_cannot_hold_is_refused(env, wanted, message, tmp_path, inline):
    with pytest.raises(reverie.InputError, match=message):
        reverie.train("ppo", env=env, out=tmp_path, settings={"env.action_range": wanted})


def test_logs_alone_are_centred_too_and_stay_so(tmp_path, inline):
    random, place, rows = np.random.default_rng(0), NORTH, []
    for action in random.uniform(-1, 1, 600):
        rows.append((place, action))
        place = NORTH + (place - NORTH) / 2 + 0.01 * action
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="obs,action", comments="")
    settings = tiny("mpc") | {"data": str(tmp_path / "log.csv")}
    for iterations in 3, 4:
        run = reverie.train("mpc", out=tmp_path / "run", iterations=iterations, settings=settings)
        assert -run.score < 0.05
