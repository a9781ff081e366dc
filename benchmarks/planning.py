"""Actions a second of MPPI beside `pytorch_mppi`, and the slowest `act` of the shipped robots.

Both planners roll out one network of the same size, with the same reward, on one core.
"""

import time

import gymnasium as gym
import numpy as np
from harness import built
from turns import Work, race, use_one_core

import reverie
from reverie.agents.agent import Agent
from reverie.engines.inline import InlineEngine
from reverie.evaluation import eval_env

# Hidden layers, samples and horizon.
CASES = [((32, 32), 100, 15), ((70, 50), 300, 10), ((32, 32), 1000, 30), ((200, 200, 100), 100, 20)]
ARM, STATE, ACTIONS, DECISIONS = "reverie/Arm-v0", 12, 5, 30


def ours(hidden: tuple[int, ...], samples: int, horizon: int) -> Work:
    planner = {"kind": "mppi", "samples": samples, "horizon": horizon, "passes": 1}
    changes = {"model": {"hidden": hidden, "embedding": 0, "angles": []}, "planner": planner}
    method = built("arm-famle", changes | {"adapt.mode": "off"}, InlineEngine())
    bundle = method.agent(method.init())
    agent, observation = Agent(bundle), gym.make(ARM).reset()[0]
    return lambda: len([agent.act(observation) for _ in range(DECISIONS)])


def theirs(hidden: tuple[int, ...], samples: int, horizon: int) -> Work:
    import torch
    from pytorch_mppi import MPPI

    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    sizes, layers = (STATE + ACTIONS, *hidden, STATE), []
    for at in range(len(sizes) - 1):
        layers += [torch.nn.Linear(*sizes[at : at + 2]), torch.nn.ReLU()]
    net, goal = torch.nn.Sequential(*layers[:-1]), torch.tensor([-1.0, 1.0])
    planner = MPPI(
        lambda state, action: state + net(torch.cat([state, action], dim=1)),
        lambda state, action: -torch.exp(-torch.linalg.norm(state[:, -2:] - goal, dim=1)),
        STATE,
        0.25 * torch.eye(ACTIONS),
        num_samples=samples,
        horizon=horizon,
        u_min=-torch.ones(ACTIONS),
        u_max=torch.ones(ACTIONS),
    )
    observation = gym.make(ARM).reset()[0]
    return lambda: len([planner.command(observation).numpy() for _ in range(DECISIONS)])


def slowest_act(name: str, env: gym.Env, period: int) -> None:
    agent, seconds = reverie.load(name), []
    while len(seconds) < 1000:
        (observation, _), ended = env.reset(seed=len(seconds)), False
        agent.reset(len(seconds))
        while not ended:
            began = time.perf_counter()
            action = agent.act(observation)
            seconds.append(time.perf_counter() - began)
            observation, _, *ending, _ = env.step(action)
            ended = any(ending)
    typical, worst = 1000 * np.median(seconds), 1000 * max(seconds)
    print(f"{name}, {len(seconds)} calls: median {typical:.1f} ms, worst {worst:.1f} of {period}")


def main() -> None:
    use_one_core()
    slowest_act("zoo:arm-famle", gym.make(ARM, gains=(-1, 1, 1, 0, 1)), 100)
    ant = eval_env.prepare("zoo:ant-famle", None, {"env.faults.yaw": 45}, []).factory
    slowest_act("zoo:ant-famle", ant.make(), 50)
    for case in CASES:
        print("Layers {}, {} samples, horizon {}".format(*case))
        race({"Reverie": ours(*case), "pytorch_mppi": theirs(*case)}, [("Reverie", "pytorch_mppi")])


if __name__ == "__main__":
    main()
