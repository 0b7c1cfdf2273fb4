"""Nodes that are written as they were read."""

import onnx

from fusewright.formats.onnx import files
from fusewright.formats.onnx.call import Source
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.formats.onnx.external import tensors_in
from fusewright.formats.onnx.portability import is_portable
from fusewright.formats.onnx.versions import signature
from fusewright.ir import Value
from fusewright.ir.types import UNKNOWN
from fusewright.ops.foreign import Foreign


@writes(Foreign)
def write_foreign(emit: Emitter, op: Foreign, *operands: Value) -> list[Tensor]:
    source = op.source
    if not isinstance(source, Source) or not is_portable(source.node, source.opsets[""], emit.opset):
        raise NoSpelling
    if source.opsets[""] > emit.opset and (
        older := signature(source.node.op_type, emit.opset, source.domain)
    ):
        typed = ((at, x) for at, x in enumerate(source.slots(operands)) if x and x.type != UNKNOWN)
        if not all(older.accepts(at, x.dtype) for at, x in typed):
            raise NoSpelling
    proto = self_contained(source)
    results = [Tensor() for _ in proto.output]
    outputs = [tensor if name else None for tensor, name in zip(results, proto.output)]
    captured = [emit.tensor(value) for value in operands[len(operands) - len(source.captures) :]]
    emit.add(proto, source.slots(operands), outputs).captures.update(zip(source.captures, captured))
    return results


def self_contained(source: Source) -> onnx.NodeProto:
    """A copy of the node that holds its tensors itself, since external files do not travel with it."""
    copy = onnx.NodeProto()
    copy.CopyFrom(source.node)
    for tensor in tensors_in(copy):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = source.file.tensors(tensor)
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
            files.store_inline(tensor, array)
    return copy
