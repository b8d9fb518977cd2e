"""Look things up in an ONNX graph, and rewrite its nodes one at a time."""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

Array: TypeAlias = NDArray[Any]


class Graph:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._names = graph, (f"trimmed/{at}" for at in itertools.count())
        self._makers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._types = {v.name: v.type.tensor_type for v in (*graph.value_info, *graph.output)}
        self._added: list[NodeProto] = []

    def rewrite(self, rules: Mapping[str, Callable[["Graph", NodeProto], None]]) -> None:
        """Give each node to its operator's rule. The nodes that a rule adds go in front of it."""
        nodes: list[NodeProto] = []
        for node in self._graph.node:
            if rule := rules.get(node.op_type):
                rule(self, node)
            nodes += [*self._added, node]
            self._added.clear()
        ordered = onnx.GraphProto(node=nodes)
        del self._graph.node[:]
        self._graph.node.extend(ordered.node)

    def maker(self, name: str, operator: str) -> NodeProto | None:
        node = self._makers.get(name)
        while node is not None and node.op_type == "Identity":
            node = self._makers.get(node.input[0])
        return node if node is not None and node.op_type == operator else None

    def unsqueezed(self, name: str) -> str | None:
        """x, if this tensor is x[None]."""
        node = self.maker(name, "Unsqueeze")
        return str(node.input[0]) if node and self.value(node.input[1]) == [0] else None

    def array(self, name: str) -> Array | None:
        return numpy_helper.to_array(self._constants[name]) if name in self._constants else None

    def value(self, name: str) -> Any:
        """A small constant, as a number or a list."""
        small = name in self._constants and math.prod(self._constants[name].dims) <= 8
        return numpy_helper.to_array(self._constants[name]).tolist() if small else None

    def shape(self, name: str) -> list[int | str] | None:
        if (kind := self._types.get(name)) is None or not kind.HasField("shape"):
            return None
        return [size.dim_param or size.dim_value or name for size in kind.shape.dim]

    def is_float32(self, name: str) -> bool:
        return name in self._types and self._types[name].elem_type == onnx.TensorProto.FLOAT

    def constant(self, values: Array) -> str:
        name = next(self._names)
        self._constants[name] = numpy_helper.from_array(values, name)
        self._graph.initializer.append(self._constants[name])
        return name

    def add(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        name = next(self._names)
        self._makers[name] = helper.make_node(operator, names, [name], **attributes)
        self._added.append(self._makers[name])
        return name


def become(node: NodeProto, operator: str, *inputs: str, **attributes: Any) -> None:
    node.CopyFrom(helper.make_node(operator, inputs, list(node.output), node.name, **attributes))


def attribute(node: NodeProto, name: str, default: int = 0) -> int:
    return next((int(entry.i) for entry in node.attribute if entry.name == name), default)
