"""Moves a slice in front of the work that it discards, as when a classifier keeps one token of a sequence."""

from collections.abc import Container

from fusewright.ir import Node, Value, dims
from fusewright.ops.elementwise import Elementwise
from fusewright.ops.indexing import Gather
from fusewright.ops.matmul import MatMul
from fusewright.ops.movement import Reshape, Slice, Span, Transpose, replace_at, reshape, sliced
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.transformer import Attention, RmsNorm
from fusewright.rewrite import Pass, Proposal, number, op, var

skip_discarded = Pass("skip_discarded", "Does not compute the rows that only a slice reads, and drops.")

X = var("x")


@skip_discarded.rule(op(Gather, X, number("index"), name="gather"))
def pick_as_slice(root: Value, x: Value, index: int, gather: Gather) -> Proposal:
    """A view needs no kernel. The reshape requires that the slice is not empty, and so checks the index."""
    picked = sliced(x, {gather.axis: Span(index, index + 1 or None)})
    if root.type.size == 0 or picked.shape[gather.axis] == 0:
        return None
    return reshape(picked, root.shape)


@skip_discarded.rule(op(Slice, X, name="slicing"))
def slice_before_rows(x: Value, slicing: Slice) -> Proposal:
    cut = [(axis, span) for axis, span in enumerate(slicing.spans) if span != Span()]
    if len(cut) != 1 or not x.producer or any(reader.op != slicing for reader in x.readers):
        return None
    ((axis, span),) = cut
    kept = span.resolve(x.shape[axis])[1]
    if not dims.provably_le(kept, 1):
        return None  # A longer slice may save little, and its views may cost copies.
    return _on_slice(x.producer, axis, span)


def _on_slice(node: Node, axis: int, span: Span) -> Value | None:
    """The node, computed on slices of its operands."""
    result, first = node.outputs[0], node.inputs[0] if node.inputs else None
    match node.op:
        case Transpose(order=order) if first:
            return node.op(sliced(first, {order[axis]: span}))
        case Reshape(shape=shape) if first and first.shape[: axis + 1] == shape[: axis + 1]:
            source = sliced(first, {axis: span})
            return reshape(source, replace_at(shape, axis, source.shape[axis]))
        case Elementwise():
            whole: Container[int] = ()
        case LayerNorm(axes=axes) | RmsNorm(axes=axes) if axis not in axes:
            whole = ()
        case Attention() if axis == result.rank - 2:
            whole = (1, 2)
        case MatMul() if node.inputs[1].rank == 2 and axis < result.rank - 1:
            whole = (1,)
        case _:
            return None
    back = axis - result.rank
    sizes = [1 if n in whole or v.rank < -back else v.shape[back] for n, v in enumerate(node.inputs)]
    if set(sizes) - {1} != {result.shape[axis]}:
        return None
    return node.op(*(v if size == 1 else sliced(v, {back: span}) for v, size in zip(node.inputs, sizes)))
