"""Evaluating agents, and choosing the one that a run hands out.

A run's best agent is chosen by the evaluations between its iterations, and is in its checkpoints.
The closing evaluation is kept apart from those, so that a run that is extended goes on just as one
that never ended. The agent that it handed out then competes with that best one.
"""

import functools
import math
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from reverie.agents import agent_file
from reverie.agents.model.world_model import Episodes
from reverie.core import seeds
from reverie.core.arrays import Array
from reverie.core.errors import OutOfSteps
from reverie.envs.time_limits import DEFAULT_STEP_LIMIT
from reverie.evaluation.final_eval import Scored
from reverie.methods.common.config import RunConfig
from reverie.methods.common.method import AnyMethod, StepLog
from reverie.rollouts import spec
from reverie.rollouts.metrics import info_metrics
from reverie.rollouts.spec import RolloutResult
from reverie.storage import files, kept_agents
from reverie.storage.final_eval_file import Source
from reverie.storage.logs import Row, Tested
from reverie.storage.run_folder import RunFolder
from reverie.training.budget import FIRST_EPISODES, StepBudget
from reverie.training.checkpointer import Progress

_ROUNDING = 1e-4
_LONGER, _GROWTH = 1.5, 7  # of episodes than the longest so far, and of their number, in a batch
_CONSTANT = (
    "The team's return is the same in every episode, as in a zero-sum game, so evaluations cannot "
    "rank its agents. Of those that tie, the newest is kept. For a game of opponents, set "
    "self_play.mode=on."
)


def handed_out(folder: RunFolder, iteration: int) -> Scored | None:
    """The agent with which the run last ended, or a newer one whose checkpoint is lost.

    `iteration` is that of the checkpoint to which the folder is about to be cut back.
    """
    tests, at = folder.logs.read_tests(), kept_agents.iteration_of(folder.agent)
    is_ahead = at is not None and (at > iteration or (at == iteration and at in tests))
    path = folder.agent if is_ahead else folder.kept_agents.newest_intact()
    if path is None or (at := kept_agents.iteration_of(path)) is None:
        return None
    return _tested(Scored(path.read_bytes(), at), tests.get(at))


def _tested(agent: Scored, row: Tested | None) -> Scored:
    if row is None:
        return agent
    return agent._replace(
        score=row.mean, std=row.std, episodes=row.episodes, rating=row.rating, source="evaluation"
    )


