"""Scoring controllers inside the model, a whole population in one compiled rollout."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie.agents.model import model_checks
from reverie.agents.model.world_model import step_keys
from reverie.core.arrays import Array
from reverie.engines import Engine
from reverie.methods.common.method import StepLog
from reverie.methods.world_models import dream_starts
from reverie.methods.world_models.config import DreamSettings
from reverie.methods.world_models.dream_starts import DreamStarts
from reverie.methods.world_models.networks.latent import LatentWeights
from reverie.methods.world_models.policy import Controller, WorldModelPolicy
from reverie.nets.layers import LSTMState
from reverie.nets.types import Tensor
from reverie.rollouts.spec import RolloutResult

_NEGLIGIBLE = 1e-3  # a rollout stops when no dream has more than this chance of being alive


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


def play(
    engine: Engine,
    spec: DreamSpec,
    starts: DreamStarts,
    members: Controller,
    episodes: Array,
    decisions: int,
) -> tuple[Array, int]:
    """Every member's return in every episode, (episodes, members), and the decisions dreamed."""

    def job(seeds: Array) -> _DreamJob:
        drawn = [
            dream_starts.draw(starts, spec.policy.rnn, seed, spec.settings)
            for seed in seeds.tolist()
        ]
        latents, carry = jax.tree.map(lambda *rows: np.concatenate(rows), *drawn)
        return _DreamJob(members, latents, carry, seeds.astype(np.uint32), decisions)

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
            weights, carry, now.latents, noise, settings.temperature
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


def compare(dreamed: Array, real: RolloutResult, cap: int, settings: DreamSettings) -> StepLog:
    """Set an agent's dream beside reality, with real episodes scaled down to the dream's cap."""
    comparable = real.returns * np.minimum(1, cap / real.steps)
    dream, reality = float(dreamed.mean()), float(comparable.mean())
    exploiting = model_checks.flatters(dreamed, comparable, settings.gap_warning)
    note = f"Dream {dream:.1f}, real {real.returns.mean():.1f}"
    if (real.steps > cap).any():
        note += f" ({reality:.1f} within the dream's {cap} steps)"
    if exploiting:
        note += ". The controller is exploiting the dream: raise dream.temperature, or add rounds"
    return StepLog(
        {"dream_score": dream, "exploiting": bool(exploiting)},
        notes=(f"{note}.",),
        warnings={"dream": f"{note}." if exploiting else ""},
    )
