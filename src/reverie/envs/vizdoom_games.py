"""Starting a ViZDoom game so that it leaves no files behind."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from reverie.envs.spaces import Info, Wrapper


@contextlib.contextmanager
def leaving_no_files(game: Any) -> Iterator[None]:
    """Start a game inside this block, and it leaves nothing behind, even if it is killed.

    The engine makes a folder wherever it starts, and names its shared memory
    in /dev/shm. Once it is running it needs neither the folder nor the names.
    """
    game.set_doom_config_path(os.devnull)
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        contextlib.chdir(folder),
    ):
        yield
    if psutil.LINUX:
        for mapping in psutil.Process().memory_maps():
            if mapping.path.startswith("/dev/shm/ViZDoom"):
                Path(mapping.path).unlink(missing_ok=True)


class LeavingNoFiles(Wrapper):
    """For ViZDoom's own environments, which start their game at the first reset."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        game = self.get_wrapper_attr("game")
        with contextlib.nullcontext() if game.is_running() else leaving_no_files(game):
            return self.env.reset(seed=seed, options=options)
