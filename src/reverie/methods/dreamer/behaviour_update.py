"""The job that trains the actor and the critic on rollouts that the world model imagines."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, TypedDict, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array
from reverie.methods.common.exploration import Bonus, Strength
from reverie.methods.dreamer import losses
from reverie.methods.dreamer.config import DreamerConfig, ImaginationSettings
from reverie.methods.dreamer.losses import ImaginedTargets, Moments
from reverie.methods.dreamer.model_update import ImaginationStarts, exponential_noise, rows_in
from reverie.methods.dreamer.networks import RSSMScales
from reverie.methods.dreamer.policy import DreamerPolicy
from reverie.methods.dreamer.rssm import RSSMState, RSSMWeights
from reverie.nets import disagreement, popart
from reverie.nets.disagreement import EnsembleWeights
from reverie.nets.distributions import ActionDistribution, TanhGaussian, action_noise, squashed
from reverie.nets.imitation import cloning_loss
from reverie.nets.layers import mlp, new_layers
from reverie.nets.normalisation import Scale
from reverie.nets.optimiser import averaged
from reverie.nets.scanning import scanned
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms
from reverie.runtime import resident

_OPTIMISER = Soap(max_norm=10)

_ENSEMBLE_ROWS = 16 * disagreement.BATCH  # from which it learns in an iteration
_MOMENTS_RATE = 0.01  # at which the running moments follow each update's


class ActorAndCritic(TypedDict):
    actor: list[Layer]
    critic: list[Layer]


class BehaviourState(TypedDict):
    train_state: SoapState[ActorAndCritic]
    moments: Moments


class FrozenModel(NamedTuple):
    """The part of the world model that imagining needs."""

    rssm: RSSMWeights
    outcome: list[Layer]
    scales: RSSMScales
    best_reward: Tensor  # the highest real one, or 0, in the rewards' unit
    centre: Tensor  # the constant that `best_reward` and the scales' rewards leave out


class BehaviourJob(NamedTuple):
    behaviour: BehaviourState
    model: FrozenModel
    starts: ImaginationStarts
    random: np.random.Generator
    imitation: list[float] | None = None  # its weight, and that of the imagined returns
    bonus: Bonus | None = None


class Novelty(NamedTuple):
    ensemble: EnsembleWeights
    usual: Tensor  # its mean disagreement in replayed states
    gain: float  # in the rewards' unit
    rewards: float  # their weight


class Shown(NamedTuple):
    features: Tensor  # (starts, features)
    action: Tensor
    weights: list[float]


class Draws(NamedTuple):
    """All that is random in one update's rollouts."""

    start: RSSMState  # (starts, ...)
    latent_noise: Tensor  # (horizon, starts, classes * latents)
    action_noise: Tensor  # (horizon, starts, entries)
    shown: Shown | None = None
    novelty: Novelty | None = None


class _ImaginedRollouts(NamedTuple):
    """They hold M = horizon * starts decisions."""

    features: jax.Array  # (M + starts, features), which end with those of the last states
    raw_actions: jax.Array  # (M, entries)
    action_noise: jax.Array  # (M, entries)
    targets: ImaginedTargets
    slopes: jax.Array | None = None  # (M, entries), of the weighted returns by the raw actions


def new_behaviour(
    policy: DreamerPolicy, settings: ImaginationSettings, random: np.random.Generator
) -> BehaviourState:
    sizes = [policy.model.rssm.features, *settings.hidden]
    weights = ActorAndCritic(
        actor=new_layers(random, [*sizes, 2 * policy.actions.size], 0.01),
        critic=new_layers(random, [*sizes, 1], 0.0),
    )
    zero, one = np.zeros((), np.float32), np.ones((), np.float32)
    moments = Moments(return_mean=zero, return_std=one, advantage_std=one)
    return BehaviourState(train_state=new_soap_state(weights), moments=moments)


