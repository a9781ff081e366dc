"""The report of one run: its score, the curves, the method's own pictures, and the config."""

import functools
from collections.abc import Iterator

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from reverie.data.logs.device_logs import DeviceLogs
from reverie.envs.hardware import timing
from reverie.reporting import advice, charts, exploration, markup
from reverie.reporting.markup import number, tag
from reverie.reporting.run_data import RunData
from reverie.rollouts import verdicts
from reverie.rollouts.metrics import with_bars
from reverie.runtime.progress import clock
from reverie.storage.final_eval_file import VIDEOS, ModelEval

_MOST_CURVES = 18
_MARKS = (1, "period", ":"), (timing.LATE, "late", "--")  # in periods
_NOT_CURVES = {"iteration", "env_steps", "seconds", "stage", "score", "eval_mean", "eval_std"}
_NOT_CURVES |= {"rating", "new_anchor", "reward_met", "distinct_states", "finding_states"}
_INFO_COLUMNS = {"sum": "Sum", "mean": "Mean a step", "max": "Highest", "last": "Last"}
_EPISODES = {
    None: "unseen episodes",
    "evaluation": "episodes that chose the agent, so it may flatter",
    "training": "of the latest training episodes, as no evaluation fits in the budget",
    "unfinished": "unfinished training episodes, as no evaluation fits in the budget",
}
_CAPTIONS = (
    "The best agent, on the first unseen seed.",
    "Reality, its reconstruction, the model's prediction, and a dream. A model that no agent was "
    "trained inside may drift from reality within a few steps.",
)


def page(run: RunData) -> bytes:
    agent_clip, dream_clip = (_clip(run, *video) for video in zip(VIDEOS, _CAPTIONS, strict=True))
    model = _model(run.final_eval["model"]) if "model" in run.final_eval else ()
    subject = f"{run.config.get('method')} on {run.task}, seed {run.config.get('seed')}. "
    return markup.document(
        run.name,
        *_verdict(run),
        tag("p", subject, run.config.get("notes", "")),
        tag("p", "A score is the sum of an episode's rewards. Higher is better."),
        *_summary(run),
        *advice.section(run),
        *_violations(run),
        *agent_clip,
        *_hardware(run),
        *exploration.section(run),
        *_curves(run),
        *_titled("The world model", *dream_clip, *model),
        *_titled("Inside the method", *_pictures(run)),
        *_metrics(run),
        tag("h2", "Config and versions"),
        tag("details", tag("summary", "config.toml"), tag("pre", run.config_text)),
        markup.table(["Part", "Version"], run.versions.items()),
    )


def _verdict(run: RunData) -> Iterator[Markup]:
    if comparison := run.final_eval.get("baseline"):
        first, *figures = verdicts.of_comparison(comparison)
        yield tag("p", tag("b", first), *(f" {figure}" for figure in figures))
    elif run.final_eval and run.config.get("report.baseline"):
        yield markup.warning(
            "The agent has not been compared with the baseline, as no episode of each fitted in "
            "the budget. Use reverie eval with --baseline."
        )
    if estimate := run.final_eval.get("estimate"):
        text = verdicts.of_estimate(estimate)
        yield tag("p", tag("b", text)) if estimate["covered"] else markup.warning(text)


def _titled(title: str, *parts: Markup) -> list[Markup]:
    return [tag("h2", title), *parts] if parts else []


def _clip(run: RunData, name: str, caption: str) -> Iterator[Markup]:
    if run.final_eval and (path := run.folder.report_files / name).exists():
        yield markup.figure(path.read_bytes(), "video/mp4", caption)


