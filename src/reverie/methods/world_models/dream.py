"""Scoring controllers inside M, a whole population in one compiled rollout."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from reverie import seeds
from reverie.agents.policy import Brain
from reverie.agents.world_model import WorldModelPolicy
from reverie.arrays import Array, Tree
from reverie.engines import Engine
from reverie.methods.method import Report
from reverie.methods.world_models.config import DreamSettings
from reverie.nets import dreaming
from reverie.rollouts.player import Played

_NEGLIGIBLE = 1e-3  # a rollout stops when no lane has more than this chance of being alive


class _Stage(NamedTuple):
    policy: WorldModelPolicy
    settings: DreamSettings
    lstm: Tree
    model: Tree


class _Dreams(NamedTuple):
    members: Tree
    starts: Array
    seeds: Array
    decisions: int


def play(
    engine: Engine,
    brain: Brain,
    settings: DreamSettings,
    starts: Tree,
    members: Tree,
    episodes: Array,
    decisions: int,
) -> tuple[Array, int]:
    """Every member's return in every episode, (episodes, members), and the decisions dreamed."""
    assert isinstance(brain.policy, WorldModelPolicy)
    first = np.array([_start(starts, seed, settings) for seed in episodes.tolist()], np.float32)
    cuts = [slice(at, at + settings.job_size) for at in range(0, len(episodes), settings.job_size)]
    model = {key: brain.model[key] for key in ("memory", "reward", "ends")}
    parts = engine.map(
        _job,
        _Stage(brain.policy, settings, brain.parameters["lstm"], model),
        [_Dreams(members, first[cut], episodes[cut].astype(np.uint32), decisions) for cut in cuts],
    )
    return np.concatenate([returns for returns, _ in parts]), sum(lived for _, lived in parts)


def _start(starts: Tree, seed: int, settings: DreamSettings) -> Array:
    random = seeds.stream(seed, "dream start")
    row = random.integers(len(starts["latents"]))
    spread = np.hypot(starts["spread"][row], settings.start_noise)
    return starts["latents"][row] + spread * random.standard_normal(len(spread))


def _job(stage: _Stage, dreams: _Dreams) -> tuple[Array, int]:
    returns, lived = _rollout(*stage, dreams)
    return np.asarray(returns, float), round(float(lived))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _rollout(
    policy: WorldModelPolicy, settings: DreamSettings, lstm: Tree, model: Tree, dreams: _Dreams
) -> tuple[jax.Array, jax.Array]:
    """Lanes are episode-major. Members share each episode's luck, so only they differ."""
    episodes, population = len(dreams.seeds), len(dreams.members["controller"])
    members = jax.tree.map(lambda leaf: jnp.concatenate([leaf] * episodes), dreams.members)

    def for_each_member(rows: jax.Array | Array) -> jax.Array:
        return jnp.repeat(rows, population, axis=0)

    def step(now: Tree) -> Tree:
        _, memory, _ = policy.decide(members | {"lstm": lstm}, now["memory"], now["latents"])
        luck = jax.tree.map(
            for_each_member, dreaming.draw_luck(policy.memory, dreams.seeds, now["time"])
        )
        latents, reward, ending = dreaming.imagine(
            policy.memory, model, memory["h"], now["latents"], luck, settings.temperature
        )
        survival = {
            "expected": 1 - ending,
            "sampled": ending <= luck.uniform,
            "threshold": ending <= settings.end_threshold,
        }[settings.ending]
        return {
            "time": now["time"] + 1,
            "memory": memory,
            "latents": latents,
            "alive": now["alive"] * survival,
            "returns": now["returns"] + now["alive"] * reward,
            "lived": now["lived"] + now["alive"].sum(),
        }

    lanes = episodes * population
    blank = jnp.zeros((lanes, policy.memory.hidden))
    start: Tree = {
        "time": 0,
        "memory": {"h": blank, "c": blank},
        "latents": for_each_member(dreams.starts),
        "alive": jnp.ones(lanes),
        "returns": jnp.zeros(lanes),
        "lived": 0.0,
    }
    end = jax.lax.while_loop(
        lambda now: (now["time"] < dreams.decisions) & (now["alive"].max() > _NEGLIGIBLE),
        step,
        start,
    )
    return end["returns"].reshape(episodes, population), end["lived"]


def compare(dreamed: Array, real: Played, cap: int, settings: DreamSettings) -> Report:
    """Set an agent's dream beside reality, with real episodes scaled down to the dream's cap."""
    comparable = real.returns * np.minimum(1, cap / real.steps)
    dream, reality = float(dreamed.mean()), float(comparable.mean())
    chance = np.sqrt(dreamed.var() / dreamed.size + comparable.var() / comparable.size)
    exploiting = dream - reality > max(
        settings.gap_warning * max(abs(dream), abs(reality)), 2 * chance
    )
    note = f"Dream {dream:.1f}, real {real.returns.mean():.1f}"
    if (real.steps > cap).any():
        note += f" ({reality:.1f} within the dream's {cap} steps)"
    if exploiting:
        note += ". The controller is exploiting the dream: raise dream.temperature, or add rounds"
    return Report({"dream_score": dream, "exploiting": bool(exploiting)}, notes=(f"{note}.",))
