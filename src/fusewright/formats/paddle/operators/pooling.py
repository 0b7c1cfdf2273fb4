"""Pooling."""

import math
from dataclasses import replace

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.formats.paddle.operators.convolution import slides_of
from fusewright.formats.paddle.operators.layout import channels_first
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import I32
from fusewright.ops.arrays import pad_axis, take, total
from fusewright.ops.elementwise import cast, maximum, minimum, rem, where
from fusewright.ops.movement import along, narrow, reshape
from fusewright.ops.pooling import AveragePool, Pool
from fusewright.ops.reduction import Reduce
from fusewright.ops.sizes import Iota
from fusewright.ops.window import Slide

#: The maximum of no elements.
_LOWEST = float(np.finfo(np.float32).min)


@reads("pool2d pool3d", "X ksize|kernel_size")
@channels_first
def read_pool(call: Call, x: Value) -> Value:
    return _pooled(call, x, is_max=call.param("pooling_type") == "max")


@reads("max_pool2d_with_index max_pool3d_with_index", "X ksize|kernel_size", "Out Mask")
def read_pool_with_index(call: Call) -> Results:
    x, y = call.x, _pooled(call, call.x, is_max=True)
    if not call.wants(1):
        return [y]
    if call.param("adaptive", False) or call.param("global_pooling", False):
        raise UnsupportedError("with the indices of an adaptive pool")
    options = {"kernel_shape": call.integers("ksize"), "pads": call.integers("paddings") * 2}
    ceil_mode, strides = call.param("ceil_mode", False), call.integers("strides")
    _, offsets = call.step.onnx_many(2, "MaxPool", x, strides=strides, ceil_mode=ceil_mode, **options)
    return [y, cast(rem(call.step.shaped(offsets, y.shape), dims.product(x.shape[2:])), I32)]


def _pooled(call: Call, x: Value, *, is_max: bool) -> Value:
    is_adaptive = call.param("adaptive", False)
    if call.param("global_pooling", False) or (is_adaptive and set(call.sizes("ksize")) == {1}):
        return Reduce(tuple(range(2, x.rank)), "Max" if is_max else "Mean")(x)
    if is_adaptive:
        return _adaptive(x, call.sizes("ksize"), is_max=is_max)
    slides, ceil_mode = slides_of(call, call.integers("ksize")), bool(call.param("ceil_mode", False))
    if is_max:
        y, empty = Pool(slides, False, ceil_mode, maximum)(x), _LOWEST
    elif call.param("exclusive", True):
        y, empty = AveragePool(slides, False, ceil_mode, "data")(x), math.nan
    else:
        y, empty = _inclusive_average(x, slides, ceil_mode), 0
    # Unlike ONNX, Paddle keeps a last window that starts beyond the data.
    for axis, slide in enumerate(slides, start=2):
        if ceil_mode and isinstance(slide.pads, tuple) and slide.stride + slide.pads[1] > slide.size:
            count = dims.ceildiv(slide.slack(x.shape[axis]), slide.stride) + 1
            y = pad_axis(y, axis, 0, count - y.shape[axis], empty)
    return y


def _inclusive_average(x: Value, slides: tuple[Slide, ...], ceil_mode: bool) -> Value:
    """Paddle counts as much padding after an axis as there is before it."""
    y = AveragePool(slides, False, ceil_mode, "padding")(x)
    amounts = [slide.padding(size) for slide, size in zip(slides, x.shape[2:])]
    if all(before == after for before, after in amounts):
        return y
    for axis, (before, _) in enumerate(amounts, start=2):
        x = pad_axis(x, axis, before, before)
    overhanging = tuple(replace(slide, pads=(0, slide.size - 1)) for slide in slides)
    x = AveragePool(overhanging, False, False, "data")(x)
    for axis in range(2, x.rank):
        x = narrow(x, axis, 0, y.shape[axis])
    return x


def _adaptive(x: Value, counts: list[Dim], *, is_max: bool) -> Value:
    widths = [dims.exact_quotient(size, count) for size, count in zip(x.shape[2:], counts, strict=True)]
    slides = tuple(Slide(width, width) for width in widths if isinstance(width, int))
    if len(slides) == len(widths):
        pool = Pool(slides, False, False, maximum) if is_max else AveragePool(slides, False, False, "data")
        return pool(x)
    for axis, count in enumerate(counts, start=2):
        size, window = x.shape[axis], Iota(count, 0, 2)()
        start, end = window * size / count, ((window + 1) * size + (count - 1)) / count
        covered = start + Iota(dims.ceildiv(size, count) + 1, 1, 2)()
        # Repeating a window's last element does not change its maximum.
        patches = take(x, minimum(covered, end - 1), axis)
        if is_max:
            x = Reduce((axis + 1,), "Max", keepdims=False)(patches)
        else:
            is_inside = reshape(covered < end, (*covered.shape, *[1] * (x.rank - 1 - axis)))
            x = total(where(is_inside, patches, 0), axis + 1) / along(
                cast(end - start, x.dtype), axis, x.rank
            )
    return x
