"""Which of a planning agent's settings have no effect, given the others."""

from collections.abc import Iterator, Mapping
from typing import Any

from reverie.core.settings import Unused

_ICEM = "planner.colour planner.shrink planner.carried_share"
_ELITES = "planner.elites planner.momentum"
_BY_KIND = {
    "shooting": f"planner.spread {_ELITES} {_ICEM} planner.temperature",
    "cem": f"{_ICEM} planner.temperature",
    "icem": "planner.temperature",
    "mppi": f"{_ELITES} {_ICEM}",
    "policy": "planner",
}


def of_planner(
    values: Mapping[str, Any], adapts: bool, has_policy: bool = False, situations: bool = True
) -> Iterator[Unused]:
    """`adapts` says that it adapts by default, and `situations` that its model has several."""
    kind, mode = values["planner.kind"], values["adapt.mode"]
    chosen = f'planner.kind is "{kind}"'
    yield Unused(_BY_KIND[kind], True, chosen, but="planner.kind")
    yield Unused("planner.passes", kind == "shooting" and values["planner.passes"] > 1, chosen)
    yield Unused("planner.regulator", has_policy, "the agent's learned policy takes its place")
    yield Unused(
        "reward.goal",
        not (values["reward.function"] or values["constraint.function"]),
        "neither reward.function nor constraint.function is set to take it",
    )
    yield Unused(
        "constraint.margin", not values["constraint.function"], "constraint.function is not set"
    )
    yield Unused("adapt", mode == "off", 'adapt.mode is "off"', harmless=adapts)
    yield Unused(
        "adapt.interval adapt.slice", mode == "episodic", 'adapt.mode is "episodic"', harmless=True
    )
    yield Unused(
        "adapt.slice adapt.batch_size adapt.learning_rate",
        not values["adapt.steps"],
        "adapt.steps is 0",
        harmless=True,
    )
    yield Unused("adapt.choice adapt.sharpness", not situations, "the model has only one situation")
