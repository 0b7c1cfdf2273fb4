"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal

from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Written, writes
from fusewright.formats.reading import Undecided
from fusewright.ir import Dim, Value, dims
from fusewright.ops.arrays import flat, full, positions, take
from fusewright.ops.convolution import Conv, Convolution, ConvTranspose
from fusewright.ops.elementwise import (
    Arithmetic,
    absolute,
    add,
    bit_and,
    cast,
    equal,
    maximum,
    minimum,
    power,
    sqrt,
    where,
)
from fusewright.ops.functions import is_nan
from fusewright.ops.movement import expand, narrow, reshape, transpose, unsqueeze
from fusewright.ops.normalization import widened
from fusewright.ops.pooling import AveragePool, Pool, Pooling
from fusewright.ops.reduction import Reduce
from fusewright.ops.selection import ravel, unravel
from fusewright.ops.sequential import Scatter
from fusewright.ops.sizes import Iota
from fusewright.ops.window import Slide, Windowed, to_channels_first, to_channels_last


def read_slides(call: Call, kernel: Sequence[int]) -> tuple[Slide, ...]:
    count, mode = len(kernel), call.param("auto_pad", "NOTSET")
    pads = (mode in ("NOTSET", "") and call.param("pads")) or [0] * (2 * count)
    amounts = [mode] * count if mode.startswith("SAME") else zip(pads[:count], pads[count:], strict=True)
    strides, dilations = (call.param(name) or [1] * count for name in ("strides", "dilations"))
    return tuple(Slide(*fields) for fields in zip(kernel, strides, dilations, amounts, strict=True))


def kernel_of(weights: Value) -> Sequence[int]:
    if (kernel := weights.type.with_shape(weights.shape[2:]).static_shape) is None:
        raise Undecided("kernel's shape", weights, shape_only=True)
    return kernel


@reads("Conv")
def read_conv(call: Call) -> Value:
    return convolution(call, call[0], call[1], call.optional(2))


def convolution(call: Call, x: Value, weights: Value, bias: Value | None) -> Value:
    """Of these operands, with the node's attributes."""
    conv = Conv(read_slides(call, kernel_of(weights)), False, call.param("group", 1))
    return conv(*filter(None, (x, weights, bias)))


@reads("ConvTranspose")
def read_conv_transpose(call: Call) -> Value:
    slides = read_slides(call, kernel_of(call[1]))
    output_padding = tuple(call.param("output_padding") or [0] * len(slides))
    if output_shape := call.param("output_shape"):
        output_shape = tuple(output_shape[-len(slides) :])
        slides = tuple(replace(s, pads=s.pads if s.pads == "SAME_UPPER" else "SAME_LOWER") for s in slides)
    return ConvTranspose(slides, False, call.param("group"), output_padding, output_shape or None)(
        *call.operands
    )


def window_positions(slides: Sequence[Slide], space: Sequence[Dim], counts: Sequence[Dim]) -> list[Value]:
    """For each axis, what each tap of each window covers, shaped to broadcast to `[*taps, *windows]`."""
    rank = len(slides)
    return [
        Iota(slide.size, axis, 2 * rank)() * slide.dilation
        + (Iota(count, rank + axis, 2 * rank)() * slide.stride - slide.padding(size)[0])
        for axis, (slide, size, count) in enumerate(zip(slides, space, counts, strict=True))
    ]


def _window_offsets(slides: Sequence[Slide], space: Sequence[Dim], counts: Sequence[Dim]) -> Value:
    """The same as row-major offsets into an image. Padding has the offset just past its end."""
    covered = window_positions(slides, space, counts)
    is_inside = reduce(
        bit_and, ((position >= 0) & (position < size) for position, size in zip(covered, space))
    )
    return where(is_inside, ravel(covered, tuple(space)), dims.product(space))


def _pool(call: Call, combine: Arithmetic) -> Pool:
    return Pool(read_slides(call, call.param("kernel_shape")), False, bool(call.param("ceil_mode")), combine)


@reads("MaxPool")
def read_max_pool(call: Call) -> Results:
    x, pool = call[0], _pool(call, maximum)
    y = pool(x)
    if not call.wants(1):
        return y
    batch, channels, *space = x.shape
    area, taps = dims.product(space), range(2, x.rank)
    offsets = _window_offsets(pool.slides, space, y.shape[2:])
    patches = take(reshape(x, (batch, channels, area)), minimum(offsets, area - 1), 2)
    is_peak = equal(patches, unsqueeze(y, *taps)) | is_nan(patches)
    first = Reduce(tuple(taps), "Min", keepdims=False)(where(is_peak, offsets, area))
    if call.param("storage_order"):
        first = ravel(unravel(first, tuple(space))[::-1], tuple(reversed(space)))
    return y, ravel([positions(y, 0), positions(y, 1), first], (batch, channels, area))


