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


def _whole(numbers: Any) -> Value:
    return np.array(numbers, np.int64)


def _is_plain(variable: Any) -> bool:
    """Random keys, complex numbers and bfloat16 are not."""
    return getattr(variable.aval.dtype, "kind", "?") in "biuf"


def _refusal(step: Any) -> InputError:
    name, where = step.primitive.name, source_info_util.summarize(step.source_info)
    if name == "pure_callback":
        return InputError(
            "This agent calls Python through JAX's pure_callback, which no ONNX graph can. Write "
            "its network and its reward with jax.numpy."
        )
    kinds = ", ".join(dict.fromkeys(str(one.aval.dtype) for one in step.invars + step.outvars))
    return InputError(
        f"This agent uses JAX's {name} on {kinds}, which Reverie cannot export. It is at {where}."
    )


class Graph:
    def __init__(self) -> None:
        self.nodes, self.constants = list[Any](), list[Any]()
        self._numbers, self._primitive = itertools.count(), "input"

    def _name(self) -> str:
        """After the primitive, so that a runtime's complaint names it."""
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
            return self.op("Reshape", value, _whole(shape), allowzero=1)
        return value.reshape(shape)

    def _joined(self, *values: Value) -> str:
        return self.op("Concat", *(self.reshape(one, [-1]) for one in values), axis=0)

    def run(self, traced: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        known = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> Value:
            value = variable.val if isinstance(variable, Literal) else known[variable]
            as_it_is = isinstance(value, str) or not _is_plain(variable)
            return value if as_it_is else np.asarray(value, variable.aval.dtype)

        for step in jaxpr.eqns:
            if step.outvars:  # others only print
                results = self._results(step, list(map(read, step.invars)))
                known |= zip(step.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def _results(self, step: Any, values: list[Value]) -> list[Value]:
        self._primitive = name = step.primitive.name
        if name in _CALLS:
            return self.run(step.params.get("call_jaxpr") or step.params["jaxpr"], values)
        if not any(isinstance(value, str) for value in values):
            return _evaluated(step, values)
        if not all(map(_is_plain, step.invars + step.outvars)):
            raise _refusal(step)
        if simpler := rewrites.simpler(step):
            return self._call(simpler, step.invars, values)
        if name in _SHUFFLES:
            return self._shuffled(step, values)
        if name == "while":
            return self._loop(step, values)
        if name == "cond":
            return self._branch(step, step.params["branches"], *values)
        return [self._translated(name, step, *values)]

    def _call(self, function: Any, variables: Any, values: Sequence[Value]) -> list[Value]:
        shapes = (jax.ShapeDtypeStruct(one.aval.shape, one.aval.dtype) for one in variables)
        return self.run(jax.make_jaxpr(function)(*shapes), values)

    def _shuffled(self, step: Any, values: list[Value]) -> list[Value]:
        """A primitive that only moves numbers about is run on their places, which are looked up."""
        shapes = [variable.aval.shape for variable in step.invars]
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        places = [
            np.arange(*ends, dtype=np.int32).reshape(shape)
            for ends, shape in zip(edges, shapes, strict=True)
        ]
        pool = self._joined(*values)
        return [self.op("Gather", pool, _whole(one)) for one in _evaluated(step, places)]

    def _subgraph(self, body: Callable[..., list[Value]], takes: Any, gives: Any) -> Any:
        """`takes` and `gives` have the shapes and dtypes of the body's arguments and results."""
        outer, self.nodes, arguments = self.nodes, [], [self._name() for _ in takes]
        results = [self.op("Identity", one) for one in body(*arguments)]
        nodes, self.nodes = self.nodes, outer
        given, returned = map(described, arguments, takes), map(described, results, gives)
        return helper.make_graph(nodes, self._name(), list(given), list(returned))

    def _loop(self, step: Any, values: list[Value]) -> list[Value]:
        facts, count = step.params, len(step.outvars)
        for_test, for_body = values[: facts["cond_nconsts"]], values[facts["cond_nconsts"] : -count]

        def tested(carry: Sequence[Value]) -> list[Value]:
            return [*self.run(facts["cond_jaxpr"], [*for_test, *carry]), *carry]

        def turn(number: str, going: str, *carry: str) -> list[Value]:
            return tested(self.run(facts["body_jaxpr"], [*for_body, *carry]))

        gives = [np.bool_(), *(one.aval for one in step.outvars)]
        body = self._subgraph(turn, [np.int64(), *gives], gives)
        return self._node("Loop", ["", *tested(values[-count:])], count, body=body)

    def _branch(self, step: Any, branches: Any, index: Value, *values: Value) -> list[Value]:
        """The last of these branches, or one of those before it."""
        *others, last = branches
        if not others:
            return self.run(last, values)
        gives = [one.aval for one in step.outvars]
        return self._node(
            "If",
            [self.op("Equal", index, np.int32(len(others)))],
            len(gives),
            then_branch=self._subgraph(lambda: self.run(last, values), [], gives),
            else_branch=self._subgraph(
                lambda: self._branch(step, others, index, *values), [], gives
            ),
        )

    def _translated(self, name: str, step: Any, first: Value, *rest: Value) -> Value:
        op, facts, result = self.op, step.params, step.outvars[0].aval
        match name:
            case _ if name in _ELEMENTWISE:
                return op(_ELEMENTWISE[name], first, *rest)
            case _ if name in _REDUCTIONS:
                wide = self.cast(first, np.float32 if result.dtype.kind == "f" else np.int64)
                axes = _whole(facts["axes"])
                reduced = op(_REDUCTIONS[name], wide, axes, keepdims=0, noop_with_empty_axes=1)
                return self.cast(reduced, result.dtype)
            case "argmax" | "argmin":
                numbers = self.cast(first, np.int32) if step.invars[0].aval.dtype == bool else first
                place = op(f"Arg{name[3:].title()}", numbers, axis=facts["axes"][0], keepdims=0)
                return self.cast(place, result.dtype)
            case "cumsum":
                return op("CumSum", first, _whole(facts["axis"]), reverse=facts["reverse"])
            case "square" | "integer_pow" | "rsqrt":
                return op("Pow", first, np.float32(-0.5 if name == "rsqrt" else facts.get("y", 2)))
            case "rem":
                return op("Mod", first, *rest, fmod=1)
            case "select_n":
                return op("Where", first, *rest[::-1])
            case "convert_element_type":
                return self.cast(first, result.dtype)
            case "reshape" | "squeeze" if name == "squeeze" or facts["dimensions"] is None:
                return self.reshape(first, result.shape)
            case "transpose":
                return op("Transpose", first, perm=facts["permutation"])
            case "concatenate":
                return op("Concat", first, *rest, axis=facts["dimension"])
            case "broadcast_in_dim":
                shape = np.ones(result.ndim, int)
                shape[list(facts["broadcast_dimensions"])] = step.invars[0].aval.shape
                return op("Expand", self.reshape(first, shape.tolist()), _whole(result.shape))
            case "slice":
                ends = facts["start_indices"], facts["limit_indices"], range(result.ndim)
                return op(
                    "Slice", first, *map(_whole, [*ends, facts["strides"] or [1] * result.ndim])
                )
            case "dot_general":
                return self.reshape(self._product(step, first, *rest), result.shape)
            case "gather" | "dynamic_slice":
                fill = np.array(facts.get("fill_value") or 0, result.dtype)
                return op("Gather", self._joined(first, fill), self._places(step, first, *rest))
            case _ if name in _WRITES and not (name == "scatter" and facts["update_jaxpr"]):
                updates = rest[0 if name == "dynamic_update_slice" else 1]
                pool = self._joined(first, np.zeros(1, result.dtype))
                flat = (
                    self.reshape(one, [-1]) for one in (self._places(step, first, *rest), updates)
                )
                pool = op("ScatterElements", pool, *flat, reduction=_WRITES[name])
                return self.reshape(op("Slice", pool, _whole([0]), _whole([-1])), result.shape)
        raise _refusal(step)

    def _places(self, step: Any, *values: Value) -> Value:
        return self._call(functools.partial(rewrites.places, step), step.invars, values)[0]

    def _product(self, step: Any, *operands: Value) -> Value:
        """As (batch, rows, summed) times (batch, summed, columns)."""
        sides = []
        for side, value in enumerate(operands):
            summed, batch = (list(axes[side]) for axes in step.params["dimension_numbers"])
            shape = step.invars[side].aval.shape
            free = [axis for axis in range(len(shape)) if axis not in summed + batch]
            groups = (batch, summed, free) if side else (batch, free, summed)
            order = list(itertools.chain(*groups))
            turned = (
                self.op("Transpose", value, perm=order)
                if isinstance(value, str)
                else value.transpose(order)
            )
            sides.append(
                self.reshape(turned, [math.prod(shape[at] for at in one) for one in groups])
            )
        return self.op("MatMul", *sides)


def _evaluated(step: Any, values: Sequence[Value]) -> list[Value]:
    results = step.primitive.bind(*values, **step.params)
    return list(results) if step.primitive.multiple_results else [results]
