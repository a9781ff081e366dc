"""Whether an environment's copies are copies, or several handles on one machine."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

import numpy as np
import scipy.special

from reverie.core.arrays import Array
from reverie.core.errors import EnvError
from reverie.envs.probe.random_play import SEED, RandomPlay
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv
from reverie.spaces.parts import NUMERIC, gather, parts_of

AS_HARDWARE = "If there is only one of it, such as a robot or a licensed simulator, add --hardware."
_HELD, _TRIALS, _FALSE_ALARMS = 5, range(3, 25), 1e-3
_LEAST_WAIT = 10  # seconds


def require_second_copy(vec_env: GymnasiumVecEnv, name: str, opened: float) -> None:
    """Reset two copies side by side, which takes no step. `opened` is when the first was begun."""
    vec_env.start([0], [SEED])
    try:
        with _time_limit(_LEAST_WAIT + 5 * (time.monotonic() - opened)):
            vec_env.start([1], [SEED + 1])
    except Exception as error:
        cause = str(error).removeprefix(f"Cannot make the environment {name}: ").rstrip(".")
        raise EnvError(f"{name} cannot be opened twice: {cause}.\n{AS_HARDWARE}") from None


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """A device that serves one caller at a time may simply keep the next one waiting."""

    def give_up(*_: object) -> None:
        raise TimeoutError(f"the second copy was still waiting after {seconds:.0f} s")

    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, give_up))
            undo.callback(signal.alarm, 0)
            signal.alarm(math.ceil(seconds))
        yield


def follow_each_other(first: RandomPlay, second: RandomPlay, allowance: float) -> bool | None:
    """Whether two copies share their state, in spite of noise. None if the steps cannot tell.

    In turn, one is reset and holds an action, and then the other takes a step. If they share their
    state, that step ends nearer to where the first one is than to where it was itself.
    """
    plays, seen, rows = [first, second], list[Array | None]([None, None]), list[Array]()
    while len(rows) < _TRIALS[-1] and first.steps + second.steps + _HELD + 1 <= allowance:
        mover, other = plays
        mover.advance(longest=0)
        for step in range(_HELD):
            if not mover.ended:
                mover.advance(holds=step > 0)
        moved, before = _numbers(mover), seen[1]
        if before is not None and not other.ended:
            other.advance(holds=True)
            rows.append(np.stack([before, moved, _numbers(other)]))
        elif mover.episodes > 2 * _TRIALS[-1]:
            break
        plays, seen = [other, mover], [None, moved]
        if len(rows) in _TRIALS and (verdict := _verdict(np.array(rows))) is not None:
            return verdict
    return None


def _verdict(rows: Array) -> bool | None:
    """Student's test, on rows of (trials, 3, numbers)."""
    rows = rows / np.maximum(rows.std(axis=(0, 1)), 1e-30)
    own, others = np.square(rows[:, :2] - rows[:, 2:]).sum(axis=-1).T
    nearer = (own - others) / np.maximum(own + others, 1e-30)
    t = nearer.mean() * math.sqrt(len(rows)) / max(nearer.std(ddof=1), 0.05)
    chance = scipy.special.stdtr(len(rows) - 1, -abs(t))
    return bool(t > 0) if chance < (_FALSE_ALARMS if t > 0 else 0.01) else None


def _numbers(play: RandomPlay) -> Array:
    parts = [pair for pair in parts_of(play.observation_space) if isinstance(pair[1], NUMERIC)]
    return np.hstack([gather(play.observations[:1], *part).ravel() for part in parts], dtype=float)
