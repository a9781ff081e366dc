"""`reverie report`: the page of one run, or a comparison of several, and figures for a paper."""

from pathlib import Path

from reverie.core.errors import InputError
from reverie.reporting import aggregate, comparison, comparison_page, figures, run_data, run_page
from reverie.storage import files, logs
from reverie.storage.run_folder import RunFolder


def report(
    paths: list[Path],
    out: Path | None = None,
    table: Path | None = None,
    plot: Path | None = None,
    curves: Path | None = None,
    across: str = "steps",
    references: Path | None = None,
) -> Path:
    _check_output("--out", out, ".html", ".htm")
    _check_output("--csv", table, ".csv")
    _check_output("--curves", curves, ".csv")
    _check_output("--plot", plot, ".pdf", ".svg", ".png")
    if table and curves and table.resolve() == curves.resolve():
        raise InputError("--csv and --curves name the same file. Choose another for one of them.")
    if across.lower() not in figures.AXES:
        raise InputError(f"--by must be steps or time, not {across}.")
    if across.lower() != "steps" and not plot:
        raise InputError("--by would have no effect, as it is the axis of --plot. Add that too.")
    runs = run_data.gather(paths)
    if out is None:
        home = paths[0] if len(paths) == 1 else Path()
        out = runs[0].folder.report if len(runs) == 1 else home / "comparison.html"
    groups, by_task = comparison.grouped(runs), comparison.by_task(runs)
    given = aggregate.read_references(references) if references else None
    overall = aggregate.across_tasks(by_task, given)
    if given is not None and overall is None:
        raise InputError(
            "--references would have no effect, as fewer than two tasks have a score for every "
            "setting. Remove it."
        )
    if len(runs) == 1:
        outputs = {out: run_page.page(runs[0])}
    else:
        outputs = {out: comparison_page.page(groups, by_task, overall, out.parent)}
    if table:
        outputs[table] = comparison.as_csv(groups)
    if curves:
        outputs[curves] = comparison.evaluations_as_csv(by_task)
    if plot:
        kind = plot.suffix[1:].lower()
        outputs[plot] = figures.learning_curves(by_task, overall, across.lower(), kind)
    for path, content in outputs.items():
        with files.reserved(path) as partial:
            partial.write_bytes(content)
    return out


def _check_output(option: str, path: Path | None, *endings: str) -> None:
    if path is None:
        return
    if path.suffix.lower() not in endings or path.is_dir():
        raise InputError(
            f"{option} must be a file that ends in {' or '.join(endings)}, not {path}."
        )
    if path.name in (*logs.TABLES.values(), "seen.png") and RunFolder(path.parent).is_run():
        raise InputError(f"{path} is one of a run's own logs. Choose another {option}.")
