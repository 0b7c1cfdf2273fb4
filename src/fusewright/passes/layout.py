"""Takes whole regions of a graph channels-last.

An operator is *bound* to a layout (convolution, pooling), or *free* once its axes are renumbered
(`Op.permuted`). The sweep turns each bound operator channels-last, and carries the transpose behind
it forward through every free one, until it cancels against the next bound operator's or meets a border.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from fusewright.ir import Dim, Node, Permutation, Shape, Value, dims
from fusewright.ops.elementwise import Elementwise
from fusewright.ops.movement import Reshape, Transpose, inverse, permute, reshape, transpose, with_rank
from fusewright.ops.window import Windowed, to_channels_first, to_channels_last
from fusewright.rewrite import Pass, Rewriter

channels_last = Pass("channels_last", "Moves convolutions, pools and all between them to channels-last.")


@channels_last.sweep
def flip_regions(rewriter: Rewriter) -> None:
    carried: set[Value] = set()
    for node in rewriter.graph.nodes():
        if isinstance(node.op, Windowed):
            rule, results = "flip_bound", _flip_bound(node, node.op)
        elif source := next((value for value in node.inputs if value in carried), None):
            rule, results = "carry_transpose", _carry(node, source)
        else:
            continue
        if results and rewriter.edit(rule, node, results) is not None:
            carried.update(value for value in results if isinstance(value.op, Transpose))


def _flip_bound(node: Node, op: Windowed) -> Sequence[Value]:
    if op.channels_last:
        return ()
    x, *parameters = node.inputs
    y = replace(op, channels_last=True)(_transposed(x, to_channels_last(x.rank)), *parameters)
    return [transpose(y, to_channels_first(y.rank))]


def _carry(node: Node, source: Value) -> Sequence[Value]:
    assert isinstance(source.op, Transpose)
    back = inverse(source.op.order)
    if isinstance(node.op, Transpose):
        return [_transposed(source, node.op.order)]
    if isinstance(node.op, Reshape):
        return _carry_through_reshape(source, back, node.op.shape)
    if node.outputs[0].rank != source.rank or (flipped := node.op.permuted(back)) is None:
        return ()
    if isinstance(node.op, Elementwise) and not _sets_layout(source, node):
        return ()
    operands = [_transposed(with_rank(v, source.rank), back) if v.rank else v for v in node.inputs]
    return [transpose(y, source.op.order) for y in flipped.outputs(*operands)]


def _sets_layout(source: Value, node: Node) -> bool:
    """A small operand, such as a gate for each channel, must not flip a large one that lies the other way."""
    spread = sum(size != 1 for size in source.shape)
    larger = (v for v in node.inputs if v.array is None and sum(size != 1 for size in v.shape) > spread)
    return all(value.op == source.op for value in larger)


def _carry_through_reshape(source: Value, back: Permutation, shape: Shape) -> Sequence[Value]:
    """Each run of axes that the reshape splits or merges keeps its place in memory."""
    runs = _matching_runs(source.shape, shape)
    if runs is None:
        return ()
    runs.sort(key=lambda run: max((back.index(a) for a in run[0] if source.shape[a] != 1), default=-1))
    old, new = (tuple(axis for run in runs for axis in run[side]) for side in (0, 1))
    return [transpose(reshape(_transposed(source, old), permute(shape, new)), inverse(new))]


def _matching_runs(old: Shape, new: Shape) -> list[tuple[range, range]] | None:
    """Cuts both shapes into the shortest runs of axes that have equal products."""

    def ends(shape: Shape) -> dict[Dim, int]:
        return {dims.product(shape[:end]): end for end in range(len(shape) + 1)}

    old_ends, new_ends = ends(old), ends(new)
    cuts = [(0, 0), *((end, new_ends[size]) for size, end in old_ends.items() if size in new_ends)]
    if 0 in old or cuts[-1] != (len(old), len(new)):
        return None
    return [(range(a, b), range(c, d)) for (a, c), (b, d) in pairwise(cuts)]


def _transposed(x: Value, order: Permutation) -> Value:
    if isinstance(x.op, Transpose):
        return transpose(x.operands[0], permute(x.op.order, order))
    return transpose(x, order)
