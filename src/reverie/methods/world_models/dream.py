"""Scoring controllers inside the model from real starts, a population in one compiled rollout."""

import functools
from collections.abc import Callable
from typing import NamedTuple, NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model import model_checks
from reverie.agents.model.world_model import step_keys
from reverie.core import seeds
from reverie.core.arrays import Array, Columns
from reverie.core.seeds import Purpose
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import Sampler
from reverie.engines import Engine
from reverie.methods.common.method import StepLog
from reverie.methods.world_models.config import DreamConfig, DreamSettings
from reverie.methods.world_models.networks.latent import LatentWeights
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN
from reverie.methods.world_models.policy import Controller, WorldModelPolicy
from reverie.nets.layers import LSTMState
from reverie.nets.types import Layer, Tensor
from reverie.rollouts.spec import RolloutResult
from reverie.storage.episodes import first_rows

_NEGLIGIBLE = 1e-3  # a rollout stops when no dream has more than this chance of being alive
FIRST_TEMPERATURE, _STEP, _TEMPERATURES = 1.2, 1.15, (0.7, 1.4)


class DreamSpec(NamedTuple):
    policy: WorldModelPolicy
    settings: DreamSettings
    model: LatentWeights


class _DreamJob(NamedTuple):
    members: Controller  # each layer is (population, outputs, inputs + 1)
    latents: Array  # (episodes, latents)
    carry: LSTMState  # (episodes, hidden)
    seeds: Array  # (episodes,)
    decisions: int


class _Dreams(NamedTuple):
    """The state of a rollout, with a row for each episode of each member."""

    time: jax.Array
    carry: LSTMState
    latents: jax.Array
    alive: jax.Array  # the chance that the dream still goes on
    returns: jax.Array
    lived: jax.Array  # decisions in all


class DreamStarts(TypedDict):
    """The means and spreads of the latents of first observations, each (starts, latents)."""

    latents: Array
    spread: Array
    later: NotRequired[Columns]  # the same at any decision, with the LSTM's h and c there


def gather_starts(
    engine: Engine,
    encoded: ReplayBuffer,
    model: tuple[MDNRNN, Layer],
    config: DreamConfig,
    random: np.random.Generator,
) -> DreamStarts:
    settings, kept = config.memory, config.dream.starts
    firsts = [
        np.stack([shard["latents"], shard["spread"]])[:, first_rows(shard)]
        for shard in encoded.shards()
    ]
    latents, spread = np.concatenate(firsts, axis=1)[:, :kept]
    burn_in = settings.burn_in + settings.window // 2
    windows = Sampler(encoded).windows(kept, 1, random, burn_in)
    [later] = engine.map(_burn_in, model, [windows])
    if not settings.sample_latents:
        later["spread"], spread = np.zeros_like(later["spread"]), np.zeros_like(spread)
    return DreamStarts(latents=latents, spread=spread, later=later)


def _burn_in(model: tuple[MDNRNN, Layer], windows: Columns) -> Columns:
    return jax.device_get(_at_valid_row(*model, windows))


@functools.partial(jax.jit, static_argnums=0)
def _at_valid_row(net: MDNRNN, lstm: Layer, windows: Columns) -> dict[str, jax.Array]:
    time, rows = windows["valid"].argmax(axis=1), jnp.arange(len(windows["valid"]))
    after = net.unroll(lstm, windows["latents"].swapaxes(0, 1), windows["action"].swapaxes(0, 1))
    carry = jax.tree.map(lambda part: part[time - 1, rows] * (time > 0)[:, None], after)
    return {**carry, **{key: windows[key][rows, time] for key in ("latents", "spread")}}


def _drawn_start(starts: DreamStarts, spec: DreamSpec, seed: int) -> tuple[Array, LSTMState]:
    """Draw a start: latents of (1, latents), and the LSTM's state before them."""
    random, settings = seeds.stream(seed, Purpose.DREAM_START), spec.settings
    later = "later" in starts and random.spawn(1)[0].random() >= settings.first_share
    table = starts["later"] if later else {"latents": starts["latents"], "spread": starts["spread"]}
    row = random.integers(len(table["latents"]), size=1)
    spread = np.hypot(table["spread"][row], settings.start_noise)
    latents = table["latents"][row] + spread * random.standard_normal(spread.shape)
    carry = LSTMState(h=table["h"][row], c=table["c"][row]) if later else spec.policy.rnn.blank(1)
    return latents.astype(np.float32), carry


