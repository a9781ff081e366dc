"""FAMLE beside no adaptation, Reptile without embeddings, and learning from scratch.

All four get the same prior data, planner, faults and seeds. Runs that are already in --out are
continued, not repeated.
"""

import argparse
import multiprocessing
import os
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

import reverie
from reverie.agents import agent_file, loading
from reverie.core import seeds
from reverie.data.logs import npz
from reverie.data.logs.log import Log
from reverie.evaluation import deployment, eval_env
from reverie.methods.planning import search
from reverie.simulators import arm
from reverie.storage import episodes
from reverie.storage.run_folder import RunFolder

TEST_GAINS = [-1, 1, 1, 0, 1]
SEEDS, STEPS = 5, 3000
SCRATCH = {"adapt.from_prior": False, "adapt.window": STEPS, "adapt.learning_rate": 1e-3}
SCRATCH |= {"planner.effort": 0}  # or, knowing of no gain in moving, it never tries


def deploy(agent: Path, settings: dict, fault: dict, length: int, rounds: int, seed: int) -> list:
    _, saved, factory, _ = eval_env.prepare(agent, None, settings, [])
    endless = None if factory.id == "reverie/Arm-v0" else length
    plan = deployment.DeploySettings(schedule=[fault], round_steps=endless)
    first = seeds.FINAL + 1000 * seed
    course = deployment.DeploymentJob(saved, factory, plan, np.arange(first, first + rounds), False)
    return [one.score for one in deployment.deploy(None, course)[0]]


def rivals(task: str, home: Path) -> dict[str, tuple[Path, dict]]:
    preset = f"{task}-famle"
    famle = reverie.train(preset, out=home / "famle")
    export(famle.path, home / "logs")
    rounds = sum("meta" in row["stage"] for row in famle.metrics)
    joint = sum("joint" in row["stage"] for row in famle.metrics)
    plain = {"data": str(home / "logs"), "model.embedding": 0, "meta.iterations": rounds}
    plain |= {"iterations": 1 + joint + rounds, "report.page": False}
    untrained = {"meta.updates": 0, "joint.iterations": 0}
    reptile, scratch = (
        with_behaviour(reverie.train(preset, out=home / name, settings=plain | more).path, famle)
        for name, more in (("reptile", {}), ("scratch", untrained))
    )
    return {
        "FAMLE": (famle.path, {}),
        "No adaptation": (famle.path, {"adapt.mode": "off"}),
        "Reptile": (reptile, {}),
        "From scratch": (scratch, SCRATCH),
    }


def with_behaviour(run: Path, famle: reverie.Run) -> Path:
    """It gets FAMLE's policy and value, if any. With no belief, it takes the healthy robot's."""
    saved, behaviour = (
        loading.open_agent(run),
        loading.open_agent(famle).bundle.parameters.get("behaviour"),
    )
    if behaviour is None:
        return run
    behaviour["contexts"] = behaviour["contexts"][0] + 0 * behaviour["contexts"]
    bundle = replace(
        saved.bundle,
        policy=replace(saved.bundle.policy, has_behaviour=True),
        parameters=saved.bundle.parameters | {"behaviour": behaviour},
    )
    path = run.with_suffix(".safetensors")
    path.write_bytes(agent_file.pack(replace(saved, bundle=bundle)))
    return path


def export(run: Path, logs: Path) -> None:
    """The run's episodes, as a log for each situation."""
    store, codec = RunFolder(run).episodes, loading.open_agent(run).bundle.preprocessor.actions
    names = sorted(path.stem for path in store.folder.glob("played-*"))
    logs.mkdir(exist_ok=True)
    for situation in {name.split("-")[2] for name in names}:
        if not (path := logs / f"{situation}.npz").exists():
            shards = [store.read(name) for name in names if name.split("-")[2] == situation]
            shard = episodes.concatenated(shards)
            starts = np.concatenate([np.arange(length) == 0 for length in shard["lengths"]])
            rest = codec.space, shard["reward"], shard["terminated"]
            log = Log(shard["vector"], codec.decode(shard["action"]), starts, *rest)
            path.write_bytes(npz.pack(log))


def fault_for(task: str, seed: int) -> dict:
    if task == "arm":
        return {"gains": TEST_GAINS}
    faulty, gain = ((1, 0), (2, 0.4), (4, 0), (5, 0.4), (7, 0))[seed]
    return {"gains": [gain if motor == faulty else 1 for motor in range(8)], "yaw": 45 + 70 * seed}


