"""ViZDoom's Take Cover: dodge fireballs, for a reward of 1 a tic."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from reverie.core.arrays import Array
from reverie.envs.vector.gymnasium_vec_env import GymnasiumVecEnv, SlotStep
from reverie.envs.vizdoom_games import leaving_no_files
from reverie.runtime import imports, step_count
from reverie.spaces.space_trees import Info

_BUTTONS = ([0, 0], [0, 1], [1, 0])  # stay, right, left: the order of ViZDoom's own wrapper


class TakeCover(gymnasium.Env[Array, Any]):
    """The stock scenario at 160 x 120. On death, the last frame seen is repeated."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 35}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, skill: int = 4) -> None:
        if skill not in range(1, 6):
            raise ValueError(f"skill must be from 1 to 5, not {skill!r}")
        vizdoom = imports.require("vizdoom", ".[doom]")
        self.render_mode = render_mode
        self.observation_space = spaces.Box(0, 255, (120, 160, 3), np.uint8)
        self.action_space = spaces.Discrete(len(_BUTTONS))
        self._game = vizdoom.DoomGame()
        self._game.load_config(str(Path(vizdoom.scenarios_path, "take_cover.cfg")))
        self._game.set_doom_skill(int(skill))
        self._game.set_screen_resolution(vizdoom.ScreenResolution.RES_160X120)
        self._game.set_screen_format(vizdoom.ScreenFormat.RGB24)
        self._game.set_window_visible(False)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        if not self._game.is_running():
            with leaving_no_files(self._game):
                self._game.init()
        self._game.set_seed(int(self.np_random.integers(2**32)))
        self._game.new_episode()
        self._frame: Array = self._game.get_state().screen_buffer
        return self._frame, {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        return self.hold(action, 1)

    def hold(self, action: Any, tics: int) -> tuple[Array, float, bool, bool, Info]:
        """Take `tics` steps, and draw only the last. The reward counts the tics played."""
        if not self.action_space.contains(action):
            raise gymnasium.error.InvalidAction(f"{action!r} is not in {self.action_space}")
        reward = self._game.make_action(_BUTTONS[action], tics)
        dead = self._game.is_episode_finished()
        self._frame = self._frame.copy() if dead else self._game.get_state().screen_buffer
        return self._frame, reward, dead, False, {}

    def render(self) -> Any:
        return self._frame if self.render_mode else None

    def close(self) -> None:
        self._game.close()


class DoomVecEnv(GymnasiumVecEnv):
    """Lets the game hold an action by itself, which draws one frame instead of several."""

    def _repeat(self, slot: int, action: Array, times: int) -> SlotStep:
        frame, reward, dead, _, _ = self.envs[slot].unwrapped.hold(action, times)
        step_count.add(round(reward))
        return frame, reward, dead, False, round(reward)
