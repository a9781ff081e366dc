"""A JAX function as an ONNX graph, for the few primitives that policies, models and codecs use.

jax2onnx would do this too, but it imports Flax, which relies on JAX's private names and so breaks
with each new JAX.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal
from onnx import helper, numpy_helper

from reverie.arrays import AnySpace
from reverie.envs.parts import KeyPath
from reverie.errors import InputError

_OPSET, _IR_VERSION = 18, 8
_ELEMENTWISE = {
    **{name: name.title() for name in ("add", "sub", "mul", "div", "neg", "max", "min", "abs")},
    **{
        name: name.title() for name in ("tanh", "exp", "log", "sin", "cos", "sqrt", "sign", "round")
    },
    **{name: name.title() for name in ("and", "or", "not", "floor")},
    **{"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"logistic": "Sigmoid", "stop_gradient": "Identity", "copy": "Identity"},
}
_REDUCTIONS = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax", "reduce_or": "ReduceMax"}
_SHUFFLES = {"gather", "pad", "split", "stack", "unstack", "dynamic_slice", "rev"}

Value = Any  # the name of a tensor in the graph, or an array that is known already


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def traced(self) -> np.dtype[Any]:
        """Inside the graph, all but bytes are single floats."""
        return np.dtype(np.uint8 if self.dtype == np.uint8 else np.float32)

    def described(self) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, self.shape)


def port(name: str, path: KeyPath, space: AnySpace) -> Port:
    """For one part of a space."""
    return Port(".".join([name, *map(str, path)]), space.shape or (), np.dtype(space.dtype))


def convert(function: Callable[..., Any], inputs: Sequence[Port], outputs: Sequence[Port]) -> Any:
    graph = _Graph()
    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(p.shape, p.traced) for p in inputs))
    results = graph.run(traced, [graph.cast(port.name, port.traced) for port in inputs])
    for result, port in zip(results, outputs, strict=True):
        graph.cast(result, port.dtype)
        graph.nodes[-1].output[0] = port.name
    nodes, needed = [], {port.name for port in outputs}
    for node in reversed(graph.nodes):
        if node.output[0] in needed:
            nodes.append(node)
            needed |= set(node.input)
    constants = [one for one in graph.constants if one.name in needed]
    given, returned = ([port.described() for port in ports] for ports in (inputs, outputs))
    return helper.make_model(
        helper.make_graph(nodes[::-1], "reverie", given, returned, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )


def _whole(numbers: Any) -> Value:
    return np.array(numbers, np.int64)


class _Graph:
    def __init__(self) -> None:
        self.nodes, self.constants = list[Any](), list[Any]()
        self._names = (f"t{number}" for number in itertools.count())

    def op(self, kind: str, *values: Value, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in values]
        self.nodes.append(helper.make_node(kind, names, [name := next(self._names)], **attributes))
        return name

    def _constant(self, value: Value) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self.constants[-1].name

    def cast(self, value: Value, dtype: Any) -> str:
        return self.op("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if isinstance(value, str):
            return self.op("Reshape", value, _whole(shape), allowzero=1)
        return value.reshape(shape)

    def run(self, traced: Any, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = traced.jaxpr
        known = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True)
        )

        def read(variable: Any) -> Value:
            value = variable.val if isinstance(variable, Literal) else known[variable]
            return value if isinstance(value, str) else np.asarray(value, variable.aval.dtype)

        for step in jaxpr.eqns:
            values, name = list(map(read, step.invars)), step.primitive.name
            if inner := step.params.get("jaxpr", step.params.get("call_jaxpr")):
                results = self.run(inner, values)
            elif not any(isinstance(value, str) for value in values):
                results = _evaluated(step, values)
            elif name in _SHUFFLES:
                results = self._shuffled(step, values)
            else:
                results = [self._translated(name, step, *values)]
            known |= zip(step.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def _shuffled(self, step: Any, values: list[Value]) -> list[Value]:
        """A primitive that only moves numbers about is run on their places, which are looked up."""
        moved = 1 if step.primitive.name in ("gather", "dynamic_slice") else len(values)
        shapes = [variable.aval.shape for variable in step.invars[:moved]]
        edges = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        places = [
            np.arange(*ends, dtype=np.float32).reshape(shape)
            for ends, shape in zip(edges, shapes, strict=True)
        ]
        pool = self.op("Concat", *(self.reshape(one, [-1]) for one in values[:moved]), axis=0)
        found = _evaluated(step, places + values[moved:])
        return [self.op("Gather", pool, _whole(one)) for one in found]

    def _translated(self, name: str, step: Any, first: Value, *rest: Value) -> Value:
        op, facts, result = self.op, step.params, step.outvars[0].aval
        match name:
            case _ if name in _ELEMENTWISE:
                return op(_ELEMENTWISE[name], first, *rest)
            case _ if name in _REDUCTIONS:
                axes, floats = _whole(facts["axes"]), self.cast(first, np.float32)
                return self.cast(op(_REDUCTIONS[name], floats, axes, keepdims=0), result.dtype)
            case "argmax":
                return self.cast(
                    op("ArgMax", first, axis=facts["axes"][0], keepdims=0), result.dtype
                )
            case "ne":
                return op("Not", op("Equal", first, *rest))
            case "square" | "integer_pow" | "rsqrt":
                return op("Pow", first, np.float32(-0.5 if name == "rsqrt" else facts.get("y", 2)))
            case "log1p":
                return op("Log", op("Add", first, np.float32(1)))
            case "expm1":
                return op("Sub", op("Exp", first), np.float32(1))
            case "rem":
                return op("Mod", first, *rest, fmod=1)
            case "atan2":
                return self._angle(first, *rest)
            case "select_n":
                return op("Where", first, *rest[::-1])
            case "convert_element_type":
                return self.cast(first, result.dtype)
            case "reshape" | "squeeze":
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
        raise InputError(f"This agent uses JAX's {name}, which Reverie cannot export.")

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

    def _angle(self, y: Value, x: Value) -> Value:
        op, zero, half_turn = self.op, np.float32(0), np.float32(math.pi)
        slope = op("Div", y, op("Where", op("Equal", x, zero), np.float32(1e-30), x))
        beyond = op("Where", op("Less", y, zero), -half_turn, half_turn)
        return op("Add", op("Atan", slope), op("Where", op("Less", x, zero), beyond, zero))


def _evaluated(step: Any, values: Sequence[Value]) -> list[Value]:
    results = step.primitive.bind(*values, **step.params)
    return list(map(np.asarray, results if step.primitive.multiple_results else [results]))
