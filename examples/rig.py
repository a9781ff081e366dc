"""A stand-in for hardware: a pendulum in a process of its own, behind a loopback socket.

Like a real rig, it moves by its own clock whether or not a command comes, takes one connection at a
time, has noisy sensors, applies each command a step late, and cuts its motor at overspeed. SIGUSR1
is its emergency stop. rig_env.py makes a Gymnasium environment of it.

Each request is a line of JSON, and so is its reply.
"""

import argparse
import contextlib
import json
import math
import select
import signal
import socket
import time

import gymnasium as gym
import numpy as np

NOISE = 0.02  # of each reading's deviation in random play
OVERSPEED, TRIP_TICKS = 7.9, 5  # radians a second, and how long the motor then stays off
RESET_TICKS = 5


class Machine:
    """The physics, the sensors and the drive."""

    def __init__(self, env_id: str) -> None:
        self.env, self.random = gym.make(env_id), np.random.default_rng()
        self.noise = NOISE * np.std(self._random_play(), axis=0)
        self.reset(None)

    def _random_play(self) -> list[np.ndarray]:
        self.env.action_space.seed(0)
        readings = []
        for seed in range(20):
            self.env.reset(seed=seed)
            readings += [self.env.step(self.env.action_space.sample())[0] for _ in range(50)]
        return readings

    def reset(self, seed: int | None) -> None:
        self.state, _ = self.env.reset(seed=seed)
        self.applied = self.command = np.zeros(self.env.action_space.shape)
        self.reward, self.tripped, self.has_failed, self.is_over = 0.0, 0, False, False

    def tick(self) -> None:
        self.state, reward, self.has_failed, timed_out, _ = self.env.step(self.applied)
        self.reward, self.is_over = self.reward + float(reward), self.has_failed or timed_out
        too_fast = self.env.spec.name == "Pendulum" and abs(self.state[2]) > OVERSPEED
        self.tripped = TRIP_TICKS if too_fast else max(self.tripped - 1, 0)
        self.applied = self.command * (not self.tripped)

    def read(self) -> dict:
        """The reward is that of all the ticks since the last reading."""
        reward, self.reward = self.reward, 0.0
        return {
            "sensors": self.random.normal(self.state, self.noise).tolist(),
            "reward": reward,
            "failed": bool(self.has_failed),
            "over": bool(self.is_over),
            "tripped": bool(self.tripped),
            "accepted": self.applied.tolist(),
        }


class Rig:
    def __init__(self, machine: Machine, hertz: float, stop_after: float) -> None:
        self.machine, self.period, self.stop_after = machine, hertz and 1 / hertz, stop_after
        self.counts = dict.fromkeys(["opens", "closes", "refused", "resets", "steps", "missed"], 0)
        self.due = 0.0  # the time of the next tick

    def emergency_stop(self, *_: object) -> None:
        self.stop_after = 0

    def serve(self, listener: socket.socket) -> None:
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.counts["opens"] += 1
        with contextlib.suppress(ConnectionError), connection, connection.makefile("rw") as lines:
            while True:
                self._await_request(connection, listener)
                if not (line := lines.readline()):
                    break
                print(json.dumps(self._reply(json.loads(line))), file=lines, flush=True)
        self.counts["closes"] += 1
        self.stop_after = math.inf
        print(json.dumps(self.counts), flush=True)

    def _await_request(self, connection: socket.socket, listener: socket.socket) -> None:
        while connection not in select.select([connection, listener], [], [])[0]:
            with listener.accept()[0] as other:
                other.sendall(b'{"error": "the rig is in use"}\n')
            self.counts["refused"] += 1

    def _reply(self, request: dict) -> dict:
        machine = self.machine
        if "describe" in request:
            motors, steps = machine.env.action_space.high, machine.env.spec.max_episode_steps
            return {"sensors": len(machine.state), "motors": motors.tolist(), "steps": steps}
        self.counts["resets" if "reset" in request else "steps"] += 1
        if self.counts["steps"] > self.stop_after:
            return {"error": "the emergency stop is pressed"}
        if "reset" in request:
            time.sleep(RESET_TICKS * self.period)
            machine.reset(request["reset"])
            self.due = time.monotonic() + self.period
            return machine.read()
        while self.period and self.due < time.monotonic() and not machine.is_over:
            self._tick()  # under the last command
            self.counts["missed"] += 1
        if not machine.is_over:
            machine.command = np.array(request["command"])
            time.sleep(max(self.due - time.monotonic(), 0))
            self._tick()
        return machine.read()

    def _tick(self) -> None:
        self.machine.tick()
        self.due += self.period


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=5890, help="0: any that is free")
    parser.add_argument("--hertz", type=float, default=20, help="0: it waits for each command")
    parser.add_argument("--env", default="Pendulum-v1", help="another simulator for its physics")
    parser.add_argument("--stop-after", type=int, default=math.inf, help="steps, and then stop")
    options = parser.parse_args()
    rig = Rig(Machine(options.env), options.hertz, options.stop_after)
    signal.signal(signal.SIGUSR1, rig.emergency_stop)
    address = "127.0.0.1", options.port
    with socket.create_server(address) as listener, contextlib.suppress(KeyboardInterrupt):
        print(json.dumps({"port": listener.getsockname()[1]}), flush=True)
        while True:
            rig.serve(listener)


if __name__ == "__main__":
    main()
