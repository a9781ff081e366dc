"""The command line. Commands import what they need late, so that help answers at once."""

import importlib.metadata
import io
import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from reverie.core import seeds
from reverie.core.errors import InputError, RunError
from reverie.runtime import compile_cache, imports, stopping

app = typer.Typer(
    help="Reinforcement learning with learned models and populations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def _flag(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


_AGENT = "A run folder, DIR@last, DIR@ITERATION, an agent file, zoo:NAME or file.py:controller."
_SOURCE = "A preset, a TOML file, or a run folder to continue."
_ENV = _option("ID", "A Gymnasium id, module:Id or file.py:factory.", "--env")

AgentName = Annotated[str, typer.Argument(metavar="AGENT", help=_AGENT)]
Source = Annotated[str, typer.Argument(metavar="SOURCE", help=_SOURCE)]
Opponent = Annotated[str | None, _option("random|AGENT", "In a game: who takes the other seats.")]
EnvName = Annotated[str | None, _ENV]
Assignments = Annotated[
    list[str] | None, _option("KEY=VALUE", "Set a config key. May be repeated.", "--set")
]
Workers = Annotated[int | None, _option("N", "Worker processes. Default: one a core.")]
Iterations = Annotated[int | None, _option("N", "Stop at this many iterations in all.")]
Minutes = Annotated[float | None, _option("M", "Stop at this many minutes in all.")]
Fresh = Annotated[bool, _flag("--fresh", "Move an earlier run in the folder aside.")]
EngineName = Annotated[str | None, _option("NAME", "Where jobs run: local, ray or mpi.")]
Start = Annotated[str | None, _option("AGENT", "Its weights, or a teacher.", "--from")]
Hardware = Annotated[bool, _flag("--hardware", "There is only one of it, such as a robot.")]


def _settings(
    assignments: list[str] | None, hardware: bool = False, start: str | None = None
) -> dict[str, object]:
    from reverie.presets.reading import parse_assignments

    flags = {"env.hardware": hardware, "start.agent": start}
    return parse_assignments(assignments or []) | {key: flag for key, flag in flags.items() if flag}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"reverie {importlib.metadata.version('reverie')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    source: Source,
    out: Annotated[Path | None, _option("DIR", "The run folder. Default: under runs/.")] = None,
    env: EnvName = None,
    seed: Annotated[int | None, _option("N", "The run's seed. Default: 0.")] = None,
    iterations: Iterations = None,
    minutes: Minutes = None,
    fresh: Fresh = False,
    engine: EngineName = None,
    workers: Workers = None,
    assignments: Assignments = None,
    hardware: Hardware = False,
    start: Start = None,
) -> None:
    """Train an agent. The same command continues a stopped run."""
    with imports.without_collecting():
        from reverie.training import run

    run.train(
        source,
        env=env,
        out=out,
        seed=seed,
        iterations=iterations,
        minutes=minutes,
        fresh=fresh,
        engine=engine,
        workers=workers,
        settings=_settings(assignments, hardware, start),
    )


@app.command()
def sweep(
    source: Source,
    seed_list: Annotated[
        str, _option("0-9", "The runs' seeds: numbers and ranges.", "--seeds")
    ] = "0",
    vary: Annotated[
        list[str] | None, _option("KEY=A,B", "Try each value of a key. May be repeated.")
    ] = None,
    index: Annotated[int | None, _option("I", "Run only this cell, counted from 0.")] = None,
    out: Annotated[Path | None, _option("DIR", "Holds the runs. Default: under runs/.")] = None,
    env: EnvName = None,
    iterations: Iterations = None,
    minutes: Minutes = None,
    fresh: Fresh = False,
    engine: EngineName = None,
    workers: Workers = None,
    assignments: Assignments = None,
    start: Start = None,
) -> None:
    """Train on every seed and combination of values, and print the runs' folders."""
    from reverie.training.sweeps import grid
    from reverie.training.sweeps.sweep import sweep

    runs = sweep(
        source,
        seeds=grid.parse_seeds(seed_list),
        vary=grid.parse_axes(vary or []),
        index=index,
        env=env,
        out=out,
        iterations=iterations,
        minutes=minutes,
        fresh=fresh,
        engine=engine,
        workers=workers,
        settings=_settings(assignments, start=start),
    )
    for run in runs:
        print(run.path)


@app.command("eval")
def evaluate(
    agent: AgentName,
    episodes: Annotated[int | None, _option("N", "Default: 100, or 10 on hardware.")] = None,
    seed: Annotated[int, _option("N", "Episode i uses seed N + i.")] = seeds.FINAL,
    env: EnvName = None,
    assignments: Assignments = None,
    workers: Workers = None,
    adapt: Annotated[
        bool, _flag("--adapt", "Deploy it: the agent keeps what it learns in each round.")
    ] = False,
    opponent: Opponent = None,
    baseline: Annotated[str | None, _option("AGENT", "Compare with it, on the same seeds.")] = None,
    data: Annotated[str | None, _option("LOGS", "Play nothing, and estimate from these.")] = None,
    hardware: Hardware = False,
    as_json: Annotated[bool, _flag("--json", "Print one JSON object.")] = False,
) -> None:
    """Score an agent on unseen episodes of the unmodified environment."""
    with imports.without_collecting():
        from reverie.evaluation import scores

    result = scores.evaluate(
        agent,
        episodes=episodes,
        seed=seed,
        env=env,
        settings=_settings(assignments, hardware),
        workers=workers,
        adapt=adapt,
        opponent=opponent,
        baseline=baseline,
        data=data,
    )
    text = scores.full_summary(result) if data is None else str(result)
    print(json.dumps(result.to_dict()) if as_json else text)


