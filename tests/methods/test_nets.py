import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from reverie.agents.model.world_model import step_keys
from reverie.methods.world_models.config import MemorySettings, VisionSettings
from reverie.methods.world_models.jobs import RNNLoss, VAELoss
from reverie.methods.world_models.networks.latent import LatentModel
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN, Prediction
from reverie.methods.world_models.networks.vae import ConvVAE, PatchVAE, convolve, deconvolve
from reverie.nets import layers, recurrence
from reverie.nets.optimiser import new_train_state, train_steps


def fit(loss, weights, batch, steps, rate):
    state, _ = train_steps(
        loss, new_train_state(weights), [batch] * steps, np.linspace(rate, 0, steps)
    )
    return state["weights"], loss(state["weights"], batch)[1]


def test_the_patch_encoder_is_a_strided_convolution():
    random = np.random.default_rng(0)
    net = PatchVAE((16, 32), 3, 2, (4, 2), (5, 6), 7)
    encoder, images = net.init(random)["encoder"], random.integers(256, size=(2, 16, 32, 3))
    values = jnp.float32(images / 255)
    for layer, patch in zip(encoder["layers"], net.patches, strict=False):
        kernel = layer["weights"].reshape(patch, patch, values.shape[-1], -1)
        values = jax.lax.conv_general_dilated(
            values, kernel, (patch, patch), "VALID", dimension_numbers=("NHWC", "HWIO", "NHWC")
        ).clip(0)
    hidden = (values.reshape(2, -1) @ encoder["layers"][-1]["weights"]).clip(0)
    mean, _ = net.encode(encoder, jnp.uint8(images))
    np.testing.assert_allclose(mean, hidden @ encoder["mean"]["weights"], atol=1e-4)


def test_the_vae_learns_to_reconstruct():
    random = np.random.default_rng(0)
    images = np.zeros((8, 8, 8, 1), np.uint8)
    images[range(8), range(8)] = 255
    net = PatchVAE((8, 8), 1, 4, (2, 2), (8, 16), 32)
    batch = {"image": images, "noise": np.zeros((8, 4), np.float32)}
    weights = net.fitted_to(net.init(random), images)
    weights, terms = fit(
        VAELoss(net, VisionSettings(kl_weight=0.01, emphasis=0)), weights, batch, 400, 0.01
    )
    assert terms["reconstruction_loss"] < 0.1  # the average image would score 7
    decoded = net.decode(weights, net.encode(weights["encoder"], images)[0])
    np.testing.assert_allclose(decoded, images / 255, atol=0.15)


def test_the_papers_layers_equal_xlas_convolutions_and_have_its_size():
    random, layout = np.random.default_rng(0), ("NHWC", "HWIO", "NHWC")
    images = jnp.float32(random.normal(size=(2, 13, 13, 3)))
    kernel, bias = jnp.float32(random.normal(size=(6, 6, 3, 5))), jnp.arange(5.0)
    rows = kernel[:4, :4].reshape(2, 2, 2, 2, 3, 5).transpose(0, 2, 1, 3, 4, 5).reshape(48, 5)
    expected = jax.lax.conv_general_dilated(
        images, kernel[:4, :4], (2, 2), "VALID", dimension_numbers=layout
    )
    np.testing.assert_allclose(
        convolve({"weights": rows, "bias": bias}, images), expected + bias, atol=1e-4
    )
    for size, inputs in [(5, images), (6, images), (5, images[:, :1, :1])]:
        layer = {"weights": kernel[:size, :size].transpose(2, 0, 1, 3).reshape(3, -1), "bias": bias}
        expected = jax.lax.conv_transpose(
            inputs, kernel[:size, :size][::-1, ::-1], (2, 2), "VALID", dimension_numbers=layout
        )
        np.testing.assert_allclose(deconvolve(layer, inputs, size), expected + bias, atol=1e-4)
    weights = ConvVAE((64, 64), 3, 32, (32, 64, 128, 256)).init(random)
    assert sum(leaf.size for leaf in jax.tree.leaves(weights)) == 4_348_547


def test_each_latent_has_its_own_mixture():
    weights, means = np.array([[0.3, 0.9], [0.7, 0.1]]), np.array([[-1.0, 0], [2, 5]])
    stds, point = np.array([[0.5, 1], [2, 0.1]]), np.array([0.4, 4.9])
    prediction = Prediction(np.log(weights), means, np.log(stds), 0, 0)
    expected = np.log((weights * stats.norm.pdf(point, means, stds)).sum(axis=0))
    np.testing.assert_allclose(prediction.log_likelihood(point), expected, rtol=1e-5)


