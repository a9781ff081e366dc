"""A JAX function as an ONNX model with named inputs and outputs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from onnx import helper

from reverie.core.arrays import AnySpace
from reverie.export.translation import Graph, Value, described
from reverie.spaces.observations import ObservationCodec
from reverie.spaces.parts import KeyPath

_OPSET, _IR_VERSION = 18, 8


class Port(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: tuple[float, ...] = ()  # which the graph's single floats leave out

    @property
    def traced(self) -> np.dtype[Any]:
        """The dtype inside the graph, where all but bytes are float32."""
        return np.dtype(np.uint8 if self.dtype == np.uint8 else np.float32)


def port(name: str, path: KeyPath, space: AnySpace) -> Port:
    """The port for one part of a space."""
    return Port(".".join([name, *map(str, path)]), space.shape or (), np.dtype(space.dtype))


def observed(name: str, path: KeyPath, space: AnySpace, codec: ObservationCodec) -> Port:
    """The port for one part of an observation, with any offset of its numbers."""
    offset = codec.places[path][2].offset if path in codec.places else ()
    return port(name, path, space)._replace(offset=offset)


def convert(function: Callable[..., Any], inputs: Sequence[Port], outputs: Sequence[Port]) -> Any:
    graph = Graph()
    traced = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(p.shape, p.traced) for p in inputs))

    def shifted(kind: str, value: Value, port: Port) -> Value:
        if not port.offset:
            return value
        return graph.op(kind, graph.cast(value, np.float64), np.reshape(port.offset, port.shape))

    arguments = [graph.cast(shifted("Sub", port.name, port), port.traced) for port in inputs]
    for result, port in zip(graph.run(traced, arguments), outputs, strict=True):
        graph.cast(shifted("Add", result, port), port.dtype)
        graph.nodes[-1].output[0] = port.name
    nodes, needed = [], {port.name for port in outputs}
    for node in reversed(graph.nodes):
        if needed.intersection(node.output):
            nodes.append(node)
            needed |= _read_by(node)
    constants = [tensor for tensor in graph.constants if tensor.name in needed]
    given, returned = ([described(p.name, p) for p in ports] for ports in (inputs, outputs))
    return helper.make_model(
        helper.make_graph(nodes[::-1], "reverie", given, returned, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )


def _read_by(node: Any) -> set[str]:
    """The tensors that a node reads, also from inside the body of its loop or branch."""
    inner = (child for attribute in node.attribute for child in attribute.g.node)
    return set(node.input).union(*map(_read_by, inner))
