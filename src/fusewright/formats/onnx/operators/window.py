"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from fusewright.formats.onnx.call import Call, Undecided, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Written, writes
from fusewright.ir import Value
from fusewright.ops.convolution import Conv, Convolution, ConvTranspose
from fusewright.ops.elementwise import maximum
from fusewright.ops.movement import transpose
from fusewright.ops.pooling import AveragePool, Pool, Pooling
from fusewright.ops.window import Slide, Windowed, to_channels_first, to_channels_last


def read_slides(call: Call, kernel: Sequence[int]) -> tuple[Slide, ...]:
    count, mode = len(kernel), call.param("auto_pad", "NOTSET")
    pads = (mode in ("NOTSET", "") and call.param("pads")) or [0] * (2 * count)
    amounts = [mode] * count if mode.startswith("SAME") else zip(pads[:count], pads[count:], strict=True)
    strides, dilations = (call.param(name) or [1] * count for name in ("strides", "dilations"))
    return tuple(Slide(*fields) for fields in zip(kernel, strides, dilations, amounts, strict=True))


def kernel_of(call: Call, weights: Value) -> Sequence[int]:
    kernel = weights.type.with_shape(weights.shape[2:]).static_shape or call.param("kernel_shape")
    if kernel is None:
        raise Undecided("kernel's shape", weights, shape_only=True)
    return kernel


@reads("Conv")
def read_conv(call: Call) -> Value:
    return Conv(read_slides(call, kernel_of(call, call[1])), False, call.param("group"))(*call.operands)


@reads("ConvTranspose")
def read_conv_transpose(call: Call) -> Value:
    slides = read_slides(call, kernel_of(call, call[1]))
    output_padding = tuple(call.param("output_padding") or [0] * len(slides))
    if output_shape := call.param("output_shape"):
        output_shape = tuple(output_shape[-len(slides) :])
        slides = tuple(replace(s, pads=s.pads if s.pads == "SAME_UPPER" else "SAME_LOWER") for s in slides)
    return ConvTranspose(slides, False, call.param("group"), output_padding, output_shape or None)(
        *call.operands
    )


@reads("MaxPool")
def read_max_pool(call: Call) -> Value:
    return Pool(read_slides(call, call.param("kernel_shape")), False, bool(call.param("ceil_mode")), maximum)(
        call[0]
    )


@reads("AveragePool")
def read_average_pool(call: Call) -> Value:
    ceil_mode = bool(call.param("ceil_mode"))
    counts: Literal["data", "padding", "window"] = "data"
    if call.param("count_include_pad"):
        # The two differ only for a window that overhangs the padding, where ONNX Runtime is the guide.
        counts = "padding" if ceil_mode or call.opset >= 19 else "window"
    return AveragePool(read_slides(call, call.param("kernel_shape")), False, ceil_mode, counts)(call[0])


@writes(Windowed)
def write_windowed(emit: Emitter, op: Windowed, x: Value, *parameters: Value) -> Written:
    if op.channels_last:
        y = replace(op, channels_last=False)(transpose(x, to_channels_first(x.rank)), *parameters)
        return transpose(y, to_channels_last(y.rank))
    attributes = _slide_attributes(op.slides)
    if isinstance(op, Convolution):
        attributes["group"] = op.groups
    if isinstance(op, ConvTranspose):
        attributes.update(output_padding=op.output_padding, output_shape=op.output_shape)
    if isinstance(op, Pooling):
        attributes["ceil_mode"] = op.ceil_mode or None
    if isinstance(op, AveragePool):
        attributes["count_include_pad"] = op.counts != "data"
    return emit(op.name, x, *parameters, **attributes)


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
