"""Puts emitted nodes into a graph, under names that are unique across all of its scopes."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count

import onnx

from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.emitter import Emitted, Nested, Tensor
from fusewright.formats.onnx.scopes import nested_graphs, rename
from fusewright.ir import Array


def assemble(
    proto: onnx.GraphProto, nodes: Sequence[Emitted], inputs: Sequence[Tensor], outputs: Mapping[str, Tensor]
) -> list[tuple[str, Array, onnx.GraphProto]]:
    """Returns each constant with its name and the graph that should hold it.

    The interface keeps its own names, by an Identity where one tensor needs two.
    """
    names = {tensor: tensor.hint for tensor in inputs}
    input_names, aliases = set(names.values()), []
    for name, tensor in outputs.items():
        if name not in input_names and names.setdefault(tensor, name) != name:
            alias = Tensor()
            names[alias] = name
            aliases.append(Emitted(onnx.NodeProto(op_type="Identity"), [tensor], [alias]))
    assembly = _Assembly(proto, names)
    assembly.add_nodes(proto, [*_needed(nodes, set(outputs.values())), *aliases])
    return [(name, t.array, assembly.homes[t]) for t, name in names.items() if t.array is not None]


def _needed(nodes: Sequence[Emitted], wanted: set[Tensor | None]) -> list[Emitted]:
    """Without those that only define a size which nothing asks for. `wanted` gains what the others read."""
    needed = []
    for node in reversed(nodes):
        if any(tensor and tensor in wanted for tensor in node.outputs):
            needed.append(node)
            wanted.update(node.inputs, node.captures.values())
            for nested in node.graphs.values():
                wanted.update(tensor for tensor, _ in nested.outputs)
                nested.nodes = _needed(nested.nodes, wanted)
    return needed[::-1]


class _Assembly:
    def __init__(self, main: onnx.GraphProto, names: dict[Tensor, str]) -> None:
        self._main, self._names = main, names
        #: The one graph that reads each tensor, else the main one. A runtime pays to pass a constant inward.
        self.homes = dict.fromkeys(names, main)
        self._unique_name, self._unique_node_name = _uniquifier(set(names.values())), _uniquifier(set())

    def add_nodes(self, proto: onnx.GraphProto, nodes: Sequence[Emitted]) -> None:
        for emitted in nodes:
            for tensor in filter(None, (*emitted.inputs, *emitted.captures.values())):
                self.homes[tensor] = proto if self.homes.get(tensor, proto) is proto else self._main
            node = proto.node.add()
            node.CopyFrom(emitted.proto)
            node.name = self._unique_node_name(node.name or node.op_type)
            node.input[:], node.output[:] = map(self._name, emitted.inputs), map(self._name, emitted.outputs)
            captures = {name: self._name(tensor) for name, tensor in emitted.captures.items()}
            for graph in nested_graphs(node):
                rename(graph, captures.__getitem__, self._unique_name)
            for name, nested in emitted.graphs.items():
                self._add_graph(node.attribute.add(name=name, type=onnx.AttributeProto.GRAPH), nested)

    def _add_graph(self, attribute: onnx.AttributeProto, nested: Nested) -> None:
        graph = attribute.g
        graph.name = attribute.name
        for interface, tensors in ((graph.input, nested.inputs), (graph.output, nested.outputs)):
            for tensor, tensor_type in tensors:
                # No labels: a runtime may take equal ones for equal sizes, across iterations too.
                interface.add(name=self._name(tensor), type=declaration(tensor_type, lambda dim: None))
        self.add_nodes(graph, nested.nodes)

    def _name(self, tensor: Tensor | None) -> str:
        if tensor is None:
            return ""
        if tensor not in self._names:
            self._names[tensor] = self._unique_name(
                tensor.hint or ("tensor" if tensor.array is None else "constant")
            )
        return self._names[tensor]


def _uniquifier(taken: set[str]) -> Callable[[str], str]:
    serial = count(1)

    def unique(hint: str) -> str:
        name = hint
        while name in taken:
            name = f"{hint}_{next(serial)}"
        taken.add(name)
        return name

    return unique
