"""Tracks. From the same random stream comes the same track as in CarRacing-v3."""

import math

import numpy as np

from reverie.core.arrays import Array
from reverie.simulators.compiling import cached

TILE_LENGTH = 3.5
HALF_WIDTH = 40 / 6
KERB_WIDTH = 8 / 6
FIELD = 2000 / 6  # half the side of the square that the car must stay in
MAX_TILES = 2500

_WAYPOINTS = 12
_RADIUS = 150.0
_SHARPEST_TURN = 0.31  # radians a tile
_KERB_RUN = 4  # this many sharp turns in a row get a kerb
_START_LINE = -math.pi / _WAYPOINTS  # as a bearing from the centre of the field

# Tile i is the stretch of road between the cross-sections i - 1 and i.
TILE = np.dtype(
    [
        ("x", "f8"),
        ("y", "f8"),
        ("heading", "f8"),
        ("across_x", "f8"),  # unit vector to the driver's right
        ("across_y", "f8"),
        ("kerb", "i4"),  # +1 on the right, -1 on the left, 0 for none
        ("visited", "?"),
    ],
    align=True,
)


def generate(random: np.random.Generator) -> Array:
    """Draw waypoints until the path through them closes, and return one lap's tiles."""
    while True:
        lap = _drive_through(_waypoints(random))
        if len(lap) and _closes(lap):
            break
    tiles = np.zeros(len(lap), TILE)
    tiles["x"], tiles["y"], tiles["heading"] = lap.T
    tiles["across_x"], tiles["across_y"] = np.cos(lap[:, 2]), np.sin(lap[:, 2])
    tiles["kerb"] = _kerbs(lap[:, 2])
    return tiles


def _waypoints(random: np.random.Generator) -> Array:
    """One (bearing, x, y) in each sector of a circle. The two beside the start line are fixed."""
    draws = random.uniform([0, _RADIUS / 3], [math.tau / _WAYPOINTS, _RADIUS], (_WAYPOINTS, 2))
    draws[[0, -1]] = 0, 1.5 * _RADIUS
    bearing = math.tau * np.arange(_WAYPOINTS) / _WAYPOINTS + draws[:, 0]
    return np.column_stack([bearing, draws[:, 1] * np.cos(bearing), draws[:, 1] * np.sin(bearing)])


@cached
def _drive_through(waypoints: Array) -> Array:
    """Steer from waypoint to waypoint for five laps. Return the last whole lap's (x, y, heading).

    The first laps let the path settle, so that the last one has a chance to meet itself.
    """
    path = np.empty((MAX_TILES, 3))
    x, y, heading = 1.5 * _RADIUS, 0.0, 0.0
    goal = laps = 0
    lap_start = lap_end = 0
    was_south, last_bearing = False, math.inf
    for tile in range(MAX_TILES):
        bearing = math.atan2(y, x)
        if bearing < 0:
            was_south = True
            bearing += math.tau
        elif bearing > 0 and was_south:
            was_south = False
            laps += 1
        while bearing > waypoints[goal, 0]:
            goal = (goal + 1) % _WAYPOINTS
            if goal == 0:
                bearing -= math.tau
        if last_bearing <= _START_LINE < bearing:
            lap_start, lap_end = lap_end, tile
        last_bearing = bearing

        right_x, right_y = math.cos(heading), math.sin(heading)
        offset = 6.0 * (right_x * (waypoints[goal, 1] - x) + right_y * (waypoints[goal, 2] - y))
        while abs(heading - bearing) > 1.5 * math.pi:
            heading -= math.copysign(math.tau, heading - bearing)
        turn = min(_SHARPEST_TURN, 0.001 * abs(offset)) if abs(offset) > 0.3 else 0.0
        turned = heading - math.copysign(turn, offset)
        x -= right_y * TILE_LENGTH
        y += right_x * TILE_LENGTH
        path[tile, 0], path[tile, 1], path[tile, 2] = x, y, (heading + turned) / 2
        heading = turned
        if laps > 4:
            break
    return path[lap_start : lap_end - 1] if lap_start else path[:0]


def _closes(lap: Array) -> bool:
    gap_x, gap_y, _ = lap[0] - lap[-1]
    return math.hypot(gap_x * math.cos(lap[0, 2]), gap_y * math.sin(lap[0, 2])) <= TILE_LENGTH


def _kerbs(headings: Array) -> Array:
    """The side of each tile's kerb: the inside of every long, sharp bend."""
    turns = headings - np.roll(headings, 1)
    sharp = np.sign(turns) * (np.abs(turns) > 0.2 * _SHARPEST_TURN)
    ends_a_run = np.abs(sum(np.roll(sharp, back) for back in range(_KERB_RUN))) == _KERB_RUN
    kerbed = ends_a_run.copy()
    for back in range(1, _KERB_RUN):
        kerbed[:-back] |= ends_a_run[back:]
    # CarRacing-v3 extends a run that crosses the start line by one more run's length.
    for tile in np.flatnonzero(ends_a_run[: _KERB_RUN - 1]):
        kerbed[tile - 2 * (_KERB_RUN - 1) :] = True
    return np.where(kerbed, -np.sign(turns), 0)
