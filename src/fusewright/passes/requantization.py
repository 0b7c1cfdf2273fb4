"""Makes the arithmetic between two integer kernels short enough for an epilogue."""

import math

import numpy as np

from fusewright.ir import Value, constant
from fusewright.ir.types import F32, F64, I32, value_range
from fusewright.ops.activations import clip, relu
from fusewright.ops.elementwise import BitCast, Cast, add, cast, mul, round_even, sub
from fusewright.ops.quantization import ROUNDER, Dequantize, Quantize, saturated
from fusewright.rewrite import Pass, Proposal, number, op, var

merge_scales = Pass("merge_scales", "Folds the scale of a Quantize into those of the integers that it sums.")
round_in_place = Pass(
    "round_in_place", "Rounds and saturates in floats, with no conversion that has to check."
)

#: Times any 32-bit integer, a factor below this is still finite.
MAX_FACTOR = 2.0**60
#: Bounds the search from a Quantize back to the integers.
MAX_DEPTH = 6

X, SCALE, ZERO = var("x", lambda value: value.dtype == F32), var("scale"), var("zero")
QUANTIZED = op(Quantize, X, SCALE, ZERO, name="quantize")


@merge_scales.rule(op(Quantize, op(relu, X), SCALE, ZERO, name="quantize"))
def relu_by_saturation(quantize: Quantize, x: Value, scale: Value, zero: Value) -> Proposal:
    clamps_at_zero = zero.scalar == value_range(quantize.to)[0] and (scale.scalar or 0) > 0
    return quantize(x, scale, zero) if clamps_at_zero else None


@merge_scales.rule(op(Quantize, X, number("step"), ZERO, name="quantize"))
def divide_scales(root: Value, quantize: Quantize, x: Value, step: float, zero: Value) -> Proposal:
    """As in every integer runtime. A tensor that was never integers keeps its exact division."""
    if step == 1 or not 0 < step < math.inf or root.shape != x.shape or not (steps := _divided(x, step)):
        return None
    return quantize(steps, constant(1, F32), zero)


def _divided(x: Value, step: float, depth: int = MAX_DEPTH) -> Value | None:
    """`x / step` at no cost, if `x` is a sum of constants and of integers that constants scale."""
    if x.array is not None:
        with np.errstate(all="ignore"):
            quotient = (x.array.astype(F64) / step).astype(x.dtype)
        return constant(quotient) if (np.abs(quotient[np.isfinite(x.array)]) < MAX_FACTOR).all() else None
    if isinstance(x.op, Dequantize):
        integers, scale, zero = x.operands
        divided = _divided(scale, step) if scale.array is not None and scale.dtype == F32 else None
        return divided and x.op(integers, divided, zero)
    if len(x.uses) > 1 or not depth:
        return None
    if x.op == mul:
        for sums, scale in (x.operands, x.operands[::-1]):
            if isinstance(sums.op, Cast) and sums.operands[0].dtype == I32 and scale.array is not None:
                return (divided := _divided(scale, step)) and sums * divided
    if x.op and x.op in (add, sub, relu, clip):
        operands = [_divided(operand, step, depth - 1) for operand in x.operands]
        return x.op(*filter(None, operands)) if all(operands) else None
    return None


@round_in_place.rule(op(Dequantize, QUANTIZED, var("new_scale"), number("offset"), name="dequantize"))
def round_without_storing(
    dequantize: Dequantize,
    quantize: Quantize,
    x: Value,
    scale: Value,
    zero: Value,
    new_scale: Value,
    offset: int,
) -> Proposal:
    """Integers that nothing else reads need never leave the floats."""
    if not _is_short(quantize, scale) or dequantize != Dequantize(F32) or zero.scalar != offset:
        return None
    low, high = value_range(quantize.to)
    return (saturated(x / scale, low - offset, high - offset) + ROUNDER - ROUNDER) * cast(new_scale, F32)


@round_in_place.rule(QUANTIZED.where(lambda root: not _is_undone_at_once(root)))
def round_by_addition(quantize: Quantize, x: Value, scale: Value, zero: Value) -> Proposal:
    if not _is_short(quantize, scale):
        return None
    steps = x / scale if zero.scalar == 0 and not zero.rank else round_even(x / scale) + cast(zero, F32)
    return cast(BitCast(I32)(saturated(steps, *value_range(quantize.to)) + ROUNDER), quantize.to)


def _is_short(quantize: Quantize, scale: Value) -> bool:
    return quantize.to.itemsize <= 2 and scale.dtype == F32 and not quantize.blocks


def _is_undone_at_once(integers: Value) -> bool:
    """Of two such pairs that meet, one must be stored anyway, and its integers take the least room."""
    if not _has_sole_inverse(integers):
        return False
    sums = (reader for reader in integers.readers[0].output.readers if reader.op == add)
    partners = (each.inputs[1] for each in sums if each.inputs[0].producer is integers.readers[0])
    return not any(
        isinstance(other.op, Dequantize) and _has_sole_inverse(other.operands[0]) for other in partners
    )


def _has_sole_inverse(integers: Value) -> bool:
    reader, *others = integers.readers
    zero = integers.operands[2].scalar if isinstance(integers.op, Quantize) else None
    return (
        not others and reader.op == Dequantize(F32) and zero is not None and reader.inputs[2].scalar == zero
    )
