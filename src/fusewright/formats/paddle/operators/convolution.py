"""Convolutions."""

from collections.abc import Sequence
from dataclasses import replace

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.operators.window import kernel_of
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.formats.paddle.operators.activations import named_activation
from fusewright.formats.paddle.operators.layout import channels_first
from fusewright.formats.unfolding import parts
from fusewright.ir import Value, dims
from fusewright.ops.activations import LeakyRelu
from fusewright.ops.arrays import added, flat, pad_axis, stack
from fusewright.ops.convolution import Conv, ConvTranspose
from fusewright.ops.movement import Span, Split, move_axis, narrow, reshape, sliced
from fusewright.ops.window import Slide


def slides_of(call: Call, kernel: Sequence[int]) -> tuple[Slide, ...]:
    count, algorithm = len(kernel), call.param("padding_algorithm", "EXPLICIT")
    strides, dilations = (call.integers(name, [1] * count) for name in ("strides", "dilations"))
    if algorithm == "SAME":  # Paddle then ignores the dilations.
        return tuple(
            Slide(size, stride, 1, "SAME_UPPER") for size, stride in zip(kernel, strides, strict=True)
        )
    amounts = [0] * count if algorithm == "VALID" else call.integers("paddings", [0] * count)
    pads = zip(amounts, amounts) if len(amounts) == count else zip(amounts[::2], amounts[1::2])
    return tuple(Slide(*fields) for fields in zip(kernel, strides, dilations, pads, strict=True))


def _convolved(call: Call, x: Value, weights: Value) -> Value:
    bias = call.optional("Bias")
    conv = Conv(slides_of(call, kernel_of(weights)), False, call.param("groups", 1))
    return conv(x, weights, *[flat(bias)] if bias else [])


@reads("conv2d conv3d depthwise_conv2d depthwise_conv2d_bias", "Input Filter Bias", "Output")
@channels_first
def read_conv(call: Call, x: Value) -> Value:
    return _convolved(call, x, call["Filter"])


@reads("fused_conv2d_add_act conv2d_fusion", "Input Filter Bias ResidualData", "Output Outputs")
def read_fused_conv(call: Call) -> Results:
    """Channels-last, this operator has its weights that way too."""
    axis, name = call.channel_axis, call.param("activation", "relu")
    y = move_axis(_convolved(call, move_axis(call.x, axis, 1), move_axis(call["Filter"], axis, 1)), 1, axis)
    activation = LeakyRelu(call.param("fuse_alpha")) if name == "leaky_relu" else named_activation(name)
    y = activation(added(y, call.optional("ResidualData")))
    widths = tuple(call.integers("split_channels", ()))
    return [y, *(Split(axis, widths).outputs(y) if widths else ())]


@reads("conv2d_transpose conv3d_transpose depthwise_conv2d_transpose", "Input Filter output_size", "Output")
@channels_first
def read_conv_transpose(call: Call, x: Value) -> Value:
    weights, bias, wanted = call["Filter"], call.optional("Bias"), call.sizes("output_size", ())
    slides = tuple(map(_with_amounts, slides_of(call, kernel_of(weights)), x.shape[2:]))
    extra = call.integers("output_padding", ()) or [0] * len(slides)
    if wanted:  # The largest result that Paddle allows has every other one at its start.
        extra = [slide.stride - 1 for slide in slides]
    y = ConvTranspose(slides, False, call.param("groups", 1), tuple(extra))(*filter(None, (x, weights, bias)))
    for axis, size in enumerate(wanted, start=2):
        call.require.at_least(y.shape[axis], size)
        y = narrow(y, axis, 0, size)
    return y


def _with_amounts(slide: Slide, size: dims.Dim) -> Slide:
    """SAME crops what a convolution would add to the input."""
    before, after = slide.padding(size)
    if not (isinstance(before, int) and isinstance(after, int)):
        raise UnsupportedError("with SAME padding, a stride and a dynamic size")
    return replace(slide, pads=(before, after))


@reads("deformable_conv deformable_conv_v1", "Input Offset Filter Mask", "Output")
def read_deformable_conv(call: Call) -> Value:
    return call.step.onnx(
        "DeformConv",
        *(call.x, call["Filter"], call["Offset"], None, call.optional("Mask")),
        strides=call.integers("strides"),
        dilations=call.integers("dilations"),
        pads=call.integers("paddings") * 2,
        group=call.param("groups"),
        offset_group=call.param("deformable_groups"),
    )


@reads("unfold", "X", "Y")
def read_unfold(call: Call) -> Value:
    x, amounts = call.x, call.integers("paddings")
    patches = x
    for axis, fields in enumerate(zip(*map(call.integers, ("kernel_sizes", "strides", "dilations")))):
        slide, place = Slide(*fields), axis - 2
        patches = pad_axis(patches, place, amounts[axis], amounts[axis + 2])
        slack = slide.slack(patches.shape[place])
        firsts = (tap * slide.dilation for tap in range(parts(slide.size)))
        spans = (Span(first, first + slack + 1, slide.stride) for first in firsts)
        patches = stack([sliced(patches, {place: span}) for span in spans], 2 + axis)
    return reshape(patches, (x.shape[0], dims.product(patches.shape[1:4]), dims.product(patches.shape[4:])))
