"""Turns the float operators between Quantize and Dequantize into the integer ones that they stand for."""

import math
from dataclasses import replace

import numpy as np

from fusewright.ir import Array, Node, Value, constant
from fusewright.ir.evaluate import evaluate_op
from fusewright.ir.types import F16, F32, I8, I16, I32, U8, value_range
from fusewright.ops.convolution import Conv, Convolution, ConvTranspose
from fusewright.ops.elementwise import Cast, cast, maximum
from fusewright.ops.indexing import Gather
from fusewright.ops.matmul import Gemm, MatMul, matmul
from fusewright.ops.movement import Expand, Reshape, Slice, Transpose, along, reshape, transpose, with_rank
from fusewright.ops.padding import Pad
from fusewright.ops.pooling import Pool
from fusewright.ops.quantization import Dequantize, Quantize
from fusewright.ops.quantized_products import MAX_BYTE_DEPTH, DequantizingMatMul, IntegerProduct, centre
from fusewright.ops.stored import rearranged
from fusewright.rewrite import Pass, Proposal, const, op, var

keep_quantized = Pass("keep_quantized", "Moves, pools and gathers integers, and dequantizes them afterwards.")
fuse_quantized = Pass("fuse_quantized", "Computes a product of two dequantized operands in integers.")
narrow_products = Pass("narrow_products", "Lets a product of integers read them in 8 bits.")
unpack_in_kernel = Pass("unpack_in_kernel", "Leaves the quantized weights of a float matrix product narrow.")

#: f32 holds every integer up to this.
EXACT_IN_F32 = 1 << 24

_MOVES = Reshape | Transpose | Slice | Expand

X, SCALE, ZERO = var("x"), var("scale"), var("zero")
DEQUANTIZED = op(Dequantize, X, SCALE, ZERO, name="dequantize", shared=True)
STORED = op(Dequantize, const("weights"), const("steps"), const("offset"), name="stored", shared=True)


def _is_uniform(scale: Value, zero: Value) -> bool:
    return scale.rank == zero.rank == 0


def _is_positive(scale: Value) -> bool:
    return scale.scalar is not None and 0 < scale.scalar < math.inf


def _is_byte(x: Value) -> bool:
    return x.dtype in (U8, I8)


@keep_quantized.rule(op(Quantize, DEQUANTIZED, var("new_scale"), var("new_zero")))
def quantize_again(node: Node, dequantize: Dequantize, x: Value, scale: Value, zero: Value) -> Proposal:
    """Tried on all 256 integers: a pair is dropped only if it gives every one of them back."""
    _, new_scale, new_zero = node.inputs
    parameters = scale, zero, new_scale, new_zero
    if node.output.type != x.type or not _is_byte(x) or any(value.scalar is None for value in parameters):
        return None
    every = np.arange(256).astype(x.dtype)
    (reals,) = evaluate_op(dequantize, [every, scale.data.reshape(()), zero.data.reshape(())])
    (back,) = evaluate_op(node.op, [reals, new_scale.data.reshape(()), new_zero.data.reshape(())])
    return x if np.array_equal(back, every) else None


@keep_quantized.rule(op(Transpose, DEQUANTIZED, name="moving"))
def transpose_integers(node: Node, dequantize: Dequantize, moving: Transpose) -> Proposal:
    """Shared weights too stay a constant, since a view of them costs nothing."""

    def turn(x: Value) -> Value:
        return transpose(with_rank(x, len(moving.order)), moving.order)

    moved = (rearranged(x, turn) if x.rank else x for x in node.inputs[0].operands)
    return dequantize.permuted(moving.order)(*moved)


@keep_quantized.rule(op(Reshape, DEQUANTIZED) | op(Slice, DEQUANTIZED))
def move_integers(node: Node, dequantize: Dequantize, x: Value, scale: Value, zero: Value) -> Proposal:
    return dequantize(node.op(x), scale, zero) if _is_uniform(scale, zero) else None


