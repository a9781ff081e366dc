"""The job that improves one network on one segment of play."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from reverie.arrays import Array, Tree
from reverie.methods.ppo.config import UpdateSettings
from reverie.nets import descent, scaling
from reverie.nets.actor_critic import ActorCritic
from reverie.nets.chunks import in_chunks
from reverie.storage import episodes
from reverie.storage.episodes import Shard

_CHUNK = 512
_VALUE_MEMORY = 0.95  # how much of the value's old scale an update keeps


class Rates(NamedTuple):
    """The settings that may differ between updates. Changing them compiles nothing."""

    learning_rate: float
    discount: float
    entropy_weight: float
    clip: float


class Lesson(NamedTuple):
    net: ActorCritic
    student: Tree  # `learner`, `scales`, and the `sums` of all observed numbers
    shard: Shard
    capacity: int  # the most decisions that a segment can hold
    normalise: bool
    rates: Rates
    random: np.random.Generator


def learn(settings: UpdateSettings, lesson: Lesson) -> tuple[Tree, dict[str, float]]:
    net, student, shard = lesson.net, lesson.student, lesson.shard
    scales, learner = student["scales"], student["learner"]
    rows = _assessed(net, learner["weights"], scales, shard)
    values = scales["value"]["mean"] + scales["value"]["std"] * rows["value"].astype(float)
    gains = advantages(shard, values, lesson.rates.discount, settings.gae_lambda)
    acted = np.delete(np.arange(len(values)), np.cumsum(shard["lengths"]) - 1)
    values, gains = values[acted], gains[acted]
    targets, scale = values + gains, scales["value"]
    if settings.normalise_values:
        scale = _followed(scale, targets, _VALUE_MEMORY * (learner["count"] > 0))
        weights = learner["weights"]
        critic = {name: part.copy() for name, part in weights["critic"].items()}
        scaling.rescale_outputs(critic, scales["value"], scale)
        learner = learner | {"weights": weights | {"critic": critic}}

    filled = np.resize(np.arange(len(acted)), lesson.capacity)
    table = jax.tree.map(lambda column: column[acted[filled]], rows)
    for name, column in (("value", values), ("target", targets)):
        table[name] = np.float32((column[filled] - scale["mean"]) / scale["std"])
    table["gain"] = np.float32(gains[filled])
    size = min(settings.batch_size, lesson.capacity)
    each, most = -(-len(acted) // size), -(-lesson.capacity // size)
    passes = [lesson.random.permutation(len(acted)) for _ in range(settings.epochs)]
    order = np.concatenate([np.resize(one, each * size) for one in passes], dtype=np.int32)
    order = np.resize(order, (settings.epochs * most, size))
    learner, terms = jax.device_get(
        _descend(net, settings, learner, table, order, settings.epochs * each, lesson.rates)
    )

    sums, scales = student["sums"], scales | {"value": scale}
    if lesson.normalise and net.vector:
        sums = sums + scaling.summed(shard["vector"][acted])
        scales["vector"] = scaling.scale_of(*scaling.moments(sums))
    explained = 1 - gains.var() / targets.var() if targets.var() > 0 else 0
    figures = {name: float(value) for name, value in terms.items()}
    student = {"learner": learner, "scales": scales, "sums": sums}
    return student, figures | {"explained_variance": float(explained)}


def advantages(shard: Shard, values: Array, discount: float, smoothing: float) -> Array:
    """Where a life was only cut off, the value of its last observation stands for the rest."""
    onward = discount * ~shard["terminated"]
    surprises = shard["reward"] + onward * np.roll(values, -1) - values
    gains, finals = np.zeros(len(values)), np.cumsum(shard["lengths"]) - 1
    for back in range(1, shard["lengths"].max()):
        rows = finals[shard["lengths"] > back] - back
        gains[rows] = surprises[rows] + smoothing * onward[rows] * gains[rows + 1]
    return gains


def _followed(scale: Tree, targets: Array, kept: float) -> Tree:
    old_mean, old_std = scale["mean"].astype(float), scale["std"].astype(float)
    mean = kept * old_mean + (1 - kept) * targets.mean()
    variance = kept * (old_std**2 + (old_mean - mean) ** 2)
    return scaling.scale_of(mean, variance + (1 - kept) * np.square(targets - mean).mean())


def _assessed(net: ActorCritic, weights: Tree, scales: Tree, shard: Shard) -> Tree:
    """Each row's inputs, action, log-probability and value, under the weights that played it."""
    parameters = jax.device_put((weights, scales))

    def compute(rows: Array) -> Tree:
        seen = episodes.observations(shard, rows, net.image)
        return _assess(net, *parameters, seen, shard["drawn"][rows, : net.actions.size])

    return in_chunks(compute, len(shard["reward"]), _CHUNK)


