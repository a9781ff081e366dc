"""The car and the rules of the race.

CarRacing-v3 has Box2D solve a hull and four jointed wheels to convergence. That solution is
one rigid body pushed by four tyres, with a steering angle that follows its motor exactly, and
so this module integrates that directly. The car faces its own +y; +x is to its right.
"""

import math
from typing import Any

import numpy as np

from reverie.core.arrays import Array
from reverie.simulators.car_racing import kernel
from reverie.simulators.car_racing.track import FIELD, HALF_WIDTH, TILE_LENGTH
from reverie.simulators.compiling import cached

Record = Any  # one element of a structured array
Quad = tuple[float, float, float, float]

DT = 1 / 50
WHEEL_X = (-1.1, 1.1, -1.1, 1.1)  # front left, front right, rear left, rear right
WHEEL_Y = (1.6, 1.6, -1.64, -1.64)
WHEEL_RADIUS = 0.54
WHEEL_HALF_WIDTH = 0.28

# Mass properties as Box2D derives them from the car's polygons, about the hull's origin.
_HULL_MASS, _HULL_CENTRE, _HULL_INERTIA = 7.06, -0.0825309, 18.260365
_WHEEL_MASS, _WHEEL_YAW_INERTIA = 0.06048, 0.0074592
_WHEELS_INERTIA = _WHEEL_MASS * sum(x * x + y * y for x, y in zip(WHEEL_X, WHEEL_Y, strict=True))
_MASS = _HULL_MASS + 4 * _WHEEL_MASS
_CENTRE = (_HULL_MASS * _HULL_CENTRE + _WHEEL_MASS * sum(WHEEL_Y)) / _MASS
_INERTIA = _HULL_INERTIA + _WHEELS_INERTIA + 4 * _WHEEL_YAW_INERTIA - _MASS * _CENTRE**2

_ENGINE_POWER = 40_000.0
_WHEEL_SPIN_INERTIA = 1.6
_TYRE_STIFFNESS = 82.0
_ROAD_GRIP, _GRASS_GRIP = 400.0, 240.0
_STEERING_RATE, _STEERING_LOCK = 3.0, 0.4
# Box2D's own tolerances: it caps speed, lets a joint rest past its limit, and pads polygons.
_TOP_SPEED = 100.0
_JOINT_SLOP = math.radians(2)
_SKIN = 0.02
_REACH = 11.5  # no wheel touches a tile whose cross-section is centred further away than this

CAR = np.dtype(
    [
        ("x", "f8"),  # of the hull's origin
        ("y", "f8"),
        ("angle", "f8"),
        ("vx", "f8"),  # of the centre of mass
        ("vy", "f8"),
        ("yaw_rate", "f8"),
        ("steering", "f8"),
        ("throttle", "f8"),
        ("wheel_spin", "f8", 4),
        ("wheel_vx", "f8", 4),
        ("wheel_vy", "f8", 4),
        ("score", "f8"),
        ("paid", "f8"),  # the part of the score already handed out as rewards
        ("steps", "i8"),
        ("tiles", "i8"),
        ("visited", "i8"),
        ("on_road", "u1", 4),
        ("lap_finished", "?"),
        ("left_field", "?"),
    ],
    align=True,
)


@cached
def line_up(cars: Array, tracks: Array, slot: int, tiles: int, lap_share: float) -> None:
    """Put a zeroed car on the first tile of its track."""
    car, start = cars[slot], tracks[slot, 0]
    car.tiles, car.x, car.y = tiles, start.x, start.y
    # CarRacing-v3 sets the wheels down unrotated, and they drag the hull a little their way.
    # The two constants are fitted to where Box2D's solver leaves it.
    car.steering = math.sin(start.heading) * (0.0493 - 0.001 * math.cos(start.heading))
    car.angle = start.heading - car.steering
    _touch_tiles(car, tracks[slot], lap_share)


