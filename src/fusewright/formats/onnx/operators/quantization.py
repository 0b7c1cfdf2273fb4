"""Quantization, and the operators on quantized integers."""

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.operators.window import convolution
from fusewright.ir import DType, Value, constant
from fusewright.ir.types import F32, I32, is_integer, value_range
from fusewright.ops.activations import clip
from fusewright.ops.arrays import flat, take
from fusewright.ops.elementwise import cast, equal, maximum, minimum, round_even, where
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import along, reshape
from fusewright.ops.normalization import widened
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.ops.reduction import Reduce
from fusewright.ops.sizes import Iota

U8 = np.dtype(np.uint8)


@reads("QuantizeLinear")
def read_quantize(call: Call) -> Value:
    x, scale, zero = call[0], _spread(call, call[1]), call.optional(2)
    dtype = zero.dtype if zero else call.dtype("output_dtype", U8)
    precision = call.dtype("precision", scale.dtype)
    return _quantized(cast(x, precision) / cast(scale, precision), zero and _spread(call, zero), dtype)


@reads("DequantizeLinear")
def read_dequantize(call: Call) -> Value:
    x, scale, zero = _computable(call[0]), _spread(call, call[1]), call.optional(2)
    centred = _centred(x, zero and _spread(call, zero), I32 if is_integer(x.dtype) else F32)
    return cast(cast(centred, F32) * cast(scale, F32), call.dtype("output_dtype", scale.dtype))


def _computable(x: Value) -> Value:
    """Weights of a type that back ends lack, such as int4 or float8, are widened once."""
    if x.dtype in PRIMITIVE_DTYPES or x.array is None:
        return x
    return constant(x.array.astype(np.int8 if is_integer(x.dtype) else F32))


def _spread(call: Call, parameter: Value) -> Value:
    """A scale or zero point for the whole tensor, each channel or each block, shaped to broadcast."""
    x, parameter = call[0], _computable(parameter)
    if parameter.type.size == 1 or call.param("axis", 1) >= x.rank:
        return reshape(parameter, ())
    axis = call.axis(x.rank, default=1)
    if block := call.param("block_size"):
        return take(parameter, Iota(x.shape[axis])() / block, axis)
    return along(parameter, axis, x.rank)


def _centred(x: Value, zero: Value | None, dtype: DType = I32) -> Value:
    return cast(x, dtype) - cast(zero, dtype) if zero else cast(x, dtype)


def _quantized(steps: Value, zero: Value | None, dtype: DType) -> Value:
    if not is_integer(dtype):
        raise UnsupportedError(f"to {dtype}")
    rounded = round_even(widened(steps))
    return cast(clip(rounded + cast(zero, rounded.dtype) if zero else rounded, *value_range(dtype)), dtype)


@reads("DynamicQuantizeLinear")
def read_dynamic_quantize(call: Call) -> Results:
    x = call[0]
    low = minimum(Reduce((0,), "Min", keepdims=False)(flat(x)), 0)
    high = maximum(Reduce((0,), "Max", keepdims=False)(flat(x)), 0)
    scale = where(equal(low, high), 1, (high - low) / 255)
    zero = _quantized(-low / scale, None, U8)
    return _quantized(x / scale, zero, U8), scale, zero


@reads("MatMulInteger")
def read_matmul_integer(call: Call) -> Value:
    return _integer_product(call[0], call.optional(2), call[1], call.optional(3))


@reads("QLinearMatMul")
def read_qlinear_matmul(call: Call) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = map(call.__getitem__, range(8))
    factor = _by_row(widened(a_scale)) * _by_column(widened(b_scale)) / _by_row(widened(scale))
    return _quantized(cast(_integer_product(a, a_zero, b, b_zero), F32) * factor, _by_row(zero), zero.dtype)


def _integer_product(a: Value, a_zero: Value | None, b: Value, b_zero: Value | None) -> Value:
    if not (is_integer(a.dtype) and is_integer(b.dtype)):
        raise UnsupportedError(f"on {a.dtype} and {b.dtype}")
    return matmul(_centred(a, a_zero and _by_row(a_zero)), _centred(b, b_zero and _by_column(b_zero)))


def _by_column(parameter: Value) -> Value:
    return reshape(parameter, ()) if parameter.type.size == 1 else parameter


def _by_row(parameter: Value) -> Value:
    parameter = _by_column(parameter)
    return along(parameter, 0, 2) if parameter.rank == 1 else parameter


@reads("ConvInteger")
def read_conv_integer(call: Call) -> Value:
    return _integer_conv(call, call[0], call.optional(2), call[1], call.optional(3), None)


@reads("QLinearConv")
def read_qlinear_conv(call: Call) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero = map(call.__getitem__, range(8))
    sums = _integer_conv(call, x, x_zero, w, w_zero, call.optional(8))
    factor = reshape(x_scale, ()) * along(w_scale, 1, sums.rank) / reshape(scale, ())
    return _quantized(cast(sums, F32) * factor, reshape(zero, ()), zero.dtype)


def _integer_conv(
    call: Call, x: Value, x_zero: Value | None, w: Value, w_zero: Value | None, bias: Value | None
) -> Value:
    x, w = _centred(x, x_zero and reshape(x_zero, ())), _centred(w, w_zero and along(w_zero, 0, w.rank))
    return convolution(call, x, w, bias)