class Selector:
    def __init__(
        self, config: RunConfig, method: AnyMethod, folder: RunFolder, earlier: Scored | None
    ) -> None:
        self._config, self._method, self._folder = config, method, folder
        self._budget, self._runner = StepBudget(config, method), method.context.runner
        self._earlier, self._traits = earlier, self._runner.factory.traits
        self._tests = folder.logs.read_tests()
        self._newest: dict[int, RolloutResult] = {}  # the last evaluation, by its iteration
        if earlier:
            folder.kept_agents.keep(earlier.iteration, earlier.agent)

    def agent_file(self, progress: Progress) -> bytes:
        method = self._method
        bundle = self._runner.as_played(method.agent(progress.state))
        stage = method.stage(max(progress.iteration, 1))
        limit = method.context.step_limit or DEFAULT_STEP_LIMIT
        episodes = Episodes(method.first_observations(progress.state), int(limit))
        return agent_file.pack(
            agent_file.SavedAgent(bundle, self._config.env, progress.iteration, stage, episodes)
        )

    def leader(self, progress: Progress) -> Scored | None:
        return functools.reduce(self._better, self._contenders(progress), None)

    def _contenders(self, progress: Progress) -> list[Scored]:
        """The agents that may be handed out, the older first."""
        found = {}
        if progress.best_score is not None:
            at, rating = progress.best_iteration, progress.best_rating
            stored = Scored(progress.best, at, progress.best_score, 0, rating, "evaluation")
            found[at] = _tested(stored, self._tests.get(at))
        if self._earlier:
            found.setdefault(self._earlier.iteration, self._earlier)
        return [found[at] for at in sorted(found)]

    def _better(self, old: Scored | None, new: Scored) -> Scored:
        if old is None or old.source != "evaluation" or new.source is None:
            return new
        if old.rating is not None and new.rating is not None:
            return new if new.rating >= old.rating else old
        comparable = new.source == "evaluation" or (new.source == "training" and not old.rating)
        tolerance = _ROUNDING if self._method.context.preprocessor.agents > 1 else 0
        return new if comparable and new.score >= old.score - tolerance else old

    def evaluate(
        self, progress: Progress, allowance: float, record: bool = False
    ) -> tuple[Progress, StepLog]:
        """Score the present agent on the held-out seeds, and keep it if it is the best so far."""
        method, state = self._method, progress.state
        digest = files.digest(method.agent(state).parameters)
        if digest == progress.evaluated or not allowance:
            return progress, StepLog({})
        share = allowance / method.games(state)
        play = functools.partial(method.evaluate, state)
        if record:
            scored = method.as_scored(method.agent(state))
            play = functools.partial(self._runner.collect_episodes, scored, record=True)
        try:
            if (result := self._held_out(play, share)) is None:
                return progress, StepLog({})
            self._runner.allow(allowance - int(result.steps.sum()))
            state, review = method.on_eval(state, result)
        except OutOfSteps:
            return progress, StepLog({})
        self._newest = {progress.iteration: result}
        score, spread = float(result.returns.mean()), float(result.returns.std())
        rating, before = review.metrics.get("rating"), progress.best_score
        # In a zero-sum game, the team's return is the same however well its agents play.
        is_team = method.context.preprocessor.agents > 1
        constant = is_team and rating is None and len(result.returns) > 1 and spread < _ROUNDING
        if constant:
            review = review.joined(StepLog({}, warnings={"selection": _CONSTANT}))
        if rating is None or progress.best_rating is None:
            better = before is None or score >= before - (_ROUNDING if constant else 0)
        else:
            better = rating >= progress.best_rating
        if better:
            progress = replace(
                progress,
                best=self.agent_file(progress),
                best_score=score,
                best_rating=rating,
                best_iteration=progress.iteration,
            )
        row = _test_row(result, before, rating)
        self._tests[progress.iteration] = Tested.model_validate(row)
        progress = replace(
            progress,
            state=state,
            evaluated=digest,
            evaluations=progress.evaluations + 1,
            env_steps=progress.env_steps + int(result.steps.sum()) + review.env_steps,
        )
        metrics = {"eval_mean": score, "eval_std": spread} | info_metrics("eval", result)
        log = StepLog(metrics, tables={"tests": [row]})
        return progress, log.joined(review)

    def _held_out(
        self, play: Callable[[Array], RolloutResult], allowance: float, count: int = 0
    ) -> RolloutResult | None:
        """As many whole episodes as fit, up to `count` or to what the settings ask for."""
        settings, limit = self._config.eval, max(self._method.context.step_limit, 1)
        wanted, parts, done, longest = count or settings.episodes, list[RolloutResult](), 0, 1
        self._runner.allow(allowance)
        while done < wanted:
            is_first = bool(settings.steps) and done < FIRST_EPISODES
            more = (min(wanted, FIRST_EPISODES) if is_first else wanted) - done
            if more * limit > (left := self._runner.left):
                likely = min(max(left // limit, left // (_LONGER * longest)), _GROWTH * done)
                more = min(more, int(likely)) if done else 1
            if not more or (part := play(seeds.for_selection(done + more)[done:])).cut:
                break
            parts.append(part)
            done, longest = done + more, max(longest, int(part.steps.max()))
            if settings.steps and done == FIRST_EPISODES and not count:
                wanted = min(wanted, int(settings.steps / spec.joined(parts).steps.mean()))
        return spec.joined(parts) if parts else None

    def with_stored_scores(self, progress: Progress) -> Progress:
        """The best agent may have been scored again since the checkpoint."""
        row = self._tests.get(progress.best_iteration)
        return replace(progress, best_score=row.mean) if row and progress.best else progress

    def rescored(self, progress: Progress) -> tuple[Progress, StepLog]:
        """Play the leader's episodes again. If it scores otherwise, so may the other contender."""
        leader, contenders = self.leader(progress), self._contenders(progress)
        if leader is None or not self._config.env.id or self._traits.hardware:
            return progress, StepLog({})
        if leader.source == "evaluation" and not self._traits.repeats:
            return progress, StepLog({})
        present = self._method.agent(progress.state)
        if leader.source is None and self._method.as_scored(present) is not present:
            return progress, StepLog({})  # it would need a rating
        note = ""
        for agent in [leader, *(other for other in contenders if other is not leader)]:
            if (result := self._played_again(agent, progress)) is None:
                break
            score = float(result.returns.mean())
            if math.isclose(score, agent.score, rel_tol=1e-6, abs_tol=1e-9):
                break
            if len(result.returns) == agent.episodes and not note:
                note = (
                    f"The environment has changed: the agent of iteration {agent.iteration} scored "
                    f"{agent.score:.4g}, and scores {score:.4g} on the same seeds now. The run is "
                    "not exact, and its best agent is chosen by the new scores."
                )
            progress = self._with_score(progress, agent, result)
        return progress, StepLog({}, warnings={"changed": note} if note else {})

    def _played_again(self, agent: Scored, progress: Progress) -> RolloutResult | None:
        if not (allowance := self._budget.for_evaluation(progress, share=0.5)):
            return None
        with tempfile.TemporaryDirectory(prefix="reverie-agent-") as scratch:
            (path := Path(scratch, "agent.safetensors")).write_bytes(agent.agent)
            bundle = agent_file.read(path).bundle
        now = self._method.agent(progress.state)  # whose policy holds the code that a file names
        bundle = replace(bundle, policy=now.policy, preprocessor=now.preprocessor)
        play = functools.partial(self._runner.collect_episodes, self._method.as_scored(bundle))
        try:
            return self._held_out(play, allowance, agent.episodes)
        except OutOfSteps:
            return None

    def _with_score(self, progress: Progress, agent: Scored, result: RolloutResult) -> Progress:
        row = _test_row(result, None, agent.rating)
        grown = self._folder.logs.append_tables(agent.iteration, {"tests": [row]})
        self._tests[agent.iteration] = Tested.model_validate(row)
        if self._earlier and self._earlier.iteration == agent.iteration:
            self._earlier = _tested(self._earlier, self._tests[agent.iteration])
        if progress.best and progress.best_iteration == agent.iteration:
            progress = replace(progress, best_score=row["mean"])
        return replace(progress, log_bytes=progress.log_bytes | grown)

    def has_score(self, progress: Progress) -> bool:
        """Whether the present agent has been evaluated, perhaps when the run last ended."""
        digest = files.digest(self._method.agent(progress.state).parameters)
        return digest == progress.evaluated or progress.iteration in self._tests

    def chosen(self, progress: Progress) -> Scored:
        """The agent with which the run ends. The present one competes, with any score it has."""
        contenders = {agent.iteration: agent for agent in self._contenders(progress)}
        at, row = progress.iteration, self._tests.get(progress.iteration)
        present = contenders.get(at) or _tested(Scored(self.agent_file(progress), at), row)
        if present.source is None and (latest := progress.latest):
            source: Source = "training" if latest["whole"] else "unfinished"
            present = present._replace(
                score=latest["score"], std=latest["std"], episodes=latest["episodes"], source=source
            )
        if row or not self.has_score(progress) or not contenders:
            contenders[at] = present
        scored = [agent for _, agent in sorted(contenders.items()) if agent.source]
        best = functools.reduce(self._better, scored, None) or present
        return best._replace(played=self._newest.get(best.iteration))


def _test_row(result: RolloutResult, before: float | None, rating: float | None) -> Row:
    score = float(result.returns.mean())
    return {
        "mean": score,
        "std": float(result.returns.std()),
        "episodes": len(result.returns),
        "best_before": before,
        "improvement": None if before is None else score - before,
    } | ({} if rating is None else {"rating": rating})
