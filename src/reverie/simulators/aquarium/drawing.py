"""A picture of the first world in a tank."""

import functools
import math
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reverie.core.arrays import Array
from reverie.simulators.aquarium.tank import Tank

_SIDE, _BAR, _SMOOTHING = 420, 32, 2
_FISH_COLOURS = "#ffb347", "#f7e463", "#7fe3c4"  # by kind
_SHARK_COLOURS = "#d5dee8", "#f09aa0", "#c3b0f2", "#a5d98a"
_STUNNED, _INK, _ZONE = "#6d7785", "#07182b", "#2f6a94"

# Half an outline each, from nose to tail, in units of an animal's radius.
_FISH = [1, 0.85 + 0.25j, 0.5 + 0.47j, 0.05 + 0.52j, -0.35 + 0.36j, -0.65 + 0.1j, -1.2 + 0.5j, -1]
_SHARK = [
    *(1.25, 1.1 + 0.22j, 0.75 + 0.42j, 0.3 + 0.5j, -0.25 + 1.1j, -0.15 + 0.48j),
    *(-0.6 + 0.34j, -1.2 + 0.1j, -1.8 + 0.55j, -1.55),
]


@functools.cache
def _water() -> Image.Image:
    side = _SIDE * _SMOOTHING
    depth = np.linspace(0, 1, side)[:, None, None]
    column = (1 - depth) * np.array([22, 84, 128]) + depth * np.array([11, 44, 82])
    return Image.fromarray(column.repeat(side, axis=1).astype(np.uint8))


@functools.cache
def _font() -> Any:
    return ImageFont.load_default(15)


def picture(tank: Tank) -> Array:
    rules, world = tank.rules[0], tank.worlds[0]
    water = _water().copy()
    pen, zoom = ImageDraw.Draw(water), water.width / rules["size"]
    shifts = [-water.width, 0, water.width] if rules["torus"] else [0]

    def places(animal: Any, reach: float) -> list[complex]:
        """On a torus, what crosses an edge shows at the other."""
        centre = complex(animal["x"], rules["size"] - animal["y"]) * zoom
        near = water.width / 2 + reach * zoom
        copies = (centre + complex(across, down) for across in shifts for down in shifts)
        middle = water.width * (0.5 + 0.5j)
        return [at for at in copies if max(abs((at - middle).real), abs((at - middle).imag)) < near]

    def draw(animal: Any, half: list[complex], colour: str) -> None:
        outline = np.array(half + [point.conjugate() for point in half[-2:0:-1]])
        sway = math.sin(0.35 * world["time"] + animal["x"]) * math.hypot(animal["vx"], animal["vy"])
        outline += 0.45j * sway * np.square(np.minimum(outline.real, 0))
        turn = zoom * np.exp(-1j * animal["heading"])
        for centre in places(animal, 2):
            pen.polygon([(p.real, p.imag) for p in centre + turn * outline], colour)
            for eye in centre + turn * np.array([0.62 + 0.2j, 0.62 - 0.2j]):
                pen.circle((eye.real, eye.imag), 0.08 * zoom, _INK)

    sharks = [(agent, shark) for agent, shark in enumerate(tank.sharks[0]) if shark["alive"]]
    for _, shark in sharks if tank.settings.shares_kills else ():
        for centre in places(shark, rules["kill_zone"]):
            pen.circle(
                (centre.real, centre.imag), rules["kill_zone"] * zoom, outline=_ZONE, width=3
            )
    for fish in tank.fish[0, : world["fish"]]:
        draw(fish, _FISH, _FISH_COLOURS[fish["kind"]])
    for agent, shark in sharks:
        draw(shark, _SHARK, _STUNNED if shark["stunned"] else _SHARK_COLOURS[agent % 4])
    if not rules["torus"]:
        pen.rectangle((0, 0, water.width - 1, water.height - 1), outline="#8fb4cc", width=6)

    sheet = Image.new("RGB", (_SIDE, _SIDE + _BAR), _INK)
    sheet.paste(water.reduce(_SMOOTHING), (0, _BAR))
    counts = {"step": world["time"], "fish": world["fish"], "eaten": world["eaten"]}
    counts |= {"together": world["cooperative"]} if tank.settings.shares_kills else {}
    counts |= {"starved": world["starved"]} if world["starved"] else {}
    for place, (name, count) in enumerate(counts.items()):
        corner = 10 + place * (_SIDE - 20) / max(len(counts), 4), 7
        ImageDraw.Draw(sheet).text(corner, f"{name} {count}", "#e8eef5", _font())
    return np.asarray(sheet)
