"""`reverie report`: the page of one run, or a comparison of several."""

from pathlib import Path

from reverie.errors import InputError
from reverie.reporting import comparison, run_data, run_page
from reverie.storage import files, logs
from reverie.storage.run_folder import RunFolder


def report(paths: list[Path], out: Path | None = None, table: Path | None = None) -> Path:
    for option, path, endings in (("--out", out, (".html", ".htm")), ("--csv", table, (".csv",))):
        if path and (path.suffix.lower() not in endings or path.is_dir()):
            raise InputError(f"{option} must be a file that ends in {endings[0]}, not {path}.")
    runs = run_data.gather(paths)
    if table and table.name in logs.TABLES.values() and RunFolder(table.parent).is_run():
        raise InputError(f"{table} is one of a run's own logs. Choose another --csv.")
    if out is None:
        home = paths[0] if len(paths) == 1 else Path()
        out = runs[0].folder.report if len(runs) == 1 else home / "comparison.html"
    groups = comparison.grouped(runs)
    outputs = {out: run_page.page(runs[0]) if len(runs) == 1 else comparison.page(groups)}
    for path, content in (outputs | ({table: comparison.as_csv(groups)} if table else {})).items():
        with files.reserved(path) as partial:
            partial.write_bytes(content)
    return out
