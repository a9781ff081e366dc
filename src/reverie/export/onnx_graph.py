"""A JAX function as an ONNX model with named inputs and outputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from onnx import helper

from reverie.arrays import AnySpace
from reverie.envs.parts import KeyPath
from reverie.export.translation import Graph, described

_OPSET, _IR_VERSION = 18, 8


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def traced(self) -> np.dtype[Any]:
        """Inside the graph, all but bytes are single floats."""
        return np.dtype(np.uint8 if self.dtype == np.uint8 else np.float32)


def port(name: str, path: KeyPath, space: AnySpace) -> Port:
    """For one part of a space."""
    return Port(".".join([name, *map(str, path)]), space.shape or (), np.dtype(space.dtype))


def convert(function: Callable[..., Any], inputs: Sequence[Port], outputs: Sequence[Port]) -> Any:
    graph = Graph()
    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(p.shape, p.traced) for p in inputs))
    results = graph.run(traced, [graph.cast(port.name, port.traced) for port in inputs])
    for result, port in zip(results, outputs, strict=True):
        graph.cast(result, port.dtype)
        graph.nodes[-1].output[0] = port.name
    nodes, needed = [], {port.name for port in outputs}
    for node in reversed(graph.nodes):
        if needed.intersection(node.output):
            nodes.append(node)
            needed |= _read_by(node)
    constants = [one for one in graph.constants if one.name in needed]
    given, returned = ([described(p.name, p) for p in ports] for ports in (inputs, outputs))
    return helper.make_model(
        helper.make_graph(nodes[::-1], "reverie", given, returned, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )


def _read_by(node: Any) -> set[str]:
    """The body of a loop or a branch reads from the graph around it too."""
    inner = (one for attribute in node.attribute for one in attribute.g.node)
    return set(node.input).union(*map(_read_by, inner))
