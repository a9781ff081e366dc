"""FAMLE's illustration: learn ten sine waves, then recognise a new one from three points.

A wave is a system whose state goes from 0 to A sin(x + phase) under the action x.
"""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import reverie

X = np.linspace(-6, 6, 97)
SETTINGS = {
    "model": {"hidden": [20, 20, 20], "activation": "tanh", "embedding": 5},
    "meta": {"iterations": 4, "inner_steps": 50, "learning_rate": 1e-3, "step_size": 0.5},
    "fit": {"steps": 1},
    "adapt": {"mode": "episodic", "steps": 100, "sharpness": 10},
}


def wave(x, amplitude, phase):
    return amplitude * np.sin(x + phase)


with tempfile.TemporaryDirectory() as folder:
    random = np.random.default_rng(0)
    for number, phase in enumerate(np.linspace(-0.8 * np.pi, 0.8 * np.pi, 10)):
        x = random.permutation(X)
        np.savez(
            Path(folder, f"wave {number}.npz"),
            observations=np.column_stack([0 * x, wave(x, random.uniform(0.3, 1), phase)]).ravel(),
            actions=x.repeat(2),
            episode_starts=np.tile([True, False], len(x)),
            rewards=np.zeros(2 * len(x)),
            action_low=-6,
            action_high=6,
        )
    settings = SETTINGS | {"data": folder}
    agent = reverie.load(
        reverie.train("famle", out=f"{folder}/run", iterations=5, settings=settings)
    )

truth, points = wave(X, 0.8, 1.0), np.array([-4.0, 0.5, 2.0])
curves = {"before": [agent.predict([0], [x])[0] for x in X]}
for x in points:
    agent.observe([0], [x], [wave(x, 0.8, 1.0)])
curves["likeliest embedding"] = [agent.predict([0], [x])[0] for x in X]
agent.reset(seed=0)  # in episodic mode, this fine-tunes
curves["fine-tuned"] = [agent.predict([0], [x])[0] for x in X]

axes = Figure((8, 3.5), layout="constrained").subplots()
axes.plot(X, truth, "k:", points, wave(points, 0.8, 1.0), "ko")
for name, curve in curves.items():
    axes.plot(X, curve, label=name)
    print(f"{np.mean(np.square(curve - truth)):.3f} mean squared error: {name}")
axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
axes.figure.savefig("sine.png")
