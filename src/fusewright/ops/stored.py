"""Weights, in the forms that patterns look for: a constant, or its `Dequantize`."""

from collections.abc import Callable

from fusewright.ir import Value, constant
from fusewright.ir.evaluate import evaluate_constants
from fusewright.ops.elementwise import add
from fusewright.ops.movement import with_rank
from fusewright.ops.quantization import Dequantize


def is_stored(x: Value) -> bool:
    operands = x.operands if isinstance(x.op, Dequantize) and not x.op.blocks else [x]
    return all(operand.array is not None for operand in operands)


def is_stored_row(row: Value, of: Value) -> bool:
    """Whether it is a constant with one number for each position of the last axis."""
    return row.array is not None and row.shape == of.shape[-1:]


def split_bias(y: Value) -> tuple[Value, Value | None]:
    """`y` as a tensor of the same shape and the stored row that is added to it, or as itself and None."""
    for x, bias in (y.operands, y.operands[::-1]) if y.op == add else ():
        if x.shape == y.shape and is_stored_row(bias, y):
            return x, bias
    return y, None


def precomputed(x: Value) -> Value:
    """The constant that an expression over constants comes to, however large."""
    return constant(evaluate_constants([x])[0])


def rearranged(x: Value, move: Callable[[Value], Value]) -> Value:
    """`move(x)`, for a `move` that only reorders elements, and that suits any scales along an axis too."""
    if x.array is not None:
        moved = move(constant(x.array))
        return precomputed(moved) if moved.producer else x
    if not isinstance(x.op, Dequantize) or x.op.blocks:
        return move(x)
    integers, *parameters = x.operands
    spread = (rearranged(p, lambda each: move(with_rank(each, x.rank))) if p.rank else p for p in parameters)
    return x.op(rearranged(integers, move), *spread)