def _summary(run: RunData) -> Iterator[Markup]:
    final_eval, last, cards = run.final_eval, run.last, []
    yield from map(markup.warning, run.warnings)
    if score := run.score:
        how = f"mean ± deviation of {score['episodes']} {_EPISODES[score.get('source')]}"
        how += "" if score["ci95"] is None else f"; {markup.interval(score['mean'], score['ci95'])}"
        if success := verdicts.success_in(score.get("info", {})):
            cards += [("Success", f"{success[0]:.0%}", verdicts.of_success(*success))]
        cards += [("Score", f"{number(score['mean'])} ± {number(score['std'])}", how)]
        if "win_rate" in score:
            rest = f"{score.get('draw_rate', 0):.1%} drawn, {score.get('loss_rate', 0):.1%} lost"
            cards += [("Won against random play", f"{score['win_rate']:.1%}", rest)]
        if cut_off := score.get("cut_off"):
            yield markup.warning(f"{cut_off} of the episodes were cut off at env.max_steps.")
        if random := final_eval.get("random"):
            cards += [("Random play", number(random["mean"]), f"{random['episodes']} episodes")]
        if (threshold := final_eval["threshold"]) is not None:
            margin, gap = score["ci95"], score["mean"] - threshold
            clear = margin is not None and abs(gap) >= margin
            standing = ("reached" if gap >= 0 else "not reached") if clear else "too close to call"
            cards += [("Threshold", number(threshold), f"the mark for solved: {standing}")]
    elif run.best_eval is not None:
        cards += [("Best evaluation", number(run.best_eval), "it chose the agent, so it flatters")]
    elif {"model_error", "model_baseline"} <= last.keys():
        how = f"held out; guessing that nothing changes gives {number(last['model_baseline'])}"
        cards += [("Prediction error", number(last["model_error"]), how)]
    cards += [("Steps", f"{last['env_steps']:,}", f"in {last['iteration']:,} iterations")]
    cards += [("Time", clock(last["seconds"]), "with compiling and evaluations")]
    shown = (tag("div", name, tag("b", value), tag("small", note)) for name, value, note in cards)
    yield tag("div", *shown, class_="cards")
    if score and "source" in score:
        yield tag(
            "p",
            f"{'On hardware' if run.config.get('env.hardware') else 'Under a budget of steps'}, "
            f"nothing {'else ' * ('baseline' in final_eval)}is played for this page. For a fair "
            "score, run reverie eval on this folder, and for a video, reverie watch.",
        )
    elif score and score["episodes"] < 20:
        yield tag("p", "That is few episodes. For a firm score, run reverie eval on this folder.")


def _violations(run: RunData) -> Iterator[Markup]:
    if sides := run.score and run.score.get("violations"):
        names = {name for row in sides.values() for name in row} - {"mean", "decisions"}
        keys = ["mean", "decisions", *sorted(names)]
        yield tag("h2", "Violations")
        yield tag("p", "The decisions that broke each limit, in the same unseen episodes.")
        rows = [(side, *(number(row.get(key, 0)) for key in keys)) for side, row in sides.items()]
        yield markup.table(["Planning", "Score", *(key.title() for key in keys[1:])], rows)


def _hardware(run: RunData) -> Iterator[Markup]:
    logged = DeviceLogs(run.folder.device_logs).overview()
    if not len(logged.returns):
        return
    yield tag("h2", "On the hardware")

    def scores(axes: Axes) -> None:
        axes.plot(logged.ends, logged.returns, marker=".")

    def intervals(axes: Axes) -> None:
        longest = 1000 * max(logged.intervals.max(), 2 * period)
        axes.hist(1000 * logged.intervals, 40, range=(0, longest), log=True)
        axes.set_ylabel("steps")
        axes.yaxis.set(major_formatter="{x:,g}", minor_formatter="")
        for share, label, dashes in _MARKS if period else ():
            axes.axvline(1000 * share * period, color="grey", linestyle=dashes, label=label)

    period = run.folder.ledger.read().period or 0
    late = (
        timing.lateness(logged.intervals, period) or "The device keeps no clock, so none was late."
    )
    drawn = [
        charts.chart("Score of every episode", scores, "real steps"),
        charts.chart("Time between steps", intervals, "milliseconds"),
    ]
    yield charts.together(drawn, f"{late} An episode that was cut off has the score of its steps.")