@reads("MaxUnpool")
def read_max_unpool(call: Call) -> Value:
    x, slides = call[0], read_slides(call, call.param("kernel_shape"))
    batch, channels, *space = x.shape
    natural = ((n - 1) * s.stride + s.size - sum(s.padding(n)) for s, n in zip(slides, space, strict=True))
    shape = call.sizes("output_shape") or (batch, channels, *natural)
    zeros = full((dims.product(shape),), 0, x.dtype)
    return reshape(Scatter(0)(zeros, flat(call.shaped(call[1], x.shape)), flat(x)), shape)


@reads("LpPool", "GlobalLpPool")
def read_lp_pool(call: Call) -> Value:
    x, p = widened(call[0]), call.param("p")
    total = _pool(call, add) if call.op_type == "LpPool" else Reduce(tuple(range(2, x.rank)), "Sum")
    return cast(sqrt(total(x * x)) if p == 2 else power(total(power(absolute(x), p)), 1 / p), call[0].dtype)


@reads("Col2Im")
def read_col2im(call: Call) -> Value:
    space, slides = call.sizes("image_shape"), read_slides(call, call.param("block_shape"))
    batch, rows, _ = call[0].shape
    counts = [slide.slack(size) // slide.stride + 1 for slide, size in zip(slides, space, strict=True)]
    offsets, area = flat(_window_offsets(slides, space, counts)), dims.product(space)
    channels = call.require.divisible(rows, dims.product(slide.size for slide in slides))
    columns = reshape(call[0], (batch, channels, *offsets.shape))
    zeros = full((batch, channels, area + 1), 0, columns.dtype)
    image = Scatter(2, add)(zeros, expand(offsets, columns.shape), columns)
    return reshape(narrow(image, 2, 0, area), (batch, channels, *space))


@reads("AveragePool")
def read_average_pool(call: Call) -> Value:
    return average_pool(call, call[0])


def average_pool(call: Call, x: Value) -> Value:
    ceil_mode = bool(call.param("ceil_mode"))
    counts = _counts(call.param("count_include_pad"), ceil_mode, call.opset)
    return AveragePool(read_slides(call, call.param("kernel_shape")), False, ceil_mode, counts)(x)


def _counts(includes_pads: bool, ceil_mode: bool, opset: int) -> Literal["data", "padding", "window"]:
    if not includes_pads:
        return "data"
    # The two differ only for a window that overhangs the padding, where ONNX Runtime is the guide.
    return "padding" if ceil_mode or opset >= 19 else "window"


@writes(Windowed)
def write_windowed(emit: Emitter, op: Windowed, x: Value, *parameters: Value) -> Written:
    if op.channels_last:
        y = replace(op, channels_last=False)(transpose(x, to_channels_first(x.rank)), *parameters)
        return transpose(y, to_channels_last(y.rank))
    if isinstance(op, Pool) and op.combine == add and not op.ceil_mode:
        average = AveragePool(op.slides, False, False, _counts(True, False, emit.opset))
        # Written now, because an average that the opset lacks would be decomposed into this sum again.
        emit.declare(averaged := average(x), emit(average.name, x, **_attributes(average)))
        return averaged * (average.divisor(x, averaged) if op.may_exceed(x) else op.tap_count)
    if isinstance(op, AveragePool):
        is_same = op.counts == _counts(op.counts != "data", op.ceil_mode, emit.opset)
        if not is_same and op.may_exceed(x):
            raise NoSpelling
    return emit(op.name, x, *parameters, **_attributes(op))


def _attributes(op: Windowed) -> dict[str, Any]:
    attributes = _slide_attributes(op.slides)
    if isinstance(op, Convolution):
        attributes["group"] = op.groups
    if isinstance(op, ConvTranspose):
        attributes.update(output_padding=op.output_padding, output_shape=op.output_shape)
    if isinstance(op, Pooling):
        attributes["ceil_mode"] = op.ceil_mode or None
    if isinstance(op, AveragePool):
        attributes["count_include_pad"] = op.counts != "data"
    return attributes


def _slide_attributes(slides: Sequence[Slide]) -> dict[str, Any]:
    dilations = [slide.dilation for slide in slides]
    attributes: dict[str, Any] = {
        "kernel_shape": [slide.size for slide in slides],
        "strides": [slide.stride for slide in slides],
        "dilations": dilations if max(dilations) > 1 else None,
    }
    modes = {slide.pads if isinstance(slide.pads, str) else None for slide in slides}
    if len(modes) > 1:
        raise NoSpelling
    if mode := modes.pop():
        return attributes | {"auto_pad": mode}
    return attributes | {"pads": [slide.pads[side] for side in (0, 1) for slide in slides]}
