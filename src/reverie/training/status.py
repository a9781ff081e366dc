"""The line of progress: stage, score, speed and time left."""

from collections import deque
from collections.abc import Mapping
from typing import Any

from reverie.methods.run_config import RunConfig
from reverie.reporting.meter import Meter, clock
from reverie.training.ledger import Progress


class Status:
    def __init__(self, meter: Meter, config: RunConfig, progress: Progress) -> None:
        self._meter, self._config = meter, config
        self._recent = deque(
            [(progress.iteration, progress.env_steps, progress.seconds)], maxlen=30
        )
        self._stage = ""

    def update(self, progress: Progress, row: Mapping[str, Any]) -> None:
        config = self._config
        self._recent.append((progress.iteration, progress.env_steps, progress.seconds))
        iterations, steps, seconds = (
            new - old for old, new in zip(self._recent[0], self._recent[-1], strict=True)
        )
        left = [config.minutes * 60 - progress.seconds] if config.minutes else []
        if config.iterations:
            left.append((config.iterations - progress.iteration) * seconds / iterations)

        total = f"/{config.iterations}" if config.iterations else ""
        parts = [f"{progress.iteration}{total}", row["stage"]]
        losses = [value for name, value in row.items() if name.endswith("_loss")]
        parts.append(f"loss {losses[0]:.3g}" if losses else f"score {row['score']:.1f}")
        if progress.best_score is not None:
            parts.append(f"best {progress.best_score:.1f}")
        if not losses:
            parts.append(f"{steps / seconds:,.0f} steps/s")
        share_done = None
        if left:
            parts.append(f"{clock(max(min(left), 0))} left")
            share_done = progress.seconds / (progress.seconds + max(min(left), 0))
        self._meter.show(" | ".join(parts), share_done, milestone=row["stage"] != self._stage)
        self._stage = row["stage"]
