"""The two jobs that learn, each a function of its state and its data.

`train_model` fits the world model to replayed sequences. `train_behaviour` trains the actor and the
critic on rollouts that the model imagines. Both run the networks, and pass the arrays to `losses`.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core.arrays import Array, Columns
from reverie.methods.dreamer import losses, two_hot
from reverie.methods.dreamer.config import DreamerConfig, ImaginationSettings, RSSMSettings
from reverie.methods.dreamer.losses import ImaginedTargets, Moments
from reverie.methods.dreamer.networks import RSSMModel, RSSMNetworks, RSSMScales
from reverie.methods.dreamer.policy import DreamerPolicy
from reverie.methods.dreamer.rssm import RSSMState, RSSMWeights, Steps
from reverie.nets import popart
from reverie.nets.distributions import TanhGaussian, action_noise, squashed
from reverie.nets.imitation import cloning_loss
from reverie.nets.layers import mlp, new_layers
from reverie.nets.normalisation import Scale
from reverie.nets.optimiser import averaged
from reverie.nets.soap import Soap, SoapState, new_soap_state, with_new_bases
from reverie.nets.types import Layer, Tensor, Terms
from reverie.runtime import stopping
from reverie.storage import episodes

_MODEL_OPTIMISER, _BEHAVIOUR_OPTIMISER = Soap(max_norm=300), Soap(max_norm=10)
_MOMENTS_RATE = 0.01  # at which the running moments follow each update's

T = TypeVar("T", Array, jax.Array)


# The world model.


class ImaginationStarts(TypedDict):
    """Replayed states, for imagination to start from."""

    h: Array  # (updates * starts, memory), in half precision
    z: Array  # (updates * starts, bytes), as bits
    shown: NotRequired["ImaginationStarts"]  # as many states of demonstrations
    action: NotRequired[Array]  # in those, what was done next


class ModelJob(NamedTuple):
    state: SoapState[RSSMNetworks]
    scales: RSSMScales
    error_weights: dict[str, float]  # of each part of the observation
    reward_range: tuple[float, float]  # in units from the centre, like the sequences' rewards
    sequences: Columns  # (updates, window, batch, ...), but for images: an update's are joined
    may_start: Array  # (updates, window, batch)
    random: np.random.Generator
    shown: Array | None = None  # (updates, window, batch): the rows to imitate


class ModelBatch(TypedDict):
    image: NotRequired[Array]  # (window * batch, pixels), in nested order
    vector: NotRequired[Array]  # (window * batch, size)
    action: Array  # (window, batch, entries)
    first: Array  # (window, batch)
    reward: Array  # (window, batch, bins), two-hot
    terminated: Array  # (window, batch)
    noise: Array  # (window, batch, classes * latents)


class _ModelInputs(NamedTuple):
    batch: ModelBatch
    carry: RSSMState  # where the batch before left each sequence
    scales: RSSMScales
    error_weights: dict[str, float]


def train_model(
    model: RSSMModel, config: DreamerConfig, job: ModelJob
) -> tuple[SoapState[RSSMNetworks], ImaginationStarts, dict[str, float]]:
    """Take a step on each batch, and keep some of the posterior states for imagination."""
    loss, size = ModelLoss(model, config.model), config.model.batch_size
    state, scales = jax.tree.map(jnp.array, (job.state, job.scales))
    wanted = config.updates * config.imagination.starts
    possible = np.flatnonzero(job.may_start)
    chosen = job.random.choice(possible, wanted, replace=wanted > len(possible))
    if len(demonstrated := _demonstrated(job)):
        chosen = np.append(chosen, job.random.choice(demonstrated, wanted))
    batch_numbers, rows = np.divmod(chosen, job.may_start[0].size)
    carry, starts, history = model.rssm.blank(size), model.rssm.blank(len(chosen)), []
    for number, batch in enumerate(batches(model, job)):
        stopping.check()
        inputs = _ModelInputs(batch, carry, scales, job.error_weights)
        state, terms = _model_step(loss, state, inputs)
        terms = jax.device_get(terms)
        h, z, here = terms.pop("h"), terms.pop("z"), batch_numbers == number
        starts.h[here], starts.z[here] = h[rows[here]], z[rows[here]]
        carry = RSSMState(h[-size:], z[-size:])
        history.append(terms)
    h, z = np.asarray(starts.h, np.float16), np.packbits(starts.z > 0, axis=1)
    packed = ImaginationStarts(h=h[:wanted], z=z[:wanted])
    if len(demonstrated):
        actions = _rows(job.sequences["action"])[chosen[wanted:] + size]
        packed["shown"] = ImaginationStarts(h=h[wanted:], z=z[wanted:], action=actions)
    return with_new_bases(jax.device_get(state)), packed, averaged(history)


def _demonstrated(job: ModelJob) -> Array:
    """The rows of demonstrations whose action is in the next row of their sequence."""
    if job.shown is None:
        return np.arange(0)
    size = job.shown.shape[-1]
    usable, first = (job.shown & job.may_start).ravel(), job.sequences["first"].ravel()
    return np.flatnonzero(usable[:-size] & ~first[size:])


@dataclass(frozen=True)
class ModelLoss:
    """`losses.world_model_loss` of a batch. Its terms hold the posterior states too."""

    model: RSSMModel
    settings: RSSMSettings

    @property
    def stride(self) -> int:
        """One step in this many is reconstructed."""
        return self.settings.decode_every if self.model.patches else 1

    def __call__(self, networks: RSSMNetworks, inputs: _ModelInputs) -> tuple[jax.Array, Terms]:
        model, batch = self.model, inputs.batch
        seen = model.scaled(inputs.scales, batch)  # type: ignore[arg-type]
        embedding = model.embed(networks["encoder"], seen).reshape(*batch["first"].shape, -1)
        steps = Steps(embedding, batch["action"], batch["first"], batch["noise"])
        unrolled = model.rssm.unroll(networks["rssm"], inputs.carry, steps)
        states, posterior = jax.tree.map(_rows, unrolled)

        def strided(values: Tensor) -> jax.Array:
            return _rows(jnp.reshape(values, (*batch["first"].shape, -1))[:: self.stride])

        decoded = model.reconstruct(networks["decoder"], strided(states.features))
        errors = {part: values - strided(seen[part]) for part, values in decoded.items()}
        if model.image:
            errors["image"] = _within_range(errors["image"], strided(batch["image"]))
        reward_logits, end_logit = model.outcome_logits(networks["outcome"], states.h)
        prior = model.rssm.prior(networks["rssm"], states.h)

        predicted = losses.ModelPredictions(errors, reward_logits, end_logit, posterior, prior)
        targets = losses.ModelTargets(
            reward=_rows(batch["reward"]),
            terminated=batch["terminated"].ravel(),
            first=batch["first"].ravel(),
            error_weights=inputs.error_weights,
        )
        total, terms = losses.world_model_loss(predicted, targets, self.settings)
        return total, terms | {"h": states.h, "z": states.z}


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _model_step(
    loss: ModelLoss, state: SoapState[RSSMNetworks], inputs: _ModelInputs
) -> tuple[SoapState[RSSMNetworks], Terms]:
    state, _, terms = _MODEL_OPTIMISER.step(loss, state, inputs, loss.settings.learning_rate)
    return state, terms


def batches(model: RSSMModel, job: ModelJob) -> Iterator[ModelBatch]:
    sequences, shape = job.sequences, job.may_start.shape[1:]
    noise = _exponential_noise(job.random, (*shape, model.rssm.z_size))
    for number in range(len(job.may_start)):
        rewards = sequences["reward"][number]  # Where they are unknown, no bin is a target.
        batch = ModelBatch(
            action=sequences["action"][number],
            first=sequences["first"][number].astype(np.float32),
            reward=two_hot.encode(np.nan_to_num(rewards), *job.reward_range)
            * ~np.isnan(rewards)[..., None],
            terminated=sequences["terminated"][number].astype(np.float32),
            noise=next(noise),
        )
        if model.image:
            count = job.may_start[number].size
            images = episodes.decompressed(sequences["image"][number], count, model.image)
            batch["image"] = np.asarray(model.patch_encoder.nested(images))  # XLA is slow at this
        if model.vector:
            batch["vector"] = _rows(sequences["vector"][number])
        yield batch


def _within_range(errors: jax.Array, pixels: jax.Array) -> jax.Array:
    """Darker than black is no error, nor brighter than white, as decoding clips them.

    A decoder can then draw more small objects than its last hidden layer has units.
    """
    return jnp.where(pixels == jnp.where(errors < 0, 0, 255), 0, errors)


def _rows(values: T) -> T:
    return values.reshape(-1, values.shape[-1])


def _exponential_noise(random: np.random.Generator, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield random stretches of one pool, as fresh numbers would cost a tenth of an update."""
    size = math.prod(shape)
    pool = random.standard_exponential(2 * size, np.float32) + np.float32(1e-20)
    while True:
        start = random.integers(size)
        yield pool[start : start + size].reshape(shape)