@cached
def drive(
    cars: Array,
    tracks: Array,
    slots: Array,
    controls: Array,
    repeat: int,
    step_limit: int,
    lap_share: float,
) -> tuple[Array, Array, Array, Array]:
    """Hold each slot's (steer, gas, brake) for `repeat` steps, or until its episode ends.

    Returns the summed rewards, the terminations, the truncations and the steps taken.
    """
    rewards = np.zeros(len(slots))
    terminated = np.zeros(len(slots), np.bool_)
    truncated = np.zeros(len(slots), np.bool_)
    steps = np.zeros(len(slots), np.int64)
    for row, slot in enumerate(slots):
        car, track = cars[slot], tracks[slot]
        steer, gas, brake = controls[row, 0], controls[row, 1], controls[row, 2]
        for _ in range(repeat):
            # Box2D finds contacts before it moves bodies, so grip lags position by a step.
            force_x, force_y, torque = _tyre_forces(car, gas, brake)
            _touch_tiles(car, track, lap_share)
            _move(car, force_x, force_y, torque)
            _steer(car, -steer)

            car.steps += 1
            car.score -= 0.1
            car.left_field = max(abs(car.x), abs(car.y)) > FIELD
            rewards[row] += -100.0 if car.left_field else car.score - car.paid
            car.paid = car.score
            steps[row] += 1
            terminated[row] = car.lap_finished or car.left_field
            truncated[row] = car.steps >= step_limit
            if terminated[row] or truncated[row]:
                break
    return rewards, terminated, truncated, steps


@kernel
def _tyre_forces(car: Record, gas: float, brake: float) -> tuple[float, float, float]:
    """Spin the wheels up or down, and return the force and torque that their slip produces."""
    car.throttle = min(max(gas, 0.0), 1.0, car.throttle + 0.1)
    cos, sin = math.cos(car.angle), math.sin(car.angle)
    front = math.cos(car.angle + car.steering), math.sin(car.angle + car.steering)
    force_x = force_y = torque = 0.0
    for wheel in range(4):
        spin = car.wheel_spin[wheel]
        if wheel >= 2:
            spin += DT * _ENGINE_POWER * car.throttle / _WHEEL_SPIN_INERTIA / (abs(spin) + 5.0)
        if brake >= 0.9:
            spin = 0.0
        elif brake > 0:
            spin -= math.copysign(min(15.0 * brake, abs(spin)), spin)

        axle_x, axle_y = front if wheel < 2 else (cos, sin)
        vx, vy = car.wheel_vx[wheel], car.wheel_vy[wheel]
        along = _TYRE_STIFFNESS * (spin * WHEEL_RADIUS - (axle_x * vy - axle_y * vx))
        across = -_TYRE_STIFFNESS * (axle_x * vx + axle_y * vy)
        grip = _ROAD_GRIP if car.on_road[wheel] else _GRASS_GRIP
        held = grip / max(math.sqrt(along * along + across * across), grip)
        along, across = along * held, across * held
        car.wheel_spin[wheel] = spin - DT * along * WHEEL_RADIUS / _WHEEL_SPIN_INERTIA

        push_x, push_y = across * axle_x - along * axle_y, across * axle_y + along * axle_x
        arm_x, arm_y = _arm(wheel, cos, sin)
        force_x += push_x
        force_y += push_y
        torque += arm_x * push_y - arm_y * push_x
    return force_x, force_y, torque


@kernel
def _arm(wheel: int, cos: float, sin: float) -> tuple[float, float]:
    """The lever from the centre of mass to a wheel, in the world's axes."""
    x, y = WHEEL_X[wheel], WHEEL_Y[wheel] - _CENTRE
    return cos * x - sin * y, sin * x + cos * y


@kernel
def _capped(vx: float, vy: float) -> tuple[float, float]:
    kept = _TOP_SPEED / max(math.sqrt(vx * vx + vy * vy), _TOP_SPEED)
    return vx * kept, vy * kept


@kernel
def _move(car: Record, force_x: float, force_y: float, torque: float) -> None:
    """One step of semi-implicit Euler about the centre of mass."""
    vx, vy = car.vx + DT * force_x / _MASS, car.vy + DT * force_y / _MASS
    car.vx, car.vy = _capped(vx, vy)
    car.yaw_rate += DT * torque / _INERTIA
    cos, sin = math.cos(car.angle), math.sin(car.angle)
    for wheel in range(4):
        arm_x, arm_y = _arm(wheel, cos, sin)
        car.wheel_vx[wheel], car.wheel_vy[wheel] = _capped(
            vx - car.yaw_rate * arm_y, vy + car.yaw_rate * arm_x
        )
    car.angle += DT * car.yaw_rate
    car.x += DT * car.vx + _CENTRE * (math.sin(car.angle) - sin)
    car.y += DT * car.vy - _CENTRE * (math.cos(car.angle) - cos)


