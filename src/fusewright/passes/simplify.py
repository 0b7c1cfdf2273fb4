"""Constant folding, and the clean-up that brings a graph to the form that other patterns expect."""

import numpy as np

from fusewright.ir import DType, Node, Op, Value, constant
from fusewright.ir.types import BOOL, is_float
from fusewright.ops.elementwise import Cast, Elementwise, cast, mul, power
from fusewright.ops.folding import SMALL, fold
from fusewright.ops.foreign import Imported
from fusewright.ops.functions import is_nan
from fusewright.ops.movement import (
    Concat,
    Expand,
    Reshape,
    Slice,
    Split,
    Transpose,
    concat,
    permute,
    reshape,
    transpose,
)
from fusewright.ops.padding import Padding
from fusewright.ops.quantization import Dequantize
from fusewright.ops.resize import Resize
from fusewright.ops.sizes import Sizes
from fusewright.rewrite import Pass, Proposal, const, op, var

simplify = Pass("simplify", "Folds constants and shape arithmetic, and removes operators that do nothing.")
fold_views = Pass("fold_views", "Folds reshapes and transposes of constants, also of those that are shared.")
widen_weights = Pass("widen_weights", "Converts quantized weights to the type that they are computed in.")

X, C = var("x"), const("c")

#: How many bytes folding one node may add to the model.
MAX_GROWTH = 1 << 20
#: And how many folding all nodes may add.
MAX_TOTAL_GROWTH = 1 << 29


def _has_known_operands(value: Value) -> bool:
    return all(operand.array is not None or isinstance(operand.op, Sizes) for operand in value.operands)