def _curves(run: RunData) -> Iterator[Markup]:
    names = dict.fromkeys(name for row in run.rows for name in row)
    if not names:
        return
    yield tag("h2", "Curves")

    def scores(across: str, axes: Axes) -> None:
        label = "training, dreams included" if "dream_steps" in names else "training"
        charts.curve_by_stage(axes, run.rows, across, "score", label=label)
        style = {"label": "evaluations", "marker": "o", "color": "C1"}
        charts.curve(axes, run.evaluations, across, "eval_mean", **style)
        charts.references(axes, run.random_score, run.final_eval.get("threshold"))

    def rating(axes: Axes) -> None:
        charts.curve(axes, run.evaluations, "env_steps", "rating", marker="o", label="the agent")
        anchors = [0, *(row["new_anchor"] for row in run.rows if "new_anchor" in row)]
        for at, anchor in enumerate(anchors):
            axes.axhline(anchor, color="grey", linestyle=":", label=None if at else "anchors")

    if any("rating" in row for row in run.evaluations):
        caption = "From games against anchors: random play, at 0, and earlier agents of this run."
        yield charts.panels({"Elo rating": rating}, "real steps", caption)
    if sum(bool(row.keys() & {"score", "eval_mean"}) for row in run.rows) > 1:
        drawn = [
            charts.chart(f"Score by {unit}", functools.partial(scores, across), unit)
            for across, unit in (("env_steps", "real steps"), ("seconds", "seconds"))
        ]
        yield charts.together(drawn, "Training scores include exploration, and evaluations do not.")
    others = [name for name in names if _is_own_curve(run, name)]
    guesses = {guess for name in others for guess in _guesses(name) if guess in names}

    def values(name: str, axes: Axes) -> None:
        charts.curve_by_stage(axes, run.rows, "iteration", name)
        for guess in _guesses(name):
            charts.curve_by_stage(axes, run.rows, "iteration", guess, color="grey", linestyle="--")

    shown = [name for name in others if name not in guesses][:_MOST_CURVES]
    if drawings := {name: functools.partial(values, name) for name in shown}:
        caption = "Grey lines are the errors of naive guesses. " if guesses else ""
        yield tag("h2", "The method's own measurements")
        yield charts.panels(drawings, "iteration", f"{caption}metrics.jsonl has every figure.")


def _is_own_curve(run: RunData, name: str) -> bool:
    """Whether a metric varies, and is shown nowhere else."""
    if name in _NOT_CURVES or name.startswith("eval/") or name.endswith(("/mean", "/max", "/last")):
        return False
    return len({row[name] for row in run.rows if name in row}) > 1


def _guesses(name: str) -> list[str]:
    """The names under which a run may log the same error for naive guesses."""
    stem = name.removesuffix("_error")
    return [f"{stem}_baseline", f"{stem}_variance"] if name.endswith("_error") else []


def _model(found: ModelEval) -> Iterator[Markup]:
    yield tag(
        "p",
        f"Mean squared errors in {found['episodes']} unseen episodes of the best agent. Pixels go "
        "from 0 to 1, numbers are in deviations, and the ending is a chance.",
    )
    rows = []
    for row in found["errors"]:
        error, naive = row["error"], row["baseline"]
        ratio = f"{error / naive:.0%}" if naive else "it never varies"
        rows.append((row["name"], number(error), f"{number(naive)} ({row['guess']})", ratio))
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


def _pictures(run: RunData) -> Iterator[Markup]:
    if run.folder.seen.exists():
        yield markup.figure(run.folder.seen.read_bytes(), "image/png", "What the agent sees.")
    members = run.newest("candidates", "age", "score", "survived")

    def ages(axes: Axes) -> None:
        for survived, label, colour in ((0, "dropped", "silver"), (1, "survived", "C0")):
            points = np.array([row[:2] for row in members if row[2] == survived]).reshape(-1, 2)
            axes.plot(*points.T, ".", color=colour, label=label)

    if members:
        caption = "The latest generations. The young may survive on lower scores."
        yield charts.panels({"Score against age": ages}, "age in generations", caption)

    def beliefs(axes: Axes) -> None:
        for name, values in run.final_eval["beliefs"].items():
            likely = max(values, default=0) > 0.3
            axes.plot(values, label=name if likely else None, color=None if likely else "silver")
        for step, name in run.final_eval["truth"]:
            axes.axvline(step, color="black", linestyle=":")
            axes.text(step + 1, 1.05, charts.printable(name))
        axes.set_ylim(0, 1.15)

    if "beliefs" in run.final_eval:
        caption = "The fault changes at each dotted line, with no reset. The truth is above."
        yield charts.panels({"Belief about the fault": beliefs}, "steps", caption)

    _, bars = with_bars(run.metrics)
    for name, heights in list(bars.items())[:3]:
        drawing = {"Share of the time": functools.partial(_bars, heights)}
        yield charts.panels(drawing, name.replace("_", " "), "Over the final evaluation.")


def _bars(heights: dict[int, float], axes: Axes) -> None:
    axes.bar(list(heights), list(heights.values()))


def _metrics(run: RunData) -> Iterator[Markup]:
    info = run.score.get("info", {}) if run.score else {}
    figures, _ = with_bars({name: {"last": value} for name, value in run.metrics.items()} | info)
    rows = [
        (name, *(number(totals[key]) if key in totals else "" for key in _INFO_COLUMNS))
        for name, totals in figures.items()
    ]
    if rows:
        yield tag("h2", "What the environment reported")
        yield tag("p", "The numbers in its info over an episode, averaged over the episodes.")
        yield markup.table(["Name", *_INFO_COLUMNS.values()], rows)
