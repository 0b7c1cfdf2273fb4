"""Does once, after a concatenation, what each of its parts has had done to it."""

from collections.abc import Sequence

from fusewright.ir import Node, Op, Value, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ops.elementwise import Elementwise
from fusewright.ops.movement import Concat, Reshape, Slice, Span, Transpose, concat, move_axis, reshape
from fusewright.ops.window import to_channels_last
from fusewright.passes.common import identity_of
from fusewright.passes.movement import sliced_axis
from fusewright.rewrite import Pass, Proposal, op

merge_branches = Pass("merge_branches", "Applies the operators that all parts of a concatenation share once.")

#: Bounds the comparison of branches.
MAX_BRANCH_NODES = 32


@merge_branches.rule(op(Concat, name="joining"))
def transpose_flatten_concat(node: Node, root: Value, joining: Concat) -> Proposal:
    """The heads of a detector: maps of equal depth, each taken channels-last and flattened."""
    maps = [_before_flattening(part) for part in node.inputs]
    found = list(filter(None, maps))
    if joining.axis != 1 or not 2 < len(found) == len(maps) or len({x.shape[:2] for x in found}) > 1:
        return None
    rows = concat([reshape(x, (*x.shape[:2], dims.product(x.shape[2:]))) for x in found], 2)
    return reshape(move_axis(rows, 1, 2), root.shape)


def _before_flattening(part: Value) -> Value | None:
    turned = part.operands[0] if isinstance(part.op, Reshape) else part
    if turned is part or turned.op != Transpose(to_channels_last(turned.rank)):
        return None
    is_private = len(part.uses) == len(turned.uses) == 1
    return turned.operands[0] if is_private and part.shape[0] == turned.shape[0] else None


@merge_branches.rule(op(Concat, name="joining"))
def batch_equal_branches(node: Node, root: Value, joining: Concat) -> Proposal:
    """Parts that are one function of a row each become that function of the stacked rows."""
    if joining.axis != root.rank - 1 or len(node.inputs) < 2 or len(set(node.inputs)) < len(node.inputs):
        return None
    branches = [_Branch(part) for part in node.inputs]
    first = branches[0]
    if not all(branch.is_row_function and branch.signature == first.signature for branch in branches):
        return None
    if (len(branches) - 1) * len(first.nodes) <= 3:  # The nodes that stacking adds.
        return None
    (row,) = first.sources
    rows = concat([source for branch in branches for source in branch.sources], -1)
    stacked = {row: reshape(rows, (*row.shape[:-1], len(branches), row.shape[-1]))}
    for inner in first.nodes:
        stacked[inner.output] = _stacked(inner.op)(*(stacked.get(value, value) for value in inner.inputs))
    return reshape(stacked[node.inputs[0]], root.shape)


class _Branch:
    """The nodes that work on rows alone, and that only `end` needs."""

    def __init__(self, end: Value) -> None:
        inside: set[Node] = set()
        pending = producers([end] if len(end.uses) == 1 else [])
        while pending and len(inside) < MAX_BRANCH_NODES:
            node = pending.pop()
            if _works_on_rows(node) and (node is end.producer or inside.issuperset(node.output.readers)):
                inside.add(node)
                pending += [producer for producer in producers(node.inputs) if producer not in inside]
        self.nodes = list(upstream(producers([end]), skip=lambda node: node not in inside))
        read = dict.fromkeys(value for node in self.nodes for value in node.inputs)
        self.sources = [value for value in read if value.array is None and value.producer not in inside]

    @property
    def is_row_function(self) -> bool:
        if len(self.sources) != 1 or not self.sources[0].rank:
            return False
        return self.sources[0].shape[:-1] == self.nodes[-1].output.shape[:-1]

    @property
    def signature(self) -> Sequence[object]:
        numbers = {value: n for n, value in enumerate([*self.sources, *(node.output for node in self.nodes)])}
        steps = ((n.op, [numbers.get(value, identity_of(value)) for value in n.inputs]) for n in self.nodes)
        return [self.sources[0].type, *steps]


def _works_on_rows(node: Node) -> bool:
    last = node.outputs[0].rank - 1
    if isinstance(node.op, Elementwise):
        return all(value.array is None or value.rank <= 1 for value in node.inputs)
    if isinstance(node.op, Slice):
        return sliced_axis(node.op) == last
    return node.op == Concat(last) and all(value.array is None for value in node.inputs)


def _stacked(op: Op) -> Op:
    """`op`, with one more axis before the last."""
    if isinstance(op, Slice):
        return Slice((Span(), *op.spans))
    return Concat(op.axis + 1) if isinstance(op, Concat) else op
