"""ONNX Runtime's own quantized operators, read as float operators between Dequantize and Quantize."""

from collections.abc import Callable, Mapping

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call
from fusewright.formats.onnx.operators.linear import swapped
from fusewright.formats.onnx.operators.microsoft import reads_microsoft
from fusewright.formats.onnx.operators.quantization import (
    by_column,
    computable,
    dynamically_quantized,
    integer_product,
)
from fusewright.formats.onnx.operators.window import average_pool
from fusewright.formats.reading import ahead_of_time
from fusewright.ir import Dim, Value, constant, dims
from fusewright.ir.types import F32, I8, U8
from fusewright.ops.activations import LeakyRelu, sigmoid
from fusewright.ops.arrays import added, stack, take
from fusewright.ops.elementwise import add, cast, mul, shift_right, where
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import concat, move_axis, narrow, reshape, transpose
from fusewright.ops.quantization import Blocks, Dequantize, Quantize
from fusewright.ops.reduction import Softmax, mean


def _real(call: Call, first: int) -> Value:
    """The operand at `first`, which its scale and its zero point follow."""
    x = call[first]
    return Dequantize(F32)(x, *_parameters(call, first + 1, x))


def _quantized(call: Call, y: Value, first: int, like: Value) -> Value:
    scale, zero = _parameters(call, first, like)
    return Quantize(zero.dtype)(y, scale, zero)


def _parameters(call: Call, first: int, like: Value) -> tuple[Value, Value]:
    return reshape(call[first], ()), reshape(call.optional(first + 1) or constant(0, like.dtype), ())


@reads_microsoft("QLinearAdd", "QLinearMul")
def read_qlinear_arithmetic(call: Call) -> Value:
    combine = add if call.op_type == "QLinearAdd" else mul
    return _quantized(call, combine(_real(call, 0), _real(call, 3)), 6, call[0])


@reads_microsoft("QLinearWhere")
def read_qlinear_where(call: Call) -> Value:
    return _quantized(call, where(call[0], _real(call, 1), _real(call, 4)), 7, call[1])


@reads_microsoft("QLinearConcat")
def read_qlinear_concat(call: Call) -> Value:
    parts = [_quantized(call, _real(call, first), 0, call[2]) for first in range(2, len(call.inputs), 3)]
    return concat(parts, call.axis(parts[0].rank))


_UNARY: Mapping[str, Callable[[Call, Value], Value]] = {
    "QLinearAveragePool": average_pool,
    "QLinearGlobalAveragePool": lambda call, x: mean(x, tuple(range(2, x.rank))),
    "QLinearLeakyRelu": lambda call, x: LeakyRelu(call.param("alpha", 0.01))(x),
    "QLinearSigmoid": lambda call, x: sigmoid(x),
    "QLinearSoftmax": lambda call, x: Softmax(_softmax_axes(call, x.rank))(x),
}


@reads_microsoft(*_UNARY)
def read_qlinear_unary(call: Call) -> Value:
    function, x = _UNARY[call.op_type], _real(call, 0)
    y = (
        move_axis(function(call, move_axis(x, -1, 1)), 1, -1)
        if call.param("channels_last")
        else function(call, x)
    )
    return _quantized(call, y, 3, call[0])


def _softmax_axes(call: Call, rank: int) -> tuple[int, ...]:
    axis = call.axis(rank, default=-1)
    return (axis,) if call.param("opset") >= 13 else tuple(range(axis, rank))


@reads_microsoft("QGemm")
def read_qgemm(call: Call) -> Value:
    a, b = swapped(call[0], call.param("transA")), swapped(call[3], call.param("transB"))
    sums = added(integer_product(a, call.optional(2), b, call.optional(5)), call.optional(6))
    y = cast(sums, F32) * (reshape(call[1], ()) * by_column(call[4]) * call.param("alpha", 1.0))
    return _quantized(call, y, 7, a) if call.optional(7) else y


