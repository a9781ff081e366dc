"""ViZDoom's games: leaving no files behind, and telling a timeout from an ending."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, SupportsFloat

import psutil

from reverie.spaces.space_trees import Info, Wrapper


@contextlib.contextmanager
def leaving_no_files(game: Any) -> Iterator[None]:
    """Start a game inside this block, and it leaves nothing behind, even if it is killed.

    The engine makes a folder wherever it starts, and names its shared memory
    in /dev/shm. Once it is running it needs neither the folder nor the names.
    """
    game.set_doom_config_path(os.devnull)
    # The paths are made absolute because the engine starts in another folder.
    for name in "doom_scenario_path", "doom_game_path", "vizdoom_path":
        if (path := Path(getattr(game, f"get_{name}")())).is_file():
            getattr(game, f"set_{name}")(str(path.absolute()))
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.chdir(folder),
    ):
        yield
    if psutil.LINUX:
        for mapping in psutil.Process().memory_maps():
            if mapping.path.startswith("/dev/shm/ViZDoom"):
                Path(mapping.path).unlink(missing_ok=True)


class StockScenario(Wrapper):
    """Wraps one of ViZDoom's own environments, which start their game at the first reset."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        game = self.get_wrapper_attr("game")
        with contextlib.nullcontext() if game.is_running() else leaving_no_files(game):
            self._seen, info = self.env.reset(seed=seed, options=options)
        return self._seen, info

    def step(self, action: object) -> tuple[object, SupportsFloat, bool, bool, Info]:
        """ViZDoom calls a timeout terminated, and ends on a blank frame. Both are corrected."""
        observation, reward, terminated, truncated, info = self.env.step(action)
        game = self.get_wrapper_attr("game")
        if not game.is_episode_finished():
            self._seen = observation
        if terminated and truncated:
            terminated = game.is_player_dead() or not game.is_episode_timeout_reached()
        return self._seen, reward, terminated, truncated, info
