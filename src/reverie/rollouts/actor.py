"""Collecting on hardware. The thread that opened it steps it, and training runs in another.

Training orders decisions, and hands over its newest agent with each order. The actor begins an
episode only if an order needs one, and then plays it to the end, whatever training is doing.
What it plays beyond the order waits in a backlog for the next.
"""

import concurrent.futures
import contextlib
import contextvars
import functools
import gc
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from reverie.core import seeds
from reverie.core.arrays import Columns
from reverie.core.errors import OutOfSteps
from reverie.engines import Job, Shared
from reverie.envs.episode_log import EpisodeLog
from reverie.envs.factory import EnvFactory
from reverie.envs.vector.parallel_vec_env import open_vec_env
from reverie.rollouts.action_sources import PolicyActions
from reverie.rollouts.backlog import Decision, segment_of
from reverie.rollouts.collector import Collector, new_slots
from reverie.rollouts.real_time import RealTime
from reverie.rollouts.segments import Segment
from reverie.rollouts.spec import RolloutSpec
from reverie.runtime import step_count, stopping

T = TypeVar("T")

_TICK = 0.02  # seconds between looks at the stop signal
_SWITCH_INTERVAL = 1e-4  # seconds for which the other thread may keep the interpreter waiting


class PlayedEpisode(NamedTuple):
    log: EpisodeLog
    first_step: int  # how many the run had taken before it
    in_segments: bool


class _Order(NamedTuple):
    spec: RolloutSpec
    decisions: int
    until: float  # the run's total of steps, at which even an episode is cut off
    random: np.random.Generator


