"""The planners, the model of the dynamics, and `mpc`."""

import functools

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TOYS, outcome

import reverie
from reverie.data import transitions
from reverie.methods.planning import search
from reverie.methods.planning.dynamics.ensemble import EnsembleModel, EnsembleWeights
from reverie.methods.planning.dynamics.networks import Dynamics, conditioned
from reverie.methods.planning.dynamics.scales import first_scales, undeclared_angles
from reverie.methods.planning.planner import Planner
from reverie.methods.planning.settings import MPCSettings, PlannerSettings
from reverie.nets import normalisation
from reverie.nets.optimiser import Adam, new_train_state
from reverie.spaces.actions import ActionLayout

SMALL = {
    "env.max_steps": 20,
    "model": {"hidden": 32, "members": 2},
    "fit": {"steps": 300, "learning_rate": 0.01},
    "planner": {"horizon": 6, "passes": 2},
}


@pytest.mark.parametrize("kind", ["shooting", "cem", "icem", "mppi"])
def test_each_planner_steers_to_a_target_past_a_region_of_nan(kind):
    settings = PlannerSettings(kind=kind, horizon=5, samples=100, temperature=0.05)

    @jax.jit
    def decide(place, warm, key):
        def returns(plans):
            path = place + 0.3 * plans.cumsum(axis=1)
            values = -jnp.abs(path - jnp.array([1, -2])).sum(axis=(1, 2))
            return jnp.where(path[:, 0, 1] > 0.1, jnp.nan, values)

        problem = search.Problem(returns, lambda plans: plans.clip(-1, 1))
        return search.plan(settings, problem, warm, key)

    place, warm = jnp.zeros(2), search.cold_start(settings, 2)
    for key in jax.random.split(jax.random.key(0), 15):
        action, warm = decide(place, warm, key)
        place += 0.3 * action
    assert place.tolist() == pytest.approx([1, -2], abs=0.2)


@pytest.mark.parametrize("kind", ["cem", "icem", "mppi"])
def test_refining_in_passes_beats_shooting_with_as_many_samples(kind):
    target = jnp.array(np.random.default_rng(0).uniform(-0.6, 0.6, (6, 3)))

    def miss(**changes):
        settings = PlannerSettings(horizon=6, temperature=0.2, shrink=1, colour=0, **changes)
        problem = search.Problem(
            lambda plans: -jnp.square(plans - target).sum(axis=(1, 2)),
            lambda plans: plans.clip(-1, 1),
        )
        decide = functools.partial(
            search.plan, settings, problem, jnp.array(search.cold_start(settings, 3))
        )
        actions, _ = jax.jit(jax.vmap(decide))(jax.random.split(jax.random.key(0), 100))
        return jnp.square(actions - target[0]).mean()

    assert miss(kind=kind, samples=100, passes=5) < 0.6 * miss(kind="shooting", samples=500)


def test_icems_noise_has_unit_variance_and_the_spectrum_asked_for():
    matrix = search._colouring(16, 2)
    assert np.square(matrix).sum(axis=0) == pytest.approx(1)
    power = np.abs(np.fft.rfft(matrix[0])) ** 2
    assert power[2] / power[6] == pytest.approx(9, rel=1e-4)


def test_angles_go_the_short_way_round_and_undeclared_ones_are_noticed():
    plain = Dynamics(2, 1, (4,), (4,), "relu")
    model = Dynamics(2, 1, (4,), (4,), "relu", angles=(1,), turns=(360,), lowest=(0,))
    state, following = np.float32([[358, 358]]), np.float32([[3, 3]])
    assert model.change(state, following).tolist() == [[-355, 5]]
    assert model.moved(jnp.array(state), jnp.full((1, 2), 5)).tolist() == [[363, 3]]
    turning = np.arange(0, 2000, 7.0)[:, None] % [1e9, 360]
    table = {"obs": turning[:-1], "next_obs": turning[1:]}
    assert [undeclared_angles(one, table) for one in (plain, model)] == [[1], []]


