"""One process's work on a run: claim the folder, resume or start, loop, and sum up."""

import functools
import logging
import math
import shlex
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from reverie.agents import loading
from reverie.core.errors import InputError, Stopped
from reverie.data.logs import summary
from reverie.engines import Engine
from reverie.envs import keywords
from reverie.envs.factory import CALLABLE, is_user_code
from reverie.envs.probe.preview import preview
from reverie.evaluation import eval_env, final_eval
from reverie.evaluation.final_eval import Scored
from reverie.methods.common.method import AnyMethod, RunContext, build_method
from reverie.presets.reading import code_in
from reverie.presets.writing import to_toml
from reverie.rollouts import verdicts
from reverie.rollouts.runner import RolloutRunner
from reverie.runtime import compile_cache, step_count
from reverie.runtime.progress import ProgressBar, clock
from reverie.storage import config_file, files, final_eval_file
from reverie.storage.checkpoints import Manifest
from reverie.storage.run_folder import RunFolder
from reverie.training import hardware, identity, learner_process, selection, shares
from reverie.training.budget import StepBudget
from reverie.training.checkpointer import Checkpointer, Progress, to_resume_from
from reverie.training.env_info import EnvInfo
from reverie.training.loop import Loop, LoopResult
from reverie.training.request import RunRequest, SessionOptions
from reverie.training.selection import Selector

_NAMED_AGAIN = "network.file", "reward.function", "constraint.function"  # to load the agent
_UNCHECKED = (
    "The environment is a Python callable, so edits to it are unchecked. Name it as "
    "file.py:factory to have them noticed."
)


log = logging.getLogger(__name__)


@compile_cache.for_jax()
def run_session(
    asked: RunRequest, engine: Engine, info: EnvInfo, options: SessionOptions, looked: int
) -> tuple[int, str, float, int]:
    """Return the iteration and the stage reached, the best score, and all the run's real steps.

    `looked` counts the steps that this command has taken so far.
    """
    config, folder = asked.config, asked.folder
    accelerator, fresh = "gpu" if learner_process.uses_gpu(config) else "cpu", options.fresh
    now = identity.describe(config) | {
        "preset": asked.preset,
        "platform": identity.platform_of(config, accelerator),
        "readings": info.preprocessor.describe()["readings"],
    }
    runner = RolloutRunner(engine, info.factory, info.job_size)
    # One maths thread here too, so that results do not depend on the number of cores.
    with (
        threadpool_limits(1),
        learner_process.opened(config, engine) as accelerated,
        ProgressBar(config.progress and not options.quiet) as bar,
    ):
        if asked.reason:
            bar.say(asked.reason)
        task = info.preprocessor, info.step_limit
        context = RunContext(
            *task, engine, accelerated, runner, folder.episodes, info.logs, info.look.rules
        )
        method = build_method(config, context)
        if config.report.baseline:  # so that a wrong one fails now
            loading.as_bundle(config.report.baseline, info.preprocessor)
        start = None
        if fresh or not folder.checkpoints.iterations():  # before any writing
            StepBudget(config, method).require_enough()
            start = method.init()  # which reads the earlier agents that a config names
        with folder.claim(fresh):
            checkpointer, earlier = Checkpointer(folder, config.checkpoint, now), None
            if manifest := to_resume_from(folder):
                identity.require_same_run(manifest, now, folder.path)
                earlier = selection.handed_out(folder, manifest["iteration"])
                taken = folder.real_steps()
                progress = _resumed(folder, method, checkpointer, manifest, now)
                if asked.kept:
                    log.warning("%s", asked.kept)
                if info.scoring and info.scoring.function:
                    log.warning("%s", _UNCHECKED)
                bar.say(f"Continuing {folder.path} from iteration {progress.iteration}.")
            else:
                taken, progress = folder.real_steps(), Progress(start or method.init())
                bar.say(f"Training in {folder.path}. Stop at any time: the same command continues.")
            try:
                with folder.ledger.counting(taken + looked):
                    _introduce(asked, info, engine, bar)
                    selector = Selector(config, method, folder, earlier)
                    loop = Loop(config, method, folder, checkpointer, selector, bar)
                    run = functools.partial(loop.run, progress, options)
                    if config.env.hardware:
                        ending = hardware.run_beside(config, method, folder, progress, bar, run)
                    else:
                        ending = run()
                    _warn(folder, "training", ending.warnings)
                    bar.show("writing the report", None)
                    report = _report(asked, info, method, ending)
                    taken = step_count.total()
            except Stopped:
                reached = max(folder.checkpoints.iterations(), default=0)
                bar.say(f"Saved at iteration {reached} ({method.stage(max(reached, 1))}).")
                raise
            stage = method.stage(max(ending.progress.iteration, 1))
            bar.say(_summary(asked, ending, method, stage, taken))
            if report:
                bar.say(f"Report: {report}")
            found, score = final_eval_file.read(folder), ending.best.score
            if "baseline" in found:
                bar.say("\n".join(verdicts.of_comparison(found["baseline"])))
            if "estimate" in found:
                bar.say(verdicts.of_estimate(found["estimate"]))
                score = score if ending.best.source else found["estimate"]["mean"]
    return ending.progress.iteration, stage, score, taken


