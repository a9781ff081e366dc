"""The time limit of a home-made game, read from its source, so that no step is spent on it.

Such a game sets a counter in `reset`, adds 1 to it in `step`, and compares it with the limit.
"""

import ast
import contextlib
import functools
import inspect
import math
import textwrap
from typing import Any

_PLAIN = ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.BinOp, ast.operator, ast.Load
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Eq: ast.Eq}


def counted_limit(game: object) -> int:
    """The largest limit that the game compares a step counter with, or 0 if there is none."""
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
                limits.append(_value(right, scope | {"self": game}) + (kind is ast.Gt))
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


def _value(expression: ast.expr, scope: dict[str, Any]) -> int:
    """Evaluate a numeric expression that calls nothing but `len`. Any other gives 0."""
    if all(
        isinstance(node, _PLAIN) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "len")
        for node in ast.walk(expression)
    ):
        with contextlib.suppress(Exception):  # such as a local name, or one that `reset` sets
            return math.ceil(eval(ast.unparse(expression), scope))
    return 0
