"""What every command that steps hardware does after an episode: keep it, and tell the user."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from reverie.core.errors import plural
from reverie.data.logs.device_logs import DeviceLogs
from reverie.envs.factory import EnvFactory
from reverie.rollouts.actor import Actor, PlayedEpisode
from reverie.runtime import step_count


class HardwareSession:
    """One command's use of the hardware."""

    def __init__(
        self,
        factory: EnvFactory,
        logs: Path,
        say: Callable[[str], None],
        warn: Callable[[str], None],
        period: float | None,
        cap: int | None = None,
    ) -> None:
        """`period` is what was measured before, and `cap` is the budget of steps."""
        self.logs, self._say, self._cap = DeviceLogs(logs), say, cap
        self.actor = Actor(factory, self._keep, warn)
        self.timing = self.actor.device.timing
        self.timing.expected = period
        self._episodes, self._timed = len(self.logs.overview().returns), 0

    def _keep(self, played: PlayedEpisode) -> None:
        device, log = self.actor.device, played.log
        seconds = np.array(self.timing.intervals[self._timed :])
        spaces = device.observation_space, device.action_space
        self.logs.append(log, spaces, seconds, played.first_step, played.in_segments)
        self._episodes, self._timed = self._episodes + 1, len(self.timing.intervals)
        length = plural(len(log.rewards), "step")
        parts = [f"Episode {self._episodes}: {sum(log.rewards):.1f} in {length}"]
        if self._cap:
            parts.append(f"{plural(max(self._cap - step_count.total(), 0), 'step')} left")
        if lateness := self.timing.lateness():
            parts.append(f"{lateness.late / lateness.steps:.2%} of steps late")
        self._say(" | ".join(parts))

    def summary(self) -> list[str]:
        lateness = self.timing.lateness()
        kept = [f"Every step is logged in {self.logs.folder}."] if self._timed else []
        return [str(lateness), *kept] if lateness else kept
