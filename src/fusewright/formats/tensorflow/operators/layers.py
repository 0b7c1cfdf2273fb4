"""Convolution, pooling and normalization. They stay channels-last, as TensorFlow has them."""

from collections.abc import Sequence
from dataclasses import replace

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.operators.window import kernel_of
from fusewright.formats.tensorflow.operators.call import Call, means
from fusewright.ir import Dim, Value, dims
from fusewright.ops.convolution import Conv, ConvTranspose
from fusewright.ops.elementwise import cast, maximum, sqrt
from fusewright.ops.movement import along, move_axis, replace_at, reshape, transpose
from fusewright.ops.normalization import standardize
from fusewright.ops.pooling import AveragePool, Pool
from fusewright.ops.window import Slide


def is_channels_last(call: Call) -> bool:
    if (layout := call.get("data_format", "NHWC")) not in ("NHWC", "NDHWC", "NCHW", "NCDHW"):
        raise UnsupportedError(f"in the layout {layout}")
    return bool(layout.endswith("C"))


def _channel_axis(call: Call) -> int:
    return -1 if is_channels_last(call) else 1


def _spatial(call: Call, items: Sequence[Dim]) -> list[Dim]:
    """Of one item for each axis, those of the spatial axes."""
    return list(items[1:-1] if is_channels_last(call) else items[2:])


def _steps(call: Call, name: str, rank: int) -> list[int]:
    """The spatial sizes in an attribute whose others must be 1."""
    given = call.get(name) or [1] * rank
    if (given[0], given[_channel_axis(call)]) != (1, 1):
        raise UnsupportedError(f"with {name} across images or channels")
    return list(map(dims.as_number, _spatial(call, given)))


def slides_of(call: Call, x: Value, kernel: Sequence[int]) -> tuple[Slide, ...]:
    steps = zip(kernel, _steps(call, "strides", x.rank), _steps(call, "dilations", x.rank), strict=True)
    slides = [Slide(*fields) for fields in steps]
    amounts: Sequence[tuple[Dim, Dim]]
    match call.attributes["padding"]:
        case "VALID":
            return tuple(slides)
        case "EXPLICIT":
            given = call.attributes["explicit_paddings"]
            amounts = list(zip(_spatial(call, given[::2]), _spatial(call, given[1::2])))
        case _:
            slides = [replace(slide, pads="SAME_UPPER") for slide in slides]
            amounts = [slide.padding(size) for slide, size in zip(slides, _spatial(call, x.shape))]
    # Numbers serve more rules and runtimes than SAME does.
    numbers = [(a, b) for a, b in amounts if isinstance(a, int) and isinstance(b, int)]
    return (
        tuple(replace(s, pads=p) for s, p in zip(slides, numbers))
        if len(numbers) == len(slides)
        else tuple(slides)
    )