@kernel
def _steer(car: Record, wanted: float) -> None:
    """The lock only acts once it has been passed, so the wheels overshoot it for a step."""
    change = min(max(wanted - car.steering, -DT * _STEERING_RATE), DT * _STEERING_RATE)
    if abs(car.steering) < _STEERING_LOCK:
        car.steering += change
        return
    if change * car.steering < 0:
        car.steering += change
    rest = _STEERING_LOCK + _JOINT_SLOP
    car.steering = min(max(car.steering, -rest), rest)


@kernel
def _touch_tiles(car: Record, track: Array, lap_share: float) -> None:
    """Note which wheels are on the road, and score the tiles touched for the first time."""
    cos, sin = math.cos(car.angle), math.sin(car.angle)
    front = math.cos(car.steering), math.sin(car.steering)
    for wheel in range(4):
        car.on_road[wheel] = False
    index = -1
    while index + 1 < car.tiles:
        index += 1
        tile = track[index]
        spare = math.sqrt((tile.x - car.x) ** 2 + (tile.y - car.y) ** 2) - _REACH
        if spare > 0 and index > 0:  # tile 0 closes the loop, and may have any length
            index += int(spare / TILE_LENGTH)
            continue
        ax, ay, bx, by = _cross_section(tile, car, cos, sin)
        dx, dy, cx, cy = _cross_section(track[(index or car.tiles) - 1], car, cos, sin)
        for wheel in range(4):
            x, y = WHEEL_X[wheel], WHEEL_Y[wheel]
            axle = front if wheel < 2 else (1.0, 0.0)
            if _overlaps((ax - x, bx - x, cx - x, dx - x), (ay - y, by - y, cy - y, dy - y), axle):
                car.on_road[wheel] = True
                if not tile.visited:
                    tile.visited = True
                    car.visited += 1
                    car.score += 1000.0 / car.tiles
                    closed = index == 0 and car.visited / car.tiles > lap_share
                    car.lap_finished |= closed or car.visited == car.tiles


@kernel
def _cross_section(tile: Record, car: Record, cos: float, sin: float) -> Quad:
    """The left and right edges of the road at a tile, in the car's axes."""
    east, north = tile.x - car.x, tile.y - car.y
    x, y = cos * east + sin * north, cos * north - sin * east
    half_x = HALF_WIDTH * (cos * tile.across_x + sin * tile.across_y)
    half_y = HALF_WIDTH * (cos * tile.across_y - sin * tile.across_x)
    return x - half_x, y - half_y, x + half_x, y + half_y


@kernel
def _overlaps(xs: Quad, ys: Quad, axle: tuple[float, float]) -> bool:
    """Whether a convex quad touches a wheel at the origin, by the separating axis theorem."""
    if _separates(-axle[1], axle[0], xs, ys, axle) or _separates(axle[0], axle[1], xs, ys, axle):
        return False
    for side in range(4):
        normal_x, normal_y = ys[side] - ys[(side + 1) % 4], xs[(side + 1) % 4] - xs[side]
        if _separates(normal_x, normal_y, xs, ys, axle):
            return False
    return True


@kernel
def _separates(x: float, y: float, xs: Quad, ys: Quad, axle: tuple[float, float]) -> bool:
    a, b = x * xs[0] + y * ys[0], x * xs[1] + y * ys[1]
    c, d = x * xs[2] + y * ys[2], x * xs[3] + y * ys[3]
    reach = WHEEL_HALF_WIDTH * abs(x * axle[0] + y * axle[1])
    reach += WHEEL_RADIUS * abs(y * axle[0] - x * axle[1])
    gap = max(min(a, b, c, d), -max(a, b, c, d)) - reach
    return gap > 0 and gap * gap > _SKIN**2 * (x * x + y * y)