@keep_quantized.rule(op(Pool, DEQUANTIZED, name="pool"))
def pool_integers(pool: Pool, dequantize: Dequantize, x: Value, scale: Value, zero: Value) -> Proposal:
    """A dilated window may miss the data altogether, and the lowest integer does not stand for −∞."""
    is_dense = all(slide.dilation == 1 for slide in pool.slides)
    keeps_order = pool.combine == maximum and _is_uniform(scale, zero) and _is_positive(scale)
    return dequantize(pool(x), scale, zero) if keeps_order and is_dense else None


@keep_quantized.rule(op(Gather, STORED, var("indices"), name="gather"))
def gather_integers(node: Node, gather: Gather, stored: Dequantize, indices: Value) -> Proposal:
    """An embedding table stays narrow, and only the rows that are looked up are dequantized."""
    table, axis, blocks = node.inputs[0], gather.axis, stored.blocks
    if blocks and blocks.axis == axis:
        return None
    if blocks and blocks.axis > axis:
        blocks = replace(blocks, axis=blocks.axis + indices.rank - 1)

    def gathered(value: Value) -> Value:
        shape = with_rank(value, table.rank).shape
        if shape[axis] == table.shape[axis]:
            return gather(reshape(value, shape), indices)
        return reshape(value, (*shape[:axis], *[1] * indices.rank, *shape[axis + 1 :]))

    return replace(stored, blocks=blocks)(*(gathered(v) if v.rank else v for v in table.operands))


@keep_quantized.rule(op(Gemm, name="gemm"))
def expose_quantized_gemm(node: Node, gemm: Gemm) -> Proposal:
    return gemm.decompose(*node.inputs) if isinstance(node.inputs[1].op, Dequantize) else None


@fuse_quantized.rule(op(matmul, DEQUANTIZED, STORED))
def matmul_in_integers(node: Node, weights: Value, steps: Value) -> Proposal:
    if weights.rank < 2 or weights.shape[-1] == 1 or not _has_integer_form(node, -1, weights.data.shape[-2]):
        return None
    return _scaled_sums(node, reshape(steps, steps.shape[-1:]))


