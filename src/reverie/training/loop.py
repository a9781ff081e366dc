"""Iterate, evaluate, save, and stop."""

import math
import time
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from reverie.agents.protocols import model_weights
from reverie.core.errors import OutOfSteps, RunError, Stopped
from reverie.evaluation.final_eval import Scored
from reverie.methods.common.config import RunConfig
from reverie.methods.common.method import AnyMethod, StepLog
from reverie.rollouts import verdicts
from reverie.rollouts.runner import Played
from reverie.runtime import stopping
from reverie.runtime.progress import ProgressBar
from reverie.storage import files
from reverie.storage.checkpoints import Latest
from reverie.storage.logs import Row
from reverie.storage.run_folder import RunFolder
from reverie.training import callbacks
from reverie.training.budget import StepBudget
from reverie.training.checkpointer import Checkpointer, Progress
from reverie.training.request import SessionOptions
from reverie.training.selection import Selector
from reverie.training.status import Status

_CUT = (
    "Some training episodes were cut short to fit in `steps`, so their scores are of their first "
    "steps only."
)


class LoopResult(NamedTuple):
    progress: Progress
    reason: str
    warnings: list[str]
    best: Scored


class Loop:
    def __init__(
        self,
        config: RunConfig,
        method: AnyMethod,
        folder: RunFolder,
        checkpointer: Checkpointer,
        selector: Selector,
        bar: ProgressBar,
    ) -> None:
        self._config, self._method, self._selector = config, method, selector
        self._folder, self._checkpointer, self._bar = folder, checkpointer, bar
        self._budget, self._runner = StepBudget(config, method), method.context.runner
        self._said: set[str] = set()

    def run(self, progress: Progress, options: SessionOptions) -> LoopResult:
        """Train until the budget ends. However this returns, the last whole iteration is saved.

        After `options.pause_after` seconds it stops between two iterations, as if at a signal.
        """
        self._zero, self._told_to_stop = options.began - progress.seconds, False
        self._is_out_of_steps = False
        status = Status(self._bar, self._config, progress)
        progress = replace(self._selector.with_stored_scores(progress), seconds=self._seconds())
        closed_at = self._folder.ledger.read().closed_at
        if closed_at and closed_at[0] > progress.iteration:  # that checkpoint is lost
            self._folder.ledger.note(closed_at=None)
        self._save(progress)
        try:
            if not (self._reason_to_stop(progress) and self._is_closed(progress)):
                progress, rescoring = self._selector.rescored(progress)
                self._say(rescoring)
            while not (reason := self._reason_to_stop(progress)):
                stopping.check()
                try:
                    progress, row = self._iterate(progress)
                except OutOfSteps:
                    self._is_out_of_steps = True
                    continue
                status.update(progress, row)
                self._told_to_stop = callbacks.asks_to_stop(options.callback, row)
                paused = time.monotonic() - options.began > options.pause_after
                if paused and not self._reason_to_stop(progress):
                    raise Stopped
                if self._checkpointer.due():
                    self._save(progress)
            self._runner.finish_episode(cut=True)
        finally:
            self._save(progress)
        return self._close(progress, reason, options)

    def _is_closed(self, progress: Progress) -> bool:
        now = progress.iteration, self._config.steps
        return self._selector.has_score(progress) or self._folder.ledger.read().closed_at == now

    def _close(self, progress: Progress, reason: str, options: SessionOptions) -> LoopResult:
        """Evaluate the newest agent too. Checkpoints omit this, as a longer run skips it."""
        closed, closing, config = progress, StepLog({}), self._config
        if not self._is_closed(progress):
            has_model = model_weights(self._method.agent(progress.state)) is not None
            is_last_play = config.env.id and (config.steps or config.env.hardware)
            for_report = bool(is_last_play and config.report.page and has_model)
            allowance = self._budget.for_closing(progress)
            closed, closing = self._selector.evaluate(progress, allowance, record=for_report)
            self._say(closing)
        self._folder.logs.append_tables(progress.iteration, closing.tables)
        best = self._selector.chosen(progress)
        self._folder.kept_agents.keep(best.iteration, best.agent)
        files.write_atomically(self._folder.agent, best.agent)
        self._folder.ledger.note(closed_at=(progress.iteration, config.steps))
        if closing.metrics and options.callback:
            last = self._folder.logs.read_metrics()[-1] if progress.iteration else {}
            row = last | self._row(closed, closing) | {"closing": True}
            callbacks.asks_to_stop(options.callback, row)
        closed = replace(closed, seconds=self._seconds())
        return LoopResult(closed, reason, self._warnings(progress), best)

    def _warnings(self, progress: Progress) -> list[str]:
        if progress.iteration >= (first := self._method.first_useful_iteration()) or first == 1:
            played = self._config.env.id and progress.iteration
            return verdicts.of_no_reward(self._folder.logs.read_metrics() if played else [])
        return [
            f"The agent is untrained: the run has not reached {self._method.stage(first)}, which "
            f"begins at iteration {first}. Continue it with --iterations well above {first}, or "
            "more --minutes or steps."
        ]

    def _seconds(self) -> float:
        return time.monotonic() - self._zero

    def _reason_to_stop(self, progress: Progress) -> str:
        config, best = self._config, progress.best_score
        if self._told_to_stop:
            return "Stopped by the callback"
        if config.target is not None and best is not None and best >= config.target:
            return f"Reached the target of {config.target:g}"
        if config.iterations is not None and progress.iteration >= config.iterations:
            return "Finished"
        if self._is_out_of_steps or self._budget.for_iteration(progress) is None:
            return "Finished"
        needed = progress.iteration_seconds + progress.eval_seconds
        if config.minutes is not None and self._seconds() + needed >= 60 * config.minutes:
            return "Time is up"
        return ""

    def _iterate(self, progress: Progress) -> tuple[Progress, Row]:
        began, iteration = self._seconds(), progress.iteration + 1
        stage = self._method.stage(iteration)
        episodes = self._method.demand(iteration).episodes
        self._runner.allow(self._budget.for_iteration(progress) or 0, episodes)
        state, log = self._method.step(progress.state, iteration)
        for name, value in log.metrics.items():
            if not abs(value) < self._method.DIVERGED.get(name, math.inf):
                raise RunError(
                    f"Training diverged: {name} is {value:.3g} in iteration {iteration} ({stage}). "
                    "A new run with a lower learning rate or step size may help."
                )
        progress = replace(
            progress,
            state=state,
            iteration=iteration,
            env_steps=progress.env_steps + log.env_steps,
            latest=_latest(self._runner.played, progress.latest),
            iteration_seconds=self._seconds() - began,
        )
        if actor := self._runner.actor:
            progress = replace(progress, taken_until=actor.taken_until)
            if late := actor.device.timing.lateness():
                log = log.joined(StepLog({"late_share": late.late / late.steps}))
        if any(batch.cut for batch in self._runner.played):
            log = log.joined(StepLog({}, warnings={"cut": _CUT}))
        self._say(log)
        every, most = self._config.eval.every, self._config.eval.max_evals or math.inf
        if iteration % every == 0 and progress.evaluations + 1 < most:  # one is kept for the end
            self._runner.finish_episode()
            began, allowance = self._seconds(), self._budget.for_evaluation(progress)
            progress, evaluated = self._selector.evaluate(progress, allowance)
            if evaluated.metrics:
                progress = replace(progress, eval_seconds=self._seconds() - began)
            self._say(evaluated)
            log = log.joined(evaluated)
        row = self._row(progress, log)
        log_bytes = progress.log_bytes | self._folder.logs.append(row, log.tables, log.histograms)
        return replace(progress, seconds=self._seconds(), log_bytes=log_bytes), row

    def _row(self, progress: Progress, log: StepLog) -> Row:
        return {
            "iteration": progress.iteration,
            "env_steps": progress.env_steps,
            "seconds": round(self._seconds(), 3),
            "stage": self._method.stage(max(progress.iteration, 1)),
            **log.metrics,
        }

    def _say(self, log: StepLog) -> None:
        for note in log.notes:
            self._bar.say(note)
        for topic, text in log.warnings.items():
            self._folder.warnings.replace(topic, [text] if text else [])
            if text and text not in (*log.notes, *self._said):
                self._bar.say(text)
                self._said.add(text)

    def _save(self, progress: Progress) -> None:
        agent, leader = self._selector.agent_file(progress), self._selector.leader(progress)
        shards = self._method.shards(progress.state)
        self._checkpointer.save(progress, agent, leader.agent if leader else agent, shards)


def _latest(played: list[Played], before: Latest | None) -> Latest | None:
    whole = [batch for batch in played if batch.whole]
    if not whole and (not played or (before and before["whole"])):
        return before
    returns = np.concatenate([batch.returns for batch in whole or played])
    steps = np.concatenate([batch.steps for batch in whole or played])
    return Latest(
        score=float(returns.mean()),
        std=float(returns.std()),
        episodes=len(returns),
        mean_steps=float(steps.mean()),
        longest=int(steps.max()),
        whole=bool(whole),
    )