@app.command()
def watch(
    agent: AgentName,
    seed: Annotated[int, _option("N", "The episode's seed.")] = seeds.FINAL,
    env: EnvName = None,
    assignments: Assignments = None,
    out: Annotated[
        Path | None, _option("FILE", "A .gif or .mp4. Default: in the run's videos/.")
    ] = None,
    dream: Annotated[
        bool, _flag("--dream", "Show the model's reconstruction, prediction and dream too.")
    ] = False,
    live: Annotated[bool, _flag("--live", "Play in a window. Records only with --out.")] = False,
    opponent: Opponent = None,
    hardware: Hardware = False,
) -> None:
    """Record a video of one episode, and print its path."""
    from reverie.evaluation.video.watch import watch

    video = watch(agent, seed, env, _settings(assignments, hardware), out, dream, live, opponent)
    print(f"{video.env}, seed {seed}: {video.score:.1f} in {video.steps} steps", file=sys.stderr)
    if video.path:
        print(video.path)


@app.command()
def record(
    agent: AgentName,
    out: Annotated[Path, _option("FILE", "The .csv or .npz file to write.")],
    episodes: Annotated[int, _option("N", "Episodes to play.")] = 10,
    seed: Annotated[int, _option("N", "Episode i uses seed N + i.")] = seeds.TRAINING.start,
    noise: Annotated[
        float, _option("X", "A deviation, in half ranges, or the chance of a random choice.")
    ] = 0,
    env: EnvName = None,
    assignments: Assignments = None,
    workers: Workers = None,
    hardware: Hardware = False,
) -> None:
    """Write an agent's episodes as a log that training can read, and print its path."""
    with imports.without_collecting():
        from reverie.evaluation import recording

    path = recording.record(
        agent,
        out=out,
        episodes=episodes,
        env=env,
        seed=seed,
        noise=noise,
        settings=_settings(assignments, hardware),
        workers=workers,
    )
    print(path)


@app.command()
def play(
    agent: AgentName,
    port: Annotated[
        int, typer.Option(metavar="N", min=0, max=65535, help="Default: any that is free.")
    ] = 0,
    no_browser: Annotated[bool, _flag("--no-browser", "Only print the page's address.")] = False,
    env: EnvName = None,
    assignments: Assignments = None,
) -> None:
    """Play inside an agent's learned model, in a browser."""
    from reverie.play.command import play

    with compile_cache.for_jax():
        play(agent, port, not no_browser, env, _settings(assignments))


@app.command()
def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs, or folders of runs.")
    ],
    out: Annotated[Path | None, _option("FILE", "A .html file. Default: in the folder.")] = None,
    table: Annotated[Path | None, _option("FILE", "Write the table there too.", "--csv")] = None,
    plot: Annotated[
        Path | None, _option("FILE", "Draw learning curves there: .pdf, .svg or .png.")
    ] = None,
    curves: Annotated[Path | None, _option("FILE", "Write their numbers there, as CSV.")] = None,
    across: Annotated[str, _option("steps|time", "The plot's horizontal axis.", "--by")] = "steps",
    references: Annotated[
        Path | None, _option("FILE", "TOML with each task's [low, high], to normalise scores.")
    ] = None,
) -> None:
    """Rebuild a run's report, or compare several runs, and print the page's path."""
    from reverie.reporting.report import report

    print(report(folders, out, table, plot, curves, across, references))


@app.command()
def export(
    agent: AgentName,
    out: Annotated[Path, _option("FILE", "The .onnx file to write.")],
    assignments: Assignments = None,
    model: Annotated[
        bool, _flag("--model", "Write its learned dynamics, and not its policy.")
    ] = False,
) -> None:
    """Write an agent as an ONNX graph, from raw observation to action, and print its path."""
    from reverie.export.writing import export

    with compile_cache.for_jax():
        print(export(agent, out, _settings(assignments), model))


@app.command()
def check(
    env: Annotated[str, _ENV],
    assignments: Assignments = None,
    minutes: Annotated[float | None, _option("M", "The budget to advise on. Default: 10.")] = None,
    hardware: Hardware = False,
) -> None:
    """Examine an environment: its speed, its faults, and the methods that suit it."""
    from reverie.training.check import check

    budget = {} if minutes is None else {"minutes": minutes}
    print(check(env, _settings(assignments, hardware) | budget))


@app.command()
def presets(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The preset to print.")
    ] = None,
) -> None:
    """List the presets, or print one as commented TOML."""
    from reverie.presets import catalogue

    print(catalogue.listing() if name is None else catalogue.as_toml(name), end="")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        with stopping.deferred():
            app(prog_name="reverie")  # turns KeyboardInterrupt into status 130
    except (InputError, RunError, MemoryError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