def convolve(call: Call, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """With weights in our order of axes. Their depth tells the number of groups."""
    if not isinstance(groups := dims.floordiv(x.shape[_channel_axis(call)], weights.shape[1]), int):
        groups = 1
    conv = Conv(slides_of(call, x, kernel_of(weights)), is_channels_last(call), groups)
    return conv(*filter(None, (x, weights, bias)))


def convolve_transposed(
    call: Call, x: Value, weights: Value, shape: Sequence[Dim], bias: Value | None = None
) -> Value:
    """The gradient of a convolution whose input has `shape`, with weights in our order of axes."""
    slides, extras = [], []
    wanted = _spatial(call, shape) if len(shape) == x.rank else shape
    for slide, size, result in zip(
        slides_of(call, x, kernel_of(weights)), _spatial(call, x.shape), wanted, strict=True
    ):
        if not isinstance(excess := (size - 1) * slide.stride + slide.extent - result, int):
            raise UnsupportedError("with an output size that does not follow from the input's")
        before = max(excess, 0) // 2 if call.attributes["padding"] == "SAME" else int(slide.pads[0])
        slides.append(replace(slide, pads=(before, max(excess - before, 0))))
        extras.append(max(before - excess, 0))
    return ConvTranspose(tuple(slides), is_channels_last(call), 1, tuple(extras))(
        *filter(None, (x, weights, bias))
    )


def _channels_first(weights: Value) -> Value:
    """From `[*kernel, a, b]` to `[b, a, *kernel]`."""
    return transpose(weights, (weights.rank - 1, weights.rank - 2, *range(weights.rank - 2)))


@means("Conv2D", "Conv3D")
def conv(call: Call) -> Value:
    return convolve(call, call[0], _channels_first(call[1]))


@means("DepthwiseConv2dNative")
def depthwise_conv(call: Call) -> Value:
    x, (height, width, channels, multiplier) = call[0], call[1].shape
    x = call.step.shaped(x, replace_at(x.shape, _channel_axis(call) % x.rank, channels))
    return convolve(call, x, _channels_first(reshape(call[1], (height, width, 1, channels * multiplier))))


@means("Conv2DBackpropInput", "Conv3DBackpropInputV2")
def conv_transpose(call: Call) -> Value:
    return convolve_transposed(call, call[2], _channels_first(call[1]), call.sizes(0))


@means("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def pool(call: Call) -> Value:
    x = call[0]
    window = slides_of(call, x, _steps(call, "ksize", x.rank)), is_channels_last(call), False
    return (Pool(*window, maximum) if call.kind.startswith("Max") else AveragePool(*window, "data"))(x)


@means("MaxPoolV2")
def pool_by_operands(call: Call) -> Value:
    return call.as_kind(
        "MaxPool", call[0], ksize=call.integers(1, "window"), strides=call.integers(2, "strides")
    )


def _per_channel(call: Call, vector: Value, x: Value) -> Value:
    return along(cast(vector, x.dtype), _channel_axis(call), x.rank)


@means("BiasAdd", "BiasAddV1")
def bias_add(call: Call) -> Value:
    return call[0] + _per_channel(call, call[1], call[0])


@means("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(call: Call) -> Value:
    """In training mode, which layer normalization is spelled with, it takes the statistics of the batch."""
    x, (scale, shift, mean, variance), epsilon = call[0], call.operands[1:], call.get("epsilon", 1e-4)
    if call.get("is_training", True):
        x = standardize(
            x, tuple(axis for axis in range(x.rank) if axis != _channel_axis(call) % x.rank), epsilon
        )
    else:
        scale = scale / sqrt(variance + epsilon)
        shift = shift - mean * scale
    return x * _per_channel(call, scale, x) + _per_channel(call, shift, x)


@means("LRN")
def local_response_norm(call: Call) -> Value:
    size = 2 * call.get("depth_radius", 5) + 1
    attributes = {
        "alpha": call.get("alpha", 1.0) * size,
        "beta": call.get("beta", 0.5),
        "bias": call.get("bias", 1.0),
    }
    return move_axis(call.step.onnx("LRN", move_axis(call[0], -1, 1), size=size, **attributes), 1, -1)


#: The steps that may follow the product in a fused operator, with how many operands each takes.
_FUSED_OPERANDS = {"BiasAdd": 1, "Add": 1, "Mul": 1, "FusedBatchNorm": 4}
_FUSED_ACTIVATIONS = ("Relu", "Relu6", "Elu", "LeakyRelu", "Tanh", "Sigmoid")


@means("_FusedConv2D", "_FusedDepthwiseConv2dNative", "_FusedMatMul")
def fused(call: Call) -> Value:
    """What Grappler makes of a product and the steps behind it."""
    if (layout := call.get("filter_format", "HWIO")) != "HWIO":
        raise UnsupportedError(f"with weights in the layout {layout}")
    y, rest = call.as_kind(call.kind.removeprefix("_Fused"), call[0], call[1]), call.operands[2:]
    for kind in call.get("fused_ops", ()):
        if kind not in (*_FUSED_OPERANDS, *_FUSED_ACTIVATIONS):
            raise UnsupportedError(f"with the fused step {kind}")
        count = _FUSED_OPERANDS.get(kind, 0)
        y = call.as_kind(kind, y, *rest[:count], is_training=False, alpha=call.get("leakyrelu_alpha", 0.2))
        rest = rest[count:]
    return y
