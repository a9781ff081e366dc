"""Sharing out `steps` among the first look, the iterations and the evaluations.

Each is given an allowance, which the collector keeps to. The estimates here only decide what is
worth beginning.
"""

import math

from reverie.core.errors import InputError
from reverie.methods.common.config import RunConfig
from reverie.methods.common.method import AnyMethod
from reverie.runtime import step_count
from reverie.training.checkpointer import Progress
from reverie.training.shares import BASELINE, EVALUATION, TRAINING, UNSPENT

FIRST_EPISODES = 8  # that an evaluation plays before it heeds `eval.steps`
_LONGER = 4  # times the longest training episode, which an evaluation's may last


class StepBudget:
    """The allowances of steps. Without `steps`, every one is infinite."""

    def __init__(self, config: RunConfig, method: AnyMethod) -> None:
        self._config, self._method, self._cap = config, method, config.steps or math.inf
        if config.steps and config.report.baseline and config.report.page:
            self._cap = math.ceil((1 - BASELINE) * config.steps)
        self._limit, self._useful = method.context.step_limit, method.first_useful_iteration()

    @property
    def left(self) -> float:
        return max(self._cap - step_count.total(), 0)

    def require_enough(self) -> None:
        """Refuse a budget in which a new run would not train its agent at all."""
        if (least := self._least_after(0)) > TRAINING * self._cap:
            steps = self._config.steps or 0
            raise InputError(
                f"steps is {steps:,}, and {self._config.method} needs at least "
                f"{math.ceil(least / TRAINING * steps / self._cap):,} with these settings, even "
                "with its episodes cut short. Raise steps, or use a method that needs fewer: "
                "`reverie train auto` picks one."
            )

    def for_iteration(self, progress: Progress) -> float | None:
        """The steps that the next iteration may take, or None if the run has to end."""
        iteration, repeat = progress.iteration + 1, self._config.action_repeat
        demand = self._method.demand(iteration)
        if self._cap == math.inf:
            return math.inf
        if demand.endless and not self._has_more_to_do(progress):
            return None
        left = self._cap - self._method.context.runner.spent
        room = max(self._before_closing(progress, left) - self._least_after(iteration), 0)
        latest = progress.latest
        length = latest["mean_steps"] if latest and latest["whole"] else self._limit
        usual, least = demand.decisions * repeat + demand.episodes * length, self._least(iteration)
        worthwhile = room > UNSPENT * self._cap or iteration <= self._useful
        if usual <= room or (least <= room and worthwhile):
            return min(room, max(demand.share * self._cap, least))
        return None

    def for_evaluation(self, progress: Progress, share: float = 1) -> float:
        """The steps for an evaluation in mid-run, from a share of the rest. 0 if none fits."""
        return self._fitting(progress, share * self._before_closing(progress, self.left))

    def for_closing(self, progress: Progress) -> float:
        return self._fitting(progress, self.left)

    def _fitting(self, progress: Progress, room: float) -> float:
        allowance = min(room, EVALUATION * self._cap) if self._config.steps else math.inf
        needed = self._longest(progress) * self._method.games(progress.state)
        return max(allowance, 1) if allowance >= needed else 0

    def _longest(self, progress: Progress) -> int:
        latest = progress.latest
        return latest["longest"] if latest and latest["whole"] else self._limit

    def _before_closing(self, progress: Progress, left: float) -> float:
        """What is left, less what the closing evaluation is likely to need."""
        settings, games = self._config.eval, self._method.games(progress.state)
        longest, most = self._longest(progress), EVALUATION * self._cap / games
        if not 0 < longest <= most < math.inf:
            return left
        length = min(_LONGER * longest, self._limit)
        wanted = settings.episodes * length
        if settings.steps:
            wanted = min(wanted, max(FIRST_EPISODES * length, settings.steps + length))
        fitting = most // length * length if longest == self._limit else most
        return max(left - games * min(wanted, fitting), 0)

    def _has_more_to_do(self, progress: Progress) -> bool:
        """Whether another budget, or a due evaluation, keeps a stage without steps going."""
        config = self._config
        if config.iterations is not None or config.minutes is not None:
            return True
        due = progress.iteration < config.eval.every * (config.eval.max_evals or 0)
        return due and self.for_evaluation(progress) > 0

    def _least(self, iteration: int) -> int:
        return self._method.demand(iteration).least(self._limit, self._config.action_repeat)

    def _least_after(self, iteration: int) -> int:
        """The fewest steps from that iteration to an agent that has been trained."""
        return sum(map(self._least, range(iteration + 1, self._useful + 1)))
