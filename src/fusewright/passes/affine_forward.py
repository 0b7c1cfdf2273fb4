"""Moves scales and shifts to where they cost less, when no product comes right before them."""

from collections.abc import Sequence

import numpy as np

from fusewright.ir import Array, Node, Value, constant
from fusewright.ir.types import F32
from fusewright.ops.convolution import Conv, Convolution
from fusewright.ops.elementwise import add, div, mul
from fusewright.ops.matmul import Gemm, matmul
from fusewright.ops.movement import Reshape, Transpose, inverse
from fusewright.ops.normalization import BatchNorm
from fusewright.ops.stored import split_bias
from fusewright.passes.affine import Affine, affine_of, along_second_axis, per_channel, scaled_weights
from fusewright.passes.movement import moves_only_units, spread_axes
from fusewright.rewrite import Pass, Proposal, const, op, var

fold_affine_forward = Pass(
    "fold_affine_forward",
    "Folds scales and small shifts into the next weights, or back through reshapes and transposes.",
)
affine_as_norm = Pass("affine_as_norm", "Makes one BatchNormalization of a scale and a shift.")

X, C = var("x"), const("c")
AFFINE = affine_of(X)

#: A shift that is folded forward cancels only after the sum. Up to this size, that costs a bit or two.
MAX_SHIFT = 4
MAX_VIEWS = 4


def _affine_before(value: Value, axis: int) -> tuple[Value, Affine] | None:
    """`value` as an affine map of each channel of another, if nothing else reads it."""
    if len(value.uses) > 1 or not value.producer:
        return None
    for match in AFFINE.matches(value.producer):
        if affine := per_channel(value.producer, match.names["x"], axis):
            return match.names["x"], affine
    return None


def _is_small(affine: Affine) -> bool:
    return bool(np.all(np.abs(affine.shift) <= MAX_SHIFT * np.abs(affine.scale)))


@fold_affine_forward.rule(op(Conv, name="conv"))
def affine_before_conv(node: Node, conv: Conv) -> Proposal:
    y, weights, *bias = node.inputs
    if conv.channels_last or any(value.array is None for value in (weights, *bias)):
        return None
    if not (found := _affine_before(y, 1)):
        return None
    x, affine = found
    if affine.shift.any():
        if any(slide.pads != (0, 0) for slide in conv.slides) or not _is_small(affine):
            return _scale_behind_shift(node, conv, x, affine)
        moved = (weights.data * along_second_axis(affine.shift, conv, weights)).reshape(len(weights.data), -1)
        bias = [constant(moved.sum(1) + (bias[0].data if bias else 0), y.dtype)]
    folded = scaled_weights(weights, along_second_axis(affine.scale, conv, weights))
    return folded and conv(x, folded, *bias)


def _scale_behind_shift(node: Node, conv: Conv, scaled: Value, shifting: Affine) -> Proposal:
    """Padding must not be shifted, so the shift stays. A scale before it can still pass."""
    _, weights, *bias = node.inputs
    if (shifting.scale != 1).any() or not (found := _affine_before(scaled, 1)) or found[1].shift.any():
        return None
    x, scale = found[0], found[1].scale
    with np.errstate(all="ignore"):
        shift = (shifting.shift / scale).astype(x.dtype)
    folded = scaled_weights(weights, along_second_axis(scale, conv, weights))
    if not (folded and np.isfinite(shift).all()):
        return None
    addend = shift[0] if (shift == shift[0]).all() else shift.reshape(-1, *[1] * len(conv.slides))
    return conv(x + constant(addend), folded, *bias)


