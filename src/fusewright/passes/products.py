"""Gives matrix products their cheapest form."""

from dataclasses import replace
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from fusewright.ir import Node, Value, constant, dims
from fusewright.ir.types import F32
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import add
from fusewright.ops.foreign import Imported
from fusewright.ops.matmul import Gemm, matmul, summable
from fusewright.ops.movement import Concat, Expand, Slice, Transpose, concat, expand, move_axis, with_rank
from fusewright.ops.padding import Pad
from fusewright.ops.stored import split_bias
from fusewright.ops.window import Slide
from fusewright.passes.movement import sliced_axis
from fusewright.rewrite import Pass, Proposal, const, op, var

fuse_gemm = Pass("fuse_gemm", "Makes one Gemm of a product of matrices, its transposes and its bias.")
fuse_sequences = Pass(
    "fuse_sequences",
    "Rewrites products over repeated or shifted parts, and those that feed a recurrent layer.",
)

X, W = var("x"), const("weights")


def _is_matrix(value: Value) -> bool:
    return value.rank == 2 and value.dtype == F32


A, B = var("a", _is_matrix), var("b", _is_matrix)


@fuse_gemm.rule((op(matmul, A, B) | op(Gemm, A, B, name="gemm")).named("product") + const("bias"))
def product_and_bias(product: Value, a: Value, b: Value, bias: Value, gemm: Gemm | None = None) -> Proposal:
    fits = all(size in (1, wanted) for size, wanted in zip(bias.shape[::-1], product.shape[::-1]))
    return replace(gemm or Gemm(), beta=1.0)(a, b, bias) if fits and bias.rank <= 2 else None


@fuse_gemm.rule(op(matmul, A, B) | op(Gemm, name="gemm"))
def transposed_operand(node: Node, gemm: Gemm | None = None) -> Proposal:
    a, b, *addends = node.inputs
    turns_a, turns_b = (x.op == Transpose((1, 0)) for x in (a, b))
    if not (turns_a or turns_b):
        return None
    old = gemm or Gemm()
    new = replace(old, transpose_a=old.transpose_a != turns_a, transpose_b=old.transpose_b != turns_b)
    return new(a.operands[0] if turns_a else a, b.operands[0] if turns_b else b, *addends)


JOINED = op(matmul, op(Concat, name="joining").named("joined"), W)


def _joins_features(joined: Value, joining: Concat, weights: Value) -> bool:
    return joining.axis == joined.rank - 1 and weights.rank == 2 and joined.dtype == F32


@fuse_sequences.rule(JOINED)
def product_over_repeated_parts(root: Value, joined: Value, joining: Concat, weights: Value) -> Proposal:
    """A part that is the same at every step of a sequence is multiplied once, by its rows of the weights."""
    widths = [width for part in joined.operands if isinstance(width := part.shape[-1], int)]
    if not _joins_features(joined, joining, weights) or len(widths) < len(joined.operands):
        return None
    groups: dict[object, list[tuple[Value, range]]] = {}
    for part, (start, stop) in zip(joined.operands, pairwise(accumulate(widths, initial=0))):
        source = with_rank(part.operands[0], part.rank) if isinstance(part.op, Expand) else part
        source = source if source.shape[-1] == part.shape[-1] else part
        groups.setdefault(None if source is part else source.shape[:-1], []).append(
            (source, range(start, stop))
        )
    if list(groups) == [None]:
        return None
    terms = (
        matmul(
            concat([x for x, _ in group], -1), constant(weights.data[[n for _, rows in group for n in rows]])
        )
        for _, group in sorted(groups.items(), key=lambda item: item[0] is None)
    )
    return expand(reduce(add, terms), root.shape)


@fuse_sequences.rule(JOINED)
def product_over_shifted_parts(root: Value, joined: Value, joining: Concat, weights: Value) -> Proposal:
    """Copies of a sequence, each one step later than the last, side by side: a convolution's window."""
    parts = joined.operands
    if not _joins_features(joined, joining, weights) or joined.rank != 3 or not parts[0].operands:
        return None
    x, length = parts[0].operands[0], root.shape[1]
    for step, part in enumerate(parts):
        if not (isinstance(part.op, Slice) and part.operands[0] is x and sliced_axis(part.op) == 1):
            return None
        start, count = part.op.spans[1].resolve(x.shape[1])
        if (start, count) != (step, x.shape[1] - len(parts) + 1):
            return None
    kernel = weights.data.reshape(len(parts), -1, weights.data.shape[1]).T
    y = Conv((Slide(len(parts)),), False, 1)(_channels_first(x), constant(kernel))
    return move_axis(y, 1, 2) if y.shape[2] == length else None


def _channels_first(sequence: Value) -> Value:
    """With any padding last, where a convolution can take it over."""
    if isinstance(pad := sequence.op, Pad):
        data, fill = sequence.operands
        return pad.permuted((0, 2, 1))(move_axis(data, 1, 2), fill)
    return move_axis(sequence, 1, 2)


@fuse_sequences.rule(op(Imported, name="layer"))
def projection_into_recurrent(node: Node, layer: Imported) -> Proposal:
    """The layer multiplies its input by weights anyway, so those can take on a product before it."""
    if layer.name not in ("RNN", "GRU", "LSTM") or len(node.inputs[0].uses) > 1:
        return None
    y, gates, recurrence, *rest = node.inputs
    product, shift = split_bias(y)
    if product.op != matmul or len(product.uses) > 1 or gates.array is None or y.dtype != F32:
        return None
    x, weights = product.operands
    if weights.array is None or weights.rank != 2:
        return None
    (narrow, middle), wide = weights.data.shape, dims.as_number(gates.shape[0] * gates.shape[1])
    if narrow * wide > middle * (narrow + wide):
        return None  # The detour through few features is the cheaper way.
    if shift:
        if not rest or rest[0].array is None or rest[0].shape != (gates.shape[0], 2 * gates.shape[1]):
            return None
        moved = summable(gates.data) @ shift.data
        rest[0] = constant(rest[0].data + np.concatenate([moved, np.zeros_like(moved)], 1), F32)
    return layer.outputs(x, constant(summable(gates.data) @ weights.data.T, F32), recurrence, *rest)
