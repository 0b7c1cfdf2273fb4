"""Turns quantized weights back into floats, for a runtime or a tool that has no use for integers."""

import math

from fusewright.ir import Graph, Node, Value, constant
from fusewright.ir.graph import producers, upstream
from fusewright.ir.types import BOOL, F32
from fusewright.ops.foreign import Imported
from fusewright.ops.indexing import Gather
from fusewright.ops.quantization import Dequantize
from fusewright.ops.stored import precomputed
from fusewright.passes.simplify import widen_weights
from fusewright.rewrite import Pass, Proposal, op

dequantize_weights = Pass(
    "dequantize_weights",
    "Stores quantized weights as floats. Activations stay as they are.",
    [*widen_weights.rules],
)

#: The source's operators that dequantize their first or second operand, and compute in floats.
_DEQUANTIZING = ("DequantizeLinear", "MatMulNBits", "GatherBlockQuantized")
#: Between stored weights and their dequantization lie at most a quantization and a few views.
_MAX_DEPTH = 4
#: A byte may pack four weights.
_LARGEST_GROWTH = 4 * F32.itemsize


def room_for_floats(graph: Graph) -> int:
    """At most how many bytes the pass adds."""
    stored = {value for node in graph.all_nodes() for value in node.inputs if value.array is not None}
    return _LARGEST_GROWTH * sum(x.data.size for x in stored if x.dtype not in (BOOL, F32))


@dequantize_weights.rule(op(Imported) | op(Dequantize))
def float_weights(node: Node) -> Proposal:
    if not isinstance(node.op, Imported):
        return _floats(node)
    if node.op.name not in _DEQUANTIZING:
        return None
    (result,) = node.op.decompose(*node.inputs)
    floats: dict[Value, Value] = {}
    for part in upstream(producers([result]), skip=lambda other: other.attached):
        part.inputs = [floats.get(value, value) for value in part.inputs]
        if weights := _floats(part):
            floats[part.output] = weights
    return floats.get(result, result) if floats else None


def _floats(node: Node) -> Value | None:
    """The result of a dequantization, if that is of stored weights or of rows looked up among them."""
    if not isinstance(node.op, Dequantize) or not all(map(_is_known, node.inputs[1:])):
        return None
    if _is_known(integers := node.inputs[0]):
        return precomputed(node.output)
    if not isinstance(integers.op, Gather) or not _is_known(integers.operands[0]) or node.op.blocks:
        return None
    table, indices = integers.operands
    # Only the axes behind the indexed one are the same in the table and in the rows.
    first_shared = integers.op.axis + 1 - table.rank
    arrays = [precomputed(value).data for value in node.inputs[1:]]
    shapes = [array.shape[first_shared:] if first_shared else () for array in arrays]
    if any(array.size != math.prod(shape) for array, shape in zip(arrays, shapes)):
        return None
    parameters = (constant(array.reshape(shape)) for array, shape in zip(arrays, shapes))
    return integers.op(precomputed(node.op(table, *parameters)), indices)


def _is_known(value: Value, depth: int = _MAX_DEPTH) -> bool:
    """Whether it follows from constants alone. Training with quantization leaves a pair on float weights."""
    if (op := value.op) is None:
        return value.array is not None
    is_fixed = (op.pure or (isinstance(op, Imported) and op.name == "QuantizeLinear")) and not op.mentions
    return depth > 0 and is_fixed and all(_is_known(operand, depth - 1) for operand in value.operands)
