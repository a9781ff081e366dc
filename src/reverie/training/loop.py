"""Iterate, check, save, and stop."""

import hashlib
import math
import time
from dataclasses import replace
from typing import Any, NamedTuple

from reverie import seeds, stopping
from reverie.agents import agent_file
from reverie.errors import RunError, Stopped
from reverie.methods.method import Method, Report
from reverie.methods.run_config import RunConfig
from reverie.reporting.meter import Meter
from reverie.storage import files
from reverie.storage.run_folder import RunFolder
from reverie.training.ledger import Ledger, Progress
from reverie.training.status import Status


class Ending(NamedTuple):
    progress: Progress
    reason: str


class Loop:
    def __init__(
        self,
        config: RunConfig,
        method: Method,
        folder: RunFolder,
        ledger: Ledger,
        meter: Meter,
    ) -> None:
        self._config, self._method = config, method
        self._folder, self._ledger, self._meter = folder, ledger, meter

    def run(self, progress: Progress, began: float, pause_after: float) -> Ending:
        """Train until the budget ends. However this returns, the last whole iteration is saved.

        After `pause_after` seconds it stops between two iterations, as if at a signal.
        """
        self._zero = began - progress.seconds
        status = Status(self._meter, self._config, progress)
        self._save(progress)
        try:
            while not (reason := self._reason_to_stop(progress)):
                stopping.check()
                progress, row = self._iterate(progress)
                status.update(progress, row)
                if time.monotonic() - began > pause_after and not self._reason_to_stop(progress):
                    raise Stopped
                if self._ledger.due():
                    self._save(progress)
        finally:
            self._save(progress)
        # The newest agent gets its chance too. Checkpoints omit this, as a longer run skips it.
        progress, _ = self._check(progress)
        files.write_atomically(self._folder.agent, progress.best)
        return Ending(replace(progress, seconds=self._seconds()), reason)

    def _seconds(self) -> float:
        return time.monotonic() - self._zero

    def _reason_to_stop(self, progress: Progress) -> str:
        config, best = self._config, progress.best_score
        if config.target is not None and best is not None and best >= config.target:
            return f"Reached the target of {config.target:g}"
        if config.iterations is not None and progress.iteration >= config.iterations:
            return "Finished"
        if config.steps is not None and progress.env_steps >= config.steps:
            return "Finished"
        needed = progress.iteration_seconds + progress.check_seconds
        if config.minutes is not None and self._seconds() + needed >= 60 * config.minutes:
            return "Time is up"
        return ""

    def _iterate(self, progress: Progress) -> tuple[Progress, dict[str, Any]]:
        began, iteration = self._seconds(), progress.iteration + 1
        stage = self._method.stage(iteration)
        state, report = self._method.step(progress.state, iteration)
        for name, value in report.metrics.items():
            if not math.isfinite(value):
                raise RunError(
                    f"Training diverged: {name} is {value} in iteration {iteration} ({stage}). "
                    "A new run with a lower learning rate or step size may help."
                )
        progress = replace(
            progress,
            state=state,
            iteration=iteration,
            env_steps=progress.env_steps + report.env_steps,
            iteration_seconds=self._seconds() - began,
        )
        self._say(report)
        every, most = self._config.eval.every, self._config.eval.most or math.inf
        if iteration % every == 0 and progress.checks + 1 < most:  # one is kept for the end
            progress, checked = self._check(progress)
            report = report.joined(checked)
        seconds = self._seconds()
        row = {
            "iteration": iteration,
            "env_steps": progress.env_steps,
            "seconds": round(seconds, 3),
            "stage": stage,
            **report.metrics,
        }
        log_bytes = progress.log_bytes | self._folder.logs.append(
            row, report.tables, report.histograms
        )
        return replace(progress, seconds=seconds, log_bytes=log_bytes), row

    def _check(self, progress: Progress) -> tuple[Progress, Report]:
        """Score the present agent on the held-out seeds, and keep it if it is the best so far."""
        began, brain = self._seconds(), self._method.agent(progress.state)
        digest = hashlib.sha256(files.pack(agent_file.FORMAT, brain.parameters)).hexdigest()
        if digest == progress.checked:
            return progress, Report({})
        played = self._method.trial(progress.state, seeds.for_selection(self._config.eval.episodes))
        score, spread, before = (
            float(played.returns.mean()),
            float(played.returns.std()),
            progress.best_score,
        )
        state, review = self._method.review(progress.state, played)
        self._say(review)
        if before is None or score > before:
            progress = replace(
                progress,
                best=self._agent_file(progress),
                best_score=score,
                best_iteration=progress.iteration,
            )
        progress = replace(
            progress,
            state=state,
            checked=digest,
            checks=progress.checks + 1,
            env_steps=progress.env_steps + int(played.steps.sum()),
            check_seconds=self._seconds() - began,
        )
        test = {
            "mean": score,
            "std": spread,
            "episodes": len(played.returns),
            "best_before": before,
        }
        test["improvement"] = None if before is None else score - before
        report = Report({"eval_mean": score, "eval_std": spread}, tables={"tests": [test]})
        return progress, report.joined(review)

    def _say(self, report: Report) -> None:
        for note in report.notes:
            self._meter.say(note)

    def _agent_file(self, progress: Progress) -> bytes:
        brain, stage = (
            self._method.agent(progress.state),
            self._method.stage(max(progress.iteration, 1)),
        )
        return agent_file.pack(
            agent_file.SavedAgent(brain, self._config.env, progress.iteration, stage)
        )

    def _save(self, progress: Progress) -> None:
        self._ledger.save(progress, self._agent_file(progress), self._method.shards(progress.state))
