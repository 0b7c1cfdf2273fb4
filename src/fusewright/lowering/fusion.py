"""Decides which values are never stored, but computed inside the region of their readers.

Groups grow from their one result toward the inputs: a node joins when all of its readers are in the
same group. So no work is done twice, and no group can come to depend on itself.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fusewright.ir import Node, Shape, Value
from fusewright.ir.types import I8, U8, working_type
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import Cast, Elementwise
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.matmul import MatMul
from fusewright.ops.padding import Pad
from fusewright.ops.pooling import Pool
from fusewright.ops.quantized_products import DequantizingMatMul, IntegerProduct
from fusewright.ops.reduction import Fold
from fusewright.ops.sizes import Iota, Sizes
from fusewright.ops.transformer import Attention

CORES = Conv | MatMul | Pool | Attention | IntegerProduct | DequantizingMatMul
MAPS = Elementwise | Gather | GatherElements | Pad | Iota | Sizes
FUSIBLE = CORES | MAPS | Fold

#: Bounds the size of a kernel, and the depth of recursion over its terms.
MAX_NODES = 64
#: Arithmetic on positions and sizes alone is repeated in each reader, up to this many operators.
MAX_REPEATED = 4


@dataclass
class Group:
    """The nodes of one region, from its result back."""

    nodes: list[Node]
    core: Node | None = None
    #: One of its reductions. They all have the same input shape and axes.
    fold: Node | None = None
    #: The nodes that are computed at the region's own point, not at one that an index leads to.
    aligned: set[Node] = field(default_factory=set)
    #: Why its result joined no other group.
    unfused: str = ""


class Fusion:
    def __init__(self, nodes: Sequence[Node]) -> None:
        """`nodes` are in order, and are those of a graph that regions may compute."""
        self.groups: dict[Node, Group] = {}
        self._repeated: dict[Value, int] = {}
        self._follows_core: set[Value] = set()
        self._follows_fold: set[Value] = set()
        for node in nodes:
            self._trace(node)
        for node in reversed(nodes):
            if node.output not in self._repeated:
                self._place(node)

    def is_repeated(self, value: Value) -> bool:
        """Whether each region that needs the value computes it for itself."""
        return value in self._repeated

    def is_root(self, node: Node) -> bool:
        return node in self.groups and self.groups[node].nodes[0] is node

    def _trace(self, node: Node) -> None:
        value, op = node.output, node.op
        if isinstance(op, Iota | Sizes):
            self._repeated[value] = 0
        elif isinstance(op, CORES):
            self._follows_core.add(value)
        elif isinstance(op, Fold):
            self._follows_fold.add(value)
        elif isinstance(op, Elementwise):
            operands = [operand for operand in node.inputs if operand.scalar is None]
            cost = 1 + sum(self._repeated.get(operand, MAX_REPEATED) for operand in operands)
            if cost <= MAX_REPEATED:
                self._repeated[value] = cost
            alike = [operand for operand in operands if operand.shape == value.shape]
            if self._follows_fold.intersection(alike):
                self._follows_fold.add(value)
            elif self._follows_core.intersection(alike) and not self._follows_fold.intersection(operands):
                self._follows_core.add(value)

    def _place(self, node: Node) -> None:
        readers = node.output.readers
        group = self.groups.get(readers[0]) if readers else None
        aligned = group is not None and all(
            reader in group.aligned and isinstance(reader.op, Elementwise | Fold) for reader in readers
        )
        objection = self._objection(node, aligned)
        if group and not objection:
            group.nodes.append(node)
        elif _widens(node) and all(
            use[0] in self.groups and self._absorbs(*use, node.output) for use in node.output.uses
        ):
            self._repeated[node.output] = MAX_REPEATED  # Its operand is stored, in half the bytes.
            return
        else:
            group, aligned = Group([node], unfused=objection), True
        self.groups[node] = group
        if aligned and not _may_broadcast(node.output, group):
            group.aligned.add(node)
        if isinstance(node.op, CORES):
            group.core = node
        elif isinstance(node.op, Fold):
            group.fold = node

    def _objection(self, node: Node, aligned: bool) -> str:
        """Why the node cannot join the group of its readers, in words for users. Empty if it can."""
        value, readers = node.output, node.output.readers
        if outside := [reader for reader in readers if reader not in self.groups]:
            return _needs_memory(outside[0])
        if len({self.groups[reader].nodes[0] for reader in readers}) != 1:
            return "several steps read it"
        group = self.groups[readers[0]]
        if len(group.nodes) >= MAX_NODES:
            return f"the next kernel already has {MAX_NODES} operators"
        if refusing := [use[0] for use in value.uses if not self._absorbs(*use, value)]:
            return f"{refusing[0].op.name} would compute its elements more than once"
        is_core, is_fold = isinstance(node.op, CORES), isinstance(node.op, Fold)
        # An epilogue costs less after its core than in another kind of kernel.
        if not (is_core or is_fold or value in self._follows_core):
            return ""
        # Where two products meet, one is stored, and best as the bytes that it becomes.
        if group.core and (is_core or is_fold or value.dtype in (U8, I8)):
            return "the next kernel already has a product or a window"
        if group.fold and not is_fold:
            return "the next kernel is a reduction"
        fits = _folds_alike(node, group) if is_fold else value.shape == group.nodes[0].output.shape
        return "" if aligned and fits else "the next kernel runs over another shape"

    def _absorbs(self, reader: Node, position: int, value: Value) -> bool:
        """Whether computing the value inside this reader would compute each element about once."""
        match reader.op:
            case Elementwise():
                return value in self._follows_fold or not _grows(value.shape, reader.output.shape)
            case Fold():
                return True
            case Gather() if position == 0:
                return isinstance(value.op, Gather)
            case Gather() | GatherElements():
                return position == 1 and value.type.size == reader.output.type.size
        return False


def _needs_memory(reader: Node) -> str:
    if not reader.outputs:
        return "it is an output of the model, a branch or a loop"
    return f"{reader.op.name} takes it from memory"


def _widens(node: Node) -> bool:
    return isinstance(node.op, Cast) and node.inputs[0].dtype != node.op.to == working_type(
        node.inputs[0].dtype
    )


def _grows(shape: Shape, target: Shape) -> bool:
    aligned = (1,) * (len(target) - len(shape)) + shape
    return any(size == 1 and wanted != 1 for size, wanted in zip(aligned, target))


def _may_broadcast(value: Value, group: Group) -> bool:
    """Whether only the run can tell if the value spans the region."""
    domain = (group.fold.inputs[0] if group.fold else group.nodes[0].output).shape
    return value.rank != len(domain) or any(
        1 not in pair and pair[0] != pair[1] for pair in zip(value.shape, domain)
    )


def _folds_alike(node: Node, group: Group) -> bool:
    assert isinstance(node.op, Fold)
    domain, root = node.inputs[0].shape, group.nodes[0].output.shape
    if group.fold:
        assert isinstance(group.fold.op, Fold)
        return (domain, node.op.axes) == (group.fold.inputs[0].shape, group.fold.op.axes)
    return root in (domain, node.output.shape)
