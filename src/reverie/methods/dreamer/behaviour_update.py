"""The job that trains the actor and the critic on rollouts that the model imagines."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.data.returns import lambda_returns
from reverie.methods.dreamer.config import DreamerConfig, ImaginationSettings
from reverie.methods.dreamer.model import RSSMScales
from reverie.methods.dreamer.model_update import Starts
from reverie.methods.dreamer.noise import ExponentialNoise
from reverie.methods.dreamer.policy import DreamerPolicy
from reverie.methods.dreamer.rssm import RSSMState, RSSMWeights
from reverie.nets.distributions import action_noise, squashed
from reverie.nets.layers import mlp, new_layers
from reverie.nets.optimiser import averaged
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms
from reverie.runtime import stopping

_SOAP = Soap(max_norm=10)
_RATE = 0.01  # at which the running deviations follow each update's


class ActorAndCritic(TypedDict):
    actor: list[Layer]
    critic: list[Layer]


class Moments(TypedDict):
    """Running values, in typical rewards. The critic's output is in the first two's units."""

    return_mean: Tensor
    return_std: Tensor
    advantage_std: Tensor


class Behaviour(TypedDict):
    train_state: SoapState[ActorAndCritic]
    moments: Moments


class Dynamics(NamedTuple):
    """The part of the model that imagining needs."""

    rssm: RSSMWeights
    outcome: list[Layer]
    scales: RSSMScales
    best_reward: Tensor  # the highest real one, or 0, in typical rewards
    centre: Tensor  # which that and the scales' rewards leave out


class BehaviourJob(NamedTuple):
    behaviour: Behaviour
    dynamics: Dynamics
    starts: Starts
    random: np.random.Generator


class Draws(NamedTuple):
    start: RSSMState
    latent_noise: Tensor  # (horizon, starts, ...), like the next
    action_noise: Tensor


class Dream(NamedTuple):
    """Each has a row for every imagined decision. `features` has the last states' too."""

    features: jax.Array
    raw_actions: jax.Array
    rewards: jax.Array
    weights: jax.Array  # the discounted chance of getting that far
    returns: jax.Array
    advantages: jax.Array


class _Targets(NamedTuple):
    dream: Dream
    action_noise: jax.Array
    slopes: jax.Array | None  # of the returns, by the raw actions
    moments: Moments


def new_behaviour(
    policy: DreamerPolicy, settings: ImaginationSettings, random: np.random.Generator
) -> Behaviour:
    sizes = [policy.model.rssm.features, *settings.hidden]
    weights = ActorAndCritic(
        actor=new_layers(random, [*sizes, 2 * policy.actions.size], 0.01),
        critic=new_layers(random, [*sizes, 1], 0.0),
    )
    zero, one = np.zeros((), np.float32), np.ones((), np.float32)
    moments = Moments(return_mean=zero, return_std=one, advantage_std=one)
    return Behaviour(train_state=new_soap_state(weights), moments=moments)


def rescaled(behaviour: Behaviour, factor: float, shift: float) -> Behaviour:
    """With a critic that values on another scale of rewards as it did."""
    if not behaviour["train_state"]["count"]:
        return behaviour
    moments = jax.tree.map(lambda own: np.array(factor * own, np.float32), behaviour["moments"])
    moments["return_mean"] += shift
    return {**behaviour, "moments": moments}


