"""Merges padding, and hands it to the window that follows."""

import math
from dataclasses import replace
from operator import add

import numpy as np

from fusewright.ir import Node, Value, constant, dims
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import maximum
from fusewright.ops.padding import Pad
from fusewright.ops.pooling import AveragePool, Pool, Pooling
from fusewright.ops.window import Slide, Windowed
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
    if not isinstance(pad := padded.op, Pad) or window.channels_last or not _only_adds(pad):
        return None
    x, fill = padded.operands
    amounts = list(zip(pad.before, pad.after))
    if fill.scalar != _neutral(window) or amounts[:2] != [(0, 0), (0, 0)]:
        return None
    slides = []
    for slide, (before, after) in zip(window.slides, amounts[2:]):
        if isinstance(slide.pads, str) or not (isinstance(before, int) and isinstance(after, int)):
            return None
        slides.append(replace(slide, pads=(slide.pads[0] + before, slide.pads[1] + after)))
    if isinstance(window, Pooling) and not _pools_alike(window, slides):
        return None
    window = replace(window, counts="padding") if isinstance(window, AveragePool) else window
    return replace(window, slides=tuple(slides))(x, *parameters)


def _neutral(window: Windowed) -> float:
    """What the window's own padding holds. NaN equals nothing."""
    if isinstance(window, Pool):
        return -math.inf if window.combine == maximum else math.nan
    return 0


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
