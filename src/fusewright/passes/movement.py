"""Merges and cancels the operators that only move data. In a file, each of them is a copy."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from fusewright.ir import Node, Permutation, Shape, Value, constant, dims
from fusewright.ir.types import I64
from fusewright.ops.elementwise import Arithmetic, Elementwise, Where
from fusewright.ops.indexing import Gather
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import (
    Concat,
    Expand,
    Reshape,
    Slice,
    Span,
    Split,
    Transpose,
    concat,
    expand,
    inverse,
    permute,
    replace_at,
    reshape,
    transpose,
)
from fusewright.ops.resize import Resize, Stretch
from fusewright.ops.window import Windowed
from fusewright.rewrite import Pass, Proposal, Rewriter, const, op, var

merge_movement = Pass("merge_movement", "Merges and cancels transposes, slices, concatenations and expands.")
fuse_repeats = Pass("fuse_repeats", "Recognises the enlarging of an image by repeating its rows and columns.")
split_slices = Pass("split_slices", "Takes slices that together cover an axis with one Split.")

X = var("x")


def spread_axes(shape: Shape) -> list[int]:
    """The axes whose size is not 1."""
    return [axis for axis, size in enumerate(shape) if size != 1]


def moves_only_units(old: Shape, new: Shape) -> bool:
    return [size for size in old if size != 1] == [size for size in new if size != 1]


def keeps_memory_order(shape: Shape, order: Permutation) -> bool:
    """Whether a transpose moves only axes of size 1."""
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


def sliced_axis(slicing: Slice) -> int | None:
    """The axis of a slice that takes adjacent positions of just one."""
    axes = [axis for axis, span in enumerate(slicing.spans) if span != Span()]
    return axes[0] if len(axes) == 1 and slicing.spans[axes[0]].step == 1 else None


@merge_movement.rule(op(Transpose, X, name="turn"))
def transpose_of_units(root: Value, x: Value, turn: Transpose) -> Proposal:
    """With dynamic sizes, a reshape might need more nodes to be told its shape."""
    is_told = x.type.static_shape or isinstance(x.op, Reshape)
    return reshape(x, root.shape) if is_told and keeps_memory_order(x.shape, turn.order) else None


@merge_movement.rule(op(Reshape, op(Transpose, X, name="turn")))
def reshape_after_units(root: Value, x: Value, turn: Transpose) -> Proposal:
    return reshape(x, root.shape) if keeps_memory_order(x.shape, turn.order) else None


@merge_movement.rule(op(matmul, op(Reshape, op(Transpose, X, name="turn")).named("rows"), const("weights")))
def transpose_into_weights(x: Value, turn: Transpose, rows: Value, weights: Value) -> Proposal:
    """A product takes flattened features in any order, if the rows of its weights have the same."""
    features = x.type.with_shape(permute(x.shape, turn.order)[1:])
    if (
        turn.order[0] != 0
        or rows.shape != (x.shape[0], features.size)
        or weights.rank != 2
        or not features.static_shape
    ):
        return None
    by_axis = weights.data.reshape(*features.static_shape, weights.data.shape[1])
    reordered = by_axis.transpose(*(axis - 1 for axis in inverse(turn.order)[1:]), x.rank - 1)
    return matmul(reshape(x, rows.shape), constant(reordered.reshape(weights.data.shape)))


@merge_movement.rule(op(Transpose, op(Reshape, op(Transpose, X, name="first")).named("view"), name="second"))
def transposes_around_units(
    root: Value, x: Value, view: Value, first: Transpose, second: Transpose
) -> Proposal:
    turned = view.operands[0]
    if not moves_only_units(turned.shape, view.shape):
        return None
    origin = dict(zip(spread_axes(view.shape), (first.order[axis] for axis in spread_axes(turned.shape))))
    moved = [origin[axis] for axis in second.order if axis in origin]
    return reshape(transpose(x, [*(axis for axis in range(x.rank) if axis not in moved), *moved]), root.shape)


@merge_movement.rule(op(Slice, op(Slice, X, name="first"), name="second"))
def merge_slices(x: Value, first: Slice, second: Slice) -> Proposal:
    spans = []
    for size, outer, inner in zip(x.shape, first.spans, second.spans):
        if Span() in (outer, inner):
            spans.append(outer if inner == Span() else inner)
            continue
        start, count = outer.resolve(size)
        offset, length = inner.resolve(count)
        begin, step = start + offset * outer.step, outer.step * inner.step
        if min(outer.step, inner.step) < 0 or not (isinstance(begin, int) and isinstance(length, int)):
            return None
        spans.append(Span(begin, begin + length * step, step))
    return Slice(tuple(spans))(x)


@merge_movement.rule(op(Reshape, op(Slice, X, name="slicing").named("part")))
def slice_as_gather(root: Value, x: Value, part: Value, slicing: Slice) -> Proposal:
    if (axis := sliced_axis(slicing)) is None or part.shape[axis] != 1:
        return None
    position = slicing.spans[axis].resolve(x.shape[axis])[0]
    is_dropped = root.shape == replace_at(part.shape, axis)
    return Gather(axis)(x, constant(position, I64)) if is_dropped and isinstance(position, int) else None


@merge_movement.rule(op(Concat, name="joining"))
def merge_concats(node: Node, joining: Concat) -> Proposal:
    nested = (part.operands if part.op == joining and len(part.uses) == 1 else [part] for part in node.inputs)
    parts = [part for group in nested for part in group]
    return concat(parts, joining.axis) if parts != node.inputs else None


@merge_movement.rule(op(Concat, name="joining"))
def concat_of_split(node: Node, joining: Concat) -> Proposal:
    source = node.inputs[0].producer
    if source and isinstance(source.op, Split) and source.op.axis == joining.axis:
        return source.inputs[0] if list(source.outputs) == node.inputs else None
    return None


@merge_movement.rule(op(Reshape, op(Expand, X, shared=True)))
def reshape_of_filled(root: Value, x: Value) -> Proposal:
    return expand(reshape(x, ()), root.shape) if x.scalar is not None else None


@merge_movement.rule(op(Elementwise).where(lambda root: any(isinstance(v.op, Expand) for v in root.operands)))
def broadcast_instead_of_expand(node: Node, root: Value) -> Proposal:
    sources = [value.operands[0] if isinstance(value.op, Expand) else value for value in node.inputs]
    result = node.op(*sources)
    # Others, such as PRelu, take their shape from their first operand.
    broadcasts = isinstance(node.op, Arithmetic | Where) and result.shape == root.shape
    is_filled = all(value.scalar is not None for value in sources)
    return expand(result, root.shape) if broadcasts or is_filled else None


@fuse_repeats.rule(op(Reshape, op(Expand, op(Reshape, X).named("spread")).named("copies")))
def repeat_as_resize(root: Value, x: Value, spread: Value, copies: Value) -> Proposal:
    """Keras repeats along a new axis, which no change of layout could pass through."""
    for axis in (1, 2) if (x.rank, copies.rank) == (4, 5) and _follows_window(x) else ():
        size, count = x.shape[axis], copies.shape[axis + 1]
        shapes = tuple(replace_at(x.shape, axis, size, each) for each in (1, count))
        if isinstance(count, int) and (spread.shape, copies.shape) == shapes:
            resize = Resize((None,) * 4, "nearest", "asymmetric", "floor")
            if isinstance(x.op, Resize) and x.op == replace(
                resize, stretches=replace_at(x.op.stretches, axis, None)
            ):
                resize, (x,) = x.op, x.operands
            stretches = replace_at(resize.stretches, axis, Stretch(size * count, float(count)))
            return reshape(replace(resize, stretches=stretches)(x), root.shape)
    return None


def _follows_window(x: Value, depth: int = 16) -> bool:
    """Tells an image from the keys and values that attention repeats in the same way."""
    source = next((value for value in x.operands if value.rank == x.rank and value.array is None), None)
    return isinstance(x.op, Windowed) or bool(depth and source and _follows_window(source, depth - 1))


@split_slices.sweep
def slices_as_split(rewriter: Rewriter) -> None:
    siblings: dict[tuple[Value, int], list[tuple[Node, Span]]] = {}
    for node in rewriter.graph.nodes():
        if isinstance(node.op, Slice) and (axis := sliced_axis(node.op)) is not None:
            siblings.setdefault((node.inputs[0], axis), []).append((node, node.op.spans[axis]))
    for (_, axis), slices in siblings.items():
        x = slices[0][0].inputs[0]  # An earlier edit may have replaced it.
        if tiles := _tiling(x, axis, slices):
            split = Split(axis, tuple(node.output.shape[axis] for node in tiles))
            for node, part in zip(tiles, split.outputs(x)):
                rewriter.edit("slices_as_split", node, part)


def _tiling(x: Value, axis: int, slices: Sequence[tuple[Node, Span]]) -> list[Node]:
    """The slices in order, if they cover the axis once."""
    if len(slices) < 2 or not isinstance(size := x.shape[axis], int):
        return []
    places = {node: span.resolve(size) for node, span in slices}
    if not all(isinstance(number, int) for place in places.values() for number in place):
        return []
    ordered = sorted(places, key=lambda node: dims.as_number(places[node][0]))
    edges = list(accumulate((places[node][1] for node in ordered), initial=0))
    return ordered if edges == [*(places[node][0] for node in ordered), size] else []
