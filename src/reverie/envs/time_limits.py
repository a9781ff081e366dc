"""An environment's own limit on the length of its episodes."""

import ast
import contextlib
import functools
import inspect
import math
import textwrap
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from reverie.core.arrays import Env

DEFAULT_STEP_LIMIT = 2000
_LONGEST = 10**7  # a larger number stands for no limit
_MOST_JOURNEYS = 8  # in a mission of BabyAI's: two pairs of errands, each to fetch and to bring
_PACKAGES = "ale_py.", "vizdoom.", "minigrid.", "shimmy.", "highway_env."
_PLAIN = ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.BinOp, ast.operator, ast.Load
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Eq: ast.Eq}


def wrappers_of(env: Env) -> Iterator[Env]:
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def own_step_limit(env: Env) -> int | None:
    """The outermost `TimeLimit`'s limit, which `env.spec` may miss, or else the game's own."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            return wrapper._max_episode_steps
    return (
        _package_limit(env.unwrapped) or home_made_limit(*wrappers_of(env), env.unwrapped) or None
    )


def cycles_of(game: object) -> int:
    """PettingZoo's `max_cycles`, which some games keep in an inner `env`. 0 if there is none."""
    for holder in game, getattr(game, "env", None):
        if isinstance(cycles := getattr(holder, "max_cycles", None), int | float):
            return math.ceil(cycles) if 0 < cycles < math.inf else 0
    return 0


def home_made_limit(*layers: object) -> int:
    """The limit in a game's source. It is only inferred, so it never shortens episodes."""
    limits = map(counted_limit, layers)
    return max((limit for limit in limits if DEFAULT_STEP_LIMIT < limit <= _LONGEST), default=0)


def _package_limit(game: Any) -> int | None:
    modules = (kind.__module__ for kind in type(game).__mro__)
    match next((name.partition(".")[0] for name in modules if name.startswith(_PACKAGES)), ""):
        case "ale_py":
            limit = game.ale.getInt("max_num_frames_per_episode") / np.min(game._frameskip)
        case "vizdoom":
            limit = game.game.get_episode_timeout() / game.frame_skip
        case "minigrid" if not getattr(game, "fixed_max_steps", True):  # it follows the mission
            limit = _MOST_JOURNEYS * game.room_size**2 * game.num_rows * game.num_cols
        case "minigrid":
            limit = game.max_steps
        case "highway_env":
            limit = game.config.get("duration", 0) * game.config["policy_frequency"]
        case "shimmy":  # DeepMind Control's
            limit = getattr(getattr(game, "_env", None), "_step_limit", 0)
        case _:
            limit = cycles_of(game)
    return math.ceil(limit) if isinstance(limit, int | float) and 0 < limit < math.inf else None


def raise_limit(env: Env, steps: int) -> None:
    """Let every `TimeLimit` wrapper allow at least this many steps."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            wrapper._max_episode_steps = max(wrapper._max_episode_steps, steps)


def counted_limit(game: object) -> int:
    """The largest limit that the game compares a step counter with, or 0 if there is none.

    A home-made game sets such a counter in `reset`, adds 1 to it in `step`, and compares it with
    the limit. This is read from its source, so that no step is spent on finding it.
    """
    methods = [method for kind in type(game).__mro__ for method in _methods(kind)]
    nodes = [(node, scope) for tree, scope in methods for node in ast.walk(tree)]
    assigned = {
        ast.unparse(target)
        for tree, _ in methods
        if "reset" in tree.name
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        for target in ast.walk(node)
        if isinstance(target, ast.Attribute) and isinstance(target.ctx, ast.Store)
    }
    statements = {
        ast.unparse(node)
        for tree, _ in methods
        if "step" in tree.name
        for node in ast.walk(tree)
        if isinstance(node, ast.AugAssign | ast.Assign)
    }
    counters = {name for name in assigned if statements & {f"{name} += 1", f"{name} = {name} + 1"}}
    limits = [0]
    for node, scope in nodes:
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            left, right, kind = node.left, node.comparators[0], type(node.ops[0])
            if ast.unparse(right) in counters:
                left, right, kind = right, left, _MIRRORED.get(kind, ast.In)
            if ast.unparse(left) in counters and kind in _MIRRORED.values():
                limits.append(_evaluate(right, scope | {"self": game}) + (kind is ast.Gt))
    return max(limits)


@functools.cache
def _methods(kind: type) -> list[tuple[ast.FunctionDef, dict[str, Any]]]:
    """The class's methods whose source is at hand, each with its module's globals."""
    found = []
    for method in filter(inspect.isfunction, vars(kind).values()):
        with contextlib.suppress(OSError, SyntaxError, TypeError):
            for tree in ast.parse(textwrap.dedent(inspect.getsource(method))).body:
                if isinstance(tree, ast.FunctionDef):
                    found.append((tree, inspect.unwrap(method).__globals__))
    return found


def _evaluate(expression: ast.expr, scope: dict[str, Any]) -> int:
    """Evaluate a numeric expression that calls nothing but `len`. Any other gives 0."""
    if all(
        isinstance(node, _PLAIN) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "len")
        for node in ast.walk(expression)
    ):
        with contextlib.suppress(Exception):  # such as a local name, or one that `reset` sets
            return math.ceil(eval(ast.unparse(expression), scope))
    return 0
