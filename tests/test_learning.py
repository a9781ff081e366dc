"""The parts that learners share: statistics, the optimiser, distributions and world models."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pins
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some
from scipy import special, stats

from reverie.agents import loading
from reverie.envs.actions import ActionLayout
from reverie.learning import critics
from reverie.models.ensemble import EnsembleWeights
from reverie.nets import normalisation
from reverie.nets.distributions import ActionDistribution
from reverie.nets.dynamics import conditioned
from reverie.nets.optimiser import Adam, new_train_state


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(some.lists(some.integers(1, 30), min_size=1, max_size=6))
def test_running_statistics_do_not_depend_on_how_the_rows_arrive(sizes):
    rows = np.random.default_rng(0).normal([0, 1e6, 7], [1, 100, 0], (sum(sizes), 3))
    parts = np.split(rows, np.cumsum(sizes)[:-1])
    found = functools.reduce(normalisation.merged, map(normalisation.statistics_of, parts))
    assert found["count"] == len(rows)
    np.testing.assert_allclose([found["mean"], found["variance"]], [rows.mean(0), rows.var(0)])
    assert normalisation.scale_of(found)["std"][2] == 1


@pytest.mark.parametrize(
    ("limit", "gradient"),
    [({}, [3, -4]), ({"max_element": 3.5}, [3, -3.5]), ({"max_norm": 1}, [0.6, -0.8])],
)
def test_adams_first_step_takes_the_clipped_gradient(limit, gradient):
    start, slope = new_train_state(np.ones(2, np.float32)), np.float32([3, -4])
    state, total, _ = Adam(**limit).step(
        lambda weights, batch: (weights @ batch, {}), start, slope, 0.25
    )
    assert total == -1
    np.testing.assert_allclose(
        [state["mu"] * 10, state["weights"]], [gradient, [0.75, 1.25]], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("layout", "action", "log_prob", "entropy"),
    [
        (
            ActionLayout("range", 4),
            [1, 0, 0, 2],
            stats.norm([0, 1, -1, 2], 2).logpdf([1, 0, 0, 2]).sum(),
            4 * stats.norm(0, 2).entropy(),
        ),
        (
            ActionLayout("choice", 4, (2, 2)),
            [0, 1, 1, 0],
            np.log(special.expit([1, -3])).sum(),
            stats.bernoulli(special.expit([1, -3])).entropy().sum(),
        ),
        (
            ActionLayout("switch", 4),
            [1, 0, 0, 1],
            np.log(special.expit([0, -1, 1, 2])).sum(),
            stats.bernoulli(special.expit([0, 1, -1, 2])).entropy().sum(),
        ),
    ],
)
def test_each_distribution_has_scipys_values_and_samples_agree_with_them(
    layout, action, log_prob, entropy
):
    outputs = jnp.tile(jnp.array([0.0, 1, -1, 2]), (4000, 1))
    distribution = ActionDistribution(layout, outputs, np.log(np.full(4, 2, np.float32)))
    found = distribution.log_prob_and_entropy(np.tile(np.float32(action), (4000, 1)))
    assert [part[0] for part in found] == pytest.approx([log_prob, entropy], rel=1e-5)
    samples = distribution.sample(jax.random.split(jax.random.key(0), 4000))
    assert -distribution.log_prob_and_entropy(samples)[0].mean() == pytest.approx(entropy, abs=0.06)


def test_a_critic_predicts_the_same_on_its_new_scale():
    layer, features = (
        {"weights": np.float32([[2], [-1]]), "bias": np.float32([0.5])},
        np.float32([1, 3]),
    )
    moved, scale = critics.rescaled(layer, normalisation.unscaled(1), np.array([8.0, 12]), 0.5)
    assert [scale["mean"], scale["std"] ** 2] == pytest.approx([5, (1 + 4) / 2 + 25])
    assert normalisation.restored(
        scale, features @ moved["weights"] + moved["bias"]
    ) == pytest.approx(-0.5, abs=1e-5)
    assert layer["bias"] == 0.5


def latent_model():
    bundle = loading.open_agent(pins.STORED / "0.1.0/dream").bundle
    return bundle.policy.world_model, bundle.model


def ensemble_model():
    bundle = loading.open_agent(pins.STORED / "0.1.0/mpc").bundle
    network = conditioned(bundle.parameters["weights"], 0)
    return bundle.policy.planner.model, EnsembleWeights(network, bundle.parameters["scales"])


@pytest.mark.parametrize("make", [latent_model, ensemble_model])
def test_each_world_model_returns_what_it_saw_and_draws_around_what_it_expects(make):
    (model, weights), rows = make(), 4000
    seen, action = np.tile(np.float32([0.6, 0.8, 0.5]), (rows, 1)), np.zeros((rows, 1), np.float32)

    @jax.jit
    def steps(keys):
        state = model.observe(weights, {"vector": seen})
        state = model.observe(weights, {"vector": seen}, state, action)
        return model.decode(weights, state), *(
            model.imagine(weights, state, action, own) for own in (None, keys)
        )

    decoded, expected, drawn = steps(jax.random.split(jax.random.key(0), rows))
    np.testing.assert_allclose(decoded["vector"], seen, atol=1e-5)
    latents = np.asarray(drawn.state["latents"])
    assert (np.abs(latents.mean(0) - expected.state["latents"][0]) < 0.1 * latents.std(0)).all()
    assert (expected.continues == 1).all()  # no episode of Pendulum terminates
    assert -17 < expected.reward[0] < 0