@fuse_quantized.rule(
    op(Convolution, DEQUANTIZED, STORED, name="conv")
    | op(Convolution, DEQUANTIZED, STORED, var("bias"), name="conv")
)
def conv_in_integers(
    node: Node, root: Value, conv: Convolution, weights: Value, steps: Value, bias: Value | None = None
) -> Proposal:
    """A depthwise convolution has too few products to repay integers, and floats hold their sum exactly."""
    axis, shape = 0 if isinstance(conv, Conv) else 1, weights.data.shape
    if (isinstance(conv, Conv) and conv.filters_each_channel(weights)) or shape[axis] == 1:
        return None
    if not _has_integer_form(node, axis, weights.data.size // shape[axis]):
        return None
    channels = root.rank - 1 if conv.channels_last else 1
    each = np.tile(steps.data.ravel(), conv.groups if axis and steps.data.size > 1 else 1)
    y = _scaled_sums(node, along(constant(each), channels, root.rank))
    return y + along(bias, channels, root.rank) if bias else y


def _has_integer_form(node: Node, column_axis: int, depth: int) -> bool:
    """A scale can be taken out of a sum only if all of its terms share it."""
    data, stored = node.inputs[:2]
    (x, scale, zero), (weights, steps, _) = data.operands, stored.operands
    assert isinstance(stored.op, Dequantize)
    by_column = (
        steps.type.size in (1, with_rank(steps, weights.rank).shape[column_axis]) and not stored.op.blocks
    )
    are_bytes = _is_byte(x) and _is_byte(weights) and 0 < depth <= MAX_BYTE_DEPTH
    return by_column and are_bytes and _is_uniform(scale, zero) and data.dtype == F32


def _scaled_sums(node: Node, steps: Value) -> Value:
    (x, scale, zero), (weights, _, offset) = (value.operands for value in node.inputs[:2])
    sums = node.op(centre(x, zero), centred_weights(weights, offset))
    return cast(sums, F32) * (cast(scale, F32) * cast(steps, F32))


def centred_weights(weights: Value, zero: Value) -> Value:
    return cast(constant(_narrowest(_less(weights.data, zero.data))), I32)


def _less(weights: Array, zero: Array) -> Array:
    return weights.astype(I16) - zero.astype(I16) if zero.any() else weights


def _narrowest(weights: Array) -> Array:
    low, high = value_range(I8)
    return weights.astype(I8 if low <= weights.min() and weights.max() <= high else I16, copy=False)


@fuse_quantized.rule(op(centre, const("weights").where(_is_byte), const("zero")))
def centre_weights(root: Value, weights: Value, zero: Value) -> Proposal:
    return centred_weights(weights, zero) if root.shape == weights.shape and weights.data.size else None


@narrow_products.rule(op(ConvTranspose, name="conv").where(lambda root: root.dtype == I32))
def expose_integer_phases(node: Node, conv: ConvTranspose) -> Proposal:
    return conv.decompose(*node.inputs) if conv.channels_last else None


@narrow_products.rule((op(MatMul) | op(Conv)).where(lambda root: root.dtype == I32))
def integer_product(node: Node) -> Proposal:
    data, wide, *bias = node.inputs
    product = node.op
    if (isinstance(product, Conv) and not product.channels_last) or not (narrow := _uncentred(data)):
        return None
    weights = _narrow_numbers(wide)
    if weights is None or weights.dtype.kind != "i" or weights.ndim < 2 or not weights.size:
        return None
    if (peak := max(-int(weights.min()), int(weights.max()))) > 255:
        return None
    assert isinstance(product, Conv | MatMul)
    if isinstance(product, Conv) and product.filters_each_channel(wide):
        is_exact = weights[0].size * peak * 255 <= EXACT_IN_F32
        return sum(bias, cast(product(cast(data, F32), constant(weights, F32)), I32)) if is_exact else None
    return sum(bias, IntegerProduct(product)(narrow[0], constant(_narrowest(weights)), narrow[1]))


def _narrow_numbers(weights: Value) -> Array | None:
    """The numbers of a constant that is at most widened and rearranged."""
    if isinstance(weights.op, Cast) and weights.operands[0].dtype in (I8, I16):
        return _narrow_numbers(weights.operands[0])
    if (
        isinstance(weights.op, _MOVES)
        and not weights.op.mentions
        and (inner := _narrow_numbers(weights.operands[0])) is not None
    ):
        return evaluate_op(weights.op, [inner])[0]
    return weights.array


def _uncentred(x: Value) -> tuple[Value, Value] | None:
    """The bytes and the zero point whose difference `x` is, with whatever has moved them since."""
    if x.op == centre:
        source, zero = x.operands
        return (source, zero) if _is_byte(source) and zero.rank == 0 and zero.dtype == source.dtype else None
    pads_zeros = isinstance(x.op, Pad) and x.operands[1].scalar == 0
    if not (pads_zeros or isinstance(x.op, _MOVES)):
        return None
    assert x.op
    if not (inner := _uncentred(x.operands[0])):
        return None
    return x.op(*inner) if pads_zeros else x.op(inner[0]), inner[1]


@unpack_in_kernel.rule(op(matmul, X, STORED))
def dequantizing_matmul(
    x: Value, stored: Dequantize, weights: Value, steps: Value, offset: Value
) -> Proposal:
    if x.dtype not in (F16, F32) or not _is_byte(weights) or weights.rank != 2 or min(weights.data.shape) < 2:
        return None
    depth, columns = weights.data.shape
    if stored.blocks and stored.blocks.axis != 0:
        return None
    shape = np.broadcast_shapes(steps.data.shape, offset.data.shape, (1, columns))
    block = stored.blocks.size if stored.blocks else 1 if shape[0] > 1 else depth
    parameters = (constant(np.broadcast_to(value.data, shape)) for value in (steps, offset))
    return DequantizingMatMul(min(block, depth))(x, weights, *parameters)
