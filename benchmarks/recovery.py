"""Draws recovery.png: a fault arrives in mid-run, the belief switches, the arm recovers."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import reverie
from reverie.core import seeds

FAULT, STEPS = 10, 220
COURSE = {
    "deploy.round_steps": 1,
    "deploy.schedule": [{"step": FAULT, "gains": [-1, 1, 1, 1, 1]}],
}


def deployments(settings: dict) -> list[reverie.Evaluation]:
    options = {"episodes": STEPS, "adapt": True, "settings": COURSE | settings, "progress": False}
    return [
        reverie.evaluate("zoo:arm-famle", seed=seeds.FINAL + 1000 * at, **options)
        for at in range(5)
    ]


def main() -> None:
    adapting, fixed = deployments({}), deployments({"adapt.mode": "off"})
    figure = Figure((8, 5), layout="constrained")
    reward, belief = figure.subplots(2, sharex=True)
    seconds = np.arange(1, STEPS + 1) / 10
    for name, colour, runs in ("FAMLE", "C0", adapting), ("no adaptation", "grey", fixed):
        low, middle, high = np.percentile([run.returns for run in runs], [0, 50, 100], axis=0)
        reward.plot(seconds, middle, color=colour, label=name)
        reward.fill_between(seconds, low, high, color=colour, alpha=0.2, linewidth=0)
    title = "Motor 1 reverses after a second: median and range of 5 deployments"
    reward.set(ylabel="reward (1 at the goal)", ylim=(0, 1.05), title=title)
    for name in adapting[0].beliefs[0]:
        course = np.median([[now[name] for now in run.beliefs] for run in adapting], axis=0)
        if max(course) > 0.3:
            belief.plot(seconds, course, label=name)
    belief.set(ylabel="belief", xlabel="seconds, with no reset", ylim=(0, 1.05))
    for axes in reward, belief:
        axes.axvline(FAULT / 10, color="black", linestyle=":")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(Path(__file__).parents[1] / "docs/images/recovery.png", dpi=100)


if __name__ == "__main__":
    main()
