"""Frames of any size, as CarRacing-v3's 1000 x 800 window looks when shrunk to that size."""

import math

import numpy as np
from numba import njit

from reverie.core.arrays import Array
from reverie.simulators.car_racing import kernel
from reverie.simulators.car_racing.physics import (
    DT,
    WHEEL_HALF_WIDTH,
    WHEEL_RADIUS,
    WHEEL_X,
    WHEEL_Y,
    Record,
)
from reverie.simulators.car_racing.raster import (
    Colour,
    Point,
    add_edge,
    add_polygon,
    blend,
    in_sight,
    paint,
    paint_box,
)
from reverie.simulators.car_racing.track import FIELD, HALF_WIDTH, KERB_WIDTH, TILE_LENGTH
from reverie.simulators.compiling import cached

View = tuple[float, float, float, float, float, float]  # an affine map onto pixels

DEFAULT_PALETTE = np.array([[102, 102, 102], [102, 204, 102], [102, 230, 102]], np.float32)
_ROAD, _GRASS, _PATCH = range(3)  # rows of a palette

_WINDOW_WIDTH, _WINDOW_HEIGHT = 1000.0, 800.0
_CAR_ROW, _DASHBOARD_ROW = 600.0, 700.0
_PATCH_SIDE = FIELD / 20
_TILE_SHADES = (0.0, 2.0, 5.0)
_SHADE_WEIGHT = 1e-3
_SHRINK_LOSS = 2.0  # pygame rounds down once for each axis that it shrinks
_BLACK, _WHITE = (0.0, 0.0, 0.0), (253.0, 253.0, 253.0)
_RED, _GREEN, _BLUE = (253.0, 0.0, 0.0), (0.0, 253.0, 0.0), (0.0, 0.0, 253.0)
_VIOLET, _PAINTWORK, _TYRE = (49.0, 0.0, 253.0), (202.0, 0.0, 0.0), (14.0, 14.0, 14.0)

# The right half of the hull's outline, from nose to tail.
_HULL = (
    *((1.2, 2.6), (1.2, 2.2), (0.31, 2.2), (0.4, 0.4), (0.5, 0.4)),
    *((1.0, -0.2), (1.0, -0.8), (0.4, -1.8), (1.0, -1.8), (1.0, -2.4)),
)
# The score is in seven-segment digits: each segment's box, and the segments lit for 0-9 and "-".
_SEGMENTS = (
    *((2, 0, 21, 5), (16, 0, 21, 15), (16, 15, 21, 30), (2, 25, 21, 30)),
    *((2, 15, 7, 30), (2, 0, 7, 15), (2, 13, 21, 18)),
)
_GLYPHS = (0x3F, 0x06, 0x5B, 0x4F, 0x66, 0x6D, 0x7D, 0x07, 0x7F, 0x6F, 0x40)


@cached
def draw(
    cars: Array, tracks: Array, palettes: Array, slots: Array, show_score: bool, frames: Array
) -> None:
    """Fill `frames[row]` with what the car in `slots[row]` sees."""
    _, height, width, _ = frames.shape
    ground_rows = math.ceil(height * _DASHBOARD_ROW / _WINDOW_HEIGHT)
    scratch = np.zeros((ground_rows, width), np.float32)
    road = np.zeros_like(scratch)
    scale = width / _WINDOW_WIDTH, height / _WINDOW_HEIGHT
    for row, slot in enumerate(slots):
        car, track, frame = cars[slot], tracks[slot], frames[row]
        opening = min((car.steps + 1) * DT, 1.0)  # the camera zooms in during the first second
        zoom = 0.6 * (1 - opening) + 16.2 * opening
        car_view = zoom * scale[0], 0.0, width / 2, 0.0, -zoom * scale[1], _CAR_ROW * scale[1]
        world = _seen_from(car_view, car.x, car.y, car.angle)
        # A circle around all that is in sight.
        ahead = (_CAR_ROW - _DASHBOARD_ROW / 2) / zoom
        centre = car.x - ahead * math.sin(car.angle), car.y + ahead * math.cos(car.angle)
        radius = math.hypot(_WINDOW_WIDTH, _DASHBOARD_ROW) / 2 / zoom
        bleed = 0.5 / zoom  # pygame's polygons spill over their outline by this much

        _outline_patches(scratch, world, centre, radius)
        _outline_road(road, world, track, car.tiles, centre, radius, bleed)
        _fill_ground(frame, scratch, road, palettes[slot])
        _paint_beyond_field(frame, scratch, world, centre, radius)
        _paint_kerbs(frame, scratch, world, track, car.tiles, centre, radius, bleed)
        _paint_car(frame, scratch, car_view, car.steering, bleed)
        frame[ground_rows:].reshape(-1)[:] = 0
        _paint_dashboard(frame, scale, car)
        if show_score:
            _paint_score(frame, scale, car.score + (0.1 if car.steps else 0.0))


