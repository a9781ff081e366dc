"""All randomness derives from (run seed, purpose, iteration, index), so none has to be stored."""

import zlib
from enum import StrEnum

import numpy as np

from reverie.core.arrays import Array

# Episode seeds. Those below SELECTION and from FINAL up are never seen by a run.
SELECTION = range(100_000, 200_000)
TRAINING = range(200_000, 1_000_000)
FINAL = 1_000_000


class Purpose(StrEnum):
    """The values seed the streams, so another spelling of one would change every result."""

    WEIGHTS = "weights"
    COLLECT = "collect"
    VAE = "vision"
    RNN = "memory"
    CONTROLLER = "controller"
    DREAM_START = "dream start"
    ES = "search"
    DIP = "evolution"
    MPC = "mpc"
    BOOTSTRAP = "bootstrap"
    FAMLE = "famle"
    PPO = "update"
    PBT = "generation"
    DREAMER = "dreamer"
    OFF_POLICY = "off-policy"
    TEACHER = "teacher"
    NOISE = "noise"  # of an episode's seed, so that it differs from the environment's own stream
    OFFLINE = "offline"
    NOVELTY = "novelty"


def stream(seed: int, purpose: str, iteration: int = 0, index: int = 0) -> np.random.Generator:
    """A new method may use any text of its own as the purpose, and must then never change it."""
    key = zlib.crc32(purpose.encode()), iteration, index
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def for_training(random: np.random.Generator, count: int) -> Array:
    return random.integers(TRAINING.start, TRAINING.stop, count)


def for_fitness(random: np.random.Generator, count: int) -> Array:
    """Episodes that rank a population. Nothing learns from them, nor selects the agent."""
    return random.integers((SELECTION.start + SELECTION.stop) // 2, SELECTION.stop, count)


def for_selection(count: int) -> Array:
    """The held-out episodes that pick a run's best agent: the same at every evaluation."""
    return np.array(SELECTION[:count])
