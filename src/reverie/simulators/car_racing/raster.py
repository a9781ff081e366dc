"""Anti-aliased polygons, by exact area coverage.

An edge adds to a plane the change in coverage that it causes from one row of pixels to the
next. Summing the plane down its columns then gives each pixel's coverage. The cost follows a
polygon's outline, not its area, and polygons that share an edge leave no seam.
"""

import math

import numpy as np

from reverie.core.arrays import Array
from reverie.simulators.car_racing import kernel

Point = tuple[float, float]
Colour = tuple[float, float, float]


@kernel
def _ramp_integral(u: float) -> float:
    """The integral of clip(t, 0, 1) for t up to u."""
    inside = min(max(u, 0.0), 1.0)
    return inside * (u - 0.5 * inside)


@kernel
def add_edge(plane: Array, start: Point, end: Point, weight: float) -> None:
    """Cover what lies below an edge that runs rightwards; uncover it if it runs leftwards."""
    height, width = plane.shape
    if start[0] > end[0]:
        start, end, weight = end, start, -weight
    left, right = max(start[0], 0.0), min(end[0], float(width))
    if left >= right or min(start[1], end[1]) >= height:
        return
    slope = (end[1] - start[1]) / (end[0] - start[0])
    steepness = max(abs(slope), 1e-6)
    scale = weight / steepness
    x, y = left, start[1] + slope * (left - start[0])
    for column in range(np.uintp(left), np.uintp(math.ceil(right))):
        span = min(column + 1.0, right) - x
        top = min(y, y + slope * span)
        bottom, whole = top + steepness * span, weight * span
        x, y = column + 1.0, y + slope * span
        if bottom <= 0:
            plane[0, column] += whole
        elif steepness <= 1 and 0 <= top < height - 2:
            # The common case, without a loop: this piece of the edge is within two rows.
            first = int(top)
            spill = 0.5 * scale * max(bottom - first - 1, 0.0) ** 2
            upper = whole * (first + 1 - 0.5 * (top + bottom)) + spill
            plane[np.uintp(first), column] += upper
            plane[np.uintp(first + 1), column] += whole - upper - spill
            plane[np.uintp(first + 2), column] += spill
        elif top < height:
            above, clear = 0.0, int(bottom) + 1  # the first row wholly below this piece
            for row in range(int(max(top, 0.0)), min(clear, height)):
                covered = scale * (_ramp_integral(row + 1 - top) - _ramp_integral(row + 1 - bottom))
                plane[np.uintp(row), column] += covered - above
                above = covered
            if clear < height:
                plane[np.uintp(clear), column] += whole - above


@kernel
def in_sight(plane: Array, corners: tuple[Point, ...]) -> bool:
    (left, top), (right, bottom) = _bounds(corners)
    return right > 0 and bottom > 0 and left < plane.shape[1] and top < plane.shape[0]


@kernel
def _bounds(corners: tuple[Point, ...]) -> tuple[Point, Point]:
    left, top = right, bottom = corners[0]
    for x, y in corners:
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
    return (left, top), (right, bottom)


@kernel
def add_polygon(plane: Array, corners: tuple[Point, ...]) -> None:
    last = corners[-1]
    for corner in corners:
        add_edge(plane, last, corner, 1.0)
        last = corner


@kernel
def paint(frame: Array, plane: Array, corners: tuple[Point, ...], colour: Colour) -> None:
    """Blend a polygon into a frame. `plane` is scratch space: zero before, and zero after."""
    if in_sight(plane, corners):
        add_polygon(plane, corners)
        low, high = _bounds(corners)
        blend(frame, plane, low, high, colour)


@kernel
def blend(frame: Array, plane: Array, low: Point, high: Point, colour: Colour) -> None:
    """Colour what is outlined on `plane` within the bounds `low` to `high`, and clear it."""
    height, width = plane.shape
    (left, top), (right, bottom) = low, high
    for column in range(int(max(left, 0.0)), min(math.ceil(right), width)):
        total = 0.0
        for row in range(int(max(top - 1e-3, 0.0)), min(int(bottom + 1e-3) + 2, height)):
            at = np.uintp(row), np.uintp(column)
            total += plane[at]
            plane[at] = 0
            share = abs(total)
            if share > 1e-3:
                for channel in range(3):
                    old = float(frame[at[0], at[1], channel])
                    frame[at[0], at[1], channel] = int(old + share * (colour[channel] - old) + 0.5)


@kernel
def paint_box(frame: Array, a: Point, b: Point, colour: Colour) -> None:
    """Blend in the upright rectangle with opposite corners a and b."""
    left, right = max(min(a[0], b[0]), 0.0), min(max(a[0], b[0]), frame.shape[1])
    top, bottom = max(min(a[1], b[1]), 0.0), min(max(a[1], b[1]), frame.shape[0])
    for row in range(int(top), math.ceil(bottom)):
        tall = min(row + 1.0, bottom) - max(float(row), top)
        for column in range(int(left), math.ceil(right)):
            share = tall * (min(column + 1.0, right) - max(float(column), left))
            at = np.uintp(row), np.uintp(column)
            for channel in range(3):
                old = float(frame[at[0], at[1], channel])
                frame[at[0], at[1], channel] = int(old + share * (colour[channel] - old) + 0.5)
