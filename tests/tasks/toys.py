"""Small environments with known answers, and some that misbehave. Tests name them as files."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit


class Beacon(gym.Env):
    """Point at a bright bar, which moves every step. Perfect play earns 10; standing still, 4."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None, side=24, bonus=0.0):
        self.render_mode, self.side, self.bonus = render_mode, side, bonus
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._move(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        miss = abs(float(action[0]) - self.place)
        return self._move(), 1 - miss + self.bonus, False, False, {"miss": miss}

    def _move(self):
        column = self.np_random.integers(6)
        self.place = (column - 2.5) / 2.5
        self.frame = np.zeros(self.observation_space.shape, np.uint8)
        self.frame[:, column * self.side // 6 : (column + 1) * self.side // 6] = 255, 200, 0
        return self.frame

    def render(self):
        return self.frame


def beacon(**kwargs):
    return TimeLimit(Beacon(**kwargs), 10)


class Recall(gym.Env):
    """A cue is shown in the first step only. Naming it in the third earns 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return np.array([1000 * (2 * self.cue - 1), 7], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        ended = self.time == 3
        right = ended and action == 5 + self.cue
        return np.array([0, 7], np.float32), float(right), ended, False, {"right": bool(right)}


class Counter(gym.Env):
    """Shows (its seed, the step) in one reused buffer. Ends after `seed % 10` steps, if not 0."""

    observation_space = spaces.Box(0, np.inf, (2,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, rewards=(1.0,)):
        self.rewards, self.buffer = rewards, np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        self.buffer[:] = seed, 0
        return self.buffer, {}

    def step(self, action):
        reward = self.rewards[min(int(self.buffer[1]), len(self.rewards) - 1)]
        self.buffer[1] += 1
        return self.buffer, reward, self.buffer[1] == self.buffer[0] % 10, False, {}


class Faulty(gym.Wrapper):
    """`Recall`, but while the file `switch` exists it goes wrong in an episode's second step."""

    def __init__(self, fault, switch):
        super().__init__(Recall())
        self.fault, self.switch = fault, Path(switch)
        print("chatter from the environment")

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.env.time == 2 and self.switch.exists():
            match self.fault:
                case "nan reward":
                    reward = float("nan")
                case "inf observation":
                    observation[0] = np.inf
                case "raise":
                    raise ZeroDivisionError("the gearbox fell out")
                case "old interface":
                    return observation, reward, False, {}
                case "die once":
                    self.switch.unlink()
                    os._exit(1)
                case "raise once":
                    self.switch.unlink()
                    raise ConnectionError("the cable came loose")
                case "hang once":
                    self.switch.unlink()
                    time.sleep(999)
                case "hang with a child":
                    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
                    self.switch.write_text(str(child.pid))
                    child.wait()
        return observation, reward, *rest


class Unseeded(Recall):
    def reset(self, *, seed=None, options=None):
        super().reset()
        return np.random.default_rng().random(2, np.float32), {}


def count_up(observation):
    return [observation[1] / 10]


class Slider(gym.Env):
    """Push a point towards 0. With `noise`, it jumps about at random instead. It never ends."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, noise=False):
        self.noise = noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.normal(size=1)
        return np.float32(self.place), {}

    def step(self, action):
        self.place = self.np_random.normal(size=1) if self.noise else self.place + 0.5 * action
        return np.float32(self.place), -abs(self.place[0]), False, False, {}


class Gated(Slider):
    """Is slow, and notes its process, for as long as the folder `gate` exists.

    If it finds a file `die` in there, it removes it and kills its process.
    """

    def __init__(self, gate):
        super().__init__()
        self.gate = Path(gate)

    def reset(self, *, seed=None, options=None):
        with contextlib.suppress(FileNotFoundError):
            (self.gate / str(os.getpid())).touch()
            time.sleep(0.1)
            (self.gate / "die").unlink()
            os._exit(1)
        return super().reset(seed=seed)


class Magnified(Slider):
    """Shows its place times 1,000, beside a feature that never changes."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        return np.float32([1000 * super().reset(seed=seed)[0][0], 7]), {}

    def step(self, action):
        place, *rest = super().step(action)
        return np.float32([1000 * place[0], 7]), *rest


class Quiz(gym.Env):
    """Three steps, in each of which it shows a choice in a nested Dict, and pays 1 for an echo."""

    observation_space = spaces.Dict(ear=spaces.Tuple([spaces.Discrete(2, start=3)]))

    def __init__(self, switches=False):
        choices = spaces.MultiDiscrete([2, 2], start=[4, -1])
        self.action_space = spaces.MultiBinary(2) if switches else choices

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self._ask(), {}

    def _ask(self):
        self.bit = int(self.np_random.integers(2))
        return {"ear": (3 + self.bit,)}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action.dtype == self.action_space.dtype
        self.time += 1
        reward = float(action[1] % 2 == self.bit)
        return self._ask(), reward, self.time == 3, False, {}


def slide_home(observation):
    return np.clip(-2 * observation, -1, 1)


class Mixed(gym.Env):
    """An image and a choice in a Dict. Each of two switches earns 1 for matching one of them."""

    observation_space = spaces.Dict(
        eye=spaces.Box(0, 1, (1, 12, 20), np.float32), ear=spaces.Tuple([spaces.Discrete(2)])
    )
    action_space = spaces.MultiBinary(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits = self.np_random.integers(2, size=2)
        eye = np.full((1, 12, 20), 0.2, np.float32)
        eye[..., 10 * self.bits[0] : 10 * self.bits[0] + 10] = 0.8  # only its place tells
        return {"eye": eye, "ear": (self.bits[1],)}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = (action == self.bits).sum()
        return self.reset()[0], reward, False, False, {}


class Cliff(Slider):
    """Steps left, not at all, or right, earning more to the right. Past 1.5 it falls."""

    action_space = spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.5, 1, 1)
        return np.float32(self.place), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.place = self.place + 0.25 * action
        return np.float32(self.place), 1 + 0.2 * self.place[0], self.place[0] > 1.5, False, {}


class Ledge(gym.Env):
    """It earns 1 a step from 0.8 on, which is several steps away, and falls past 1.5."""

    observation_space = spaces.Dict(place=spaces.Box(-9, 9, (1,)), wind=spaces.Box(0, 9, (1,)))
    action_space = Slider.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-0.3, 1.2)
        return self._seen(), {}

    def step(self, action):
        self.place += 0.25 * action[0]
        return self._seen(), float(self.place > 0.8), self.place > 1.5, False, {}

    def _seen(self):
        return {"place": np.float32([self.place]), "wind": np.float32([7])}


def past_the_wall(observation, action, following, goal):
    return following[:, 0] - 2


def near_goal(observation, action, following, goal):
    return -np.abs(np.asarray(following)[:, 0] - goal[0])


class Treadmill(gym.Env):
    """Earns `pay` a step, and shows nothing. It lasts `length` steps, if that is given."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.MultiDiscrete([2, 3], start=[4, -1])

    def __init__(self, pay=1, length=None, continuous=False, swing=0):
        self.pay, self.length, self.swing = pay, length, swing
        if continuous:
            self.action_space = Slider.action_space

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        reward = self.pay + self.swing * (-1) ** self.time if self.swing else self.pay
        return np.zeros(1, np.float32), reward, self.time == self.length, False, {}
