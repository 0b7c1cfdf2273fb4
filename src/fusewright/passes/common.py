"""Common subexpressions."""

from collections.abc import Hashable

from fusewright.ir import Node, Value
from fusewright.ops.elementwise import Arithmetic
from fusewright.ops.folding import SMALL
from fusewright.rewrite import Pass, Rewriter

merge_common = Pass("merge_common", "Computes equal operators on equal operands once.")


@merge_common.sweep
def common_subexpression(rewriter: Rewriter) -> None:
    first: dict[Hashable, Node] = {}
    for node in rewriter.graph.nodes():
        if node.op.pure and not node.op.defines:
            commutes = isinstance(node.op, Arithmetic) and node.op.commutative
            operands = (frozenset if commutes else tuple)(map(identity_of, node.inputs))
            twin = first.setdefault((node.op, operands), node)
            rewriter.edit("common_subexpression", node, twin.outputs)


def identity_of(value: Value) -> Hashable:
    """Equal for small constants that are equal."""
    if value.array is not None and value.array.size <= SMALL and not value.dtype.hasobject:
        return value.type, value.array.tobytes()
    return value