def test_each_episode_counts_alike_in_the_scales():
    table = {"obs": np.arange(12), "terminated": np.arange(12) == 11}
    typical = transitions.by_episode(table, np.array([2, 10]))
    assert typical["obs"].tolist() == [0, 0, 0, 1, 1, 1, 2, 3, 5, 7, 8, 10]
    assert typical["terminated"].any()


def test_new_scales_leave_every_prediction_as_it_was():
    model, random = Dynamics(3, 2, (8,), (8,), "swish", 2, True), np.random.default_rng(0)
    weights = jax.tree.map(
        lambda leaf: leaf + np.float32(random.normal(0, 0.3, leaf.shape)), model.init(random)
    )
    old, new = (
        {
            name: {"mean": random.normal(size=size), "std": random.uniform(1, 1.7, size)}
            for name, size in (("inputs", 5), ("change", 3), ("reward", 1))
        }
        for _ in range(2)
    )
    rows = [np.float32(random.normal(size=(9, size))) for size in (3, 2, 3)]

    def predictions(weights, scales):
        examples = model.examples(scales, *rows)
        change = model.expected(model.each(weights["members"]), jnp.zeros(0), examples["inputs"])
        reward, ending = model.reward_and_ending(weights["reward_head"], scales, examples)
        return np.column_stack([normalisation.restored(scales["change"], change), reward, ending])

    carried = predictions(model.rescaled(weights, old, new), new)
    assert carried == pytest.approx(predictions(weights, old), abs=1e-4)


@pytest.mark.parametrize("beta", [0, 0.5])
def test_a_feature_that_never_changes_stays_finite_for_100000_steps(beta):
    model, random = Dynamics(2, 1, (4,), (4,), "swish", 1, True), np.random.default_rng(0)
    inputs = np.float32(random.normal(size=(16, 3)))
    batch = {"inputs": inputs, "change": inputs[:, :2] * np.float32([1, 0])}

    def step(state, _):
        def loss(member, batch):
            return model.likelihood_loss(member, batch, beta)[0], {}

        return Adam().step(loss, state, batch, 3e-3)[:2]

    first = new_train_state(model.each(model.init(random)["members"])[0])
    _, losses = jax.lax.scan(step, first, length=100_000)
    assert np.isfinite(losses).all()
    assert -10 <= losses[-1] < (0 if beta else -5)


@pytest.mark.parametrize("pay", [1, -1])
def test_unusual_states_repel_the_planner_whatever_the_sign_of_the_reward(pay):
    net = Dynamics(1, 1, (4,), (4,), "relu")
    weights, scales = net.init(np.random.default_rng(0)), first_scales(net)
    weights["reward_head"][-1]["bias"][:] = pay, -20
    weights = EnsembleWeights(conditioned(weights, 0), scales | {"ends": np.float32(1)})
    settings = MPCSettings(planner={"horizon": 3, "ood_penalty": 0.05})
    planner = Planner(EnsembleModel(net), ActionLayout("range", 1), ((-1,), (1,)), settings, None)
    usual, strange = (
        planner.returns(weights, jnp.array([place]), jnp.zeros((1, 3, 1)), jax.random.key(0))
        for place in (0.0, 3.0)
    )
    assert usual == pytest.approx(3 * pay)
    assert usual - strange == pytest.approx(2 - np.exp(-0.45) - np.exp(-0.9), rel=1e-4)


def test_it_learns_reward_and_danger_with_discrete_actions_and_resumes_exactly(tmp_path, inline):
    # A stop evaluates its agent, so both runs evaluate every one and choose among the same.
    settings = SMALL | {"planner.particles": 2, "eval.every": 1}
    arguments = {"env": f"{TOYS}:Cliff", "settings": settings}
    run = reverie.train("mpc", out=tmp_path / "whole", iterations=3, **arguments)
    result = reverie.evaluate(run, env=arguments["env"], episodes=5)
    assert result.lengths == [20] * 5
    assert result.mean > 21  # it stays to the right, and away from the edge
    for name in "model", "reward":
        assert run.metrics[-1][f"{name}_error"] < 0.1 * run.metrics[-1][f"{name}_baseline"]
    assert run.metrics[-1]["end_error"] < 1e-3  # it foresees no fall, and there is none
    for iterations in (1, 3):
        parts = reverie.train("mpc", out=tmp_path / "parts", iterations=iterations, **arguments)
    assert outcome(parts.path) == outcome(run.path)


