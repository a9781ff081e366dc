"""Score against real steps: `dreamer` beside `ppo` and `dream`. Draws TASK-steps.png.

All three see the same frames, and get the same steps. On CarRacing, `ppo` and `dream` take theirs
in the fast copy of the game, which saves half an hour. Runs that are already in --out continue.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import reverie
from reverie.training import request

FAST_COPY = {
    "env.train_id": "reverie/CarRacing-v0",
    "env.train_kwargs": {"size": 32, "show_score": False},
    "eval.episodes": 2,
}
# The preset of `dream`, and the settings that make it and `ppo` suit the task.
TASKS = {
    "doom": ("doom-dream", {}, {"policy.patches": [4, 2], "policy.channels": [16, 32]}),
    "carracing": ("dream", FAST_COPY | {"collect.episodes": 32}, FAST_COPY),
}
POINTS = 25


def curve(rows: list[dict], most: int) -> np.ndarray:
    """Real steps and scores: the evaluations of `dream`, and the others' training episodes."""
    if dreamed := [row for row in rows if "dream_score" in row]:
        return np.array([(row["env_steps"], row["eval_mean"]) for row in dreamed]).T
    scored = [row for row in rows if "score" in row]
    table = np.array([(row["env_steps"], row["score"], row.get("episodes", 1)) for row in scored])
    bins = table[:, 0] * POINTS // most
    parts = (table[bins == at] for at in np.unique(bins))
    return np.array([np.average(part[:, :2], axis=0, weights=part[:, 2]) for part in parts]).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--out", type=Path, default=Path("runs/real-steps"))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    preset, (dream, for_dream, for_ppo) = f"{given.task}-dreamer", TASKS[given.task]
    config = request.resolve(preset, None, {}, fresh=True)[0]
    same = config.model_dump(mode="json", include={"observation", "action_repeat", "steps"})
    same |= {"env.id": config.env.id, "eval.max_evals": 20}
    runs = {
        "dreamer": (preset, {}),
        "dream": (dream, same | for_dream),
        "ppo": ("ppo", same | for_ppo | {"eval.max_evals": 1}),
    }
    figure = Figure((7, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, (source, settings) in runs.items():
        out = given.out / f"{given.task}-{name}"
        settings |= {"report.page": False}
        run = reverie.train(source, out=out, seed=given.seed, settings=settings)
        steps, scores = curve(run.metrics, config.steps)
        axes.plot(steps / 1e6, scores, ".-", label=name)
    axes.set(xlabel="millions of real steps", ylabel="score", title=config.env.id, xlim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(Path(__file__).parents[1] / f"docs/images/{given.task}-steps.png", dpi=100)


if __name__ == "__main__":
    main()