def _resumed(
    folder: RunFolder,
    method: AnyMethod,
    checkpointer: Checkpointer,
    manifest: Manifest,
    now: Manifest,
) -> Progress:
    """Restore the run with the episodes that are left, or refuse before writing anything."""
    state, inexact = checkpointer.read_state(manifest), identity.inexact(manifest, now)
    if lost := folder.episodes.damaged(manifest["shards"]):
        damage = (
            f"{len(lost)} of its {len(manifest['shards'])} files of episodes are missing or "
            f"damaged, such as {folder.episodes.path(lost[0])}"
        )
        if (state := method.without(state, set(lost), manifest["iteration"])) is None:
            raise InputError(
                f"{folder.path} cannot continue without episodes to learn from: {damage}. Nothing "
                "has been changed, and its agent still loads. Restore them, or choose another "
                "--out."
            )
        inexact.append(f"The run goes on from its weights, but is not exact: {damage}.")
    progress = checkpointer.restore(manifest, state)
    if inexact:
        _warn(folder, f"iteration {progress.iteration}", inexact)
    return progress


def _introduce(asked: RunRequest, info: EnvInfo, engine: Engine, bar: ProgressBar) -> None:
    """Keep and show what is known of the run and its environment."""
    config, folder = asked.config, asked.folder
    config_file.write(folder.config, to_toml(config))
    folder.ledger.note(first_look=info.look.model_dump(mode="json"))
    folder.warnings.replace("environment", info.look.warnings)
    explained = info.preprocessor.observations.explained() + info.look.rules.explained()
    bar.say("\n".join([*summary.lines(info.logs), *explained, learner_process.described(config)]))
    is_new = not folder.checkpoints.iterations()
    if (
        info.preprocessor.observations.channels
        and is_new
        and config.env.id
        and not config.env.hardware
    ):
        job = info.factory, shares.PREVIEW * (config.steps or math.inf)
        [picture] = engine.map(preview, info.preprocessor, [job])
        files.write_atomically(folder.seen, picture)
        bar.say(f"What the agent sees: {folder.seen}")


def _warn(folder: RunFolder, topic: str, texts: Sequence[str]) -> None:
    folder.warnings.replace(topic, texts)
    for text in texts:
        log.warning("%s", text)


def _report(asked: RunRequest, info: EnvInfo, method: AnyMethod, ending: LoopResult) -> Path | None:
    config, folder = asked.config, asked.folder
    policy = method.agent(ending.progress.state).policy
    known = ending.best if config.steps or config.env.hardware else None
    left = (config.steps or math.inf) - step_count.total()
    failure = final_eval.record(
        folder, ending.progress.iteration, method, policy, info.scoring, config.report, known, left
    )
    incomplete = "The run is saved, but its report is incomplete. The same command tries again."
    _warn(folder, "report", [f"{incomplete} {failure}"] if failure else [])
    if not config.report.page:
        return None
    from reverie.reporting.report import report  # late, as it imports Matplotlib

    return report([folder.path])


def _summary(
    asked: RunRequest, ending: LoopResult, method: AnyMethod, stage: str, steps: int
) -> str:
    config, folder = asked.config, asked.folder
    progress, best, env_id = ending.progress, ending.best, config.env.id
    reached = (
        f"{ending.reason} at iteration {progress.iteration} ({stage}), "
        f"after {clock(progress.seconds)} and {steps:,} steps.\n"
    )
    if not env_id:
        error = f"The best agent, from iteration {best.iteration}, has {method.HELD_OUT}.\n"
        return (
            f"{reached}{error.format(-best.score) if best.source else ''}The agent has not been "
            f"scored by playing. For that: reverie eval {shlex.quote(str(folder.path))} --env ID"
        )
    code = {key: name for key, name in code_in(config).items() if is_user_code(name)}
    command = ["reverie", "eval", str(folder.path)]
    command += ["--env", env_id] if is_user_code(env_id) else []
    command += eval_env.options({key: code[key] for key in _NAMED_AGAIN if key in code})
    command += [] if is_user_code(env_id) else eval_env.options(keywords.needs_naming(config.env))
    command += [] if best.rating is None else ["--opponent", "random"]
    how = "reverie.evaluate(run, env=...)" if env_id.startswith(CALLABLE) else shlex.join(command)
    trained_in = config.env.train_id or env_id
    if config.env.train_kwargs:
        trained_in += " (with env.train_kwargs)"
    return f"{reached}{_standing(best, trained_in)}\nFor a fair score in {env_id}: {how}"


def _standing(best: Scored, env_id: str) -> str:
    episodes = f"{best.episodes} episode{'' if best.episodes == 1 else 's'}"
    if best.source == "evaluation":
        subject = f"The best agent, from iteration {best.iteration},"
        if best.rating is not None:
            return f"{subject} is rated {best.rating:.0f}, where random play has 0."
        return f"{subject} scored {best.score:.1f} on the {episodes} of {env_id} that chose it."
    unscored = (
        f"The agent is from iteration {best.iteration}. No evaluation fits in a tenth of the budget"
    )
    if best.source is None:
        return f"{unscored}, so it has no score."
    unfinished = ", unfinished" if best.source == "unfinished" else ""
    return (
        f"{unscored}, so its score of {best.score:.1f} is that of the latest training episodes "
        f"({episodes}{unfinished})."
    )
