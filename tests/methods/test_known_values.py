"""Returns, bins, distributions, PopArt and the losses, against values that are worked out apart."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from reverie.data.returns import generalised_advantages, lambda_returns
from reverie.methods.dreamer import losses as dreamer
from reverie.methods.dreamer import two_hot
from reverie.methods.dreamer.config import ImaginationSettings, RSSMSettings
from reverie.methods.ppo import losses as ppo
from reverie.nets import normalisation, penalty, popart
from reverie.nets.distributions import ActionDistribution, TanhGaussian
from reverie.nets.optimiser import with_average
from reverie.spaces.actions import ActionLayout


def floats(terms):
    return jax.tree.map(float, terms)


def test_advantages_bootstrap_at_a_cut_and_not_at_an_ending():
    rewards, discounts = np.array([1, 2, 0, 1, 2, 0]), np.array([1, 0, 1, 1, 1, 1]) / 2
    values = np.array([1, 1, 8, 1, 1, 8.0])
    found = generalised_advantages(rewards, discounts, rewards > 0, values, 0.5)
    assert found.tolist() == [0.5 + 0.25, 1, 0, 0.5 + 0.25 * 5, 5, 0]


@pytest.mark.parametrize("lambda_", [0, 0.7, 1])
def test_a_lambda_return_is_the_geometric_mixture_of_the_n_step_returns(lambda_):
    rewards, values = np.random.default_rng(0).normal(size=(2, 5))
    n_step = np.cumsum(0.9 ** np.arange(4) * rewards[:4]) + 0.9 ** np.arange(1, 5) * values[1:]
    wanted = n_step @ [*((1 - lambda_) * lambda_ ** np.arange(3)), lambda_**3]

    imagined = lambda_returns(rewards[:4], np.full(4, 0.9), values[1:], lambda_)
    acted = np.arange(5) < 4
    recorded = values + generalised_advantages(rewards, np.full(5, 0.9), acted, values, lambda_)
    assert [imagined[0], recorded[0]] == pytest.approx([wanted, wanted], rel=1e-5)


def test_a_two_hot_code_shares_a_value_between_the_bins_beside_it():
    assert two_hot.VALUES[[0, 23, 24, 46]] == pytest.approx(
        [-np.expm1(7), 0, np.expm1(7 / 23), np.expm1(7)]
    )
    codes = two_hot.encode(np.array([0, np.expm1(7 / 23) / 4, 1e9]))
    wanted = np.zeros((3, two_hot.BINS))
    wanted[[0, 1, 1, 2], [23, 23, 24, 46]] = 1, 0.75, 0.25, 1
    np.testing.assert_allclose(codes, wanted, atol=1e-5)


def test_two_hot_bins_have_the_value_as_their_mean():
    values = np.array([-900, -1, 0, 1e-3, 0.5, 37])
    logits = np.log(two_hot.encode(values) + 1e-30)
    np.testing.assert_allclose(two_hot.mean(logits, two_hot.VALUES), values, 1e-4, 1e-5)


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
        (
            ActionLayout(
                "mixed", 4, (), (("range", 1, ()), ("choice", 2, (2,)), ("switch", 1, ()))
            ),
            [1, 0, 1, 1],
            stats.norm(0, 2).logpdf(1) + np.log(special.expit([-2, 2])).sum(),
            stats.norm(0, 2).entropy() + 2 * stats.bernoulli(special.expit(2)).entropy(),
        ),
    ],
)
def test_each_distribution_has_scipys_values_and_samples_agree_with_them(
    layout, action, log_prob, entropy
):
    @jax.jit
    def computed(keys):
        outputs = jnp.tile(jnp.array([0.0, 1, -1, 2]), (len(keys), 1))
        distribution = ActionDistribution(layout, outputs, np.log(np.full(4, 2, np.float32)))
        exact = distribution.log_prob_and_entropy(np.tile(np.float32(action), (len(keys), 1)))
        sampled, _ = distribution.log_prob_and_entropy(distribution.sample(keys))
        return [part[0] for part in exact], -sampled.mean()

    exact, sampled_entropy = computed(jax.random.split(jax.random.key(0), 4000))
    assert exact == pytest.approx([log_prob, entropy], rel=1e-5)
    assert sampled_entropy == pytest.approx(entropy, abs=0.06)


def test_a_masked_choice_shares_its_chance_among_the_allowed_ones():
    choices = ActionDistribution(ActionLayout("choice", 3, (3,)), np.log([[1, 5, 3]]), np.zeros(3))
    masked = choices.under(np.array([[True, False, True]]))
    found = np.ravel(masked.log_prob_and_entropy(np.eye(3)[2:]))
    assert found == pytest.approx([np.log(0.75), stats.entropy([1, 3])], rel=1e-5)


def test_the_tanh_gaussian_has_the_density_of_its_change_of_variables():
    noise = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]  # evenly likely
    distribution = TanhGaussian(np.full((2000, 1), 0.8), np.full((2000, 1), np.log(0.6)))
    actions = np.tanh(0.8 + 0.6 * noise)
    log_prob = stats.norm(0.8, 0.6).logpdf(np.arctanh(actions)) - np.log(1 - actions**2)

    drawn, found = distribution.sample_and_log_prob(noise)
    np.testing.assert_allclose([drawn, distribution.sample(noise)], [actions] * 2, atol=1e-6)
    np.testing.assert_allclose(found, log_prob[:, 0], atol=1e-5)
    assert distribution.entropy(noise).mean() == pytest.approx(-log_prob.mean(), abs=1e-3)
    assert distribution.median()[0] == pytest.approx(np.tanh(0.8))
    assert distribution.mean()[0] == pytest.approx(actions.mean(), abs=0.01)

    saturated = TanhGaussian(np.full((1, 1), 30.0), np.zeros((1, 1)))
    wanted = stats.norm.logpdf(0) + 60 - np.log(4)  # 1 - tanh(u)^2 tends to 4 exp(-2u)
    assert saturated.sample_and_log_prob(np.zeros((1, 1)))[1] == pytest.approx(wanted)


def test_popart_moves_the_scale_and_keeps_the_predictions():
    layer, features = {"weights": np.float32([[2], [-1]]), "bias": np.float32([0.5])}, np.r_[1, 3]
    old = {"mean": np.float32([2]), "std": np.float32([3])}
    new = popart.adapted(old, (10 - 2) / 3, 4 / 9, kept=0.75)  # for targets of 8 and 12
    variance = 0.75 * (9 + 2**2) + 0.25 * (4 + 6**2)
    assert [new["mean"], new["std"] ** 2] == pytest.approx([4, variance])
    moved = popart.preserved(layer, old, new)
    prediction = normalisation.restored(new, features @ moved["weights"] + moved["bias"])
    assert prediction == pytest.approx(2 + 3 * -0.5, abs=1e-5)


def test_an_average_of_weights_begins_once_its_share_is_more_than_one_update():
    state, averages = {}, []
    for updates in range(1, 5):
        state = with_average(state, np.array(float(updates)), 0.5, updates)
        averages.append(state.get("average"))
    assert averages == [None, None, 3, 3.5]


def ppo_arrays():
    """The ratios are 2, 0.5, 2 and 0.5, and the standardised advantages 1, 1, -1 and -1."""
    new = ppo.Predictions(np.log([0.5] * 4), np.full(4, 0.7), np.zeros(4))
    return new, {
        "log_prob": np.log([0.25, 1, 0.25, 1]),
        "advantage": np.float32([13, 13, 7, 7]),
        "value": np.float32([0, 0.1, -0.7, -0.7]),  # clipping holds the last two at -0.5
        "target": np.full(4, 0.5),
        "penalty": np.zeros(4),
    }


@pytest.mark.parametrize(
    ("changes", "policy_loss", "value_loss"),
    [
        ({}, -(1.2 + 0.5 - 2 - 0.8) / 4, 0.25 / 2),
        ({"clip_values": True}, 0.275, (0.25 + 0.25 + 1 + 1) / 8),
        ({"least_spread": 6}, 0.275 / 2, 0.25 / 2),
    ],
)
def test_ppos_terms(changes, policy_loss, value_loss):
    coefficients = ppo.Coefficients(0.2, value_weight=0.5, entropy_weight=0.1, kl_weight=2)
    total, terms = ppo.loss(*ppo_arrays(), coefficients._replace(**changes))
    wanted = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": 0.7}
    assert floats(terms) == pytest.approx(
        wanted | {"approximate_kl": 0.25, "clip_fraction": 1}, 1e-5
    )
    assert total == pytest.approx(policy_loss + 0.5 * value_loss - 0.1 * 0.7 + 2 * 0.25, rel=1e-5)


def test_with_penalties_ppo_clips_only_from_above_and_its_critic_predicts_them():
    (new, batch), output = ppo_arrays(), np.zeros(4)
    total, terms = ppo.loss_with_penalties(new, output, batch, ppo.Coefficients(0.2, 0.5, 0))
    assert penalty.expected(output) == pytest.approx(np.log(2))
    policy_loss, value_loss = -(1.2 + 0.5 - 2 - 0.5) / 4, 0.25 / 2 + np.log(2) ** 2
    found = [terms["policy_loss"], terms["value_loss"], total]
    assert found == pytest.approx([policy_loss, value_loss, policy_loss + value_loss / 2], rel=1e-5)


def test_the_world_models_terms_and_its_balanced_divergence():
    """The second step begins an episode, and its divergence is below the free nats."""
    q, p = np.float32([[0.9, 0.1], [0.5, 0.5]]), np.float32([[0.1, 0.9], [0.4, 0.6]])
    targets = dreamer.ModelTargets(
        reward=np.float32([[0.25, 0.75], [1, 0]]),
        terminated=np.float32([1, 0]),
        first=np.float32([0, 1]),
        error_weights={"image": 2, "vector": 3},
    )
    settings = RSSMSettings(
        reward_weight=5, end_weight=10, dynamics_weight=0.5, representation_weight=0.1, free_nats=1
    )

    def loss(q, p):
        errors = {"image": np.float32([[1, 2]]), "vector": np.float32([[1], [3]])}
        predicted = dreamer.ModelPredictions(errors, np.log([[1, 4]] * 2), np.log([3, 3]), q, p)
        return dreamer.world_model_loss(predicted, targets, settings)

    (total, terms), (by_q, by_p) = jax.jit(jax.value_and_grad(loss, (0, 1), has_aux=True))(q, p)
    kl = stats.entropy(q, p, axis=1)
    reward, end = -(0.25 * np.log(0.2) + 0.75 * np.log(0.8)) / 2, -np.log(0.75) / 2
    wanted = {"reconstruction_loss": 2 * 5 + 3 * 5, "reward_loss": reward, "end_loss": end}
    assert floats(terms) == pytest.approx(wanted | {"kl_loss": kl.mean()}, rel=1e-5)
    assert total == pytest.approx(25 + 5 * reward + 10 * end + 0.6 * (kl[0] + 1) / 2, rel=1e-5)
    np.testing.assert_allclose(by_q, [0.1 * (np.log(q / p)[0] + 1) / 2, [0, 0]], rtol=1e-5)
    np.testing.assert_allclose(by_p, [-0.5 * (q / p)[0] / 2, [0, 0]], rtol=1e-5)


def test_imagined_targets_discount_by_the_chance_of_ending_and_cap_what_is_paid():
    """The best real reward is 2, so the reward of 9 counts as 2, and the value of 50 as 4."""
    rewards, continues, values = (np.float32(x)[:, None] for x in ([1, 9], [0.5, 1], [1, 2, 50]))
    settings = ImaginationSettings(discount=0.5, return_lambda=0.5)
    found = dreamer.imagined_targets(rewards, continues, values, 2, settings)
    returns = [1 + 0.25 * (2 + 4) / 2, 2 + 0.5 * 4]
    np.testing.assert_allclose(found, [[1, 2], [1, 0.25], returns, np.subtract(returns, [1, 2])])


def test_the_actors_gradient_is_reinforces_plus_that_through_the_model():
    weights, advantages, slopes = np.float32([1, 0.5]), np.float32([4, -8]), np.float32([[6], [2]])
    targets = dreamer.ImaginedTargets(np.zeros(2), weights, np.float32([5, 9]), advantages)
    moments = {"return_mean": 1, "return_std": 4, "advantage_std": 2}
    predicted = dreamer.ActorCriticPredictions(
        log_prob=np.float32([-1, -2]),
        raw_action=np.float32([[0.3], [0.1]]),
        entropy=np.float32([1, 3]),
        value=np.float32([0, 4]),
    )
    gradient = jax.jit(jax.grad(dreamer.actor_critic_loss, has_aux=True))
    by, terms = gradient(predicted, targets, slopes, moments, 0.1)
    assert floats(terms) == pytest.approx({"critic_loss": (1 + 0.5 * 4) / 2, "entropy": 2})
    assert by.log_prob == pytest.approx(-weights * advantages / 2 / 2)
    assert by.raw_action == pytest.approx(-slopes / 2 / 2)
    assert by.entropy == pytest.approx(-0.1 * weights / 2)
    assert by.value == pytest.approx(weights * [0 - 1, 4 - 2])