def test_many_steps_of_balancing_do_not_spoil_the_model_of_the_swing(tmp_path, inline):
    env, random, rows = gym.make("Pendulum-v1").unwrapped, np.random.default_rng(0), []
    for reach in [1] * 100 + [0.01] * 900:
        options = {"x_init": np.pi * reach, "y_init": 8 * reach}
        before, _ = env.reset(seed=len(rows), options=options)
        action = random.uniform(-2, 2, 1)
        rows += [(before, action), (env.step(action)[0], action)]
    observations, actions = map(np.array, zip(*rows, strict=True))
    starts = np.arange(len(rows)) % 2 == 0
    log = {"observations": observations, "actions": actions, "episode_starts": starts}
    np.savez(tmp_path / "log", **log, action_low=-2, action_high=2)
    settings = {"data": str(tmp_path / "log.npz"), "report.page": False}
    preset, plain = (
        reverie.train("mpc", out=tmp_path / name, iterations=2, settings=settings | more).metrics
        for name, more in (("preset", {}), ("plain", {"fit.beta": 0}))
    )
    assert preset[-1]["change_loss"] < 0.2 * plain[-1]["change_loss"]


def test_a_users_reward_follows_its_goal_and_is_never_run_unasked(tmp_path, inline, caplog):
    reward = {"function": f"{TOYS}:near_goal", "goal": 0}
    run = reverie.train(
        "mpc", env=f"{TOYS}:Slider", out=tmp_path, iterations=1, settings=SMALL | {"reward": reward}
    )
    with pytest.raises(reverie.InputError, match=r"--env \S+ --set reward.function=\S+near_goal"):
        reverie.evaluate(run, env=f"{TOYS}:Slider")
    assert "cannot trace the reward function (TracerArrayConversionError)" in caplog.text
    with pytest.raises(reverie.InputError, match="one number for each"):
        reverie.load(run, reward=lambda *_: 0.0)
    with pytest.raises(reverie.InputError, match="must take"):
        reverie.load(run, reward=lambda observation: observation)
    changes = {"reward.function": reward["function"], "limits": {"high": 0.6, "rate": 0.4}}
    agent, place, actions = reverie.load(run, settings=changes), np.zeros(1), [0]
    for goal in (1.5, -1):
        agent.goal = [goal]
        for _ in range(15):
            actions += agent.act(place).tolist()
            place += 0.5 * actions[-1]
        assert place[0] == pytest.approx(goal, abs=0.2)
    assert max(actions) == pytest.approx(0.6, abs=1e-6)
    assert np.abs(np.diff(actions)).max() == pytest.approx(0.4, abs=1e-6)

    # Earning a, at a cost of 2 a^2, is best at a = 0.25.
    changes = {"planner": {"effort": 2, "horizon": 1, "samples": 200}}
    thrifty = reverie.load(run, reward=lambda _, action, *__: action[:, 0], settings=changes)
    assert thrifty.act(place) == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("env", "changes", "message"),
    [
        ("beacon", {}, "For images, use dream"),
        ("Cliff", {"limits.rate": 1}, "needs a Box"),
        ("Slider", {"limits.low": 2}, "leave no action"),
        ("Slider", {"model.angles": 1}, "from 0 to 0"),
        ("Slider", {"planner.samples": 1e6, "planner.horizon": 1000}, "GB"),
        ("Slider", {"reward.function": "reach"}, "needs a reward.goal"),
        ("Slider", {"env.faults.gains": [1, 1]}, "has 2 gains"),
        ("Slider", {"env.faults.mass": 2}, "MuJoCo"),
    ],
)
def test_what_cannot_work_is_refused_before_any_writing(tmp_path, inline, env, changes, message):
    with pytest.raises(reverie.InputError, match=message):
        reverie.train("mpc", env=f"{TOYS}:{env}", out=tmp_path / "run", settings=changes)
    assert not list(tmp_path.iterdir())
