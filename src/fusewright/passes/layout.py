"""Changes the layout of whole regions of a graph.

An operator is *bound* to a layout (convolution, pooling), or *free* once its axes are renumbered
(`Op.permuted`). The sweep turns each bound operator channels-last, and carries the transpose behind
it forward through every free one, until it cancels against the next bound operator's or meets a border.

A file has no channels-last operators, so there the transposes around them must go instead: a connected
region of free operators is turned as a whole where that leaves fewer.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from fusewright.ir import Dim, Node, Permutation, Shape, Value, dims
from fusewright.ir.graph import Return, producers, upstream
from fusewright.ops.elementwise import Elementwise
from fusewright.ops.foreign import Imported
from fusewright.ops.indexing import Gather
from fusewright.ops.movement import (
    Reshape,
    Transpose,
    inverse,
    permute,
    reshape,
    transpose,
    with_rank,
)
from fusewright.ops.quantization import Scaled
from fusewright.ops.reduction import AlongAxes, ArgExtreme, Reduce
from fusewright.ops.stored import is_stored, rearranged
from fusewright.ops.window import Windowed, to_channels_first, to_channels_last
from fusewright.passes.movement import keeps_memory_order, moves_only_units, spread_axes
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
    """The node's results, computed in the layout from which a transpose by `order` leads, if it is free."""
    back = inverse(order)
    if not (node.outputs and node.inputs):
        return ()
    node, x = _plain(node), node.inputs[0]
    if isinstance(node.op, Reduce | ArgExtreme) and not node.op.keepdims:
        return _flipped_dropping_axes(node.op, x, back) if x.rank == len(order) else ()
    if node.outputs[0].rank != len(order):
        return ()
    if isinstance(node.op, Gather) and node.inputs[1].rank == 1:
        return [transpose(Gather(order[node.op.axis])(_transposed(x, back), node.inputs[1]), order)]
    if (turned := node.op.permuted(back)) is None:
        return ()
    operands = [_aligned(value, back) if value.rank else value for value in node.inputs]
    return [transpose(y, order) for y in turned.outputs(*operands)]


def _plain(node: Node) -> Node:
    """A file's quantization keeps its spelling, unless it has to be turned."""
    if not isinstance(node.op, Imported) or node.op.name not in ("QuantizeLinear", "DequantizeLinear"):
        return node
    inner = node.op.decompose(*node.inputs)[0].producer
    return inner if inner and isinstance(inner.op, Scaled) and inner.inputs[0] is node.inputs[0] else node


def _flipped_dropping_axes(reduction: Reduce | ArgExtreme, x: Value, back: Permutation) -> Sequence[Value]:
    turned = replace(reduction, keepdims=True).permuted(back)
    assert isinstance(turned, Reduce | ArgExtreme)
    dropped = reduction.axes if isinstance(reduction, Reduce) else (reduction.axis,)
    left = [axis for axis in back if axis not in dropped]
    return [transpose(replace(turned, keepdims=False)(_transposed(x, back)), map(left.index, sorted(left)))]


def _aligned(operand: Value, order: Permutation) -> Value:
    """An operand that broadcasts, transposed like the others."""

    def align(value: Value) -> Value:
        return _transposed(with_rank(value, len(order)), order)

    return rearranged(operand, align) if is_stored(operand) else align(operand)


def _sets_layout(source: Value, node: Node) -> bool:
    """A small operand, such as a gate for each channel, must not flip a large one that lies the other way."""
    spread = sum(size != 1 for size in source.shape)
    larger = (v for v in node.inputs if not is_stored(v) and sum(size != 1 for size in v.shape) > spread)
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
def transpose_without_units(rewriter: Rewriter) -> None:
    """A sequence passes a window as an image of one row. Its transposes can only meet without that axis."""
    for node in rewriter.graph.nodes():
        if not node.attached or not isinstance(node.op, Transpose) or not _touches_window(node):
            continue
        (x,), y = node.inputs, node.output
        if isinstance(x.op, Reshape) and _drops_units(x, source := x.operands[0]):
            turned = transpose(source, _order_like(source, x, node.op.order))
            rewriter.edit("transpose_without_units", node, reshape(turned, y.shape))
        elif [type(r.op) for r in y.readers] == [Reshape] and _drops_units(y, result := y.readers[0].output):
            back = _order_like(result, y, inverse(node.op.order))
            turned = transpose(reshape(x, permute(result.shape, back)), inverse(back))
            rewriter.edit("transpose_without_units", y.readers[0], turned)


