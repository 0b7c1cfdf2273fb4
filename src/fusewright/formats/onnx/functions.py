"""Operators that are defined by a function: the model's own, or the body that ONNX gives a standard one."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx
from onnx import shape_inference

from fusewright.formats.damage import Corrupt
from fusewright.formats.onnx.extent import excuse_readings
from fusewright.formats.onnx.scopes import all_nodes
from fusewright.formats.onnx.versions import schema_of


class Functions:
    """The functions of a model."""

    def __init__(self, functions: Iterable[onnx.FunctionProto]) -> None:
        self._by_key = {
            (function.domain, function.name, function.overload): function for function in functions
        }
        calls = {key: [*map(_key, all_nodes(function.node))] for key, function in self._by_key.items()}
        try:
            self._callees_first = [key for key in TopologicalSorter(calls).static_order() if key in calls]
        except CycleError as cycle:
            raise Corrupt(f"its function {cycle.args[1][0][1]!r} calls itself") from None

    def inlined_count(self, nodes: Iterable[onnx.NodeProto]) -> int:
        """How many `nodes` there are, with those nested in them and those of every call."""
        counts: dict[tuple[str, str, str], int] = {}

        def count(nodes: Iterable[onnx.NodeProto]) -> int:
            return sum(1 + counts.get(_key(node), 0) for node in all_nodes(nodes))

        for key in self._callees_first:
            counts[key] = count(self._by_key[key].node)
        return count(nodes)

    def called_by(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._by_key.get(_key(node))

    def needed_by(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.FunctionProto]:
        """Those that `nodes` call, however indirectly, each after those that it calls."""
        needed = set(map(_key, all_nodes(nodes)))
        for key in reversed(self._callees_first):
            if key in needed:
                needed.update(map(_key, all_nodes(self._by_key[key].node)))
        return [self._by_key[key] for key in self._callees_first if key in needed]


def _key(node: onnx.NodeProto) -> tuple[str, str, str]:
    return node.domain, node.op_type, node.overload


def standard_function(
    node: onnx.NodeProto, opset: int, input_types: Sequence[onnx.TypeProto]
) -> onnx.FunctionProto | None:
    """ONNX's definition of the node's operator by others, if it has one."""
    if (schema := schema_of(node.op_type, opset, node.domain)) is None:
        return None
    if not schema.has_context_dependent_function:  # type: ignore[attr-defined]
        return None
    types = [input_type.SerializeToString() for input_type in input_types]
    try:
        body = schema.get_context_dependent_function(node.SerializeToString(), types)  # type: ignore[attr-defined]
    except shape_inference.InferenceError as error:
        raise ValueError(error) from None
    function = onnx.FunctionProto.FromString(body)
    function.attribute_proto.extend(
        a.default_value for a in schema.attributes.values() if a.default_value.name
    )
    excuse_readings(len(list(all_nodes(function.node))))
    return function if function.node else None


def instantiate(function: onnx.FunctionProto, caller: onnx.NodeProto) -> onnx.GraphProto:
    """The function's body with the caller's attributes, and without the inputs that it leaves out."""
    if len(caller.input) > len(function.input) or len(caller.output) > len(function.output):
        raise Corrupt(f"node {caller.name!r} has more inputs or outputs than its function {function.name!r}")
    given = [formal for formal, actual in zip(function.input, caller.input) if actual]
    absent = set(function.input).difference(given)
    graph = onnx.GraphProto(
        node=function.node,
        input=[onnx.ValueInfoProto(name=name) for name in given],
        output=[onnx.ValueInfoProto(name=name) for name in function.output[: len(caller.output)]],
    )
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *caller.attribute)}
    for node in list(all_nodes(graph.node)):
        node.input[:] = ["" if name in absent else name for name in node.input]
        _bind_attributes(node, attributes)
    return graph


def _bind_attributes(node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    for position, attribute in reversed(list(enumerate(node.attribute))):
        name, reference = attribute.name, attribute.ref_attr_name
        if reference in given:
            attribute.CopyFrom(given[reference])
            attribute.name = name
        elif reference:
            del node.attribute[position]
