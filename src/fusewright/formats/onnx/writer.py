"""Writes a graph as an ONNX model with its source's opset, interface and metadata."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from pathlib import Path

import onnx

from fusewright.errors import UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx import files, operators
from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.emitter import Emitted, Emitter, Tensor
from fusewright.formats.onnx.versions import NEWEST_OPSET, standard_domain
from fusewright.ir import Array, Dim, Graph, Relation, Requirement, Value, constant, dims
from fusewright.ops.sizes import Sizes

operators.register()


def to_onnx(network: Network) -> onnx.ModelProto:
    model, weights = _model_without_data(network)
    if sum(array.nbytes for _, array in weights) > files.MAX_INLINE_BYTES:
        raise UnsupportedError("the model is too large for one ModelProto; save it to a path")
    for tensor, array in weights:
        files.store_inline(tensor, array)
    return model


def save_onnx(network: Network, path: Path) -> None:
    """Weights that one file cannot hold go to a second one, named like `path` plus ".data"."""
    model, weights = _model_without_data(network)
    with files.replacing(path) as file:
        if sum(array.nbytes for _, array in weights) <= files.MAX_INLINE_BYTES:
            for tensor, array in weights:
                files.store_inline(tensor, array)
            file.write(model.SerializeToString())
            return
        location = path.name + ".data"
        with files.replacing(path.with_name(location)) as data:
            for tensor, array in weights:
                files.store_external(tensor, array, data, location)
            file.write(model.SerializeToString())
            file.flush()


def _model_without_data(network: Network) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, Array]]]:
    model = onnx.ModelProto()
    model.CopyFrom(network.header)
    graph, proto = network.graph, model.graph
    opset = next(
        (entry.version for entry in model.opset_import if not standard_domain(entry.domain)), NEWEST_OPSET
    )
    emitter = Emitter(opset, partial(_is_nonzero, graph))
    inputs = [
        emitter.declare(value, Tensor(array=network.defaults.get(value.name))) for value in graph.inputs
    ]
    for node in graph.nodes():
        if not isinstance(node.op, Sizes):  # Spelled when first read, from the tensors that exist by then.
            emitter.write(node)
    names = _name_tensors(
        emitter, inputs, {n: emitter.tensor(v) for n, v in zip(graph.output_names, graph.outputs)}
    )
    _add_nodes(proto, emitter.emitted, names)
    _declare(proto.input, graph.inputs, (value.name for value in graph.inputs))
    _declare(proto.output, graph.outputs, graph.output_names)
    weights = [
        (proto.initializer.add(name=name), t.array) for t, name in names.items() if t.array is not None
    ]
    if model.ir_version < 4:
        for tensor, array in weights:
            proto.input.add(name=tensor.name, type=declaration(constant(array).type))
    return model, weights


def _is_nonzero(graph: Graph, dim: Dim) -> bool:
    return dims.provably_le(1, dim) or Requirement(Relation.AT_LEAST, dim, 1) in graph.requirements


def _name_tensors(emitter: Emitter, inputs: list[Tensor], outputs: dict[str, Tensor]) -> dict[Tensor, str]:
    """The interface keeps its names, at the price of an Identity where one tensor needs two."""
    names = {tensor: tensor.hint for tensor in inputs}

    def claim(name: str, tensor: Tensor) -> list[Emitted]:
        if names.setdefault(tensor, name) == name or name in names.values():
            return []
        alias = Tensor(name)
        names[alias] = name
        return [Emitted(onnx.NodeProto(op_type="Identity"), [tensor], [alias])]

    ordered: list[Emitted] = []
    for emitted in emitter.emitted:
        ordered += [*(alias for item in emitted.captures.items() for alias in claim(*item)), emitted]
    ordered += [alias for item in outputs.items() for alias in claim(*item)]
    emitter.emitted = ordered
    unique = _uniquifier(
        {*names.values(), *(name for emitted in ordered for name in _inner_names(emitted.proto))}
    )
    for emitted in ordered:
        for tensor in (*emitted.inputs, *emitted.outputs):
            if tensor and tensor not in names:
                names[tensor] = unique(tensor.hint or ("constant" if tensor.array is not None else "tensor"))
    return names


def _inner_names(node: onnx.NodeProto) -> Iterable[str]:
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (item.name for item in (*graph.input, *graph.initializer))
            for inner in graph.node:
                yield from (*inner.output, *_inner_names(inner))


def _add_nodes(proto: onnx.GraphProto, nodes: list[Emitted], names: dict[Tensor, str]) -> None:
    unique = _uniquifier(set())
    for emitted in nodes:
        node = proto.node.add()
        node.CopyFrom(emitted.proto)
        node.name = unique(node.name or node.op_type)
        node.input[:] = [names[tensor] if tensor else "" for tensor in emitted.inputs]
        node.output[:] = [names[tensor] if tensor else "" for tensor in emitted.outputs]


def _uniquifier(taken: set[str]) -> Callable[[str], str]:
    serial = count(1)

    def unique(hint: str) -> str:
        name = hint
        while name in taken:
            name = f"{hint}_{next(serial)}"
        taken.add(name)
        return name

    return unique


def _declare(interface: list[onnx.ValueInfoProto], values: Iterable[Value], names: Iterable[str]) -> None:
    """Keeps the source's declarations, labels included."""
    declared = {info.name: onnx.ValueInfoProto.FromString(info.SerializeToString()) for info in interface}
    del interface[:]
    for name, value in zip(names, values):
        interface.append(declared.get(name) or onnx.ValueInfoProto(name=name, type=declaration(value.type)))