@fold_affine_forward.rule(op(matmul, var("y"), const("weights")) | op(Gemm, name="gemm"))
def affine_before_product(node: Node, gemm: Gemm | None = None) -> Proposal:
    y, weights, *addends = node.inputs
    if weights.rank != 2 or any(value.array is None for value in (weights, *addends)):
        return None
    if (gemm and gemm.transpose_a) or not (found := _affine_before(y, y.rank - 1)) or not _is_small(found[1]):
        return None
    (x, affine), is_turned = found, bool(gemm and gemm.transpose_b)
    if not (folded := scaled_weights(weights, affine.scale if is_turned else affine.scale[:, None])):
        return None
    product = node.op(x, folded, *addends)
    moved = affine.shift @ (weights.data.T if is_turned else weights.data) * (gemm.alpha if gemm else 1)
    if not affine.shift.any():
        return product
    # The shift goes only where a bias takes it up: the result may be wider than the operand.
    is_biased = gemm or [reader.op for reader in node.output.readers] == [add]
    return product + constant(moved, x.dtype) if is_biased else None


def _views_of_weighted(value: Value) -> tuple[Value, int, list[Node]] | None:
    """The product with stored weights that `value` is a view of, the axis of its channels, and the views."""
    views: list[Node] = []
    while (node := value.producer) and len(value.uses) == 1 and len(views) <= MAX_VIEWS:
        if isinstance(node.op, Reshape | Transpose):
            views.append(node)
            value = node.inputs[0]
            continue
        product, bias = split_bias(value)
        if len(product.uses) > 1 or any(v.array is None for v in product.operands[1:]):
            return None
        if isinstance(product.op, Convolution) and not bias and not product.op.channels_last:
            return value, 1, views
        is_dense = product.op == matmul or (isinstance(product.op, Gemm) and not bias)
        return (value, value.rank - 1, views) if is_dense and product.operands[1].rank == 2 else None
    return None


def _before_views(c: Array, views: Sequence[Node]) -> Array | None:
    """The constant, as it lines up with what the views show."""
    for view in views if c.ndim else ():
        old, new = view.inputs[0].shape, view.output.shape
        c = c.reshape((1,) * (len(new) - c.ndim) + c.shape)
        if isinstance(view.op, Transpose):
            c = c.transpose(inverse(view.op.order))
        elif moves_only_units(old, new):
            sizes = dict(zip(spread_axes(old), (c.shape[axis] for axis in spread_axes(new))))
            c = c.reshape([sizes.get(axis, 1) for axis in range(len(old))])
        else:
            return None
    return c


def _applied_at_weights(node: Node, y: Value, c: Value) -> Value | None:
    """`y` with the arithmetic of `node`, which is done right behind the weights, where it can be folded."""
    if not (found := _views_of_weighted(y)) or (moved := _before_views(c.data, found[2])) is None:
        return None
    source, axis, views = found
    result = node.op(source, constant(moved))
    if not (result.producer and per_channel(result.producer, source, axis)):
        return None
    for view in reversed(views):
        result = view.op(result)
    return result


VIEW = (op(Reshape) | op(Transpose)).named("y")


@fold_affine_forward.rule(VIEW + C | VIEW - C | VIEW * C | VIEW / C)
def affine_through_views(node: Node, root: Value, y: Value, c: Value) -> Proposal:
    return _applied_at_weights(node, y, c) if root.shape == y.shape else None


SCORES = op(matmul, var("a"), var("b", lambda value: value.array is None))


@fold_affine_forward.rule(op(mul, SCORES, C) | op(div, SCORES, C))
def scale_through_product(node: Node, a: Value, b: Value, c: Value) -> Proposal:
    scaled = _applied_at_weights(node, a, c) if c.rank == 0 else None
    return scaled and matmul(scaled, b)


@affine_as_norm.rule((X * C).named("scaled") + const("shift"))
def scale_and_shift(node: Node, x: Value, scaled: Value) -> Proposal:
    if x.rank != 4 or x.dtype != F32 or not scaled.producer:
        return None
    scaling, shifting = per_channel(scaled.producer, x, 1), per_channel(node, scaled, 1)
    if not (scaling and shifting):
        return None
    ones = np.ones(len(scaling.scale), F32)
    vectors = (scaling.scale, shifting.shift, ones * 0, ones)
    return BatchNorm(epsilon=0.0)(x, *(constant(vector, F32) for vector in vectors))
