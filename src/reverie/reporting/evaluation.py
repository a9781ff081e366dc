"""How good an agent is, on episodes that it has never seen."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from scipy import special

from reverie import seeds, stopping
from reverie.agents import agent_file
from reverie.engines import Terms
from reverie.engines.local import LocalEngine
from reverie.envs.recipe import Factory
from reverie.reporting import venue
from reverie.reporting.meter import Meter
from reverie.rollouts.arena import Arena
from reverie.settings import Count, Seed, Settings, Workers, validate

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """An agent's scores. Episode i was played on seed `seed + i`."""

    env: str
    episodes: int
    seed: int
    mean: float
    std: float
    """The sample standard deviation of the returns."""
    ci95: float | None
    """Half the width of the mean's 95% confidence interval (Student's t). None for one episode."""
    returns: list[float]
    lengths: list[int]
    metrics: dict[str, float]
    """Means of the numbers that the environment reported in the last `info` of each episode."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        last = self.seed + self.episodes - 1
        if self.ci95 is None:
            return f"{self.env}: {self.mean:.1f} in 1 episode (seed {last})"
        return (
            f"{self.env}: {self.mean:.1f} ± {self.std:.1f} over {self.episodes} episodes "
            f"(seeds {self.seed} to {last}); 95% interval of the mean "
            f"{self.mean - self.ci95:.1f} to {self.mean + self.ci95:.1f}"
        )


class _Request(Settings):
    episodes: Count
    seed: Seed
    workers: Workers | None


def evaluate(
    agent: str | os.PathLike[str],
    *,
    episodes: int = 100,
    seed: int = seeds.FINAL,
    env: str | Factory | None = None,
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """Score an agent in its own, unmodified environment, or in `env`.

    `agent` is anything that `load` takes. `settings` may hold `env.kwargs.NAME` and
    `env.max_steps`.
    """
    request = validate(_Request, {"episodes": episodes, "seed": seed, "workers": workers})
    saved = agent_file.read(agent_file.locate(agent))
    command = [
        "reverie",
        "eval",
        os.fspath(agent),
        "--episodes",
        str(episodes),
        "--seed",
        str(seed),
    ]
    recipe = venue.recipe_for(saved.env, env, settings or {}, command)
    chosen = np.arange(request.seed, request.seed + request.episodes)
    if chosen[0] < seeds.FINAL and chosen[-1] >= seeds.SELECTION.start:
        log.warning(
            "Runs train and select on seeds %d to %d, so this score may flatter.",
            seeds.SELECTION.start,
            seeds.FINAL - 1,
        )

    returns: list[float] = []
    with (
        stopping.deferred(),
        LocalEngine(Terms(request.workers)) as engine,
        Meter(progress) as meter,
    ):

        def show(part: Any) -> None:
            returns.extend(part.returns)
            text = f"{len(returns)} of {len(chosen)} episodes, mean {np.mean(returns):.1f}"
            meter.show(text, len(returns) / len(chosen))

        # One episode a job, so that an episode's result cannot depend on its neighbours.
        played = Arena(engine, recipe, job_size=1).play(saved.brain, chosen, on_job=show)

    count = len(chosen)
    std = float(played.returns.std(ddof=1)) if count > 1 else 0.0
    return Evaluation(
        env=recipe.id,
        episodes=count,
        seed=request.seed,
        mean=float(played.returns.mean()),
        std=std,
        ci95=float(special.stdtrit(count - 1, 0.975)) * std / math.sqrt(count)
        if count > 1
        else None,
        returns=played.returns.tolist(),
        lengths=played.steps.tolist(),
        metrics=_averages(played.metrics),
    )


def _averages(reports: list[dict[str, float]]) -> dict[str, float]:
    """A flag that an episode did not raise counts as false. A missing number is left out."""
    averages = {}
    for name in sorted({name for report in reports for name in report}):
        values = [report[name] for report in reports if name in report]
        is_flag = all(isinstance(value, bool) for value in values)
        averages[name] = sum(values) / len(reports if is_flag else values)
    return averages
