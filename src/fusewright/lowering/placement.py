"""Chooses where results are written, so that outputs, concatenations and reshapes need no copy."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from fusewright.ir import Dim, Node, Value
from fusewright.lowering.memory import View
from fusewright.ops.movement import Concat, Reshape, Transpose, inverse


def choose_homes(nodes: Sequence[Node], wanted: Mapping[Value, View]) -> dict[Value, View]:
    """Extends `wanted` backward through the nodes that only rearrange. A home is a wish: it is not
    granted where a kernel cannot write that way, or before the sizes that it depends on are known."""
    homes = dict(wanted)
    for node in reversed(nodes):
        match node.op:
            case Concat(axis=axis):
                whole = homes.get(node.output)
                if whole is None or not whole.has_contiguous_rows:
                    whole = homes[node.output] = View.allocate(node.output.type)
                for part, home in zip(node.inputs, parts_of(whole, axis, node.inputs)):
                    if home.shape == part.shape:
                        homes.setdefault(part, home)
            case Transpose(order=order) if node.output in homes:
                homes.setdefault(node.inputs[0], homes[node.output].transposed(inverse(order)))
            case Reshape():
                source = node.inputs[0]
                if node.output in homes and (reshaped := homes[node.output].reshaped(source.shape)):
                    homes.setdefault(source, reshaped)
                elif _is_only_transposed(source):
                    homes.setdefault(source, View.allocate(source.type))
    return homes


def parts_of(whole: View, axis: int, parts: Sequence[Value], first: Dim = 0) -> list[View]:
    sizes = [part.shape[axis] for part in parts]
    return [whole.narrowed(axis, start, size) for start, size in zip(accumulate(sizes, initial=first), sizes)]


def _is_only_transposed(value: Value) -> bool:
    """Whether the tensor behind `value` has no use for its own order of axes."""
    return isinstance(value.op, Transpose) and len(value.operands[0].uses) == 1
