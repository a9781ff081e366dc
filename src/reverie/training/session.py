"""One process's turn at a run: claim the folder, resume or start, loop, and sum up."""

import os
import shlex

import jax
from threadpoolctl import threadpool_limits

from reverie.engines import Engine
from reverie.engines.inline import InlineEngine
from reverie.envs.recipe import CALLABLE, is_user_code
from reverie.errors import InputError, Stopped
from reverie.methods import registry
from reverie.methods.method import Method, Workshop
from reverie.methods.run_config import RunConfig
from reverie.presets.reading import code_in
from reverie.presets.writing import to_toml
from reverie.reporting import pictures, verdict
from reverie.reporting.meter import Meter, clock
from reverie.rollouts.arena import Arena
from reverie.storage import files
from reverie.storage.run_folder import RunFolder
from reverie.training import identity
from reverie.training.environment import Meeting
from reverie.training.ledger import Ledger, Progress
from reverie.training.loop import Ending, Loop
from reverie.training.request import Turn


def conduct(
    config: RunConfig, folder: RunFolder, engine: Engine, meeting: Meeting, turn: Turn
) -> tuple[int, str, float]:
    """Returns the iteration and the stage reached, and the best held-out score."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers may share the GPU
    accelerator, fresh = jax.default_backend(), turn.fresh
    accelerated = engine if accelerator == "cpu" else InlineEngine()
    now = identity.describe(config, accelerator)
    arena = Arena(engine, meeting.recipe, meeting.job_size)
    # One maths thread here too, so that results do not depend on the number of cores.
    with threadpool_limits(1), Meter(config.progress and not turn.quiet) as meter:
        method = registry.build(
            config,
            Workshop(
                meeting.interface, meeting.step_limit, engine, accelerated, arena, folder.episodes
            ),
        )
        # This reads the earlier agents that a config names, so it comes before any writing.
        start = method.start() if fresh or not folder.checkpoints.iterations() else None
        with folder.claim(fresh):
            ledger = Ledger(folder, config.checkpoint, now)
            if manifest := folder.checkpoints.newest_intact(folder.episodes):
                identity.require_same_run(manifest, now, folder.path)
                progress = ledger.restore(manifest)
                meter.say(f"Continuing {folder.path} from iteration {progress.iteration}.")
            elif folder.logs.metrics.exists() and folder.logs.metrics.stat().st_size:
                raise InputError(
                    f"{folder.path} has lost its checkpoints, so it cannot continue. Choose "
                    "another --out, or add --fresh to move it aside."
                )
            else:
                progress = Progress(start or method.start())
                meter.say(
                    f"Training in {folder.path}. Stop at any time: the same command continues."
                )
            try:
                files.write_atomically(folder.config, to_toml(config).encode())
                if meeting.interface.observations.channels and not folder.seen.exists():
                    [picture] = engine.map(
                        pictures.first_sight, meeting.interface, [meeting.recipe]
                    )
                    files.write_atomically(folder.seen, picture)
                    meter.say(f"What the agent sees: {folder.seen}")
                loop = Loop(config, method, folder, ledger, meter)
                ending = loop.run(progress, turn.began, turn.pause_after)
                stage = method.stage(max(ending.progress.iteration, 1))
                meter.say(_summary(config, folder, ending, stage))
                _report(config, folder, engine, meeting, method, ending.progress, meter)
            except Stopped:
                reached = max(folder.checkpoints.iterations(), default=0)
                meter.say(f"Saved at iteration {reached} ({method.stage(max(reached, 1))}).")
                raise
    assert ending.progress.best_score is not None
    return ending.progress.iteration, stage, ending.progress.best_score


def _report(
    config: RunConfig,
    folder: RunFolder,
    engine: Engine,
    meeting: Meeting,
    method: Method,
    progress: Progress,
    meter: Meter,
) -> None:
    meter.show("writing the report", None)
    situations = () if config.logs else method.situations
    brain = method.agent(progress.state)
    reached = {"iteration": progress.iteration, "env_steps": progress.env_steps}
    verdict.record(folder, reached, brain, meeting.scoring, engine, config.report, situations)
    if config.report.page:
        from reverie.reporting.report import report  # late, as it imports Matplotlib

        meter.say(f"Report: {report([folder.path])}")


def _summary(config: RunConfig, folder: RunFolder, ending: Ending, stage: str) -> str:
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
    reward = code_in(config).get("reward.function", "")
    command = [
        "reverie",
        "eval",
        str(folder.path),
        *(["--env", env_id] if is_user_code(env_id) else []),
        *(["--set", f"reward.function={reward}"] if is_user_code(reward) else []),
    ]
    how = "reverie.evaluate(run, env=...)" if env_id.startswith(CALLABLE) else shlex.join(command)
    return (
        f"{reached}The best agent, from iteration {progress.best_iteration}, "
        f"scored {progress.best_score:.1f} "
        f"on the {config.eval.episodes} episodes of {config.env.stand_in or env_id} "
        "that chose it.\n"
        f"For a fair score in {env_id}: {how}"
    )
