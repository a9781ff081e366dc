"""JAX's primitives as ONNX's operators. One that is not listed is refused by name.

jax2onnx knows more of them. But under `vmap`, as a user's network runs, its 0.20 fails on
`fori_loop` and on looking up a row, and elsewhere it does not clamp a `dynamic_slice`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from reverie.core.errors import InputError
from reverie.export import rewrites

_SAME_NAME = """add sub mul div neg max min abs sign floor ceil round sqrt exp log erf and or xor
    not sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh pow"""
_ELEMENTWISE = {
    **{name: name.title() for name in _SAME_NAME.split()},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"logistic": "Sigmoid", "add_any": "Add", "stop_gradient": "Identity", "copy": "Identity"},
}
_REDUCTIONS = {
    **{f"reduce_{name}": f"Reduce{name.title()}" for name in ("sum", "prod", "max", "min")},
    **{"reduce_or": "ReduceMax", "reduce_and": "ReduceMin"},
}
_CALLS = {"jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call"}
_SHUFFLES = {"pad", "split", "stack", "unstack", "rev", "tile"}
_WRITES = {"dynamic_update_slice": "none", "scatter": "none", "scatter-add": "add"}

Value = Any  # the name of a tensor in the graph, or an array that is known already


def described(name: str, like: Any) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(like.dtype)
    return helper.make_tensor_value_info(name, kind, like.shape)


def _int64(numbers: Any) -> Value:
    return np.array(numbers, np.int64)


def _is_plain(variable: Any) -> bool:
    """Whether its dtype is an ordinary one, unlike random keys, complex numbers and bfloat16."""
    return getattr(variable.aval.dtype, "kind", "?") in "biuf"


def _refusal(eqn: Any) -> InputError:
    name, where = eqn.primitive.name, source_info_util.summarize(eqn.source_info)
    if name == "pure_callback":
        return InputError(
            "This agent calls Python through JAX's pure_callback, which no ONNX graph can. Write "
            "its network and its reward with jax.numpy."
        )
    kinds = ", ".join(dict.fromkeys(str(var.aval.dtype) for var in eqn.invars + eqn.outvars))
    return InputError(
        f"This agent uses JAX's {name} on {kinds}, which Reverie cannot export. It is at {where}."
    )


class Graph:
    def __init__(self) -> None:
        self.nodes, self.constants = list[Any](), list[Any]()
        self._numbers, self._primitive = itertools.count(), "input"

    def _name(self) -> str:
        """A new tensor's name, after the primitive so that a runtime's complaint names that."""
        return f"{self._primitive}_{next(self._numbers)}"

    def _node(self, kind: str, values: Sequence[Value], count: int, **attributes: Any) -> list[str]:
        names = [value if isinstance(value, str) else self._constant(value) for value in values]
        results = [self._name() for _ in range(count)]
        self.nodes.append(helper.make_node(kind, names, results, results[0], **attributes))
        return results

    def op(self, kind: str, *values: Value, **attributes: Any) -> str:
        return self._node(kind, values, 1, **attributes)[0]

    def _constant(self, value: Value) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), self._name()))
        return self.constants[-1].name

    def cast(self, value: Value, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if isinstance(value, str):
            return self.op("Reshape", value, _int64(shape), allowzero=1)
        return value.reshape(shape)

    def _joined(self, *values: Value) -> str:
        return self.op("Concat", *(self.reshape(value, [-1]) for value in values), axis=0)

    def run(self, traced: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> Value:
            value = variable.val if isinstance(variable, Literal) else known[variable]
            as_it_is = isinstance(value, str) or not _is_plain(variable)
            return value if as_it_is else np.asarray(value, variable.aval.dtype)

        for eqn in jaxpr.eqns:
            if eqn.outvars:  # others only print
                results = self._results(eqn, list(map(read, eqn.invars)))
                known |= zip(eqn.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def _results(self, eqn: Any, values: list[Value]) -> list[Value]:
        self._primitive = name = eqn.primitive.name
        if name in _CALLS:
            return self.run(eqn.params.get("call_jaxpr") or eqn.params["jaxpr"], values)
        if not any(isinstance(value, str) for value in values):
            return _evaluated(eqn, values)
        if not all(map(_is_plain, eqn.invars + eqn.outvars)):
            raise _refusal(eqn)
        if simpler := rewrites.simpler(eqn):
            return self._call(simpler, eqn.invars, values)
        if name in _SHUFFLES:
            return self._shuffled(eqn, values)
        if name == "while":
            return self._loop(eqn, values)
        if name == "cond":
            return self._branch(eqn, eqn.params["branches"], *values)
        return [self._translated(name, eqn, *values)]

    def _call(self, function: Any, variables: Any, values: Sequence[Value]) -> list[Value]:
        shapes = (jax.ShapeDtypeStruct(var.aval.shape, var.aval.dtype) for var in variables)
        return self.run(jax.make_jaxpr(function)(*shapes), values)

    def _shuffled(self, eqn: Any, values: list[Value]) -> list[Value]:
        """A primitive that only moves numbers about is run on their places, which are looked up."""
        shapes = [variable.aval.shape for variable in eqn.invars]
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        places = [
            np.arange(*ends, dtype=np.int32).reshape(shape)
            for ends, shape in zip(edges, shapes, strict=True)
        ]
        pool = self._joined(*values)
        return [self.op("Gather", pool, _int64(indices)) for indices in _evaluated(eqn, places)]

    def _subgraph(self, body: Callable[..., list[Value]], takes: Any, gives: Any) -> Any:
        """`takes` and `gives` have the shapes and dtypes of the body's arguments and results."""
        outer, self.nodes, arguments = self.nodes, [], [self._name() for _ in takes]
        results = [self.op("Identity", value) for value in body(*arguments)]
        nodes, self.nodes = self.nodes, outer
        given, returned = map(described, arguments, takes), map(described, results, gives)
        return helper.make_graph(nodes, self._name(), list(given), list(returned))

    def _loop(self, eqn: Any, values: list[Value]) -> list[Value]:
        params, count, split = eqn.params, len(eqn.outvars), eqn.params["cond_nconsts"]
        for_test, for_body = values[:split], values[split:-count]

        def tested(carry: Sequence[Value]) -> list[Value]:
            return [*self.run(params["cond_jaxpr"], [*for_test, *carry]), *carry]

        def turn(number: str, going: str, *carry: str) -> list[Value]:
            return tested(self.run(params["body_jaxpr"], [*for_body, *carry]))

        gives = [np.bool_(), *(var.aval for var in eqn.outvars)]
        body = self._subgraph(turn, [np.int64(), *gives], gives)
        return self._node("Loop", ["", *tested(values[-count:])], count, body=body)

    def _branch(self, eqn: Any, branches: Any, index: Value, *values: Value) -> list[Value]:
        """Choose between the last of these branches and those before it."""
        *others, last = branches
        if not others:
            return self.run(last, values)
        gives = [var.aval for var in eqn.outvars]
        is_last = self.op("Equal", index, np.int32(len(others)))
        taken = self._subgraph(lambda: self.run(last, values), [], gives)
        passed = self._subgraph(lambda: self._branch(eqn, others, index, *values), [], gives)
        return self._node("If", [is_last], len(gives), then_branch=taken, else_branch=passed)

    def _translated(self, name: str, eqn: Any, first: Value, *rest: Value) -> Value:
        op, params, result = self.op, eqn.params, eqn.outvars[0].aval
        match name:
            case _ if name in _ELEMENTWISE:
                return op(_ELEMENTWISE[name], first, *rest)
            case _ if name in _REDUCTIONS:
                wide = self.cast(first, np.float32 if result.dtype.kind == "f" else np.int64)
                axes = _int64(params["axes"])
                reduced = op(_REDUCTIONS[name], wide, axes, keepdims=0, noop_with_empty_axes=1)
                return self.cast(reduced, result.dtype)
            case "argmax" | "argmin":
                numbers = self.cast(first, np.int32) if eqn.invars[0].aval.dtype == bool else first
                place = op(f"Arg{name[3:].title()}", numbers, axis=params["axes"][0], keepdims=0)
                return self.cast(place, result.dtype)
            case "cumsum":
                return op("CumSum", first, _int64(params["axis"]), reverse=params["reverse"])
            case "square" | "integer_pow" | "rsqrt":
                return op("Pow", first, np.float32(-0.5 if name == "rsqrt" else params.get("y", 2)))
            case "rem":
                return op("Mod", first, *rest, fmod=1)
            case "select_n":
                return op("Where", first, *rest[::-1])
            case "convert_element_type":
                return self.cast(first, result.dtype)
            case "reshape" | "squeeze" if name == "squeeze" or params["dimensions"] is None:
                return self.reshape(first, result.shape)
            case "transpose":
                return op("Transpose", first, perm=params["permutation"])
            case "concatenate":
                return op("Concat", first, *rest, axis=params["dimension"])
            case "broadcast_in_dim":
                shape = np.ones(result.ndim, int)
                shape[list(params["broadcast_dimensions"])] = eqn.invars[0].aval.shape
                return op("Expand", self.reshape(first, shape.tolist()), _int64(result.shape))
            case "slice":
                ends = params["start_indices"], params["limit_indices"], range(result.ndim)
                strides = params["strides"] or [1] * result.ndim
                return op("Slice", first, *map(_int64, [*ends, strides]))
            case "dot_general":
                return self.reshape(self._product(eqn, first, *rest), result.shape)
            case "gather" | "dynamic_slice":
                fill = np.array(params.get("fill_value") or 0, result.dtype)
                return op("Gather", self._joined(first, fill), self._places(eqn, first, *rest))
            case _ if name in _WRITES and not (name == "scatter" and params["update_jaxpr"]):
                updates = rest[0 if name == "dynamic_update_slice" else 1]
                pool = self._joined(first, np.zeros(1, result.dtype))
                places = self._places(eqn, first, *rest)
                flat = self.reshape(places, [-1]), self.reshape(updates, [-1])
                pool = op("ScatterElements", pool, *flat, reduction=_WRITES[name])
                return self.reshape(op("Slice", pool, _int64([0]), _int64([-1])), result.shape)
        raise _refusal(eqn)

    def _places(self, eqn: Any, *values: Value) -> Value:
        return self._call(functools.partial(rewrites.places, eqn), eqn.invars, values)[0]

    def _product(self, eqn: Any, *operands: Value) -> Value:
        """`dot_general` as (batch, rows, summed) times (batch, summed, columns)."""
        sides = []
        for side, value in enumerate(operands):
            summed, batch = (list(axes[side]) for axes in eqn.params["dimension_numbers"])
            shape = eqn.invars[side].aval.shape
            free = [axis for axis in range(len(shape)) if axis not in summed + batch]
            groups = (batch, summed, free) if side else (batch, free, summed)
            order = list(itertools.chain(*groups))
            if isinstance(value, str):
                turned = self.op("Transpose", value, perm=order)
            else:
                turned = value.transpose(order)
            sizes = [math.prod(shape[axis] for axis in group) for group in groups]
            sides.append(self.reshape(turned, sizes))
        return self.op("MatMul", *sides)


def _evaluated(eqn: Any, values: Sequence[Value]) -> list[Value]:
    results = eqn.primitive.bind(*values, **eqn.params)
    return list(results) if eqn.primitive.multiple_results else [results]