@kernel
def _seen_from(car_view: View, x: float, y: float, angle: float) -> View:
    """Extend a view of the car's own axes to the world's, given the car's pose."""
    cos, sin = math.cos(angle), math.sin(angle)
    a, b, c, d = car_view[0] * cos, car_view[0] * sin, -car_view[4] * sin, car_view[4] * cos
    return a, b, car_view[2] - a * x - b * y, c, d, car_view[5] - c * x - d * y


@kernel
def _at(view: View, x: float, y: float) -> Point:
    return view[0] * x + view[1] * y + view[2], view[3] * x + view[4] * y + view[5]


@kernel
def _box(view: View, x0: float, y0: float, x1: float, y1: float) -> tuple[Point, ...]:
    return _at(view, x0, y1), _at(view, x1, y1), _at(view, x1, y0), _at(view, x0, y0)


@kernel
def _beside(view: View, tile: Record, offset: float) -> Point:
    return _at(view, tile.x + offset * tile.across_x, tile.y + offset * tile.across_y)


@kernel
def _tiles_to_skip(tile: Record, centre: Point, radius: float) -> int:
    """How many tiles, from this one on, are certain to be out of sight."""
    distance = math.sqrt((tile.x - centre[0]) ** 2 + (tile.y - centre[1]) ** 2)
    return int(max(distance - radius - HALF_WIDTH - KERB_WIDTH - TILE_LENGTH, 0.0) / TILE_LENGTH)


@kernel
def _patches_near(middle: float, radius: float) -> range:
    first = math.ceil((middle - radius - _PATCH_SIDE) / (2 * _PATCH_SIDE))
    last = math.floor((middle + radius) / (2 * _PATCH_SIDE))
    return range(max(first, -10), min(last, 9) + 1)


@kernel
def _outline_patches(plane: Array, world: View, centre: Point, radius: float) -> None:
    for i in _patches_near(centre[0], radius):
        for j in _patches_near(centre[1], radius):
            x, y = 2 * i * _PATCH_SIDE, 2 * j * _PATCH_SIDE
            corners = _box(world, x, y, x + _PATCH_SIDE, y + _PATCH_SIDE)
            if in_sight(plane, corners):
                add_polygon(plane, corners)


@kernel
def _outline_road(
    plane: Array, world: View, track: Array, tiles: int, centre: Point, radius: float, bleed: float
) -> None:
    """Outline the tiles in sight, each with a weight of 1 and a little more for its shade.

    A tile's far edge waits for the next tile, so that the two can share it.
    """
    far_left = far_right = 0.0, 0.0
    waiting, index, half = 0.0, 0, HALF_WIDTH + bleed
    while index < tiles:
        tile, before = track[index], track[(index or tiles) - 1]
        skip = _tiles_to_skip(tile, centre, radius) if index else 0
        near = _beside(world, before, -half), _beside(world, before, half)
        left, right = _beside(world, tile, -half), _beside(world, tile, half)
        weight = 0.0
        if not skip and in_sight(plane, (near[0], left, right, near[1])):
            weight = 1 + _SHADE_WEIGHT * (0.0 if tile.visited else _TILE_SHADES[index % 3])
            add_edge(plane, near[0], left, weight)
            add_edge(plane, right, near[1], weight)
        if weight != waiting:
            add_edge(plane, near[1], near[0], weight - waiting)
        waiting, far_left, far_right = weight, left, right
        index += max(skip, 1)
    if waiting:
        add_edge(plane, far_left, far_right, waiting)


@njit
def _fill_ground(frame: Array, patches: Array, road: Array, palette: Array) -> None:
    """Turn the outlines into grass and road, and clear them. These loops are vectorised."""
    width, count = road.shape[1], road.size
    patched, paved, pixels = patches.reshape(count), road.reshape(count), frame.reshape(-1)
    for row in range(1, len(road)):
        for column in range(width):
            patches[row, column] += patches[row - 1, column]
        for column in range(width):
            road[row, column] += road[row - 1, column]
    zero, one, offset = np.float32(0), np.float32(1), np.float32(0.5 - _SHRINK_LOSS)
    to_shade, lightest = np.float32(1 / _SHADE_WEIGHT), np.float32(_TILE_SHADES[-1])
    tarmac = palette[_ROAD, 0], palette[_ROAD, 1], palette[_ROAD, 2]
    grass = palette[_GRASS, 0], palette[_GRASS, 1], palette[_GRASS, 2]
    patch = palette[_PATCH, 0], palette[_PATCH, 1], palette[_PATCH, 2]
    for at in range(count):
        weight, in_patch = paved[at], patched[at]
        on_road = min(weight, one)
        shade = min((weight - on_road) * to_shade, lightest) + offset
        for channel in range(3):
            ground = grass[channel] + in_patch * (patch[channel] - grass[channel])
            value = max(ground + on_road * (tarmac[channel] - ground) + shade, zero)
            pixels[3 * at + channel] = np.int32(value)
    patched[:] = 0
    paved[:] = 0