# The actor and the critic.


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
) -> tuple[BehaviourState, dict[str, float]]:
    """Take `config.updates` steps, each on rollouts from its share of the starts."""
    settings, z_size = config.imagination, policy.model.rssm.z_size
    imagination, shape = Imagination(policy, settings), (settings.horizon, settings.starts)
    behaviour, model = jax.tree.map(jnp.array, (job.behaviour, job.model))
    noise, history = _exponential_noise(job.random, (*shape, z_size)), []

    def unpacked(states: ImaginationStarts, rows: Array) -> RSSMState:
        z = np.unpackbits(states["z"][rows], axis=1, count=z_size)
        return RSSMState(states["h"][rows].astype(np.float32), z.astype(np.float32))

    for rows in np.split(np.arange(len(job.starts["h"])), config.updates):
        stopping.check()
        start = unpacked(job.starts, rows)
        draws = Draws(start, next(noise), action_noise(policy.actions, job.random, shape))
        if job.imitation and (shown := job.starts.get("shown")):
            features = np.hstack(unpacked(shown, rows))
            draws = draws._replace(shown=Shown(features, shown["action"][rows], job.imitation))
        behaviour, terms = imagination.step(behaviour, model, draws)
        history.append(jax.device_get(terms))
    state, moments = jax.device_get((behaviour["train_state"], behaviour["moments"]))
    return BehaviourState(train_state=with_new_bases(state), moments=moments), averaged(history)


