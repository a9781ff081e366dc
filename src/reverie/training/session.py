"""One process's work on a run: claim the folder, resume or start, loop, and sum up."""

import logging
import shlex
from collections.abc import Sequence

import jax
from threadpoolctl import threadpool_limits

from reverie.engines import Engine
from reverie.engines.inline import InlineEngine
from reverie.envs import keywords, pictures
from reverie.envs.factory import CALLABLE, is_user_code
from reverie.errors import InputError, Stopped
from reverie.evaluation import eval_env, final_eval
from reverie.methods.common.config import RunConfig
from reverie.methods.common.method import AnyMethod, RunContext, build_method
from reverie.presets.reading import code_in
from reverie.presets.writing import to_toml
from reverie.progress import ProgressBar, clock
from reverie.rollouts.runner import RolloutRunner
from reverie.storage import files
from reverie.storage.final_eval_file import FinalEval
from reverie.storage.run_folder import RunFolder
from reverie.training import identity
from reverie.training.checkpointer import Checkpointer, Progress
from reverie.training.env_info import EnvInfo
from reverie.training.loop import Loop, LoopResult
from reverie.training.request import RunRequest, SessionOptions

_NAMED_AGAIN = (
    "network.file",
    "reward.function",
    "constraint.function",
)  # in order to load the agent
_UNCHECKED = (
    "The environment is a Python callable, so edits to it are unchecked. Name it as "
    "file.py:factory to have them noticed."
)


log = logging.getLogger(__name__)


def run_session(
    asked: RunRequest, engine: Engine, info: EnvInfo, options: SessionOptions
) -> tuple[int, str, float]:
    """Returns the iteration and the stage reached, and the best held-out score."""
    config, folder = asked.config, asked.folder
    accelerator, fresh = jax.default_backend(), options.fresh
    accelerated = engine if accelerator == "cpu" else InlineEngine()
    now = identity.describe(config) | {
        "preset": asked.preset,
        "platform": identity.platform_of(config, accelerator),
        "readings": info.preprocessor.describe()["readings"],
    }
    runner = RolloutRunner(engine, info.factory, info.job_size)
    # One maths thread here too, so that results do not depend on the number of cores.
    with threadpool_limits(1), ProgressBar(config.progress and not options.quiet) as bar:
        if asked.reason:
            bar.say(asked.reason)
        method = build_method(
            config,
            RunContext(
                info.preprocessor,
                info.step_limit,
                engine,
                accelerated,
                runner,
                folder.episodes,
                info.logs,
                info.rules,
            ),
        )
        # This reads the earlier agents that a config names, so it comes before any writing.
        start = method.init() if fresh or not folder.checkpoints.iterations() else None
        with folder.claim(fresh):
            checkpointer = Checkpointer(folder, config.checkpoint, now)
            if manifest := folder.checkpoints.newest_intact(folder.episodes):
                identity.require_same_run(manifest, now, folder.path)
                progress = checkpointer.restore(manifest)
                if inexact := identity.inexact(manifest, now):
                    _warn(folder, f"iteration {progress.iteration}", inexact)
                if asked.kept:
                    log.warning("%s", asked.kept)
                if info.scoring and info.scoring.function:
                    log.warning("%s", _UNCHECKED)
                bar.say(f"Continuing {folder.path} from iteration {progress.iteration}.")
            elif folder.logs.metrics.exists() and folder.logs.metrics.stat().st_size:
                raise InputError(
                    f"{folder.path} has lost its checkpoints, so it cannot continue. Choose "
                    "another --out, or add --fresh to move it aside."
                )
            else:
                progress = Progress(start or method.init())
                bar.say(f"Training in {folder.path}. Stop at any time: the same command continues.")
            try:
                files.write_atomically(folder.config, to_toml(config).encode())
                folder.warnings.replace("environment", info.warnings)
                explained = info.preprocessor.observations.explained() + info.rules.explained()
                bar.say("\n".join(explained))
                if info.preprocessor.observations.channels and not folder.seen.exists():
                    [picture] = engine.map(pictures.preview, info.preprocessor, [info.factory])
                    files.write_atomically(folder.seen, picture)
                    bar.say(f"What the agent sees: {folder.seen}")
                loop = Loop(config, method, folder, checkpointer, bar)
                ending = loop.run(progress, options)
                stage = method.stage(max(ending.progress.iteration, 1))
                bar.say(_summary(config, folder, ending, stage))
                _warn(folder, "training", ending.warnings)
                _report(config, folder, info, method, ending.progress, bar)
            except Stopped:
                reached = max(folder.checkpoints.iterations(), default=0)
                bar.say(f"Saved at iteration {reached} ({method.stage(max(reached, 1))}).")
                raise
    assert ending.progress.best_score is not None
    return ending.progress.iteration, stage, ending.progress.best_score


def _warn(folder: RunFolder, topic: str, texts: Sequence[str]) -> None:
    folder.warnings.replace(topic, texts)
    for text in texts:
        log.warning("%s", text)


def _report(
    config: RunConfig,
    folder: RunFolder,
    info: EnvInfo,
    method: AnyMethod,
    progress: Progress,
    bar: ProgressBar,
) -> None:
    bar.show("writing the report", None)
    policy = method.agent(progress.state).policy
    reached: FinalEval = {"iteration": progress.iteration, "env_steps": progress.env_steps}
    failure = final_eval.record(folder, reached, method, policy, info.scoring, config.report)
    incomplete = "The run is saved, but its report is incomplete. The same command tries again."
    _warn(folder, "report", [f"{incomplete} {failure}"] if failure else [])
    if config.report.page:
        from reverie.reporting.report import report  # late, as it imports Matplotlib

        bar.say(f"Report: {report([folder.path])}")


def _summary(config: RunConfig, folder: RunFolder, ending: LoopResult, stage: str) -> str:
    progress, env_id = ending.progress, config.env.id
    reached = (
        f"{ending.reason} at iteration {progress.iteration} ({stage}), "
        f"after {clock(progress.seconds)} and {progress.env_steps:,} steps.\n"
    )
    if not env_id:
        return (
            f"{reached}The best agent, from iteration {progress.best_iteration}, has a held-out "
            f"prediction error of {-(progress.best_score or 0):.3g} times that of guessing that "
            "nothing changes."
        )
    code: dict[str, object] = {
        key: name
        for key, name in code_in(config).items()
        if key in _NAMED_AGAIN and is_user_code(name)
    }
    code |= {} if is_user_code(env_id) else keywords.needs_naming(config.env)
    command = [
        "reverie",
        "eval",
        str(folder.path),
        *(["--env", env_id] if is_user_code(env_id) else []),
        *eval_env.options(code),
        *["--opponent", "random"] * (progress.best_rating is not None),
    ]
    chosen = (
        f"scored {progress.best_score:.1f} on the "
        f"{'' if config.eval.steps else f'{config.eval.episodes} '}episodes of "
        f"{config.env.train_id or env_id} that chose it"
        if progress.best_rating is None
        else f"is rated {progress.best_rating:.0f}, where random play has 0"
    )
    how = "reverie.evaluate(run, env=...)" if env_id.startswith(CALLABLE) else shlex.join(command)
    return (
        f"{reached}The best agent, from iteration {progress.best_iteration}, {chosen}.\n"
        f"For a fair score in {env_id}: {how}"
    )