@simplify.rule(op(Op).where(_has_known_operands), MAX_TOTAL_GROWTH)
def fold_constants(node: Node, root: Value) -> Proposal:
    constants = {value for value in node.inputs if value.array is not None}
    if _widens_quantized(node) or isinstance(node.op, Dequantize):
        return None
    freed = sum(value.data.nbytes for value in constants if all(reader is node for reader, _ in value.uses))
    return fold(node, (freed + MAX_GROWTH) // max(root.dtype.itemsize, 1))


def _widens_quantized(node: Node) -> bool:
    """Folded, the weights would take several times the room, and hide from integer kernels."""
    if not isinstance(node.op, Cast) or (weights := node.inputs[0].array) is None:
        return False
    return weights.size > SMALL and weights.itemsize == 1 < node.op.to.itemsize and weights.dtype != BOOL


@widen_weights.rule(op(Cast, C))
def widen_quantized(node: Node, c: Value) -> Proposal:
    return fold(node, c.data.size) if _widens_quantized(node) else None


@widen_weights.rule(op(Dequantize, C, const("scale"), const("zero")))
def dequantize_weights(node: Node, c: Value) -> Proposal:
    return fold(node, c.data.size)


@fold_views.rule(op(Reshape, C) | op(Transpose, C))
def fold_view(node: Node, c: Value) -> Proposal:
    """A view costs no memory, but a file would hold its elements a second time."""
    return fold(node, c.data.size)


@simplify.rule(
    op(Elementwise).where(lambda root: any(v.rank and v.scalar is not None for v in root.operands))
)
def squeeze_scalar(node: Node, root: Value) -> Proposal:
    """Gives one-element operands rank 0, unless it is they that decide the rank of the result."""
    operands = [constant(v.data.reshape(())) if v.rank and v.scalar is not None else v for v in node.inputs]
    if max(value.rank for value in operands) < root.rank:
        return None
    return node.op(*operands)


ZEROS = var("zeros", lambda value: value.array is not None and not value.array.any())
ONES = var("ones", lambda value: value.array is not None and (value.array == 1).all())


@simplify.rule(X + ZEROS | X - ZEROS)
def add_zero(root: Value, x: Value) -> Proposal:
    return x if root.type == x.type else None


@simplify.rule(X * ONES | X / ONES | op(power, X, ONES))
def multiply_by_one(root: Value, x: Value) -> Proposal:
    return x if root.type == x.type else None


def _has_type_of_operand(result: Value) -> bool:
    return result.type == result.operands[0].type


@simplify.rule(
    (op(Reshape, X) | op(Expand, X) | op(Concat, X) | op(Split, X) | op(Cast, X)).where(_has_type_of_operand)
)
def keep_type(node: Node, x: Value) -> Proposal:
    return x if len(node.outputs) == 1 else None


@simplify.rule(op(Slice, X, name="slicing"))
def slice_everything(root: Value, x: Value, slicing: Slice) -> Proposal:
    return x if root.shape == x.shape and all(span.step == 1 for span in slicing.spans) else None


@simplify.rule(op(Padding, name="padding"))
def pad_nothing(node: Node, padding: Padding) -> Proposal:
    return node.inputs[0] if set(padding.before + padding.after) <= {0} else None


@simplify.rule(op(Resize, X, name="resize"))
def resize_nothing(x: Value, resize: Resize) -> Proposal:
    return None if any(resize.stretches) else x


@simplify.rule(op(Concat, name="joining"))
def drop_empty_parts(node: Node, root: Value, joining: Concat) -> Proposal:
    parts = [part for part in node.inputs if part.shape[joining.axis] != 0]
    return reshape(concat(parts, joining.axis), root.shape) if 0 < len(parts) < len(node.inputs) else None


@simplify.rule(op(Reshape, op(Reshape, X, shared=True)))
def merge_reshapes(root: Value, x: Value) -> Proposal:
    return reshape(x, root.shape)


@simplify.rule(op(Reshape, op(Transpose, op(Reshape, X).named("stack"), name="turn")))
def transpose_matrices_in_place(root: Value, x: Value, stack: Value, turn: Transpose) -> Proposal:
    """PyTorch joins batch and heads to transpose attention's keys, which would take a copy of them."""

    def last_two_swapped(rank: int) -> tuple[int, ...]:
        return (*range(rank - 2), rank - 1, rank - 2)

    if x.rank < 2 or stack.shape[-2:] != x.shape[-2:] or turn.order != last_two_swapped(stack.rank):
        return None
    turned = transpose(x, last_two_swapped(x.rank))
    return turned if turned.shape == root.shape else None


@simplify.rule(op(Transpose, op(Transpose, X, name="first", shared=True), name="second"))
def merge_transposes(x: Value, first: Transpose, second: Transpose) -> Proposal:
    return transpose(x, permute(first.order, second.order))


@simplify.rule(op(Cast, op(Cast, X, name="first", shared=True)))
def merge_casts(root: Value, x: Value, first: Cast) -> Proposal:
    # A float and an integer of equal value may still convert differently when out of range.
    same_route = is_float(x.dtype) == is_float(first.to) or is_float(root.dtype) or root.dtype == x.dtype
    return cast(x, root.dtype) if same_route and _holds_exactly(first.to, x.dtype) else None


def _holds_exactly(wide: DType, narrow: DType) -> bool:
    rounds = is_float(wide) and not is_float(narrow) and narrow.itemsize >= wide.itemsize
    standard = wide.kind in "biuf" and narrow.kind in "biuf"
    return standard and np.can_cast(narrow, wide, "safe") and not rounds


@simplify.rule(op(power, X, 2))
def square(x: Value) -> Proposal:
    return x * x


MASK = var("mask", lambda value: isinstance(value.op, Cast) and value.operands[0].dtype == BOOL)


@simplify.rule(op(mul, X, MASK, shared=True).named("masked") * MASK)
def mask_twice(masked: Value) -> Proposal:
    return masked


@simplify.rule(op(Imported, X, name="test"))
def nan_test(x: Value, test: Imported) -> Proposal:
    """Attention is often guarded by one, which patterns must see."""
    return is_nan(x) if test.name == "IsNaN" else None
