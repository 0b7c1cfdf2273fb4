"""Nodes that are written as they were read."""

import onnx

from fusewright.formats.onnx import files
from fusewright.formats.onnx.call import Source
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.ir import Value
from fusewright.ops.foreign import Foreign, Imported


@writes(Foreign)
def write_foreign(emit: Emitter, op: Foreign, *operands: Value) -> list[Tensor]:
    source = op.source
    if not isinstance(source, Source) or (isinstance(op, Imported) and source.opsets[""] != emit.opset):
        raise NoSpelling
    proto = onnx.NodeProto()
    proto.CopyFrom(source.node)
    _inline_external_data(proto, source)
    results = [Tensor() for _ in proto.output]
    outputs = [tensor if name else None for tensor, name in zip(results, proto.output)]
    captured = [emit.tensor(value) for value in operands[len(operands) - len(source.captures) :]]
    emit.add(proto, source.slots(operands), outputs).captures.update(zip(source.captures, captured))
    return results


def _inline_external_data(node: onnx.NodeProto, source: Source) -> None:
    """The file that such a tensor points to does not travel with the written model."""
    for attribute in node.attribute:
        graphs = (attribute.g, *attribute.graphs)
        for tensor in (attribute.t, *attribute.tensors, *(t for graph in graphs for t in graph.initializer)):
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                array, name = source.tensors(tensor), tensor.name
                tensor.CopyFrom(onnx.TensorProto(name=name))
                files.store_inline(tensor, array)
        for graph in graphs:
            for inner in graph.node:
                _inline_external_data(inner, source)