@dataclass(frozen=True)
class Imagination:
    policy: DreamerPolicy
    settings: ImaginationSettings

    @functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
    def step(
        self, behaviour: BehaviourState, model: FrozenModel, draws: Draws
    ) -> tuple[BehaviourState, Terms]:
        """Imagine rollouts, move the scales of their returns, and take one gradient step."""
        rollouts = self._imagined(behaviour, model, draws)
        behaviour = _with_new_moments(behaviour, rollouts.targets, self.settings.least_deviation)
        moments, targets = behaviour["moments"], rollouts.targets
        loss, rate = functools.partial(self._loss, moments), self.settings.learning_rate
        if draws.shown:
            loss = functools.partial(self._with_imitation, moments, draws.shown)
        state, _, terms = _BEHAVIOUR_OPTIMISER.step(loss, behaviour["train_state"], rollouts, rate)
        unit, centre = jnp.asarray(model.scales["reward_unit"]), model.centre
        constant = centre / max(1 - self.settings.discount, 1e-3)
        mean = functools.partial(jnp.average, weights=targets.weights)
        return {**behaviour, "train_state": state}, terms | {
            "imagined_reward": unit * (mean(targets.rewards) + centre),
            "value": unit * (mean(targets.returns) + constant),
            "advantage_std": unit * moments["advantage_std"],
        }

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
            features, raw = map(_rows, self.rollout(networks["actor"], model.rssm, draws, offsets))
            outcome = heads.outcome(model.outcome, model.scales, features[:, : heads.rssm.memory])
            rewards, continues = (column.reshape(-1, starts)[1:] for column in outcome)
            values = mlp(networks["critic"], features, "normed_silu").reshape(-1, starts)
            values = values * moments["return_std"] + moments["return_mean"]
            targets = losses.imagined_targets(
                rewards, continues, values, model.best_reward, self.settings
            )
            noise = jnp.reshape(draws.action_noise, raw.shape)
            rollouts = _ImaginedRollouts(features, raw, noise, targets)
            return (targets.weights * targets.returns).sum(), rollouts

        zeros = jnp.zeros_like(draws.action_noise)
        if self.settings.gradient != "dynamics" or not self.policy.actions.continuous().any():
            return weighted_returns(zeros)[1]
        slopes, rollouts = jax.grad(weighted_returns, has_aux=True)(zeros)
        return rollouts._replace(slopes=_rows(slopes))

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