def compare(pool, task: str, agents: dict[str, tuple[Path, dict]]) -> None:
    length, spans = (50, (1, 5, 60)) if task == "arm" else (500, (1, 6))
    print(f"Return a round of {length} steps, and its deviation over {SEEDS} seeds")
    for name, agent in agents.items():
        jobs = [(*agent, fault_for(task, at), length, STEPS // length, at) for at in range(SEEDS)]
        returns = np.array(pool.starmap(deploy, jobs, 1))
        means = {span * length: returns[:, :span].mean(axis=1) for span in spans}
        cells = [
            f"{n} steps {mean.mean():.1f} ± {mean.std(ddof=1):.1f}" for n, mean in means.items()
        ]
        print(f"{name:14}", *cells, f"last round {returns[:, -1].mean():.1f}", sep=" | ")
        if task == "ant":
            print(
                "  By round:",
                returns.mean(axis=0).round(),
                "By deployment, from round 2:",
                returns[:, 1:].mean(axis=1).round(),
                flush=True,
            )


def with_true_dynamics(agent: Path, gains: list[float]) -> float:
    """What the agent's planner gets, on average, when it is given the arm's own equations."""
    settings = loading.open_agent(agent).bundle.policy.settings.planner

    @jax.jit
    def decide(angles: jax.Array, warm: jax.Array, key: jax.Array):
        def move(now: jax.Array, action: jax.Array):
            now = now + arm.SECONDS * arm.TOP_SPEED * jnp.array(gains) * action
            now = jnp.clip(now, -arm.STOPS, arm.STOPS)
            tip = arm.LINK * jnp.exp(1j * now.cumsum(axis=1)).sum(axis=1)
            effort = settings.effort * jnp.square(action).mean(axis=1)
            return now, jnp.exp(-jnp.abs(tip - (-1 + 1j))) - effort

        def returns(plans: jax.Array) -> jax.Array:
            first = jnp.broadcast_to(angles, plans[:, 0].shape)
            return jax.lax.scan(move, first, plans.swapaxes(0, 1))[1].sum(axis=0)

        problem = search.Problem(returns, lambda plans: plans.clip(-1, 1))
        return search.plan(settings, problem, warm, key)

    env, total = gym.make("reverie/Arm-v0", gains=gains), 0.0
    for episode in range(5):
        (observation, _), warm = env.reset(), search.cold_start(settings, arm.JOINTS)
        for key in jax.random.split(jax.random.key(episode), 50):
            action, warm = decide(np.radians(observation[: arm.JOINTS]), warm, key)
            observation, reward, *_ = env.step(np.asarray(action))
            total += reward
    return total / 5


def pairs(pool, agent: Path) -> None:
    jobs = [(agent, {}, {"gains": TEST_GAINS}, 50, 5, seed) for seed in range(10)]
    returns = np.array(pool.starmap(deploy, jobs, 1))
    print(f"Gains {TEST_GAINS}, median of 10 deployments by round:", np.median(returns, 0).round(1))
    print(
        "Steps until above 30:",
        [50 * (1 + int(np.argmax([*row, 99] > np.array(30)))) for row in returns],
    )
    joints = [(first, second) for first in range(5) for second in range(first + 1, 5)]
    kinds = [
        (-1, -1),
        (0, -1),
        (-1, -1),
        (-1, 0),
        (0, -1),
        (-1, 0),
        (0, 0),
        (-1, -1),
        (0, -1),
        (0, 0),
    ]
    others = [
        [dict(zip(pair, kind, strict=True)).get(joint, 1) for joint in range(5)]
        for pair, kind in zip(joints, kinds, strict=True)
    ]
    ideal = pool.starmap(with_true_dynamics, [(agent, gains) for gains in others], 1)
    jobs = [(agent, {}, {"gains": gains}, 50, 5, seed) for gains in others for seed in range(3)]
    returns = np.array(pool.starmap(deploy, jobs, 1)).reshape(len(others), 3, 5).mean(axis=1)
    print("Gains | true dynamics | share in round 1 | in round 5 (means of 3 deployments)")
    for gains, best, rounds in zip(others, ideal, returns, strict=True):
        print(
            f"{gains} | {best:.1f} | {rounds[0] / best:.0%} | {rounds[-1] / best:.0%}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["arm", "ant"])
    parser.add_argument("--out", type=Path, default=Path("runs/adaptation"))
    options = parser.parse_args()
    agents = rivals(options.task, options.out.absolute() / options.task)
    os.environ["PJRT_NPROC"] = "1"
    with multiprocessing.get_context("spawn").Pool(len(os.sched_getaffinity(0))) as pool:
        if options.task == "arm":
            pairs(pool, agents["FAMLE"][0])
        compare(pool, options.task, agents)


if __name__ == "__main__":
    main()