@kernel
def _paint_beyond_field(
    frame: Array, scratch: Array, world: View, centre: Point, radius: float
) -> None:
    far = max(abs(centre[0]), abs(centre[1])) + radius
    if far > FIELD:
        paint(frame, scratch, _box(world, FIELD, -far, far, far), _BLACK)
        paint(frame, scratch, _box(world, -far, -far, -FIELD, far), _BLACK)
        paint(frame, scratch, _box(world, -far, FIELD, far, far), _BLACK)
        paint(frame, scratch, _box(world, -far, -far, far, -FIELD), _BLACK)


@kernel
def _paint_kerbs(
    frame: Array,
    scratch: Array,
    world: View,
    track: Array,
    tiles: int,
    centre: Point,
    radius: float,
    bleed: float,
) -> None:
    index = 0
    while index < tiles:
        tile, before = track[index], track[(index or tiles) - 1]
        skip = _tiles_to_skip(tile, centre, radius) if index else 0
        if tile.kerb and not skip:
            inner = tile.kerb * (HALF_WIDTH - bleed)
            outer = tile.kerb * (HALF_WIDTH + KERB_WIDTH + bleed)
            corners = (
                _beside(world, tile, inner),
                _beside(world, tile, outer),
                _beside(world, before, outer),
                _beside(world, before, inner),
            )
            paint(frame, scratch, corners, _RED if index % 2 else _WHITE)
        index += max(skip, 1)


@kernel
def _paint_car(frame: Array, scratch: Array, car_view: View, steering: float, bleed: float) -> None:
    half_x, half_y = WHEEL_HALF_WIDTH + bleed, WHEEL_RADIUS + bleed
    for wheel in range(4):
        turn = steering if wheel < 2 else 0.0
        cos, sin = math.cos(turn), math.sin(turn)
        x, y = _at(car_view, WHEEL_X[wheel], WHEEL_Y[wheel])
        view = car_view[0] * cos, -car_view[0] * sin, x, car_view[4] * sin, car_view[4] * cos, y
        paint(frame, scratch, _box(view, -half_x, -half_y, half_x, half_y), _TYRE)
    left = right = _at(car_view, 0.0, _HULL[0][1])
    for x, y in _HULL:
        next_left, next_right = _at(car_view, -x - bleed, y), _at(car_view, x + bleed, y)
        add_edge(scratch, next_left, left, 1.0)
        add_edge(scratch, right, next_right, 1.0)
        left, right = next_left, next_right
    add_edge(scratch, right, left, 1.0)
    blend(
        frame,
        scratch,
        _at(car_view, -1.2 - bleed, 2.6),
        _at(car_view, 1.2 + bleed, -2.4),
        _PAINTWORK,
    )


@kernel
def _bar(frame: Array, scale: Point, a: Point, b: Point, colour: Colour) -> None:
    """A box in the window's coordinates, with both its end pixels included, as in pygame."""
    left, right = math.floor(min(a[0], b[0])), math.floor(max(a[0], b[0])) + 1
    top, bottom = math.floor(min(a[1], b[1])), math.floor(max(a[1], b[1])) + 1
    paint_box(
        frame, (left * scale[0], top * scale[1]), (right * scale[0], bottom * scale[1]), colour
    )


@kernel
def _paint_dashboard(frame: Array, scale: Point, car: Record) -> None:
    top = _DASHBOARD_ROW * scale[1]
    paint_box(frame, (0.0, top), (float(frame.shape[1]), float(math.ceil(top))), _BLACK)
    speed = math.sqrt(car.vx**2 + car.vy**2)
    if speed > 1e-4:
        _bar(frame, scale, (125.0, 780.0), (150.0, 780 - 0.4 * speed), _WHITE)
    for wheel in range(4):
        spin, left = car.wheel_spin[wheel], 175.0 + 25 * wheel
        if abs(spin) > 1e-4:
            colour = _BLUE if wheel < 2 else _VIOLET
            _bar(frame, scale, (left, 780.0), (left + 25, 780 - 0.2 * spin), colour)
    if abs(car.steering) > 1e-4:
        _bar(frame, scale, (500.0, 720.0), (500 - 250 * car.steering, 760.0), _GREEN)
    if abs(car.yaw_rate) > 1e-4:
        _bar(frame, scale, (750.0, 720.0), (750 - 20 * car.yaw_rate, 760.0), _RED)


@kernel
def _paint_score(frame: Array, scale: Point, score: float) -> None:
    number = round(abs(score))
    for place in range(4):
        glyph = _GLYPHS[10 if place == 3 and score < 0 else number % 10]
        number //= 10
        x, y = 83.0 - 23 * place, 733.0
        for segment, (x0, y0, x1, y1) in enumerate(_SEGMENTS):
            if glyph >> segment & 1:
                a = (x + x0) * scale[0], (y + y0) * scale[1]
                paint_box(frame, a, ((x + x1) * scale[0], (y + y1) * scale[1]), _WHITE)