@reads_microsoft("MatMulIntegerToFloat")
def read_matmul_integer_to_float(call: Call) -> Value:
    sums = integer_product(call[0], call.optional(4), call[1], call.optional(5))
    y = cast(sums, F32) * (cast(call[2], F32) * cast(call[3], F32))
    return added(cast(y, call[2].dtype), call.optional(6))


@reads_microsoft("DynamicQuantizeMatMul")
def read_dynamic_quantize_matmul(call: Call) -> Value:
    a, scale, zero = dynamically_quantized(call[0])
    sums = integer_product(a, zero, call[1], call.optional(3))
    return added(cast(sums, F32) * (scale * call[2]), call.optional(4))


@reads_microsoft("MatMulNBits")
def read_matmul_n_bits(call: Call) -> Value:
    """`accuracy_level` permits narrower activations, but they stay as they are."""
    call.refuse_others(6, "K", "N", "bits", "block_size", "accuracy_level", weight_prepacked=0)
    if call.optional(4):
        raise UnsupportedError("with the input g_idx")
    depth, columns, block, bits = call.param("K"), call.param("N"), call.param("block_size"), _bits(call)
    call.require.that(min(depth, columns, block) > 0, "positive sizes")
    blocks = dims.as_number(dims.ceildiv(depth, block))
    weights, scale = _matrix(call[1], depth, columns, bits), _matrix(call[2], blocks, columns)
    zero, given = constant(1 << bits - 1, U8), call.optional(3)
    if given and given.dtype == U8:
        zero = _matrix(given, blocks, columns, bits)
    elif given:  # Zero points that are floats need not be whole.
        weights, zero = cast(weights, F32), _matrix(given, blocks, columns)
    matrix = Dequantize(call[0].dtype, Blocks(0, block))(weights, scale, zero)
    return added(matmul(call[0], matrix), call.optional(5))


@reads_microsoft("GatherBlockQuantized")
def read_gather_block_quantized(call: Call) -> Value:
    call.refuse_others(4, "bits", "block_size", "quantize_axis", "gather_axis")
    table, scale, given = computable(call[0]), call[2], call.optional(3)
    zero = computable(given) if given else constant(0, table.dtype)
    if call[0].dtype == U8:
        bits = _bits(call)
        table = ahead_of_time(_unpacked(table, bits, table.shape[-1] * (8 // bits)), table)
        if given:
            zero = ahead_of_time(_unpacked(given, bits, scale.shape[-1]), given)
        else:
            zero = constant(1 << bits - 1, U8)
    elif table.dtype != I8:
        raise UnsupportedError(f"on {'an input of ' * (table.array is None)}{call[0].dtype}")
    blocks = Blocks(call.axis(table.rank, "quantize_axis", 1), call.param("block_size", 128))
    return take(
        Dequantize(scale.dtype, blocks)(table, scale, zero), call[1], call.axis(table.rank, "gather_axis", 0)
    )


def _bits(call: Call) -> int:
    if (bits := call.param("bits", 4)) not in (2, 4, 8):
        raise UnsupportedError(f"with {bits} bits")
    return int(bits)


def _matrix(x: Value, rows: int, columns: int, bits: int | None = None) -> Value:
    """From one column after another, each packed into bytes if it has `bits`."""
    if x.array is None:
        listed = reshape(x, (columns, dims.floordiv(x.type.size, columns) if bits else rows))
        return transpose(_unpacked(listed, bits, rows) if bits else listed, (1, 0))
    # A language model has hundreds of these, and building an expression for each would be felt.
    numbers = x.array.reshape(columns, -1 if bits else rows)
    if bits:
        parts = [(numbers >> shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
        numbers = np.stack(parts, -1).reshape(columns, -1)[:, :rows]
    return constant(numbers.T)


def _unpacked(packed: Value, bits: int, count: Dim) -> Value:
    """The first `count` numbers along the last axis. The low bits of a byte come first."""
    parts = [shift_right(packed, shift) & ((1 << bits) - 1) for shift in range(0, 8, bits)]
    numbers = reshape(stack(parts, -1), (*packed.shape[:-1], packed.shape[-1] * len(parts)))
    return narrow(numbers, -1, 0, count)
