"""Quantization, and the operators on quantized integers."""

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.dialect import MICROSOFT
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.formats.onnx.operators.window import convolution
from fusewright.ir import DType, Value, constant
from fusewright.ir.types import F32, U8, is_integer
from fusewright.ops.arrays import flat
from fusewright.ops.elementwise import cast, equal, maximum, minimum, where
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import along, reshape, with_rank
from fusewright.ops.normalization import widened
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.ops.quantization import Blocks, Dequantize, Quantize, Scaled, nearest
from fusewright.ops.quantized_products import centre
from fusewright.ops.reduction import Reduce


@reads("QuantizeLinear", domain=MICROSOFT)
@reads("QuantizeLinear")
def read_quantize(call: Call) -> Value:
    zero = call.optional(2) or constant(0, call.dtype("output_dtype", U8))
    scale = cast(call[1], call.dtype("precision", widened(call[1]).dtype))
    return Quantize(_integers(zero.dtype), _blocks(call))(call[0], _shaped(call, scale), _shaped(call, zero))


@reads("DequantizeLinear", domain=MICROSOFT)
@reads("DequantizeLinear")
def read_dequantize(call: Call) -> Value:
    x, scale = computable(call[0]), _shaped(call, call[1])
    zero = _shaped(call, call.optional(2) or constant(0, x.dtype))
    return Dequantize(call.dtype("output_dtype", scale.dtype), _blocks(call))(x, scale, zero)


def _integers(dtype: DType) -> DType:
    if not is_integer(dtype):
        raise UnsupportedError(f"to {dtype}")
    return dtype


def computable(x: Value) -> Value:
    """Weights of a type that back ends lack, such as int4 or float8, are widened once."""
    if x.dtype in PRIMITIVE_DTYPES or x.array is None:
        return x
    return constant(x.array.astype(np.int8 if is_integer(x.dtype) else F32))


def _blocks(call: Call) -> Blocks | None:
    size = call.param("block_size")
    return Blocks(call.axis(call[0].rank, default=1), size) if size and call[1].type.size != 1 else None


def _shaped(call: Call, parameter: Value) -> Value:
    """A scale or zero point for the whole tensor, each channel or each block, with the tensor's axes."""
    rank, parameter = call[0].rank, computable(parameter)
    if parameter.type.size == 1 or call.param("axis", 1) >= rank:
        return reshape(parameter, ())
    return parameter if _blocks(call) else along(parameter, call.axis(rank, default=1), rank)


@writes(Scaled)
def write_scaled(emit: Emitter, op: Scaled, x: Value, *parameters: Value) -> Tensor:
    is_quantize, (scale, zero) = isinstance(op, Quantize), parameters
    integers, reals = (op.to, x.dtype) if is_quantize else (x.dtype, op.to)
    if (scale.dtype, zero.dtype) != (reals, integers) or scale.array is None or zero.array is None:
        raise NoSpelling
    arrays = np.broadcast_arrays(scale.array, zero.array)
    axes = [axis for axis, size in enumerate(with_rank(constant(arrays[0]), x.rank).shape) if size != 1]
    if len(axes) > 1 and not op.blocks:
        raise NoSpelling
    stored = (constant(a.copy() if op.blocks else a.flatten() if axes else a.reshape(())) for a in arrays)
    return emit(
        "QuantizeLinear" if is_quantize else "DequantizeLinear",
        *(x, *stored),
        axis=op.blocks.axis if op.blocks else next(iter(axes), None),
        block_size=op.blocks and op.blocks.size,
    )


def _centred(x: Value, zero: Value | None) -> Value:
    return centre(x, zero or constant(0, x.dtype))


@reads("DynamicQuantizeLinear")
def read_dynamic_quantize(call: Call) -> Results:
    return dynamically_quantized(call[0])


def dynamically_quantized(x: Value) -> tuple[Value, Value, Value]:
    low, high = minimum(_extreme(x, "Min"), 0), maximum(_extreme(x, "Max"), 0)
    scale = where(equal(low, high), 1, (high - low) / 255)
    zero = nearest(-low / scale, constant(0, U8), U8)
    return Quantize(U8)(x, scale, zero), scale, zero


def _extreme(x: Value, kind: str) -> Value:
    """Rows come first, so that each thread reduces those that it has written."""
    rows = Reduce(tuple(range(min(x.rank - 1, 2), x.rank)), kind)(x) if x.rank > 1 else x
    return Reduce((0,), kind, keepdims=False)(flat(rows))


@reads("MatMulInteger")
def read_matmul_integer(call: Call) -> Value:
    return integer_product(call[0], call.optional(2), call[1], call.optional(3))


@reads("QLinearMatMul")
def read_qlinear_matmul(call: Call) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = map(call.__getitem__, range(8))
    factor = _by_row(widened(a_scale)) * by_column(widened(b_scale)) / _by_row(widened(scale))
    sums = integer_product(a, a_zero, b, b_zero)
    return Quantize(_integers(zero.dtype))(cast(sums, F32) * factor, constant(1, F32), _by_row(zero))


def integer_product(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    if not (is_integer(a.dtype) and is_integer(b.dtype)):
        raise UnsupportedError(f"on {a.dtype} and {b.dtype}")
    return matmul(_centred(a, a_zero and _by_row(a_zero)), _centred(b, b_zero and by_column(b_zero)))


def by_column(parameter: Value) -> Value:
    return reshape(parameter, ()) if parameter.type.size == 1 else parameter


def _by_row(parameter: Value) -> Value:
    parameter = by_column(parameter)
    return along(parameter, 0, 2) if parameter.rank == 1 else parameter


@reads("ConvInteger")
def read_conv_integer(call: Call) -> Value:
    return _integer_conv(call, call[0], call.optional(2), call[1], call.optional(3), None)


@reads("QLinearConv")
def read_qlinear_conv(call: Call) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = map(call.__getitem__, range(8))
    sums = _integer_conv(call, x, x_zero, w, w_zero, call.optional(8))
    factor = reshape(x_scale, ()) * along(w_scale, 1, sums.rank) / reshape(scale, ())
    return Quantize(zero.dtype)(cast(sums, F32) * factor, constant(1, F32), reshape(zero, ()))


def _integer_conv(
    call: Call, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, bias: Value | None
) -> Value:
    x, w = _centred(x, x_zero and reshape(x_zero, ())), _centred(w, w_zero and along(w_zero, 0, w.rank))
    return convolution(call, x, w, bias)
