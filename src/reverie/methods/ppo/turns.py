"""From the recording of a turn-based game to each player's own decisions."""

import numpy as np

from reverie.storage import episodes
from reverie.storage.episodes import Shard


def own_turns(shard: Shard) -> Shard:
    """A decision runs until the player's next turn, and earns all that is paid until then.

    A game that was terminated or truncated closes with its final observation. Where it goes on, the
    last turn's observation closes the episode, as there is no later one to value.
    """
    lengths, last = shard["lengths"], episodes.last_rows(shard)
    episode = np.repeat(np.arange(len(lengths)), lengths)
    turns = np.bincount(episode, shard["turn"]).astype(int)
    terminated = (np.bincount(episode, shard["terminated"]) > 0) & (turns > 0)
    ended = terminated | ((np.bincount(episode, shard["truncated"]) > 0) & (turns > 0))
    kept = shard["turn"].copy()
    kept[last[ended]] = True
    rows, new_lengths = np.flatnonzero(kept), (turns + ended)[turns > 0]
    own = episodes.some_rows(shard, kept, new_lengths)
    paid = np.append(0, np.cumsum(shard["reward"], dtype=float))
    own["reward"] = np.diff(paid[rows], append=0).astype(np.float32)
    own["reward"][closing := episodes.last_rows(own)] = 0
    own["terminated"] = np.zeros(len(rows), bool)
    own["terminated"][closing[terminated[turns > 0]] - 1] = True
    return own