def _drops_units(longer: Value, shorter: Value) -> bool:
    return longer.rank > shorter.rank and moves_only_units(longer.shape, shorter.shape)


def _order_like(shorter: Value, longer: Value, order: Permutation) -> Permutation:
    """The order that does to `shorter` what `order` does to `longer`. Axes of size 1 stay in place."""
    counterpart = dict(zip(spread_axes(longer.shape), spread_axes(shorter.shape)))
    moved = (counterpart[axis] for axis in order if axis in counterpart)
    return tuple(axis if size == 1 else next(moved) for axis, size in enumerate(shorter.shape))


@cancel_transposes.sweep
def turn_region(rewriter: Rewriter) -> None:
    tried: dict[Permutation, set[Node]] = {}
    for node in rewriter.graph.nodes():
        for is_before in (False, True):
            if not node.attached or not isinstance(node.op, Transpose):
                continue
            order = inverse(node.op.order) if is_before else node.op.order
            seeds = producers(node.inputs) if is_before else node.output.readers
            region = _free_region(seeds, order, tried.setdefault(order, set()), rewriter)
            if region and _pays(region, order):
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
        turned = [y.operands[0] if isinstance(y.op, Transpose) else y for y in results[:1]]
        if results and not is_stored(node.outputs[0]) and all(map(rewriter.supports, producers(turned))):
            region[node] = None
            seeds += producers(_laid_out(node))
            seeds += [r for y in node.outputs if y.rank == len(order) for r in y.readers]
    return region


def _in_order(region: dict[Node, None]) -> list[Node]:
    return list(upstream(region, skip=lambda node: node not in region))


def _laid_out(node: Node) -> Sequence[Value]:
    """The operands that are transposed when a free node is turned, at a cost."""
    operands = node.inputs[:1] if isinstance(node.op, Gather) else node.inputs
    return [value for value in operands if value.rank and not is_stored(value)]


def _pays(region: dict[Node, None], order: Permutation) -> bool:
    """Whether turning leaves fewer transposes, or as many but further from the windows.

    There they no longer part a window from its padding, bias and activation. That is not worth moving
    a reduction off its axis, unless they end up at the graph's inputs and outputs.
    """
    removed, added = _changes(region, order)
    if len(removed) != len(added):
        return len(removed) > len(added)
    if not any(map(_touches_window, removed)) or any(map(_is_at_window, added)):
        return False
    reduces = any(isinstance(node.op, AlongAxes | ArgExtreme) for node in region)
    return not reduces or all(map(_is_at_border, added))


def _changes(region: dict[Node, None], order: Permutation) -> tuple[list[Node], list[Value]]:
    """The transposes that turning removes, and the values that gain a transpose or a reshape."""
    removed, added = [], []
    for x in dict.fromkeys(x for node in region for x in _laid_out(node) if x.producer not in region):
        if x.producer and isinstance(x.op, Transpose) and all(reader in region for reader in x.readers):
            removed.append(x.producer)
        is_absorbed = (
            isinstance(x.op, Reshape) and x.rank == len(order) and keeps_memory_order(x.shape, inverse(order))
        )
        added += [x] * ((x.op != Transpose(order) and not is_absorbed) + (x.rank < len(order)))
    for node in region:
        for y in node.outputs:
            outside = [reader for reader in y.readers if reader not in region]
            if y.rank < len(order):
                added += [y] * isinstance(_flipped(node, order)[0].op, Transpose)
                continue
            removed += [reader for reader in outside if reader.op == Transpose(inverse(order))]
            added += [y] * (not all(isinstance(reader.op, Transpose) for reader in outside))
    return removed, added


def _touches_window(node: Node) -> bool:
    return any(map(_is_at_window, (*node.inputs, *node.outputs)))


def _is_at_window(value: Value) -> bool:
    return any(isinstance(node.op, Windowed) for node in (*producers([value]), *value.readers))


def _is_at_border(value: Value) -> bool:
    return not value.producer or any(isinstance(reader.op, Return) for reader in value.readers)
