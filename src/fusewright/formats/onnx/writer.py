"""Writes a graph as an ONNX model with its source's opset, interface and metadata."""

from collections.abc import Iterable, MutableSequence
from pathlib import Path

import onnx

from fusewright.errors import UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx import files, operators
from fusewright.formats.onnx.assembly import assemble
from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.emitter import Emitter, Tensor
from fusewright.formats.onnx.functions import Functions
from fusewright.formats.onnx.versions import NEWEST_OPSET, opsets_of
from fusewright.ir import Array, Value, constant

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
    emitter = Emitter(opsets_of(model.opset_import).get("", NEWEST_OPSET))
    inputs = [Tensor(value.name, network.defaults.get(value.name)) for value in graph.inputs]
    outputs = emitter.graph(graph, inputs)
    names = assemble(proto, emitter.emitted, inputs, dict(zip(graph.output_names, outputs)))
    del model.functions[:]
    model.functions.extend(Functions(network.header.functions).needed_by(proto.node))
    _declare(proto.input, graph.inputs, (value.name for value in graph.inputs))
    _declare(proto.output, graph.outputs, graph.output_names)
    weights = [
        (proto.initializer.add(name=name), t.array) for t, name in names.items() if t.array is not None
    ]
    if model.ir_version < 4:
        for tensor, array in weights:
            proto.input.add(name=tensor.name, type=declaration(constant(array).type))
    return model, weights


def _declare(
    interface: MutableSequence[onnx.ValueInfoProto], values: Iterable[Value], names: Iterable[str]
) -> None:
    """Keeps the source's declarations, labels included."""
    declared = {info.name: onnx.ValueInfoProto.FromString(info.SerializeToString()) for info in interface}
    del interface[:]
    for name, value in zip(names, values):
        interface.append(declared.get(name) or onnx.ValueInfoProto(name=name, type=declaration(value.type)))
