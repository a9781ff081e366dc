"""The part of a run's report that says how good its world model is."""

from collections.abc import Iterator

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from reverie.reporting import charts, markup
from reverie.reporting.markup import number, tag
from reverie.storage.final_eval_file import ModelEval


def section(found: ModelEval) -> Iterator[Markup]:
    yield tag(
        "p",
        f"Mean squared errors in {found['episodes']} unseen episodes of the best agent. Pixels go "
        "from 0 to 1, numbers are in deviations, and the ending is a chance.",
    )
    rows = [
        (
            row["name"],
            number(row["error"]),
            f"{number(row['baseline'])} ({row['guess']})",
            f"{row['error'] / row['baseline']:.0%}" if row["baseline"] else "it never varies",
        )
        for row in found["errors"]
    ]
    yield markup.table(["Prediction", "Model", "Naive guess", "Model over guess"], rows)
    if "returns" not in found:
        return
    returns = found["returns"]
    both = (
        f"Over the {found['horizon']} decisions after a real state, the agent earns "
        f"{number(returns['imagined'])} in imagination and {number(returns['real'])} in reality."
    )
    if returns["flatters"]:
        yield markup.warning(f"{both} The model flatters it, and needs more real steps.")

    def scatter(axes: Axes) -> None:
        imagined, real = np.array(returns["points"]).reshape(-1, 2).T
        axes.plot(real, imagined, ".", alpha=0.6)
        axes.axline((returns["real"],) * 2, slope=1, color="grey", linestyle=":")
        axes.set_ylabel("imagined return")

    yield charts.panels({"Imagined beside real return": scatter}, "real return", both)
