"""Folds a scale and a shift of each channel into the convolution or matrix product before it."""

from dataclasses import dataclass, replace

import numpy as np

from fusewright.ir import Array, Node, Value, constant
from fusewright.ir.types import F32, F64
from fusewright.ops.convolution import Conv, Convolution
from fusewright.ops.elementwise import add, div, mul, sub
from fusewright.ops.matmul import Gemm, matmul
from fusewright.ops.normalization import BatchNorm
from fusewright.rewrite import Pass, Pattern, Proposal, const, op, var

fold_affine = Pass(
    "fold_affine", "Folds batch norm, and per-channel scales and shifts, into weights and biases."
)


@dataclass(frozen=True)
class Affine:
    """`x * scale + shift`, as two vectors over the channels."""

    scale: Array
    shift: Array


def affine_of(source: Pattern) -> Pattern:
    """Arithmetic with constants on `source`, which is bound to `y`."""
    y, c = source.named("y"), const("c")
    return (
        y + c | y - c | y * c | y / c | op(BatchNorm, y, *map(const, ("gain", "offset", "mean", "variance")))
    )


def per_channel(node: Node, y: Value, axis: int) -> Affine | None:
    """What a match of `affine_of` does to `y`, if that depends on the position along `axis` alone."""
    if y.dtype not in (F32, F64) or node.output.shape != y.shape:
        return None
    if not isinstance(channels := y.shape[axis], int):
        return None
    parameters = [value.data.astype(F64) for value in node.inputs if value is not y]
    with np.errstate(all="ignore"):
        if isinstance(node.op, BatchNorm):
            gain, offset, mean, variance = parameters
            scale = gain / np.sqrt(variance + node.op.epsilon)
            shift, fits = offset - mean * scale, axis == 1
        else:
            (c,) = parameters
            # Broadcasting aligns from the right: the count of elements alone does not tell the axis.
            fits = c.size == 1 or (c.ndim >= y.rank - axis and c.shape[axis - y.rank] == c.size)
            scale = c if node.op == mul else 1 / c if node.op == div else 1
            shift = c if node.op == add else -c if node.op == sub else 0
    if not fits or not (np.isfinite(scale).all() and np.isfinite(shift).all()):
        return None
    return Affine(*(np.broadcast_to(np.ravel(vector), channels) for vector in (scale, shift)))


def scaled_weights(weights: Value, scale: Array) -> Value | None:
    """None if a weight would overflow."""
    if (scale == 1).all():
        return weights
    with np.errstate(all="ignore"):
        product = weights.data * scale.astype(weights.dtype)
    return constant(product) if np.abs(scale).max() <= 1 or np.isfinite(product).all() else None


def along_second_axis(vector: Array, conv: Convolution, weights: Value) -> Array:
    """Lines a vector over all groups up with the weights' second axis, which holds one group's channels."""
    rows = np.repeat(vector.reshape(conv.groups, -1), len(weights.data) // conv.groups, axis=0)
    return rows.reshape(rows.shape + (1,) * len(conv.slides))


def _shifted(affine: Affine, bias: Array | float, like: Value) -> list[Value]:
    shifted = (bias * affine.scale + affine.shift).astype(like.dtype)
    return [constant(shifted)] if shifted.any() else []


X, W = var("x"), const("weights")


@fold_affine.rule(
    affine_of(op(Convolution, X, W, name="conv") | op(Convolution, X, W, const("bias"), name="conv"))
)
def affine_after_conv(
    node: Node, y: Value, conv: Convolution, x: Value, weights: Value, bias: Value | None = None
) -> Proposal:
    if not (affine := per_channel(node, y, y.rank - 1 if conv.channels_last else 1)):
        return None
    if isinstance(conv, Conv):
        scale = np.expand_dims(affine.scale, tuple(range(1, weights.rank)))
    else:
        scale = along_second_axis(affine.scale, conv, weights)
    folded = scaled_weights(weights, scale)
    return folded and conv(x, folded, *_shifted(affine, bias.data if bias else 0, y))


@fold_affine.rule(affine_of(op(Gemm, X, W, name="gemm") | op(Gemm, X, W, const("bias"), name="gemm")))
def affine_after_gemm(
    node: Node, y: Value, gemm: Gemm, x: Value, weights: Value, bias: Value | None = None
) -> Proposal:
    if not (affine := per_channel(node, y, 1)):
        return None
    folded = scaled_weights(weights, affine.scale[:, None] if gemm.transpose_b else affine.scale)
    addend = bias.data * gemm.beta if bias and gemm.beta else 0
    return folded and replace(gemm, beta=1.0)(x, folded, *_shifted(affine, addend, y))


PRODUCT = op(matmul, X, W)


@fold_affine.rule(affine_of(PRODUCT | PRODUCT + const("bias")))
def affine_after_matmul(
    node: Node, y: Value, x: Value, weights: Value, bias: Value | None = None
) -> Proposal:
    if node.op == add and not bias:
        return None  # A product and its bias is already the folded form.
    if weights.rank != 2 or (bias and bias.shape not in ((), weights.shape[1:])):
        return None
    if not (affine := per_channel(node, y, y.rank - 1)):
        return None
    folded = scaled_weights(weights, affine.scale)
    return folded and sum(_shifted(affine, bias.data if bias else 0, y), matmul(x, folded))