@dataclass(frozen=True)
class Imagination:
    policy: DreamerPolicy
    settings: ImaginationSettings

    @property
    def pathwise(self) -> Array:
        """Which entries of the action learn by gradients through the model."""
        return self.policy.actions.continuous() & (self.settings.gradient == "dynamics")

    def rollout(
        self, actor: list[Layer], rssm: RSSMWeights, draws: Draws, nudges: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The features of the start and of each state after it, and the raw actions between.

        `nudges` are zeros that are added to those actions, in order to get their gradient.
        """
        policy, net = self.policy, self.policy.model.rssm

        def step(state: RSSMState, now: tuple[Tensor, Tensor, jax.Array]) -> tuple[RSSMState, Any]:
            latent_noise, noise, nudge = now
            features = state.features
            raw = policy.distribution(actor, jax.lax.stop_gradient(features)).perturbed(noise)
            action = squashed(policy.actions, raw + nudge)
            return net.imagine(rssm, state, action, latent_noise), (features, raw)

        inputs = draws.latent_noise, draws.action_noise, nudges
        last, (features, raw) = jax.lax.scan(step, draws.start, inputs)
        return jnp.concatenate([features, last.features[None]]), raw

    def dream(
        self, nudges: jax.Array, behaviour: Behaviour, dynamics: Dynamics, draws: Draws
    ) -> tuple[jax.Array, Dream]:
        """The sum of the weighted returns, and the dream."""
        networks, moments = behaviour["train_state"]["weights"], behaviour["moments"]
        features, raw = self.rollout(networks["actor"], dynamics.rssm, draws, nudges)
        starts, features = features.shape[1], features.reshape(-1, features.shape[2])
        h = features[:, : self.policy.model.rssm.memory]
        outcome = self.policy.model.outcome(dynamics.outcome, dynamics.scales, h)
        rewards, continues = (own.reshape(-1, starts)[1:] for own in outcome)
        values = mlp(networks["critic"], features, "normed_silu").reshape(-1, starts)
        values = values * moments["return_std"] + moments["return_mean"]
        # Where reality pays its most, an actor would otherwise seek out the errors that pay more.
        best_return = dynamics.best_reward / max(1 - self.settings.discount, 1e-9)
        rewards = jnp.minimum(rewards, dynamics.best_reward)
        values = jnp.minimum(values, best_return)
        discounts = self.settings.discount * continues
        returns = lambda_returns(rewards, discounts, values[1:], self.settings.return_lambda)
        reached = jnp.cumprod(jnp.concatenate([jnp.ones((1, starts)), discounts[:-1]]), axis=0)
        weights = jax.lax.stop_gradient(reached)
        return (weights * returns).sum(), Dream(
            features,
            raw.reshape(-1, raw.shape[2]),
            *(own.ravel() for own in (rewards, weights, returns, returns - values[:-1])),
        )

    def loss(self, networks: ActorAndCritic, targets: _Targets) -> tuple[jax.Array, Terms]:
        (dream, noise, slopes, moments), layout = targets, self.policy.actions
        # With the same rows as in the dream, XLA passes them through the hidden layers only once.
        values = mlp(networks["critic"], dream.features, "normed_silu")[: len(noise), 0]
        wanted = (dream.returns - moments["return_mean"]) / moments["return_std"]
        critic_loss = (dream.weights * jnp.square(values - wanted)).mean()

        distribution = self.policy.distribution(networks["actor"], dream.features[: len(noise)])
        raw, gain, entropy = distribution.perturbed(noise), jnp.zeros(()), jnp.zeros(())
        for place, part in distribution.parts():
            log_prob, own = part.log_prob_and_entropy(dream.raw_actions[:, place])
            if slopes is not None and part.layout.kind == "range":
                gain += (slopes[:, place] * raw[:, place]).sum(axis=1)
            else:
                gain += dream.weights * dream.advantages * log_prob
            entropy += own
        if layout.continuous().any():  # what squashing takes from the entropy
            lost = 2 * (jnp.logaddexp(raw, -raw) - np.log(2))
            entropy -= (lost * layout.continuous()).sum(axis=1)
        bonus = self.settings.entropy_weight * dream.weights * entropy
        actor_loss = -(gain / moments["advantage_std"] + bonus).mean()
        return actor_loss + critic_loss, {"critic_loss": critic_loss, "entropy": entropy.mean()}

    def moved(self, behaviour: Behaviour, dream: Dream) -> Behaviour:
        """The moments after this dream. The critic's values stay (van Hasselt et al., 2016)."""
        state, old, least = (
            behaviour["train_state"],
            behaviour["moments"],
            self.settings.least_deviation,
        )
        rate = jnp.maximum(_RATE, 1 / (state["count"] + 1))

        def towards(now: Tensor, values: jax.Array) -> jax.Array:
            return rate * (jnp.average(values, weights=dream.weights) - now) + now

        def deviation(now: Tensor, values: jax.Array) -> jax.Array:
            return jnp.maximum(jnp.sqrt(towards(now**2, values**2)), least)

        mean = towards(old["return_mean"], dream.returns)
        std = deviation(old["return_std"], dream.returns - mean)
        *hidden, last = state["weights"]["critic"]
        ratio, shift = old["return_std"] / std, (old["return_mean"] - mean) / std
        last = Layer(weights=last["weights"] * ratio, bias=last["bias"] * ratio + shift)
        advantage_std = deviation(old["advantage_std"], dream.advantages)
        return Behaviour(
            train_state={**state, "weights": {**state["weights"], "critic": [*hidden, last]}},
            moments=Moments(return_mean=mean, return_std=std, advantage_std=advantage_std),
        )


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    imagination: Imagination, behaviour: Behaviour, dynamics: Dynamics, draws: Draws
) -> tuple[Behaviour, Terms]:
    nudges, slopes = jnp.zeros_like(draws.action_noise), None
    if imagination.pathwise.any():
        slopes, dream = jax.grad(imagination.dream, has_aux=True)(
            nudges, behaviour, dynamics, draws
        )
        slopes = slopes.reshape(dream.raw_actions.shape)
    else:
        _, dream = imagination.dream(nudges, behaviour, dynamics, draws)
    behaviour, noise = (
        imagination.moved(behaviour, dream),
        jnp.reshape(draws.action_noise, dream.raw_actions.shape),
    )
    targets = _Targets(dream, noise, slopes, behaviour["moments"])
    state, _, terms = _SOAP.step(
        imagination.loss, behaviour["train_state"], targets, imagination.settings.learning_rate
    )
    unit, centre = jnp.asarray(dynamics.scales["reward_unit"]), dynamics.centre
    constant = centre / max(1 - imagination.settings.discount, 1e-3)
    return {**behaviour, "train_state": state}, terms | {
        "imagined_reward": unit * (jnp.average(dream.rewards, weights=dream.weights) + centre),
        "value": unit * (jnp.average(dream.returns, weights=dream.weights) + constant),
        "advantage_std": unit * behaviour["moments"]["advantage_std"],
    }


def train_behaviour(
    policy: DreamerPolicy, config: DreamerConfig, job: BehaviourJob
) -> tuple[Behaviour, dict[str, float]]:
    settings, z_size = config.imagination, policy.model.rssm.z_size
    imagination, shape = Imagination(policy, settings), (settings.horizon, settings.starts)
    behaviour, dynamics = jax.tree.map(jnp.array, (job.behaviour, job.dynamics))
    noise, history = ExponentialNoise(job.random, (*shape, z_size)), []
    for h, z in zip(
        *(np.split(own, config.updates) for own in (job.starts["h"], job.starts["z"])), strict=True
    ):
        stopping.check()
        z = np.unpackbits(z, axis=1, count=z_size)
        start = RSSMState(h.astype(np.float32), z.astype(np.float32))
        draws = Draws(start, noise.draw(), action_noise(policy.actions, job.random, shape))
        behaviour, terms = update(imagination, behaviour, dynamics, draws)
        history.append(jax.device_get(terms))
    state, moments = jax.device_get((behaviour["train_state"], behaviour["moments"]))
    return Behaviour(train_state=with_new_bases(state), moments=moments), averaged(history)