@functools.partial(jax.jit, static_argnums=0)
def _assess(net: ActorCritic, weights: Tree, scales: Tree, seen: Tree, drawn: jax.Array) -> Tree:
    inputs = net.inputs(scales, seen)
    outputs, value = net.outputs(weights, inputs)
    log_chance, _ = net.likelihood(weights, outputs, drawn)
    return {"inputs": inputs, "drawn": drawn, "log_chance": log_chance, "value": value}


def _loss(
    weights: Tree, net: ActorCritic, settings: UpdateSettings, rates: Rates, batch: Tree
) -> tuple[jax.Array, dict[str, jax.Array]]:
    outputs, value = net.outputs(weights, batch["inputs"])
    log_chance, entropy = net.likelihood(weights, outputs, batch["drawn"])
    gain = (batch["gain"] - batch["gain"].mean()) / (batch["gain"].std() + 1e-8)
    shift = log_chance - batch["log_chance"]
    ratio = jnp.exp(shift)
    surrogate = jnp.minimum(ratio * gain, jnp.clip(ratio, 1 - rates.clip, 1 + rates.clip) * gain)
    error = jnp.square(value - batch["target"])
    if settings.clip_values:
        held = batch["value"] + jnp.clip(value - batch["value"], -rates.clip, rates.clip)
        error = jnp.maximum(error, jnp.square(held - batch["target"]))
    terms = {
        "policy_loss": -surrogate.mean(),
        "value_loss": error.mean() / 2,
        "entropy": entropy.mean(),
        "approximate_kl": (ratio - 1 - shift).mean(),
        "clip_fraction": (jnp.abs(ratio - 1) > rates.clip).mean(),
    }
    loss = terms["policy_loss"] + settings.value_weight * terms["value_loss"]
    return loss - rates.entropy_weight * terms["entropy"], terms


@functools.partial(jax.jit, static_argnums=(0, 1))
def _descend(
    net: ActorCritic,
    settings: UpdateSettings,
    learner: Tree,
    table: Tree,
    order: jax.Array,
    steps: int,
    rates: Rates,
) -> tuple[Tree, Tree]:
    def measure(weights: Tree, at: int) -> Tree:
        batch = jax.tree.map(lambda column: column[order[at]], table)
        return jax.grad(_loss, has_aux=True)(weights, net, settings, rates, batch)

    def step(at: int, before: Tree) -> Tree:
        learner, totals = before
        gradients, terms = measure(learner["weights"], at)
        share = jnp.minimum(1, settings.gradient_norm / (optax.tree.norm(gradients) + 1e-6))
        gradients = jax.tree.map(lambda gradient: share * gradient, gradients)
        learner = descent.adam(learner, gradients, rates.learning_rate, epsilon=1e-5)
        return learner, jax.tree.map(lambda total, term: total + term / steps, totals, terms)

    names = "policy_loss", "value_loss", "entropy", "approximate_kl", "clip_fraction"
    return jax.lax.fori_loop(0, steps, step, (learner, dict.fromkeys(names, jnp.zeros(()))))
