"""A run on hardware: what comes before its first reset, and after its last step."""

import logging
from collections.abc import Callable, Iterator
from typing import TypeVar

from reverie.data import logged
from reverie.evaluation.hardware import HardwareSession
from reverie.methods.common.config import RunConfig
from reverie.methods.common.method import AnyMethod
from reverie.rollouts import backlog
from reverie.rollouts.backlog import Decision
from reverie.runtime import step_count, stopping
from reverie.runtime.progress import ProgressBar
from reverie.spaces.preprocessor import Preprocessor
from reverie.storage.run_folder import RunFolder
from reverie.training.checkpointer import Progress

T = TypeVar("T")

log = logging.getLogger(__name__)


def run_beside(
    config: RunConfig,
    method: AnyMethod,
    folder: RunFolder,
    progress: Progress,
    bar: ProgressBar,
    loop: Callable[[], T],
) -> T:
    """Run the training loop beside the hardware's episodes, and then close the hardware."""
    runner, warnings = method.context.runner, list[str]()

    def warn(text: str) -> None:
        warnings.append(text)
        folder.warnings.replace("timing", warnings)
        log.warning("%s", text)

    period = folder.ledger.read().period
    session = HardwareSession(
        runner.factory, folder.device_logs, bar.say, warn, period, config.steps
    )
    runner.actor = actor = session.actor
    unlearned = _unlearned(session, progress.taken_until, method.context.preprocessor)
    actor.recover(list(unlearned), progress.taken_until)
    bar.show("compiling", None)
    for bundle in method.players(progress.state):
        stopping.check()
        actor.real_time.prepared(bundle, may_shrink=bool(config.env.period or period))
    try:
        return actor.beside(loop)
    except BaseException:
        bar.say(f"The run has taken {step_count.total():,} steps. The same command continues it.")
        raise
    finally:
        actor.device.shut()
        if session.timing.is_measured:
            folder.ledger.note(period=session.timing.period)
        for line in session.summary():
            bar.say(line)


def _unlearned(session: HardwareSession, step: int, fit: Preprocessor) -> Iterator[Decision]:
    """The logged decisions after that step, which the run's checkpoint has not had."""
    for episodes in session.logs.training_after(step):
        held = episodes.held(fit.action_repeat).with_origin(every_step=False)
        [shard], image = logged.shards({"": held}, fit), fit.observations.image_shape
        assert held.row_numbers is not None
        decisions = backlog.recovered(shard, held.row_numbers, image)
        later = (decision for decision in decisions if decision.number > step)
        yield from (one._replace(is_first=one.is_first or not at) for at, one in enumerate(later))
