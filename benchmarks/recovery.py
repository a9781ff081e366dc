"""Draws docs/recovery.png: a fault arrives in mid-run, the belief switches, the arm recovers."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import reverie

FAULT, STEPS = 10, 100
COURSE = {
    "deploy.round_steps": 1,
    "deploy.schedule": [{"step": FAULT, "gains": [-1, 1, 1, 1, 1]}],
}


def main() -> None:
    adapting, fixed = (
        reverie.evaluate(
            "zoo:arm-famle", episodes=STEPS, adapt=True, settings=COURSE | more, progress=False
        )
        for more in ({}, {"adapt.mode": "off"})
    )
    figure = Figure((8, 5), layout="constrained")
    reward, belief = figure.subplots(2, sharex=True)
    seconds = np.arange(1, STEPS + 1) / 10
    reward.plot(seconds, adapting.returns, label="FAMLE")
    reward.plot(seconds, fixed.returns, color="grey", label="no adaptation")
    reward.set(
        ylabel="reward (1 at the goal)", ylim=(0, 1.05), title="Motor 1 reverses after a second"
    )
    for name in adapting.beliefs[0]:
        course = [now[name] for now in adapting.beliefs]
        if max(course) > 0.3:
            belief.plot(seconds, course, label=name)
    belief.set(ylabel="belief", xlabel="seconds, with no reset", ylim=(0, 1.05))
    for axes in reward, belief:
        axes.axvline(FAULT / 10, color="black", linestyle=":")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(Path(__file__).parents[1] / "docs/recovery.png", dpi=100)


if __name__ == "__main__":
    main()
