"""Operators that make a tensor from attributes or sizes, or only pass one on."""

from collections.abc import Sequence

import numpy as np

from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.onnx.emitter import Emitter, Tensor, Written, writes
from fusewright.ir import Value, constant, dims
from fusewright.ir.types import F32, F64, I64, is_integer
from fusewright.ops.elementwise import cast, ceil
from fusewright.ops.movement import expand, reshape
from fusewright.ops.sizes import Iota, NameSizes, sizes


@reads("Constant")
def read_constant(call: Call) -> Value:
    (attribute,) = call.source.node.attribute
    kind = attribute.name.removeprefix("value_").rstrip("s")
    dtypes = {"float": F32, "int": I64, "string": np.dtype(object)}
    return constant(call.param(attribute.name), dtypes.get(kind))


@reads("Identity")
def read_identity(call: Call) -> Value:
    return call[0]


@reads("Shape")
def read_shape(call: Call) -> Value:
    return sizes(call[0].shape[call.param("start") : call.param("end")])


@reads("Size")
def read_size(call: Call) -> Value:
    return sizes(call[0].type.size)


@reads("ConstantOfShape")
def read_constant_of_shape(call: Call) -> Value:
    return expand(constant(call.param("value", np.zeros((), F32)).reshape(())), call.sizes("input"))


@reads("Range")
def read_range(call: Call) -> Value:
    start, limit, delta = (reshape(value, ()) for value in call.operands)
    if is_integer(start.dtype) and (step := call[2].scalar):
        (span,) = call.as_sizes(limit - start)
        count = dims.ceildiv(span if step > 0 else -span, abs(step))
    else:
        (count,) = call.as_sizes(cast(ceil((cast(limit, F64) - cast(start, F64)) / cast(delta, F64)), I64))
    positions = Iota(dims.maximum(count, 0))()
    if start.dtype.itemsize < F32.itemsize:
        return cast(cast(positions, F32) * cast(delta, F32) + cast(start, F32), start.dtype)
    steps = cast(positions, start.dtype) if call[2].scalar == 1 else cast(positions, start.dtype) * delta
    return steps if call[0].scalar == 0 else steps + start


@writes(Iota)
def write_iota(emit: Emitter, op: Iota) -> Written:
    if op.rank > 1:
        return reshape(Iota(op.size)(), op().shape)
    return emit("Range", sizes(0), sizes(op.size), sizes(1))


@writes(NameSizes)
def write_name_sizes(emit: Emitter, op: NameSizes, *operands: Value) -> Sequence[Tensor]:
    return [emit.tensor(operands[-1])]
