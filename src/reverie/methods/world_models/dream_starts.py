"""The real states from which dreams start."""

import functools
from typing import NotRequired, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from reverie.core import seeds
from reverie.core.arrays import Array, Columns
from reverie.core.seeds import Purpose
from reverie.data.replay_buffer import ReplayBuffer
from reverie.data.sampler import Sampler
from reverie.engines import Engine
from reverie.methods.world_models.config import DreamConfig, DreamSettings
from reverie.methods.world_models.networks.mdn_rnn import MDNRNN
from reverie.nets.layers import LSTMState
from reverie.nets.types import Layer
from reverie.storage import episodes

_KEPT = 1000  # of each kind


class DreamStarts(TypedDict):
    """The means and spreads of the latents of first observations, each (starts, latents)."""

    latents: Array
    spread: Array
    later: NotRequired[Columns]  # the same at any decision, with the LSTM's h and c there


def gather(
    engine: Engine,
    encoded: ReplayBuffer,
    model: tuple[MDNRNN, Layer],
    config: DreamConfig,
    random: np.random.Generator,
) -> DreamStarts:
    settings = config.memory
    firsts = [
        np.stack([shard["latents"], shard["spread"]])[:, episodes.first_rows(shard)]
        for shard in encoded.shards()
    ]
    latents, spread = np.concatenate(firsts, axis=1)[:, :_KEPT]
    burn_in = settings.burn_in + settings.window // 2
    windows = Sampler(encoded).windows(_KEPT, 1, random, burn_in)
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


def draw(
    starts: DreamStarts, net: MDNRNN, seed: int, settings: DreamSettings
) -> tuple[Array, LSTMState]:
    """Draw a start: latents of (1, latents), and the LSTM's state before them."""
    random = seeds.stream(seed, Purpose.DREAM_START)
    later = "later" in starts and random.spawn(1)[0].random() >= settings.first_share
    table = starts["later"] if later else {"latents": starts["latents"], "spread": starts["spread"]}
    row = random.integers(len(table["latents"]), size=1)
    spread = np.hypot(table["spread"][row], settings.start_noise)
    latents = table["latents"][row] + spread * random.standard_normal(spread.shape)
    carry = LSTMState(h=table["h"][row], c=table["c"][row]) if later else net.blank(1)
    return latents.astype(np.float32), carry
