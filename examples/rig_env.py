"""The device of rig.py as a Gymnasium environment, as you would wrap one of your own."""

import contextlib
import json
import socket

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box


class RigEnv(gym.Env):
    def __init__(self, port: int = 5890) -> None:
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=10)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._lines = self._socket.makefile("rw")
        about = self._ask(describe=True)
        self.observation_space = Box(-np.inf, np.inf, (about["sensors"],), np.float32)
        self.action_space = Box(-np.float32(about["motors"]), np.float32(about["motors"]))
        self.episode_steps = about["steps"]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32(self._ask(reset=seed)["sensors"]), {}

    def step(self, action):
        """Send the command, and wait for the rig's next reading."""
        reply = self._ask(command=np.ravel(action).tolist())
        info = {"tripped": reply["tripped"]}
        if reply["tripped"]:
            info["executed_action"] = np.float32(reply["accepted"])
        terminated, truncated = reply["failed"], reply["over"] and not reply["failed"]
        return np.float32(reply["sensors"]), reply["reward"], terminated, truncated, info

    def close(self) -> None:
        with self._socket, contextlib.suppress(OSError):
            self._lines.close()

    def _ask(self, **request) -> dict:
        print(json.dumps(request), file=self._lines, flush=True)
        reply = json.loads(self._lines.readline() or '{"error": "the rig has hung up"}')
        if "error" in reply:
            raise RuntimeError(reply["error"])
        return reply


def make(port: int = 5890) -> gym.Env:
    env = RigEnv(port)
    return gym.wrappers.TimeLimit(env, env.episode_steps)
