"""Where a video's frames go: to FFmpeg, to a window, or to both."""

import contextlib
import itertools
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from reverie.core.arrays import Array
from reverie.core.errors import InputError, RunError

GIF_FPS = 17  # at most: frames are dropped to stay below it
_SMALLEST = 256  # pixels. Frames of half this or less are enlarged.
_GIF_FILTERS = (
    "scale='if(gt(iw,2*ih),iw,min(420,iw))':-1:flags=area,split[a][b];"
    "[a]palettegen=max_colors=96[colours];[b][colours]paletteuse=dither=none"
)
ENCODERS = {
    ".gif": f"-filter_complex {_GIF_FILTERS} -f gif",
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -f mp4",
}


class VideoTargets(NamedTuple):
    file: Path | None
    suffix: str
    window: dict[str, str] | None = None  # the environment variables to open one with


def show(frames: Iterator[Array], fps: float, outputs: VideoTargets) -> None:
    """Send the frames to a file, a window or both. Closing the window ends the video."""
    # Not through imageio's writer: that forks, which is unsafe once JAX has started its threads.
    first = next(frames)
    height, width = (side * max(_SMALLEST // max(first.shape[:2]), 1) for side in first.shape[:2])
    ffmpeg = window = None
    with contextlib.suppress(BrokenPipeError), contextlib.ExitStack() as stack:
        if outputs.file:
            import imageio_ffmpeg  # late, as most runs of this program make no video

            source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps} -i -"
            options = f"-y -loglevel error {source} {ENCODERS[outputs.suffix]}".split()
            command = [imageio_ffmpeg.get_ffmpeg_exe(), *options, str(outputs.file)]
            ffmpeg = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        if outputs.window is not None:
            command = [sys.executable, "-m", "reverie.evaluation.video.window"]
            command += map(str, (width, height, fps))
            window = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, env=outputs.window)
            )
        pipes = [process.stdin for process in (ffmpeg, window) if process and process.stdin]
        for frame in itertools.chain([first], frames):
            sized = Image.fromarray(frame).resize((width, height), Image.Resampling.NEAREST)
            for pipe in pipes:
                pipe.write(sized.tobytes())
    if window and window.returncode:
        raise InputError(
            "There is no display to open a window on. Leave out --live to record a video."
        )
    if ffmpeg and ffmpeg.returncode:
        raise RunError("FFmpeg could not write the video. Its own message is above.")
