"""Rearranging weights so that they stay what patterns look for: a constant, or its `Dequantize`."""

from collections.abc import Callable

from fusewright.ir import Value, constant
from fusewright.ir.evaluate import Evaluation
from fusewright.ir.graph import producers, upstream
from fusewright.ops.movement import with_rank
from fusewright.ops.quantization import Dequantize


def is_stored(x: Value) -> bool:
    operands = x.operands if isinstance(x.op, Dequantize) and not x.op.blocks else [x]
    return all(operand.array is not None for operand in operands)


def rearranged(x: Value, move: Callable[[Value], Value]) -> Value:
    """`move(x)`, for a `move` that only reorders elements, and that suits any scales along an axis too."""
    if x.array is not None:
        moved = move(constant(x.array))
        nodes = list(upstream(producers([moved])))
        return constant(Evaluation({}).run(nodes, [moved])[0]) if nodes else x
    if not isinstance(x.op, Dequantize) or x.op.blocks:
        return move(x)
    integers, *parameters = x.operands
    spread = (rearranged(p, lambda each: move(with_rank(each, x.rank))) if p.rank else p for p in parameters)
    return x.op(rearranged(integers, move), *spread)
