"""A comparison with a baseline, and an estimate from logs, in words."""

from reverie.core.errors import plural
from reverie.storage.final_eval_file import Comparison, Difference, Estimated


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
