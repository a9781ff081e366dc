"""The line of progress: stage, score, speed and time left."""

from collections import deque

from reverie.methods.common.config import RunConfig
from reverie.rollouts import verdicts
from reverie.runtime.progress import ProgressBar, clock
from reverie.storage.logs import Row
from reverie.training.checkpointer import Progress


class Status:
    def __init__(self, bar: ProgressBar, config: RunConfig, progress: Progress) -> None:
        self._bar, self._config, self._last = bar, config, progress
        self._durations: deque[float] = deque(maxlen=config.eval.every)
        self._stage = ""

    def update(self, progress: Progress, row: Row) -> None:
        total = f"/{self._config.iterations}" if self._config.iterations else ""
        seconds = max(progress.seconds - self._last.seconds, 1e-6)
        parts = [f"{progress.iteration}{total}", row["stage"]]
        if "loss" in row:
            parts.append(f"loss {row['loss']:.3g}")
        if "dream_steps" in row:
            parts += [f"dream {row['score']:.1f}", f"{row['dream_steps']:,} steps dreamed"]
        elif "score" in row:
            rate = (progress.env_steps - self._last.env_steps) / seconds
            parts += [f"score {row['score']:.1f}", f"{rate:,.0f} steps/s"]
        parts += filter(None, [verdicts.of_search(row)])
        if progress.best_rating is not None:
            parts.append(f"best rating {progress.best_rating:.0f}")
        elif progress.best_score is not None:
            parts.append(f"best {progress.best_score:.1f}")
        self._durations.append(seconds)
        left = self._seconds_left(progress)
        if left is not None:
            parts.append(f"{clock(left)} left")
        share_done = None if left is None else progress.seconds / (progress.seconds + left)
        self._bar.show(" | ".join(parts), share_done, milestone=row["stage"] != self._stage)
        self._last, self._stage = progress, row["stage"]

    def _seconds_left(self, progress: Progress) -> float | None:
        """With a budget in iterations, this assumes that they go on at their recent pace."""
        config, limits = self._config, []
        if config.minutes:
            limits.append(max(60 * config.minutes - progress.seconds, 0))
        if config.iterations:
            pace = sum(self._durations) / len(self._durations)
            limits.append((config.iterations - progress.iteration) * pace)
        if config.steps and progress.env_steps:
            limits.append(max(config.steps / progress.env_steps - 1, 0) * progress.seconds)
        return min(limits, default=None)