def play(
    engine: Engine,
    spec: DreamSpec,
    starts: DreamStarts,
    members: Controller,
    episodes: Array,
    decisions: int,
) -> tuple[Array, int]:
    """Every member's return in every episode, (episodes, members), and the decisions dreamed."""

    def job(chosen: Array) -> _DreamJob:
        drawn = [_drawn_start(starts, spec, seed) for seed in chosen.tolist()]
        latents, carry = jax.tree.map(lambda *rows: np.concatenate(rows), *drawn)
        return _DreamJob(members, latents, carry, chosen.astype(np.uint32), decisions)

    size = spec.settings.job_size
    jobs = [job(episodes[at : at + size]) for at in range(0, len(episodes), size)]
    parts = engine.map(_job, spec, jobs)
    return np.concatenate([returns for returns, _ in parts]), sum(lived for _, lived in parts)


def _job(spec: DreamSpec, job: _DreamJob) -> tuple[Array, int]:
    returns, lived = _rollout(*spec, job)
    return np.asarray(returns, float), round(float(lived))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _rollout(
    policy: WorldModelPolicy, settings: DreamSettings, weights: LatentWeights, job: _DreamJob
) -> tuple[jax.Array, jax.Array]:
    """Dream every episode with every member. Members share an episode's noise."""
    model, episodes, population = policy.world_model, len(job.seeds), len(job.members["controller"])
    members = jax.tree.map(lambda leaf: jnp.concatenate([leaf] * episodes), job.members)
    parameters = members | {"lstm": weights["rnn"]["lstm"]}

    def for_each_member(rows: Tensor) -> jax.Array:
        return jnp.repeat(rows, population, axis=0)

    def step(now: _Dreams) -> _Dreams:
        _, carry, _ = policy.decide(parameters, now.carry, now.latents)
        noise = jax.tree.map(for_each_member, model.noise(step_keys(job.seeds, now.time)))
        latents, reward, ending = model.outcome(
            weights, carry, now.latents, noise, weights.get("temperature", 1.0)
        )
        survival = {
            "expected": 1 - ending,
            "sampled": ending <= noise.uniform,
            "threshold": ending <= settings.end_threshold,
        }[settings.ending]
        returns, lived = now.returns + now.alive * reward, now.lived + now.alive.sum()
        return _Dreams(now.time + 1, carry, latents, now.alive * survival, returns, lived)

    rows, carry = episodes * population, jax.tree.map(for_each_member, job.carry)
    latents = for_each_member(job.latents)
    start = _Dreams(jnp.array(0), carry, latents, jnp.ones(rows), jnp.zeros(rows), jnp.zeros(()))
    end = jax.lax.while_loop(
        lambda now: (now.time < job.decisions) & (now.alive.max() > _NEGLIGIBLE), step, start
    )
    return end.returns.reshape(episodes, population), end.lived


def comparable(real: RolloutResult, cap: int) -> Array:
    """The real returns, with longer episodes scaled down to the dream's cap."""
    return real.returns * np.minimum(1, cap / real.steps)


def calibrated(
    temperature: float, dreamed: Array, real: Array, dreamed_at: Callable[[float], Array]
) -> float:
    """A step up if the dream is kinder than reality, or down if it is harsher.

    The gap must be more than chance, and the step must narrow it.
    """
    kinder, harsher = (
        model_checks.flatters(*pair, 0.05) for pair in ((dreamed, real), (real, dreamed))
    )
    moved = float(np.clip(temperature * _STEP ** (kinder - harsher), *_TEMPERATURES))
    if moved == temperature:
        return temperature
    before, after = (abs(one.mean() - real.mean()) for one in (dreamed, dreamed_at(moved)))
    return moved if after < before else temperature


def compare(dreamed: Array, real: RolloutResult, cap: int, settings: DreamSettings) -> StepLog:
    """Set an agent's dream beside reality."""
    dream, reality = float(dreamed.mean()), float(comparable(real, cap).mean())
    exploiting = model_checks.flatters(dreamed, comparable(real, cap), settings.gap_warning)
    note = f"Dream {dream:.1f}, real {real.returns.mean():.1f}"
    if (real.steps > cap).any():
        note += f" ({reality:.1f} within the dream's {cap} steps)"
    if exploiting:
        hotter = "" if settings.temperature == "auto" else "raise dream.temperature, or "
        note += f". The controller is exploiting the dream: {hotter}add rounds"
    return StepLog(
        {"dream_score": dream, "exploiting": bool(exploiting)},
        notes=(f"{note}.",),
        warnings={"dream": f"{note}." if exploiting else ""},
    )
