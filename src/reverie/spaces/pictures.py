"""Observations and latents as pictures."""

import math
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from reverie.core.arrays import Array

PANEL = 192
_CAPTION, _GAP = 18, 4
_BETWEEN_TILES = 40, 60, 110


def of_image(image: Array) -> Array:
    """Bytes as an RGB panel. More than one colour image or channel are shown as tiles."""
    colours = 3 if image.shape[-1] % 3 == 0 else 1
    tiles = np.split(image, image.shape[-1] // colours, axis=-1)
    across = math.ceil(math.sqrt(len(tiles)))
    step, panel = max(PANEL // across, 2), Image.new("RGB", (PANEL, PANEL), _BETWEEN_TILES)
    for place, tile in enumerate(tiles):
        size = (step - (across > 1),) * 2
        drawn = Image.fromarray(tile.repeat(3 // colours, axis=-1))
        drawn = drawn.resize(size, Image.Resampling.NEAREST)
        panel.paste(drawn, (place % across * step, place // across * step))
    return np.asarray(panel)


def of_vector(values: Array) -> Array:
    """Standardised numbers as bars, from -4 at the bottom to 4 at the top."""
    heights = np.linspace(4, -4, PANEL)[:, None]
    column = np.arange(PANEL) * len(values) / PANEL
    tops = values[column.astype(int)]
    reached = (heights >= np.minimum(tops, -0.03)) & (heights <= np.maximum(tops, 0.03))
    inside = reached & (column % 1 < 0.85)
    return np.where(inside[..., None], (90, 170, 240), (30, 30, 40)).astype(np.uint8)


def side_by_side(panels: Mapping[str, Array]) -> Array:
    sheet = Image.new("RGB", (len(panels) * (PANEL + _GAP) - _GAP, PANEL + _CAPTION))
    for place, (caption, panel) in enumerate(panels.items()):
        sheet.paste(Image.fromarray(panel), (place * (PANEL + _GAP), _CAPTION))
        ImageDraw.Draw(sheet).text((place * (PANEL + _GAP) + 4, 2), caption, "white", font_size=12)
    return np.asarray(sheet)
