"""Iterate, evaluate, save, and stop."""

import functools
import math
import time
from dataclasses import replace
from typing import NamedTuple

from reverie import aliases, seeds, stopping
from reverie.agents import agent_file
from reverie.envs.time_limits import DEFAULT_STEP_LIMIT
from reverie.errors import RunError, Stopped
from reverie.methods.common.config import RunConfig
from reverie.methods.common.method import AnyMethod, StepLog
from reverie.models.world_model import Episodes
from reverie.progress import ProgressBar
from reverie.rollouts import spec
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult
from reverie.storage import files
from reverie.storage.logs import Row
from reverie.storage.run_folder import RunFolder
from reverie.training import callbacks
from reverie.training.checkpointer import Checkpointer, Progress
from reverie.training.request import SessionOptions
from reverie.training.status import Status

_ROUNDING = 1e-4
_FIRST_EPISODES = 8
_CONSTANT = (
    "The team's return is the same in every episode, as in a zero-sum game, so evaluations cannot "
    "rank its agents. Of those that tie, the newest is kept. For a game of opponents, set "
    "self_play.mode=on."
)


class LoopResult(NamedTuple):
    progress: Progress
    reason: str
    warnings: list[str]


class Loop:
    def __init__(
        self,
        config: RunConfig,
        method: AnyMethod,
        folder: RunFolder,
        checkpointer: Checkpointer,
        bar: ProgressBar,
    ) -> None:
        self._config, self._method = config, method
        self._folder, self._checkpointer, self._bar = folder, checkpointer, bar
        self._said: set[str] = set()

    def run(self, progress: Progress, options: SessionOptions) -> LoopResult:
        """Train until the budget ends. However this returns, the last whole iteration is saved.

        After `options.pause_after` seconds it stops between two iterations, as if at a signal.
        """
        self._zero, self._told_to_stop = options.began - progress.seconds, False
        status = Status(self._bar, self._config, progress)
        self._save(progress)
        try:
            while not (reason := self._reason_to_stop(progress)):
                stopping.check()
                progress, row = self._iterate(progress)
                status.update(progress, row)
                self._told_to_stop = callbacks.asks_to_stop(options.callback, row)
                paused = time.monotonic() - options.began > options.pause_after
                if paused and not self._reason_to_stop(progress):
                    raise Stopped
                if self._checkpointer.due():
                    self._save(progress)
        finally:
            self._save(progress)
        # The newest agent gets its chance too. Checkpoints omit this, as a longer run skips it.
        progress, closing = self._evaluate(progress)
        self._folder.logs.append_tables(progress.iteration, closing.tables)
        files.write_atomically(self._folder.agent, progress.best)
        return LoopResult(
            replace(progress, seconds=self._seconds()), reason, self._warnings(progress)
        )

    def _warnings(self, progress: Progress) -> list[str]:
        if progress.iteration >= (first := self._method.first_useful_iteration()) or first == 1:
            return []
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
        steps = progress.env_steps + self._method.steps_needed(
            progress.state, progress.iteration + 1
        )
        if config.steps is not None and steps > config.steps:
            return "Finished"
        needed = progress.iteration_seconds + progress.eval_seconds
        if config.minutes is not None and self._seconds() + needed >= 60 * config.minutes:
            return "Time is up"
        return ""

    def _iterate(self, progress: Progress) -> tuple[Progress, Row]:
        began, iteration = self._seconds(), progress.iteration + 1
        stage = self._method.stage(iteration)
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
            iteration_seconds=self._seconds() - began,
        )
        self._say(log)
        every, most = self._config.eval.every, self._config.eval.max_evals or math.inf
        if iteration % every == 0 and progress.evaluations + 1 < most:  # one is kept for the end
            progress, evaluated = self._evaluate(progress)
            log = log.joined(evaluated)
        seconds = self._seconds()
        row = {
            "iteration": iteration,
            "env_steps": progress.env_steps,
            "seconds": round(seconds, 3),
            "stage": stage,
            **aliases.with_old_metrics(log.metrics),
        }
        log_bytes = progress.log_bytes | self._folder.logs.append(row, log.tables, log.histograms)
        return replace(progress, seconds=seconds, log_bytes=log_bytes), row

    def _evaluate(self, progress: Progress) -> tuple[Progress, StepLog]:
        """Score the present agent on the held-out seeds, and keep it if it is the best so far."""
        began, bundle = self._seconds(), self._method.agent(progress.state)
        digest = files.digest(bundle.parameters)
        if digest == progress.evaluated:
            return progress, StepLog({})
        result = self._held_out(progress)
        score, spread, before = (
            float(result.returns.mean()),
            float(result.returns.std()),
            progress.best_score,
        )
        state, review = self._method.on_eval(progress.state, result)
        rating = review.metrics.get("rating")
        # In a zero-sum game, the team's return is the same however well its agents play.
        constant = (
            self._method.context.preprocessor.agents > 1
            and rating is None
            and len(result.returns) > 1
            and spread < _ROUNDING
        )
        if constant:
            review = review.joined(StepLog({}, warnings={"selection": _CONSTANT}))
        self._say(review)
        if rating is None or progress.best_rating is None:
            better = before is None or score >= before - _ROUNDING * constant
        else:
            better = rating >= progress.best_rating
        if better:
            progress = replace(
                progress,
                best=self._agent_file(progress),
                best_score=score,
                best_rating=rating,
                best_iteration=progress.iteration,
            )
        progress = replace(
            progress,
            state=state,
            evaluated=digest,
            evaluations=progress.evaluations + 1,
            env_steps=progress.env_steps + int(result.steps.sum()) + review.env_steps,
            eval_seconds=self._seconds() - began,
        )
        test = {
            "mean": score,
            "std": spread,
            "episodes": len(result.returns),
            "best_before": before,
        }
        test["improvement"] = None if before is None else score - before
        test |= {} if rating is None else {"rating": rating}
        metrics = {"eval_mean": score, "eval_std": spread} | info_metrics("eval", result)
        log = StepLog(metrics, tables={"tests": [test]})
        return progress, log.joined(review)

    def _held_out(self, progress: Progress) -> RolloutResult:
        settings, play = self._config.eval, functools.partial(self._method.evaluate, progress.state)
        held_out = seeds.for_selection(settings.episodes)
        if settings.steps is None:
            return play(held_out)
        first = play(held_out[:_FIRST_EPISODES])
        more = held_out[_FIRST_EPISODES : int(settings.steps / first.steps.mean())]
        return spec.joined([first, play(more)]) if len(more) else first

    def _say(self, log: StepLog) -> None:
        for note in log.notes:
            self._bar.say(note)
        for topic, text in log.warnings.items():
            self._folder.warnings.replace(topic, [text] if text else [])
            if text and text not in (*log.notes, *self._said):
                self._bar.say(text)
                self._said.add(text)

    def _agent_file(self, progress: Progress) -> bytes:
        bundle, stage = (
            self._method.agent(progress.state),
            self._method.stage(max(progress.iteration, 1)),
        )
        limit = self._method.context.step_limit or DEFAULT_STEP_LIMIT
        episodes = Episodes(self._method.first_observations(progress.state), int(limit))
        return agent_file.pack(
            agent_file.SavedAgent(bundle, self._config.env, progress.iteration, stage, episodes)
        )

    def _save(self, progress: Progress) -> None:
        self._checkpointer.save(
            progress, self._agent_file(progress), self._method.shards(progress.state)
        )
