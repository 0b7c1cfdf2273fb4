"""Reads an ONNX model into a graph. Declared types of inner values are never believed."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import onnx

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx.call import Source
from fusewright.formats.onnx.declared import declared_type
from fusewright.formats.onnx.files import TensorReader
from fusewright.formats.onnx.translation import Translator
from fusewright.formats.onnx.versions import NEWEST_OPSET, OLDEST_OPSET, standard_domain
from fusewright.ir import Array, Dim, Graph, TensorType, Value, constant
from fusewright.ir.types import UNKNOWN
from fusewright.ops.foreign import Opaque


def read_onnx(
    model: onnx.ModelProto,
    path: Path | None = None,
    types: Mapping[str, TensorType] | None = None,
    values: Mapping[str, Array] | None = None,
) -> Network:
    """`types` replaces the declared types of some inputs, and `values` makes others constants."""
    opsets = {standard_domain(entry.domain): entry.version for entry in model.opset_import}
    if not OLDEST_OPSET <= opsets.setdefault("", NEWEST_OPSET) <= NEWEST_OPSET:
        raise UnsupportedError(
            f"it uses opset {opsets['']}, and Fusewright reads {OLDEST_OPSET} to {NEWEST_OPSET}; "
            "export it again, or convert it with onnx.version_converter"
        )
    tensors = TensorReader(path)
    stored = {**stored_tensors(model.graph, tensors), **(values or {})}
    scope = {name: constant(array, name=name) for name, array in stored.items()}
    labels: dict[str, Dim] = {}
    inputs, defaults = [], {}
    for declared in model.graph.input:
        name = declared.name
        # Before IR version 4, every weight had to be listed as an input.
        if name in (values or {}) or (name in stored and model.ir_version < 4):
            continue
        input_type = (types or {}).get(name) or declared_type(declared.type, name, labels)
        if name in stored:
            defaults[name] = stored[name]
            input_type = scope[name].type if input_type == UNKNOWN else input_type
        scope[name] = Value(input_type, name)
        inputs.append(scope[name])
    graph = read_graph(model.graph, inputs, scope, opsets, tensors)
    incomplete = any(isinstance(node.op, Opaque) for node in graph.nodes()) or UNKNOWN in (
        v.type for v in inputs
    )
    return Network(graph, _header(model), defaults, partial(read_onnx, model, path) if incomplete else None)


def stored_tensors(proto: onnx.GraphProto, tensors: TensorReader) -> dict[str, Array]:
    dense = {tensor.name: tensors(tensor) for tensor in proto.initializer}
    return dense | {tensor.values.name: tensors.sparse(tensor) for tensor in proto.sparse_initializer}


def read_graph(
    proto: onnx.GraphProto,
    inputs: Sequence[Value],
    scope: dict[str, Value],
    opsets: Mapping[str, int],
    tensors: TensorReader,
) -> Graph:
    translator = Translator({info.name: info.type for info in (*proto.value_info, *proto.output)})
    for node in _sorted(proto.node):
        captures = tuple(dict.fromkeys(name for graph in _nested_graphs(node) for name in _free_names(graph)))
        operands = [_look_up(scope, name, node) for name in (*node.input, *captures) if name]
        results = translator.translate(Source(node, opsets, tensors, captures), operands)
        scope.update((name, value) for name, value in zip(node.output, results) if name)
    if not proto.output:
        raise ModelError("it has no outputs")
    outputs = {output.name: _look_up(scope, output.name, None) for output in proto.output}
    return translator.finish(inputs, outputs)


def _look_up(scope: Mapping[str, Value], name: str, reader: onnx.NodeProto | None) -> Value:
    if name not in scope:
        user = f"node {reader.name!r} ({reader.op_type}) reads" if reader else "it has the output"
        raise ModelError(f"{user} {name!r}, which nothing defines")
    return scope[name]


def _sorted(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """ONNX asks for producers first, but graph editors do not always keep to that."""
    position = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    reads = {
        number: [position[name] for name in _names_read(node) if name in position]
        for number, node in enumerate(nodes)
    }
    if all(producer < number for number, producers in reads.items() for producer in producers):
        return nodes
    try:
        return [nodes[number] for number in TopologicalSorter(reads).static_order()]
    except CycleError as cycle:
        raise ModelError(f"node {nodes[cycle.args[1][0]].name!r} depends on its own result") from None


def _nested_graphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in _nested_graphs(node):
        yield from _free_names(graph)


def _free_names(graph: onnx.GraphProto) -> Iterator[str]:
    own = {"", *(item.name for item in (*graph.input, *graph.initializer))}
    own.update(tensor.values.name for tensor in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output)
    used = (
        *(name for node in graph.node for name in _names_read(node)),
        *(item.name for item in graph.output),
    )
    return (name for name in used if name not in own)


def _header(model: onnx.ModelProto) -> onnx.ModelProto:
    fields = {
        field.name: value
        for field, value in model.ListFields()
        if field.name not in ("graph", "training_info")
    }
    kept = ("name", "doc_string", "input", "output", "metadata_props")
    return onnx.ModelProto(
        graph=onnx.GraphProto(**{name: getattr(model.graph, name) for name in kept}), **fields
    )
