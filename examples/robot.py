"""Driving a robot of your own with an adapting agent. There is no Gymnasium here.

`Arm` stands in for the hardware: replace `read` and `drive` with your own.
"""

import numpy as np

import reverie


class Arm:
    """Five joints. The first is wired backwards and the fourth is stuck, and nobody has said so."""

    def __init__(self):
        self.angles, self.speeds = np.zeros(5), np.zeros(5)

    def read(self):
        tip = 0.3 * np.exp(1j * self.angles.cumsum()).sum()
        degrees = (np.degrees(self.angles) + 180) % 360 - 180
        return np.concatenate([degrees, self.speeds, [tip.real, tip.imag]])

    def drive(self, command):
        """Takes 0.1 seconds."""
        stops = np.radians([np.inf, 60, 60, 60, 60])
        moved = np.clip(self.angles + 0.07 * np.array([-1, 1, 1, 0, 1]) * command, -stops, stops)
        self.angles, self.speeds = moved, (moved - self.angles) / 0.1


arm = Arm()
agent = reverie.load("zoo:arm-famle", settings={"limits.rate": 1.0})  # compiles everything, now
agent.reset(seed=0)

for goal in [(-1, 1), (0.3, 1.2), (1, -0.8)]:
    agent.goal = goal
    for tick in range(80):
        before = arm.read()
        command = agent.act(before)
        if tick == 5:  # a safety system overrides the command, so the agent has to be told
            arm.drive(command := np.zeros(5))
            agent.observe(before, command, arm.read())
        else:
            arm.drive(command)
    miss = np.linalg.norm(arm.read()[-2:] - goal)
    print(f"{miss:.2f} m from {goal}; believes: {agent.situations[agent.belief.argmax()]}")

agent.save("my-arm.safetensors")  # with all that it has learned