def test_the_memory_learns_forks_rewards_and_endings_and_survives_constants():
    """Latent 0 never changes, 1 jumps to -1 or +1, the reward is the action, and action 1 ends."""
    random = np.random.default_rng(0)
    latents = np.stack([np.full((5, 256), 3.0), random.choice([-1.0, 1], (5, 256))], axis=-1)
    action = random.integers(2, size=(5, 256, 1)).astype(np.float32)
    batch = {
        "latents": latents.astype(np.float32),
        "action": action,
        "reward": action[..., 0],
        "terminated": action[..., 0] == 1,
        "valid": np.ones((5, 256), bool),
    }
    net = MDNRNN(2, 1, 16, 3)
    weights, terms = fit(RNNLoss(net, MemorySettings()), net.init(random), batch, 1200, 0.006)
    assert -4.1 < terms["latent_loss"] < -2  # bounded by the floor on the spread
    assert terms["reward_loss"] < 0.02
    assert terms["end_loss"] < 0.05
    h = net.unroll(weights["lstm"], batch["latents"], action)["h"]
    prediction = net.predict(weights, h, batch["latents"])
    rising = (np.exp(prediction.log_weights) * (prediction.means > 0))[..., 1].sum(axis=-1)
    assert rising.mean() == pytest.approx(0.5, abs=0.1)

    scale = {"mean": 0, "std": 1, "low": 0, "high": 1}
    model, learned = LatentModel(None, net), {"rnn": weights, "reward": scale, "ends": True}
    state, keys = (
        {"latents": batch["latents"][0], "carry": net.blank(256)},
        step_keys(np.arange(256), 0),
    )
    imagined = model.imagine(learned, state, action[0], keys)
    dreamed, reward, ending = imagined.state["latents"], imagined.reward, 1 - imagined.continues
    assert np.median(np.abs(np.abs(dreamed) - np.array([3, 1]))) < 0.05
    assert 0.3 < (dreamed[:, 1] > 0).mean() < 0.7
    np.testing.assert_allclose([reward, ending], [action[0, :, 0]] * 2, atol=0.3)


def test_the_papers_vae_gives_each_image_the_same_loss_in_any_batch():
    net, random = ConvVAE((64, 64), 3, 2, (2, 2, 2, 2)), np.random.default_rng(0)
    weights, images = net.init(random), random.integers(256, size=(6, 64, 64, 3), dtype=np.uint8)
    losses = jax.jit(lambda images: net.losses(weights, images, np.zeros((len(images), 2))))
    np.testing.assert_allclose(np.array(losses(images))[:, 4:5], losses(images[4:5]), rtol=1e-4)


def test_the_temperature_sharpens_the_mixture_and_scales_its_variance():
    """The components lie at -4 and 4 with a weight of 0.2 and 0.8, and a spread of exp(-1.5)."""
    net = MDNRNN(1, 1, 2, 2)
    weights = jax.tree.map(np.zeros_like, net.init(np.random.default_rng(0)))
    weights["mixture"]["bias"][:4] = np.log(0.2), np.log(0.8), -4, 4
    learned = {
        "rnn": weights,
        "reward": dict.fromkeys(["mean", "std", "low", "high"], 1),
        "ends": 0,
    }
    zeros, keys = np.zeros((8000, 1), np.float32), step_keys(np.arange(8000), 0)
    state = {"latents": zeros, "carry": net.blank(8000)}
    for temperature, share in ((0.5, 16 / 17), (2, 2 / 3)):
        imagined = LatentModel(None, net).imagine(
            learned | {"temperature": temperature}, state, zeros, keys
        )
        drawn = np.asarray(imagined.state["latents"])
        assert (drawn > 0).mean() == pytest.approx(share, abs=0.015)
        assert drawn[drawn > 0].var() == pytest.approx(temperature * np.exp(-3), rel=0.06)


def test_a_scan_of_layers_has_the_gradients_of_a_plain_scan():
    random = np.random.default_rng(0)
    weights = {"cell": layers.new_dense(random, 3, 3)}
    carry, xs = np.ones((2, 3), np.float32), random.normal(size=(5, 2, 3)).astype(np.float32)

    def step(apply, carry, x):
        return (carry := jax.numpy.tanh(apply("cell", carry + x))), carry

    def plain(weights, carry, xs):
        def apply(name, rows):
            return layers.dense(weights[name], rows)

        return jax.lax.scan(functools.partial(step, apply), carry, xs)[1]

    def gradients(scan):
        loss = jax.grad(lambda *given: (scan(*given) ** 2).sum(), argnums=(0, 1, 2))
        return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(loss(weights, carry, xs))])

    found = gradients(functools.partial(recurrence.scan_layers, step))
    np.testing.assert_allclose(found, gradients(plain), atol=1e-5)
