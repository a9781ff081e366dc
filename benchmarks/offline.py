"""`offline` and `eval --data` on logs of part-trained `sac` agents, beside d3rlpy.

The logs are made here with `record`, and are not D4RL's. A medium set is of one agent. A
medium-replay set is of that agent's checkpoints in equal parts, with more noise. The folder keeps
the agents, the logs and the runs, so the same command continues.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import scipy.stats
from turns import use_one_core

import reverie
from reverie.core.seeds import FINAL, TRAINING
from reverie.storage.run_folder import RunFolder

MEDIUM = {"Hopper-v5": 60_000, "Walker2d-v5": 60_000, "HalfCheetah-v5": 25_000}  # steps of sac
SEEDS = {"Hopper-v5": 1}  # from seed 0, it only learns to stand
NOISE = {"medium": 0.15, "medium-replay": 0.3}
STEPS, EPISODES, CHECKPOINTS = 200_000, 20, 12
QUIET = {"report.page": False, "progress": False}


def checkpoints(folder: Path, env: str, steps: int) -> list[str]:
    """Evenly spaced agents of a run of sac, up to so many steps."""
    if not (out := folder / f"sac-{env}").exists():
        kept = {"checkpoint.seconds": 5, "checkpoint.keep": 1000, "checkpoint.overhead": 1}
        settings = QUIET | kept | {"steps": steps}
        reverie.train("sac", env=env, out=out, seed=SEEDS.get(env, 0), settings=settings)
    taken = {row["iteration"]: row["env_steps"] for row in RunFolder(out).logs.read_metrics()}
    kept = sorted(at for at in RunFolder(out).checkpoints.iterations() if taken.get(at, 0) <= steps)
    places = np.unique(np.linspace(0, len(kept) - 1, CHECKPOINTS).round().astype(int))
    return [f"{out}@{kept[place]}" for place in places]


def logs(folder: Path, env: str, kind: str) -> Path:
    if (done := folder / f"{env}-{kind}").exists():
        return done
    agents = checkpoints(folder, env, MEDIUM[env])[-1 if kind == "medium" else 0 :]
    (place := done.with_suffix(".part")).mkdir(exist_ok=True)
    seed, steps = TRAINING.start, 0
    for number, agent in enumerate(agents, 1):
        length = 1000
        while (left := STEPS * number / len(agents) - steps) > length / 2:
            count, out = max(int(0.8 * left / length), 1), place / f"{seed}.npz"
            reverie.record(
                agent, out=out, episodes=count, seed=seed, noise=NOISE[kind], progress=False
            )
            added = len(np.load(out)["rewards"]) - count
            seed, steps, length = seed + count, steps + added, added / count
    return place.rename(done)


def arrays(place: Path) -> dict[str, np.ndarray]:
    files = [np.load(path) for path in sorted(place.glob("*.npz"))]
    names = "observations", "actions", "rewards", "terminated", "episode_starts"
    return {name: np.concatenate([file[name] for file in files]) for name in names}


def peer(name: str, place: Path, env: str, minutes: float) -> float:
    """The mean score of d3rlpy's algorithm, with the settings of its own D4RL scripts."""
    import d3rlpy
    import torch

    torch.set_num_threads(1)
    rows = arrays(place)
    last = np.roll(rows["episode_starts"], -1)
    acted, ends = ~last, np.roll(last, -1)
    columns = [rows[key][acted] for key in ("observations", "actions", "rewards", "terminated")]
    data = d3rlpy.dataset.MDPDataset(*columns, timeouts=(ends & ~rows["terminated"])[acted])
    scalers = d3rlpy.preprocessing
    if name == "IQL":
        scaler = scalers.ReturnBasedRewardScaler(multiplier=1000.0)
        config = d3rlpy.algos.IQLConfig(weight_temp=3.0, expectile=0.7, reward_scaler=scaler)
    else:
        config = d3rlpy.algos.TD3PlusBCConfig(
            observation_scaler=scalers.StandardObservationScaler()
        )
    algorithm, deadline = config.create(), time.process_time() + 60 * minutes
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    for _ in algorithm.fitter(data, 10**8, 1000, **quiet):
        if time.process_time() > deadline:
            break
    action = lambda seen: algorithm.predict(seen[None].astype(np.float32))[0]  # noqa: E731
    return reverie.evaluate(action, env=env, episodes=EPISODES, progress=False).mean


def improvement(folder: Path, env: str, kind: str, peer_minutes: float) -> None:
    place, out = logs(folder, env, kind), folder / f"offline-{env}-{kind}"
    rows = arrays(place)
    logged = rows["rewards"].sum() / rows["episode_starts"].sum()
    settings = QUIET | {"data": place, "report.estimate": False}
    run = reverie.train("offline", out=out, workers=1, settings=settings)
    score = reverie.evaluate(run, env=env, episodes=EPISODES, seed=FINAL, progress=False)
    peers = [
        f"{peer(name, place, env, peer_minutes):.0f}" for name in ("IQL", "TD3+BC") if peer_minutes
    ]
    figures = f"{score.mean:.0f} ± {score.std:.0f}", f"{score.mean / logged:.2f}"
    cells = env, kind, f"{logged:.0f}", *figures, f"{run.metrics[-1]['seconds'] / 60:.1f}", *peers
    print(f"| {' | '.join(cells)} |", flush=True)


def estimates(folder: Path, env: str, steps: int, logged_at: float, episodes: int) -> None:
    """The logs are of one checkpoint, with noise, and every checkpoint is estimated from them."""
    agents, rows = checkpoints(folder, env, steps), []
    logger, place = agents[round(logged_at * (len(agents) - 1))], folder / f"{env}-estimates.npz"
    if not place.exists():
        reverie.record(logger, out=place, episodes=episodes, noise=0.3, progress=False)
    for agent in agents:
        found = reverie.evaluate(agent, data=place, progress=False)
        truth = reverie.evaluate(agent, episodes=30, progress=False).mean
        rows.append((truth, found.mean, found.covered, found.low <= truth <= found.high))
        print(
            f"  {'logger' if agent == logger else 'agent'}: truly {truth:.0f}. {found}", flush=True
        )
    truth, estimated, covered, holds = np.array(rows).T
    rank = scipy.stats.spearmanr(truth, estimated).statistic
    print(f"| {env} | {len(rows)} | {rank:.2f} | {covered.sum():.0f} | {covered @ holds:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["improve", "estimate"])
    parser.add_argument("--folder", type=Path, default=Path("runs/offline"))
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--kinds", nargs="+", choices=NOISE, default=list(NOISE))
    parser.add_argument("--peer-minutes", type=float, default=0, help="It needs d3rlpy.")
    arguments = parser.parse_args()
    use_one_core()
    if arguments.part == "improve":
        print("| Task | Logs | Their return | offline | Ratio | Minutes | IQL | TD3+BC |")
        for env in arguments.envs or MEDIUM:
            for kind in arguments.kinds:
                improvement(arguments.folder, env, kind, arguments.peer_minutes)
        return
    print("| Task | Agents | Rank correlation | Covered | Of those, in the interval |")
    tasks = {"Walker2d-v5": (60_000, 0.7, 100), "Hopper-v5": (60_000, 0.7, 100)}
    tasks |= {"HalfCheetah-v5": (50_000, 0.5, 40), "LunarLanderContinuous-v3": (25_000, 0.6, 200)}
    for env, task in tasks.items():
        if env in (arguments.envs or [env]):
            estimates(arguments.folder, env, *task)


if __name__ == "__main__":
    main()
