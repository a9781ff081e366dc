"""How often an agent breaks its limits, beside the same agent planning without them."""

from dataclasses import replace
from typing import cast

import numpy as np

from reverie.agents.policy import PolicyBundle
from reverie.agents.protocols import Constrained
from reverie.core.arrays import Array
from reverie.engines import Engine
from reverie.rollouts.spec import RolloutResult
from reverie.storage import episodes
from reverie.storage.episodes import Shard

Table = dict[str, dict[str, float]]
"""For "constrained" and "unconstrained": the mean return, the decisions, and how many of those
broke each limit."""

_SIDES = "constrained", "unconstrained"


def unconstrained(bundle: PolicyBundle) -> PolicyBundle | None:
    """None if it has no limits to drop."""
    policy = bundle.policy
    free = policy.unconstrained() if isinstance(policy, Constrained) else policy
    return None if free == policy else replace(bundle, policy=free)


def compared(engine: Engine, bundle: PolicyBundle, *played: RolloutResult) -> Table:
    """Its own recorded episodes, and those of the unconstrained agent."""
    shards = [episodes.concatenated(own.shards) for own in played]
    counts = engine.map(_count, cast(Constrained, bundle.policy), shards)
    return {
        side: {"mean": float(own.returns.mean()), **found}
        for side, own, found in zip(_SIDES, played, counts, strict=True)
    }


def _count(policy: Constrained, shard: Shard) -> dict[str, float]:
    rows = episodes.action_rows(shard)
    broken: dict[str, Array] = policy.violations(shard, rows)
    return {"decisions": len(rows)} | {name: int(np.sum(own)) for name, own in broken.items()}


def lines(table: Table) -> list[str]:
    return [
        f"  {side}: mean {own['mean']:.1f}; violations in {own['decisions']:,} decisions: "
        + ", ".join(f"{name} {own[name]:,}" for name in own if name not in ("mean", "decisions"))
        for side, own in table.items()
    ]
