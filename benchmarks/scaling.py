"""Time and memory of runs with ten times the iterations, the steps, the copies or the population.

Each is a whole `reverie train` on one worker. Its time counts from the end of the first iteration,
which compiles.
"""

import sys
import tempfile
from pathlib import Path

from turns import watched

from reverie.storage.run_folder import RunFolder

POLE = "--env=Pendulum-v1", "--set=env.max_steps=20", "--set=eval.episodes=2"
SLIDER = f"--env={Path(__file__).resolve().parents[1]}/examples/batched.py:Slider"
# The key that grows, its usual value, and the rest of the command.
CASES = {
    "es, iterations": ("iterations", 150, "es", *POLE),
    "ppo, iterations": ("iterations", 30, "ppo", *POLE, "--set=ppo.n_steps=32"),
    "ppo in JAX, copies": ("ppo.envs", 256, "ppo", SLIDER, "--set=iterations=8"),
    "ppo in JAX, iterations": ("iterations", 30, "ppo", SLIDER),
    "sac, steps": ("steps", 4000, "sac", *POLE, "--set=collect.per_update=8"),
    "es, population": ("search.population", 32, "es", *POLE, "--set=iterations=50"),
    "dip, population": ("evolution.population", 32, "dip", *POLE, "--set=iterations=20"),
}


def cost(*arguments: str) -> tuple[float, int]:
    """Seconds, and the peak bytes of the process tree."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "reverie", "train", *arguments, "--out", folder]
        command += ["--workers=1", "--set=report.page=false", "--set=progress=false"]
        peak, _ = watched(command)
        rows = RunFolder(Path(folder)).logs.read_metrics()
        return rows[-1]["seconds"] - rows[0]["seconds"], peak


def main() -> None:
    for name, (key, usual, *rest) in CASES.items():
        (short, small), (long, large) = (cost(*rest, f"--set={key}={n * usual}") for n in (1, 10))
        print(
            f"{name} | {usual} to {10 * usual} | {short:.1f} to {long:.1f} s, "
            f"{long / short:.1f}x | {small / 1e9:.2f} to {large / 1e9:.2f} GB, "
            f"{large / small:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main()
