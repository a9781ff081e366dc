"""The parts that learners share: statistics, the optimisers and world models."""

import functools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pins
import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

from reverie.agents import loading
from reverie.methods.planning.dynamics.ensemble import EnsembleWeights
from reverie.methods.planning.dynamics.networks import conditioned
from reverie.nets import normalisation
from reverie.nets.layers import new_dense
from reverie.nets.optimiser import Adam, new_train_state
from reverie.nets.soap import Soap, new_soap_state, with_new_bases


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


def squared_error(layer, batch):
    inputs, targets = batch
    return jnp.square(inputs @ layer["weights"] + layer["bias"] - targets).mean(), {}


def correlated_regression(inputs, outputs):
    """The inputs' deviations run from 1 to 0.01, along directions that are not the axes."""
    random = np.random.default_rng(0)
    turn = np.linalg.qr(random.normal(size=(inputs, inputs)))[0]
    sources = random.normal(size=(256, inputs))
    rows = sources * np.geomspace(1, 0.01, inputs) @ turn
    batch = np.float32(rows), np.float32(rows @ random.normal(0, 0.3, (inputs, outputs)))
    return new_dense(random, inputs, outputs), batch


def test_soap_fits_correlated_inputs_far_sooner_than_adam():
    (layer, batch), errors = correlated_regression(32, 16), {}
    for optimiser, rate in [(Soap(), 0.02), *((Adam(), own) for own in (0.002, 0.005, 0.02))]:
        state, step = new_soap_state(layer), jax.jit(partial(optimiser.step, squared_error))
        for number in range(1, 257):
            state, *_ = step(state, batch, rate)
            if number % 32 == 0 and isinstance(optimiser, Soap):
                state = with_new_bases(jax.device_get(state))
        exact = np.linalg.lstsq(*batch, rcond=None)[0]
        errors[type(optimiser), rate] = np.abs(state["weights"]["weights"] - exact).mean()
    assert errors.pop((Soap, 0.02)) < 0.5 * min(errors.values())


@pytest.mark.parametrize("shape", [(6, 9), (9, 6), (600, 5)])
def test_new_bases_are_orthonormal_and_keep_the_momentum(shape):
    layer, batch = correlated_regression(*shape)
    before = jax.device_get(Soap().step(squared_error, new_soap_state(layer), batch, 0.01)[0])
    after = with_new_bases(with_new_bases(before))
    basis, mu = after["bases"]["weights"], after["mu"]["weights"]
    assert basis @ basis.T == pytest.approx(np.eye(5 if shape[0] > 512 else shape[0]), abs=1e-5)
    restored = mu @ basis.T if shape[0] > 512 else basis @ mu
    assert restored == pytest.approx(before["mu"]["weights"], abs=1e-6)
    assert after["nu"]["weights"].sum() == pytest.approx(before["nu"]["weights"].sum(), rel=1e-4)
