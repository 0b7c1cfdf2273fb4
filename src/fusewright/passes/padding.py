"""Merges padding, and hands it to the window that follows."""

import math
from dataclasses import replace
from operator import add

import numpy as np

from fusewright.ir import Node, Value, constant, dims
from fusewright.ir.types import value_range
from fusewright.ops.activations import clip, relu
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import maximum
from fusewright.ops.movement import permute
from fusewright.ops.padding import Pad
from fusewright.ops.pooling import AveragePool, Pool, Pooling
from fusewright.ops.quantization import Dequantize, Quantize
from fusewright.ops.window import Slide, Windowed, to_channels_first
from fusewright.rewrite import Pass, Proposal, const, op, var

fold_padding = Pass("fold_padding", "Merges pads, and folds them into convolutions and pools.")
expand_dilations = Pass(
    "expand_dilations", "Spreads a dilated kernel out with zeros, for a runtime that lacks dilation."
)

X, FILL = var("x"), const("fill")

#: Beyond this, a kernel would be nearly all zeros.
MAX_DILATION = 7


def _only_adds(pad: Pad) -> bool:
    return all(dims.provably_le(0, amount) for amount in pad.before + pad.after)


@fold_padding.rule(op(Pad, op(Pad, X, FILL, name="first"), const("other"), name="second"))
def merge_pads(x: Value, fill: Value, other: Value, first: Pad, second: Pad) -> Proposal:
    if fill.scalar != other.scalar or not (_only_adds(first) and _only_adds(second)):
        return None
    return Pad(tuple(map(add, first.before, second.before)), tuple(map(add, first.after, second.after)))(
        x, fill
    )


@fold_padding.rule(op(Conv, name="window") | op(Pooling, name="window"))
def pad_into_window(node: Node, window: Windowed) -> Proposal:
    padded, *parameters = node.inputs
    padded = _before_rounding(padded)
    if not isinstance(pad := padded.op, Pad) or not _only_adds(pad):
        return None
    x, fill = padded.operands
    amounts = list(zip(pad.before, pad.after))
    amounts = list(permute(amounts, to_channels_first(x.rank))) if window.channels_last else amounts
    if not _is_neutral(fill.scalar, window, x) or amounts[:2] != [(0, 0), (0, 0)]:
        return None
    slides = []
    for slide, (before, after) in zip(window.slides, amounts[2:]):
        if isinstance(slide.pads, str) or not (isinstance(before, int) and isinstance(after, int)):
            return None
        slides.append(replace(slide, pads=(slide.pads[0] + before, slide.pads[1] + after)))
    if isinstance(window, Pooling) and not _pools_alike(window, slides):
        return None
    if isinstance(window, AveragePool) and window.counts == "data":
        window = replace(window, counts="padding")
    return replace(window, slides=tuple(slides))(x, *parameters)


def _before_rounding(y: Value) -> Value:
    """Skips a quantization that changes nothing: that of zeros around numbers with the same quantization."""
    if not isinstance(y.op, Dequantize) or not isinstance((integers := y.operands[0]).op, Quantize):
        return y
    if not isinstance((padded := integers.operands[0]).op, Pad):
        return y
    x, fill = padded.operands
    if (
        x.op != y.op
        or fill.scalar != 0
        or x.operands[0].dtype != integers.dtype
        or integers.dtype.itemsize > 1
    ):
        return y
    parameters = {tuple(operand.scalar for operand in value.operands[1:]) for value in (x, integers, y)}
    return padded if len(parameters) == 1 and None not in parameters.pop() else y


def _is_neutral(fill: float | None, window: Windowed, x: Value) -> bool:
    """Whether padding `x` with `fill` does what the window's own padding does."""
    if isinstance(window, Pool):
        return window.combine == maximum and fill is not None and fill <= _least(x)
    return fill == 0


def _least(x: Value) -> float:
    """A number that no element lies below."""
    numbers = [operand.scalar for operand in x.operands[1:]]
    if x.op == relu:
        return 0
    if x.op == clip and None not in numbers:
        return float(min(numbers))
    if isinstance(x.op, Dequantize) and None not in numbers and numbers[0] > 0:
        return 0 if numbers[1] == value_range(x.operands[0].dtype)[0] else -math.inf
    return -math.inf


def _pools_alike(pool: Pooling, slides: list[Slide]) -> bool:
    """Whether every window keeps its divisor, and still covers some data."""
    leaves_out_padding = isinstance(pool, AveragePool) and pool.counts == "data"
    if pool.ceil_mode or (leaves_out_padding and any(slide.pads != (0, 0) for slide in pool.slides)):
        return False
    return all(slide.dilation == 1 and max(map(int, slide.pads)) < slide.size for slide in slides)


@expand_dilations.rule(op(Conv, name="conv"))
def expand_dilation(node: Node, conv: Conv) -> Proposal:
    x, weights, *bias = node.inputs
    if weights.array is None or not 1 < max(slide.dilation for slide in conv.slides) <= MAX_DILATION:
        return None
    spread = np.zeros((*weights.data.shape[:2], *(slide.extent for slide in conv.slides)), weights.dtype)
    steps = (1, 1, *(slide.dilation for slide in conv.slides))
    spread[tuple(slice(None, None, step) for step in steps)] = weights.data
    slides = tuple(replace(slide, size=slide.extent, dilation=1) for slide in conv.slides)
    return replace(conv, slides=slides)(x, constant(spread), *bias)