def train_behaviour(
    policy: DreamerPolicy, config: DreamerConfig, job: BehaviourJob
) -> tuple[BehaviourState, dict[str, float], Bonus | None]:
    """Take `config.updates` steps, each on rollouts from its share of the starts."""
    settings, z_size = config.imagination, policy.model.rssm.z_size
    imagination, shape = Imagination(policy, settings), (settings.horizon, settings.starts)
    noise = exponential_noise(job.random, (*shape, z_size))

    def unpacked(states: ImaginationStarts, rows: Array) -> RSSMState:
        z = np.unpackbits(states["z"][rows], axis=1, count=z_size)
        return RSSMState(states["h"][rows].astype(np.float32), z.astype(np.float32))

    bonus, novelty = job.bonus, None
    if bonus:
        start = unpacked(job.starts, job.random.integers(len(job.starts["h"]), size=_ENSEMBLE_ROWS))
        bonus, novelty = _with_novelty(imagination, bonus, job.model, start, job.random)

    def drawn(rows: Array) -> Draws:
        start = unpacked(job.starts, rows)
        draws = Draws(start, next(noise), action_noise(policy.actions, job.random, shape))
        if job.imitation and (shown := job.starts.get("shown")):
            features = np.hstack(unpacked(shown, rows))
            return draws._replace(shown=Shown(features, shown["action"][rows], job.imitation))
        return draws

    draws = map(drawn, np.split(np.arange(len(job.starts["h"])), config.updates))
    behaviour, terms = scanned(
        Imagination.step, imagination, (job.model, novelty), job.behaviour, draws, config.updates
    )
    behaviour["train_state"] = with_new_bases(behaviour["train_state"])
    return resident.kept(behaviour), averaged([terms]), bonus


def _with_novelty(
    imagination: "Imagination",
    bonus: Bonus,
    model: FrozenModel,
    start: RSSMState,
    random: np.random.Generator,
) -> tuple[Bonus, Novelty]:
    """The ensemble learns what the model's memory does next in replayed states, under any action.

    So it disagrees in imagined states unlike those, as in Plan2Explore (Sekar et al., 2020).
    """
    noise = action_noise(imagination.policy.actions, random, (len(start.h),))
    inputs, changes = jax.device_get(imagination.random_step(model.rssm, start, noise))
    ensemble = disagreement.trained(bonus["ensemble"], inputs, changes)
    weights, strength = (
        jax.device_put(ensemble["train_state"]["weights"]),
        Strength(*bonus["strength"]),
    )
    unit, usual = (
        float(model.scales["reward_unit"]),
        disagreement.predicted(weights, inputs)[1].mean(),
    )
    gain = strength.gain(unit, imagination.settings.discount)
    return {**bonus, "ensemble": ensemble}, Novelty(weights, usual, gain, strength.rewards)


