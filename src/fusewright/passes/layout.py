"""Takes whole regions of a graph channels-last.

An operator is *bound* to a layout (convolution, pooling), or *free* once its axes are renumbered
(`Op.permuted`). The sweep turns each bound operator channels-last, and carries the transpose behind
it forward through every free one, until it cancels against the next bound operator's or meets a border.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from fusewright.ir import Dim, Node, Permutation, Shape, Value, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ops.elementwise import Elementwise
from fusewright.ops.movement import Reshape, Transpose, inverse, permute, reshape, transpose, with_rank
from fusewright.ops.window import Windowed, to_channels_first, to_channels_last
from fusewright.rewrite import Pass, Rewriter

channels_last = Pass("channels_last", "Moves convolutions, pools and all between them to channels-last.")
cancel_transposes = Pass("cancel_transposes", "Turns a whole region where that leaves fewer transposes.")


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
    if isinstance(node.op, Elementwise) and not _sets_layout(source, node):
        return ()
    return _flipped(node, source.op.order)


def _flipped(node: Node, order: Permutation) -> Sequence[Value]:
    """The node's results as transposes by `order`, if it is free."""
    back = inverse(order)
    if not node.outputs or node.outputs[0].rank != len(order) or (op := node.op.permuted(back)) is None:
        return ()
    operands = [_transposed(with_rank(v, len(order)), back) if v.rank else v for v in node.inputs]
    return [transpose(y, order) for y in op.outputs(*operands)]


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


@cancel_transposes.sweep
def turn_region(rewriter: Rewriter) -> None:
    tried: dict[Permutation, set[Node]] = {}
    for node in rewriter.graph.nodes():
        if node.attached and isinstance(node.op, Transpose):
            order = node.op.order
            region = _free_region(node.output.readers, order, tried.setdefault(order, set()), rewriter)
            if region and _transposes_saved(region, order) > 0:
                for member in _in_order(region):
                    rewriter.edit("turn_region", member, _flipped(member, order))


def _free_region(
    seeds: list[Node], order: Permutation, tried: set[Node], rewriter: Rewriter
) -> dict[Node, None]:
    """The free nodes that are connected to `seeds`."""
    region: dict[Node, None] = {}
    while seeds:
        if (node := seeds.pop()) in tried:
            continue
        tried.add(node)
        results = _flipped(node, order)
        if results and all(map(rewriter.supports, producers(results[0].operands))):
            region[node] = None
            seeds += [
                *producers(node.inputs),
                *(reader for value in node.outputs for reader in value.readers),
            ]
    return region


def _in_order(region: dict[Node, None]) -> list[Node]:
    return list(upstream(region, skip=lambda node: node not in region))


def _transposes_saved(region: dict[Node, None], order: Permutation) -> int:
    saved = 0
    entries = {value for node in region for value in node.inputs if value.producer not in region}
    for value in (value for value in entries if value.rank and value.array is None):
        goes = isinstance(value.op, Transpose) and all(reader in region for reader in value.readers)
        saved += goes - (value.op != Transpose(order)) - (value.rank < len(order))
    for value in (value for node in region for value in node.outputs):
        outside = [reader.op for reader in value.readers if reader not in region]
        saved += outside.count(Transpose(inverse(order))) - (
            not all(isinstance(o, Transpose) for o in outside)
        )
    return saved