class Actor:
    def __init__(
        self,
        factory: EnvFactory,
        keep: Callable[[PlayedEpisode], None],
        say: Callable[[str], None],
    ) -> None:
        """`keep` is given each episode as soon as it has ended, or been stopped."""
        self._factory, self._keep, self.device = factory, keep, factory.device()
        self.real_time = RealTime(self.device.timing, say)
        self._thread, self._changed = threading.current_thread(), threading.Condition()
        self._order: _Order | None = None
        self._calls: deque[Callable[[], None]] = deque()
        self._is_playing = self._is_over = False
        self._backlog: deque[Decision] = deque()
        self._recovered = 0  # of those decisions, from an earlier process
        self.spent = step_count.total()  # the run's steps, less those of the backlog
        self.taken_until = 0  # the number of the last step that training has taken from that

    def recover(self, decisions: list[Decision], taken_until: int) -> None:
        """Begin with the decisions that were played after the run's checkpoint had its last."""
        self._backlog.extend(decisions)
        self._recovered, self.taken_until = len(decisions), taken_until
        self.spent -= sum(decision.steps for decision in decisions)

    def beside(self, training: Callable[[], T]) -> T:
        """Run it in another thread, and meanwhile step the hardware in this one."""
        with concurrent.futures.ThreadPoolExecutor(1) as thread, _responsive():
            future = thread.submit(contextvars.copy_context().run, training)
            future.add_done_callback(lambda _: self._end())
            try:
                while task := self._next_task():
                    task()
            except BaseException:
                with stopping.raised():
                    self.device.shut()
                    concurrent.futures.wait([future])  # which saves the run
                raise
            return future.result()

    # Training's thread calls these.

    def segment(
        self,
        spec: RolloutSpec,
        decisions: int,
        until: float,
        random: np.random.Generator,
        on_policy: bool,
    ) -> Segment:
        """Hand over an agent, and wait for so many decisions.

        Unless it is `on_policy`, a learner that cannot keep up with an episode is given them all.
        """
        bundle = self.real_time.prepared(spec.bundle)
        spec = replace(spec, bundle=replace(bundle, parameters=jax.device_put(bundle.parameters)))
        with self._changed:
            self._take(self._recovered if on_policy else 0)  # they lack what their policy knew
            self._order = order = _Order(spec, decisions, until, random)
            self._changed.notify_all()
            self._wait(lambda: len(self._backlog) >= decisions or self._is_exhausted())
            is_behind = self._is_playing and not on_policy and len(self._backlog) > 2 * decisions
            taken = self._take(len(self._backlog) if is_behind else decisions)
            self._order = order._replace(decisions=0)
        if not taken:
            raise OutOfSteps("The budget of steps is spent.")
        return segment_of(taken)

    def map(
        self,
        function: Callable[[Shared, Job], T],
        shared: Shared,
        jobs: Iterable[Job],
        on_result: Callable[[T], None] | None = None,
    ) -> list[T]:
        """Run jobs that play whole episodes, as `Engine.map` would."""
        results = []
        for job in jobs:
            stopping.check()
            results.append(self._play(functools.partial(function, shared, job)))
            if on_result:
                on_result(results[-1])
        return results

    def _play(self, job: Callable[[], T]) -> T:
        def run() -> T:
            with self.episode():
                before = step_count.total()
                try:
                    return job()
                finally:
                    self.spent += step_count.total() - before

        if threading.current_thread() is self._thread:
            return run()
        results: list[T | OutOfSteps] = []

        def call() -> None:
            try:
                results.append(run())
            except OutOfSteps as error:
                results.append(error)

        with self._changed:
            self._calls.append(call)
            self._changed.notify_all()
            self._wait(lambda: bool(results))
        if isinstance(result := results[0], OutOfSteps):
            raise result
        return result

    def finish_episode(self, cut: bool = False) -> None:
        """Wait until the hardware is between episodes. With `cut`, that is after this step."""
        with self._changed:
            self._order = None if cut else self._order
            self._wait(lambda: not self._is_playing)

    def _take(self, count: int) -> list[Decision]:
        taken = [self._backlog.popleft() for _ in range(min(count, len(self._backlog)))]
        self._recovered = max(self._recovered - len(taken), 0)
        self.spent += sum(decision.steps for decision in taken)
        self.taken_until = taken[-1].number if taken else self.taken_until
        return taken

    def _end(self) -> None:
        with self._changed:
            self._order, self._is_over = None, True
            self._changed.notify_all()

    # Either thread calls these, with the lock held.

    def _wait(self, is_ready: Callable[[], bool]) -> None:
        stopping.check()
        while not self._changed.wait_for(is_ready, _TICK):
            stopping.check()

    def _is_exhausted(self) -> bool:
        return not (self._is_playing or self._may_begin())

    def _may_begin(self) -> bool:
        if not (order := self._order) or len(self._backlog) >= order.decisions:
            return False
        return step_count.total() + order.spec.bundle.preprocessor.action_repeat <= order.until

    # The hardware's thread calls these.

    def _next_task(self) -> Callable[[], None] | None:
        with self._changed:
            self._is_playing = False
            self._changed.notify_all()
            self._wait(lambda: self._is_over or bool(self._calls) or self._may_begin())
            if self._is_over:
                return None
            self._is_playing = True
            if self._calls:
                return self._calls.popleft()
            assert self._order
            return functools.partial(self._play_ordered, self._order)

    @contextlib.contextmanager
    def episode(self, in_segments: bool = False) -> Iterator[None]:
        """Keep the episodes that are played in this block, however that ends."""
        first_step = step_count.total()

        def keep() -> None:
            nonlocal first_step
            if log := self.device.take_episode():
                self._keep(PlayedEpisode(log, first_step, in_segments))
            first_step = step_count.total()

        self.device.before_reset = keep
        try:
            yield
        except OutOfSteps:
            raise
        except BaseException:
            self.device.shut()  # before the log is written, which takes a moment
            raise
        finally:
            keep()

    def _play_ordered(self, order: _Order) -> None:
        vec_env, spec = open_vec_env(self._factory), order.spec
        slots, rows = new_slots(spec, vec_env, 1), list[tuple[Columns, Columns]]()
        source = PolicyActions(spec.bundle, slots)
        collector = Collector(spec, vec_env, slots, source, on_step=lambda *both: rows.append(both))
        with self.episode(in_segments=True):
            collector.regroup([collector.start([0], seeds.for_training(order.random, 1), [{}])])
            self.real_time.masked |= vec_env.mask(0) is not None
            while len(slots.live) and (newest := self._order):
                if not collector.fits(newest.until - step_count.total()):
                    break
                if newest.spec is not spec:
                    collector.switch_to((spec := newest.spec).bundle)
                played = int(slots.steps[0])
                collector.step()
                score, length = float(slots.returns[0]), int(slots.steps[0])
                facts = not played, length - played, step_count.total(), score, length
                row, after = rows.pop()
                episode = None if len(slots.live) else collector.episode(0)
                with self._changed:
                    self._backlog.append(Decision(row, after, *facts, episode))
                    if len(self._backlog) >= newest.decisions > 0:
                        self._changed.notify_all()


@contextlib.contextmanager
def _responsive() -> Iterator[None]:
    """Keep the interpreter from holding up a step: by its lock, or by scanning all its objects."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    was_frozen = gc.get_freeze_count()
    gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()
        sys.setswitchinterval(interval)
