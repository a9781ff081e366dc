"""In words: a comparison with a baseline, an estimate from logs, success, and a lack of reward."""

from collections.abc import Mapping, Sequence

from reverie.core.errors import plural
from reverie.storage.final_eval_file import Comparison, Difference, Estimated
from reverie.storage.logs import Row


def of_comparison(found: Comparison) -> list[str]:
    """The verdict, and then a line for each number in `info`."""
    gap, margin, baseline = found["difference"], found["ci95"], f"the baseline {found['name']}"
    if margin is None or abs(gap) <= margin:
        verdict = f"The agent cannot be told apart from {baseline}"
    else:
        verdict = (
            f"The agent {'beats' if gap > 0 else 'is worse than'} {baseline} by {abs(gap):.4g}"
        )
    paired = plural(found["episodes"], "paired episode")
    figures = [f"{name}, summed: {_beside(sums)}." for name, sums in found["info"].items()]
    return [f"{verdict}. In {paired} it scores {_beside(found)}.", *figures]


def _beside(found: Difference) -> str:
    theirs, gap, margin = found["mean"], found["difference"], found["ci95"]
    interval = (
        "" if margin is None else f", 95% interval {gap - margin:+.4g} to {gap + margin:+.4g}"
    )
    return f"{theirs + gap:.4g} against {theirs:.4g} ({gap:+.4g}{interval})"


def of_estimate(found: Estimated) -> str:
    logged = f"The logs' own return is {found['logged_mean']:.4g}."
    figure = f"{found['mean']:.4g} ({found['low']:.4g} to {found['high']:.4g})"
    if found["covered"]:
        return f"From the logs alone, the agent's return is estimated at {figure}. {logged}"
    return (
        f"The logs do not cover what the agent does: {found['reason']}. So the estimate of its "
        f"return, {figure}, cannot be trusted. {logged}"
    )


def success_in(info: Mapping[str, Mapping[str, float]]) -> tuple[float, float] | None:
    """The shares of the episodes that ended in success, and that had it at any step."""
    for name in "is_success", "success":
        if name in info and 0 <= info[name]["last"] <= info[name]["max"] <= 1:
            return float(info[name]["last"]), float(info[name]["max"])
    return None


def of_success(last: float, ever: float) -> str:
    sooner = f", and {ever:.0%} at some step" if ever > last else ""
    return f"{last:.0%} success at the last step{sooner}"


def of_search(row: Row) -> str:
    """For the line of progress, while no reward has been met."""
    if row.get("reward_met", True):
        return ""
    return f"no reward yet, {'finding' if row['finding_states'] else 'no'} new states"


def of_no_reward(rows: Sequence[Row]) -> list[str]:
    """A warning if a run never met a reward. Some methods show that only by their scores."""
    scores = [row[key] for row in rows for key in ("score", "eval_mean") if key in row]
    watched = [row for row in rows if "reward_met" in row]
    is_flat = len(scores) > 2 and min(scores) == max(scores) <= 0
    if watched[-1]["reward_met"] if watched else not is_flat:
        return []
    states = ""
    if watched and watched[-1]["finding_states"]:
        states = " It was still finding new states, so a longer run may meet one."
    elif watched:
        states = " It had stopped finding new states."
    return [
        f"The run never met a reward, so the agent has learned nothing of the task.{states} To "
        "help it, give demonstrations with --set data=LOGS, or a controller with --from."
    ]
