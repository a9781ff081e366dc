"""How often an agent breaks its limits, beside the same agent planning without them."""

from dataclasses import replace
from typing import cast

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import Constrained
from reverie.core.arrays import Array
from reverie.engines import Engine
from reverie.rollouts.spec import RolloutResult
from reverie.spaces.action_limits import NO_LIMITS
from reverie.storage import episodes
from reverie.storage.episodes import Shard

Table = dict[str, dict[str, float]]
"""The mean return, the decisions, and how many of those broke each limit, under "constrained"
and "unconstrained"."""

_SIDES = "constrained", "unconstrained"


def unconstrained(bundle: PolicyBundle) -> PolicyBundle | None:
    """The same agent without its limits, or None if it has none."""
    policy = bundle.policy
    free = policy.unconstrained() if isinstance(policy, Constrained) else policy
    if free == policy:
        return None
    return replace(bundle, policy=free, preprocessor=bundle.preprocessor.with_limits(NO_LIMITS))


def count_violations(engine: Engine, bundle: PolicyBundle, *played: RolloutResult) -> Table:
    """Count violations in the agent's recorded episodes, and in any of the unconstrained one."""
    shards = [episodes.concatenated(result.shards) for result in played]
    counts = engine.map(_count, cast(Constrained, bundle.policy), shards)
    return {
        side: {"mean": float(result.returns.mean()), **found}
        for side, result, found in zip(_SIDES, played, counts, strict=False)
    }


def _count(policy: Constrained, shard: Shard) -> dict[str, float]:
    rows = episodes.action_rows(shard)
    broken: dict[str, Array] = policy.violations(shard, rows)
    return {"decisions": len(rows)} | {name: int(np.sum(flags)) for name, flags in broken.items()}


def lines(table: Table) -> list[str]:
    return [
        f"  {side}: mean {row['mean']:.1f}; violations in {row['decisions']:,} decisions: "
        + ", ".join(f"{name} {row[name]:,}" for name in row if name not in ("mean", "decisions"))
        for side, row in table.items()
    ]
