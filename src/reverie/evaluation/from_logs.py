"""`reverie eval --data`: an agent's return, estimated from logs alone."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import numpy as np

from reverie.agents import loading
from reverie.agents.controller import controller_of
from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import Overrides, Shrinkable
from reverie.core.errors import InputError
from reverie.core.settings import Settings, nest, validate
from reverie.core.user_code import is_controller
from reverie.data import logged
from reverie.data.logs import sources, summary
from reverie.data.logs.log import Log
from reverie.data.logs.settings import ColumnSettings, LogSource
from reverie.engines import Engine, EngineOptions
from reverie.engines.inline import InlineEngine
from reverie.engines.local import LocalEngine
from reverie.envs.factory import EnvSource
from reverie.evaluation import eval_env, playing
from reverie.methods.common import fading
from reverie.methods.common.method import RunContext
from reverie.methods.offline.estimate import Logged, estimated
from reverie.methods.planning.policy import PlanningPolicy
from reverie.rollouts import following, verdicts
from reverie.runtime.progress import ProgressBar
from reverie.spaces.preprocessor import Spaces
from reverie.storage import episodes
from reverie.storage.episodes import Shard
from reverie.storage.final_eval_file import Estimated, FinalEval

# The steps that a policy, a controller and a planner take in the model.
_MOST_STEPS, _MOST_CALLS, _MOST_PLANS = 100_000, 30_000, 10_000
_FOLLOWED = 10  # times fewer, on which it is compared with the logs


@dataclass(frozen=True)
class Estimate:
    """The undiscounted return of an episode like the logged ones, had the agent played it."""

    mean: float
    low: float
    high: float
    logged_mean: float
    """The logs' own return."""
    covered: bool
    """Whether the agent keeps close enough to the logs for the estimate to be trusted."""
    reason: str
    """Why it does not."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        return verdicts.of_estimate(cast(Estimated, self.to_dict()))


class _Columns(Settings):
    columns: ColumnSettings = ColumnSettings()


def estimate(
    agent: Any,
    data: str,
    env: EnvSource | None,
    overrides: Overrides,
    workers: int | None,
    progress: bool,
) -> Estimate:
    """`env` only gives a controller its spaces."""
    columns = {
        key: value for key, value in overrides.settings.items() if key.startswith("columns.")
    }
    others = {key: value for key, value in overrides.settings.items() if key not in columns}
    logs = sources.read_all(LogSource(data, validate(_Columns, nest(columns)).columns))
    ProgressBar(progress).say("\n".join(summary.lines(logs)))
    overrides, first = overrides._replace(settings=others), next(iter(logs.values()))
    if not is_controller(agent):
        saved = loading.open_agent(agent, overrides)
    elif env:
        prepared = eval_env.prepare(agent, env, others, list(overrides.command))
        with playing.open_runner(prepared, EngineOptions(1), progress) as (saved, _):
            pass
    else:
        saved = loading.around(controller_of(agent), Spaces(first.observed, first.action_space))
        saved = loading.configured(saved, overrides)
    if obstacle := _obstacle(saved.bundle, logs):
        raise InputError(obstacle)
    with LocalEngine(EngineOptions(workers)) as engine:
        return Estimate(**_estimated(saved.bundle, logs, engine))


def of_run(bundle: PolicyBundle, context: RunContext) -> FinalEval:
    if _obstacle(bundle, context.logs):
        return {}
    return {"estimate": _estimated(bundle, context.logs, context.engine)}


def _obstacle(bundle: PolicyBundle, logs: Mapping[str, Log]) -> str:
    fit, policy = bundle.preprocessor, bundle.policy
    if fit.team or fit.observations.channels:
        return "An estimate from logs needs one agent that observes numbers, and no images."
    if isinstance(policy, PlanningPolicy) and not (policy.knows_reward or policy.reward):
        return "This planner has no reward, and so cannot act."
    lacking = (log.source for log in logs.values() if log.rewards is None)
    return next((f"{name} has no rewards, which an estimate needs." for name in lacking), "")


def _estimated(bundle: PolicyBundle, logs: Mapping[str, Log], engine: Engine) -> Estimated:
    """A controller plays in this process, as it may be the caller's own object."""
    bundle, plays_on = replace(bundle, model=None), InlineEngine() if bundle.controllers else engine
    most = _MOST_PLANS if isinstance(bundle.policy, Shrinkable) else _MOST_STEPS
    most = _MOST_CALLS if bundle.controllers else most
    shards = logged.shards(logs, bundle.preprocessor)
    whole = episodes.concatenated(
        [{"unseen": np.zeros(len(one["action"]), bool)} | one for one in shards]
    )
    followed = _thinned(whole, most // _FOLLOWED)
    [chosen] = plays_on.map(following.actions_along, bundle, [followed])
    given = Logged(whole, fading.returns_in(logs), followed | {"chosen": chosen})
    return estimated(bundle, given, engine, plays_on, most)


def _thinned(shard: Shard, rows: int) -> Shard:
    """Evenly spaced episodes with about so many rows. A single longer one is cut short."""
    lengths = shard["lengths"]
    count = np.clip(round(rows / lengths.mean()), 1, len(lengths))
    chosen = np.isin(np.arange(len(lengths)), np.linspace(0, len(lengths) - 1, count).round())
    times = np.arange(lengths.sum()) - np.repeat(episodes.first_rows(shard), lengths)
    kept = np.repeat(chosen, lengths) & (times < rows)
    return episodes.some_rows(shard, kept, np.minimum(lengths[chosen], rows))