@dataclass(frozen=True)
class Imagination:
    policy: DreamerPolicy
    settings: ImaginationSettings

    def step(
        self, fixed: tuple[FrozenModel, Novelty | None], behaviour: BehaviourState, draws: Draws
    ) -> tuple[BehaviourState, Terms]:
        """Imagine rollouts, move the scales of their returns, and take one gradient step."""
        model, draws = fixed[0], draws._replace(novelty=fixed[1])
        rollouts = self._imagined(behaviour, model, draws)
        behaviour = _with_new_moments(behaviour, rollouts.targets, self.settings.least_deviation)
        moments, targets = behaviour["moments"], rollouts.targets
        loss, rate = functools.partial(self._loss, moments), self.settings.learning_rate
        if draws.shown:
            loss = functools.partial(self._with_imitation, moments, draws.shown)
        state, _, terms = _OPTIMISER.step(loss, behaviour["train_state"], rollouts, rate)
        unit, centre = jnp.asarray(model.scales["reward_unit"]), model.centre
        constant = centre / max(1 - self.settings.discount, 1e-3)
        mean = functools.partial(jnp.average, weights=targets.weights)
        return {**behaviour, "train_state": state}, terms | {
            "imagined_reward": unit * (mean(targets.rewards) + centre),
            "value": unit * (mean(targets.returns) + constant),
            "advantage_std": unit * moments["advantage_std"],
        }

    @functools.partial(jax.jit, static_argnums=0)
    def random_step(
        self, rssm: RSSMWeights, start: RSSMState, noise: Tensor
    ) -> tuple[jax.Array, jax.Array]:
        """The ensemble's inputs under random actions, and the changes of the memory."""
        layout, zeros = self.policy.actions, jnp.zeros_like(noise)
        action = squashed(layout, ActionDistribution(layout, zeros, zeros).perturbed(noise))
        after = self.policy.model.rssm.imagine(rssm, start, action, None)
        return jnp.hstack([start.h, action]), jnp.subtract(after.h, start.h)

    def rollout(
        self, actor: list[Layer], rssm: RSSMWeights, draws: Draws, offsets: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """The features of the start and of each state after it, and the raw actions between.

        `offsets` are zeros that are added to those actions, in order to get their gradient.
        """
        policy, net = self.policy, self.policy.model.rssm

        def step(state: RSSMState, now: tuple[Tensor, Tensor, jax.Array]) -> tuple[RSSMState, Any]:
            latent_noise, noise, offset = now
            features = state.features
            raw = policy.distribution(actor, jax.lax.stop_gradient(features)).perturbed(noise)
            action = squashed(policy.actions, raw + offset)
            return net.imagine(rssm, state, action, latent_noise), (features, raw)

        inputs = draws.latent_noise, draws.action_noise, offsets
        last, (features, raw) = jax.lax.scan(step, draws.start, inputs)
        return jnp.concatenate([features, last.features[None]]), raw

    def _imagined(
        self, behaviour: BehaviourState, model: FrozenModel, draws: Draws
    ) -> _ImaginedRollouts:
        """The rollouts, with their targets and any slopes.

        The gradient through the model is taken by the actions, not by the actor's weights. Those
        then get theirs from one pass over all the rows, and not from a thin one at each step.
        """
        networks, moments = behaviour["train_state"]["weights"], behaviour["moments"]
        heads, starts = self.policy.model, len(draws.start.h)

        def weighted_returns(offsets: jax.Array) -> tuple[jax.Array, _ImaginedRollouts]:
            features, raw = map(
                rows_in, self.rollout(networks["actor"], model.rssm, draws, offsets)
            )
            outcome = heads.outcome(model.outcome, model.scales, features[:, : heads.rssm.memory])
            rewards, continues = (column.reshape(-1, starts)[1:] for column in outcome)
            values = mlp(networks["critic"], features, "normed_silu").reshape(-1, starts)
            values = values * moments["return_std"] + moments["return_mean"]
            best = model.best_reward
            if novelty := draws.novelty:
                actions = squashed(self.policy.actions, raw + rows_in(offsets))
                inputs = jnp.hstack([features[starts:, : heads.rssm.memory], actions])
                found = disagreement.predicted(novelty.ensemble, inputs)[1] / novelty.usual
                bonus = novelty.gain * jnp.minimum(found, disagreement.MOST).reshape(-1, starts)
                rewards = novelty.rewards * jnp.minimum(rewards, best) + bonus
                best += novelty.gain * disagreement.MOST
            targets = losses.imagined_targets(rewards, continues, values, best, self.settings)
            noise = jnp.reshape(draws.action_noise, raw.shape)
            rollouts = _ImaginedRollouts(features, raw, noise, targets)
            return (targets.weights * targets.returns).sum(), rollouts

        zeros = jnp.zeros_like(draws.action_noise)
        if self.settings.gradient != "dynamics" or not self.policy.actions.continuous().any():
            return weighted_returns(zeros)[1]
        slopes, rollouts = jax.grad(weighted_returns, has_aux=True)(zeros)
        return rollouts._replace(slopes=rows_in(slopes))

    def _with_imitation(
        self, moments: Moments, shown: Shown, networks: ActorAndCritic, rollouts: _ImaginedRollouts
    ) -> tuple[jax.Array, Terms]:
        """Add the cloning loss. In pretraining, only the critic learns from imagination."""
        imitating, imagining = shown.weights
        actor = jax.tree.map(
            lambda part: imagining * part + (1 - imagining) * jax.lax.stop_gradient(part),
            networks["actor"],
        )
        total, terms = self._loss(moments, {**networks, "actor": actor}, rollouts)
        predicted = self.policy.distribution(networks["actor"], shown.features)
        predicted = predicted._replace(outputs=squashed(predicted.layout, predicted.outputs))
        cloning, more = cloning_loss(predicted, shown.action)
        return total + imitating * cloning, terms | {"cloning_error": more["error"]}

    def _loss(
        self, moments: Moments, networks: ActorAndCritic, rollouts: _ImaginedRollouts
    ) -> tuple[jax.Array, Terms]:
        features, raw_actions, noise, targets, slopes = rollouts
        # With the same rows as in `_imagined`, XLA passes them through the hidden layers only once.
        value = mlp(networks["critic"], features, "normed_silu")[: len(noise), 0]
        distribution = self.policy.distribution(networks["actor"], features[: len(noise)])
        log_prob = entropy = jnp.zeros(len(noise))
        for place, part in distribution.parts():
            part_log_prob, part_entropy = part.log_prob_and_entropy(raw_actions[:, place])
            if continuous := part.layout.kind == "range":
                part_entropy = TanhGaussian(part.outputs, part.log_std).entropy(noise[:, place])
            if slopes is None or not continuous:
                log_prob += part_log_prob
            entropy += part_entropy
        raw_action = distribution.perturbed(noise)
        predicted = losses.ActorCriticPredictions(log_prob, raw_action, entropy, value)
        weight = self.settings.entropy_weight
        return losses.actor_critic_loss(predicted, targets, slopes, moments, weight)


def _with_new_moments(
    behaviour: BehaviourState, targets: ImaginedTargets, least_deviation: float
) -> BehaviourState:
    """Move the running moments towards these targets', and keep the critic's values."""
    state, old = behaviour["train_state"], behaviour["moments"]
    rate = jnp.maximum(_MOMENTS_RATE, 1 / (state["count"] + 1))

    def towards(now: Tensor, values: jax.Array) -> jax.Array:
        return rate * (jnp.average(values, weights=targets.weights) - now) + now

    def deviation(now: Tensor, values: jax.Array) -> jax.Array:
        return jnp.maximum(jnp.sqrt(towards(now**2, values**2)), least_deviation)

    mean = towards(old["return_mean"], targets.returns)
    new = Moments(
        return_mean=mean,
        return_std=deviation(old["return_std"], targets.returns - mean),
        advantage_std=deviation(old["advantage_std"], targets.advantages),
    )
    *hidden, last = state["weights"]["critic"]
    critic = [*hidden, popart.preserved(last, _critic_scale(old), _critic_scale(new))]
    state = {**state, "weights": {**state["weights"], "critic": critic}}
    return BehaviourState(train_state=state, moments=new)


def _critic_scale(moments: Moments) -> Scale:
    return cast(Scale, {"mean": moments["return_mean"], "std": moments["return_std"]})


def rescaled(behaviour: BehaviourState, factor: float, shift: float) -> BehaviourState:
    """The state for another scale of rewards, on which a value v becomes `factor * v + shift`."""
    if not behaviour["train_state"]["count"]:
        return behaviour
    moments = jax.tree.map(lambda old: np.array(factor * old, np.float32), behaviour["moments"])
    moments["return_mean"] += shift
    return {**behaviour, "moments": moments}
