"""TFLite's operators. Most are one of TensorFlow's, and the others add a little to one."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Results
from fusewright.formats.tensorflow import operators as tensorflow
from fusewright.formats.tensorflow.operators.call import Call, Meaning
from fusewright.formats.tensorflow.operators.layers import convolve, convolve_transposed
from fusewright.ir import Value, constant, dims
from fusewright.ir.types import F32, I32, I64
from fusewright.ops.activations import Gelu, clip, hard_swish, prelu, relu
from fusewright.ops.arrays import added, flat, pick, positions, take
from fusewright.ops.elementwise import cast, maximum, sqrt, tanh, where
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import expand, reshape, transpose
from fusewright.ops.quantization import Dequantize
from fusewright.ops.reduction import Reduce
from fusewright.ops.selection import ravel
from fusewright.ops.sequential import Scatter
from fusewright.ops.stored import rearranged

MEANINGS: dict[str, Meaning] = {}
means = partial(tensorflow.call.means, table=MEANINGS)

#: The operators that are TensorFlow's with the same operands and attributes, by TensorFlow's names.
_SAME = (
    "Abs Add AddN ArgMax ArgMin Atan2 BatchToSpaceND BitwiseXor BroadcastArgs BroadcastTo Cast Ceil Cos "
    "Cumsum DepthToSpace Div Elu Equal Exp ExpandDims Fill Floor FloorDiv FloorMod GatherNd Greater "
    "GreaterEqual LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr Maximum Mean "
    "Minimum MirrorPad Mul Neg NotEqual OneHot Pack Pad PadV2 Pow Range Rank Relu Relu6 ResizeBilinear "
    "ResizeNearestNeighbor ReverseSequence ReverseV2 Round Rsqrt ScatterNd Select SelectV2 Shape Sign Sin "
    "Slice SpaceToBatchND SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze StridedSlice "
    "Sub Sum Tanh Tile TopKV2 Transpose Unique Unpack UnsortedSegmentMax UnsortedSegmentMin "
    "UnsortedSegmentProd UnsortedSegmentSum Where ZerosLike"
)
_RENAMED = {
    **{f"REDUCE_{kind.upper()}": kind for kind in ("All", "Any", "Max", "Min", "Prod")},
    "BATCH_MATMUL": "BatchMatMulV2",
    "FAKE_QUANT": "FakeQuantWithMinMaxArgs",
    "LOCAL_RESPONSE_NORMALIZATION": "LRN",
    "LOGISTIC": "Sigmoid",
    "MAX_POOL_2D": "MaxPool",
}
_BY_LETTERS = {kind.upper(): kind for kind in _SAME.split()}

ACTIVATIONS: Mapping[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "RELU": relu,
    "RELU6": lambda x: clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: clip(x, 0, 1),
    "TANH": tanh,
    "HARD_SWISH": hard_swish,
}


def meaning_of(kind: str) -> Meaning | None:
    if same := _RENAMED.get(kind) or _BY_LETTERS.get(kind.replace("_", "")):
        return lambda call: call.all_as_kind(same, *call.operands)
    return MEANINGS.get(kind)


@means("RELU_N1_TO_1", "RELU_0_TO_1", "HARD_SWISH")
def activation(call: Call) -> Value:
    return ACTIVATIONS[call.kind](call[0])


@means("PRELU")
def parametric_relu(call: Call) -> Value:
    return prelu(call[0], call[1])


@means("GELU")
def gelu(call: Call) -> Value:
    return Gelu("tanh" if call.get("approximate") else "none")(call[0])


@means("SOFTMAX")
def softmax(call: Call) -> Value:
    beta = call.attributes["beta"]
    return call.as_kind("Softmax", call[0] if beta == 1 else call[0] * beta)


@means("AVERAGE_POOL_2D")
def average_pool(call: Call) -> Value:
    """A mean of integers is often a half. LiteRT rounds those away from zero, and `Quantize` to even."""
    x, y = call[0], call.as_kind("AvgPool", call[0])
    if not isinstance(x.op, Dequantize):
        return y
    scale, zero = (parameter.scalar for parameter in x.operands[1:])
    # Too small to move any other mean.
    nudge = constant(scale / (4 * math.prod(call.attributes["ksize"])), F32)
    return y + where(y < -zero * scale, -nudge, nudge)


@means("L2_NORMALIZATION")
def l2_normalization(call: Call) -> Value:
    x = call[0]
    return x / maximum(sqrt(Reduce((x.rank - 1,), "Sum")(x * x)), 1e-6)


@means("QUANTIZE", "DENSIFY")
def same_numbers(call: Call) -> Value:
    """The types of the tensors say all there is to these."""
    return call[0]


@means("DEQUANTIZE")
def widen(call: Call) -> Value:
    x = call[0]
    return cast(x, F32) if x.array is None else constant(x.array, F32)


@means("RESHAPE")
def change_shape(call: Call) -> Value:
    shape = call.optional(1)
    if shape is None or shape.rank != 1:
        listed = call.get("new_shape", [])
        shape = constant([] if listed == [0] else listed, I32)  # Old converters spelled a scalar so.
    return call.as_kind("Reshape", call[0], shape)


@means("CONCATENATION")
def concatenation(call: Call) -> Value:
    return call.as_kind("ConcatV2", *call.operands, constant(call.get("axis", 0)))


@means("GATHER")
def gather(call: Call) -> Value:
    return call.as_kind("GatherV2", call[0], call[1], constant(call.get("axis", 0)))


@means("EMBEDDING_LOOKUP")
def embedding_lookup(call: Call) -> Value:
    return take(call[1], call[0])


@means("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(call: Call) -> Value:
    """The start is moved so that the update fits."""
    x, update, starts = call.operands
    covered = [
        positions(update, axis) + clip(cast(pick(starts, 0, axis), I64), 0, size - part)
        for axis, (size, part) in enumerate(zip(x.shape, update.shape, strict=True))
    ]
    places = expand(ravel(covered, x.shape), update.shape)
    return reshape(Scatter(0)(flat(x), flat(places), flat(update)), x.shape)


@means("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(call: Call) -> Results:
    return call.all_as_kind(f"NonMaxSuppression{call.kind[-2:]}", *call.operands, pad_to_max_output_size=True)


def _turned(weights: Value, *order: int) -> Value:
    return _kept_quantized(rearranged(weights, lambda x: transpose(x, order)))


def _bias(call: Call, position: int) -> Value | None:
    return (bias := call.optional(position)) and _kept_quantized(bias)


def _kept_quantized(parameter: Value) -> Value:
    """Without a name, a small one would be folded to floats, and its layer get no integer kernel."""
    if isinstance(parameter.op, Dequantize):
        parameter.name = parameter.operands[0].name or "weights"
    return parameter


@means("CONV_2D")
def conv(call: Call) -> Value:
    return convolve(call, call[0], _turned(call[1], 0, 3, 1, 2), _bias(call, 2))


@means("DEPTHWISE_CONV_2D")
def depthwise_conv(call: Call) -> Value:
    return convolve(call, call[0], _turned(call[1], 3, 0, 1, 2), _bias(call, 2))


@means("CONV_3D")
def conv_3d(call: Call) -> Value:
    return convolve(call, call[0], _turned(call[1], 4, 3, 0, 1, 2), _bias(call, 2))


@means("TRANSPOSE_CONV")
def conv_transpose(call: Call) -> Value:
    return convolve_transposed(call, call[2], _turned(call[1], 3, 0, 1, 2), call.sizes(0), _bias(call, 3))


@means("Convolution2DTransposeBias")
def mediapipe_conv_transpose(call: Call) -> Value:
    """Its options are a C structure: the padding, which is 1 for SAME, and the strides across and down."""
    x, weights, bias = call.operands
    padding, across, down = np.frombuffer(call.attributes["custom_options"], "<i4", 3).tolist()
    sizes = [
        size * stride if padding == 1 else (size - 1) * stride + extent
        for size, stride, extent in zip(x.shape[1:3], (down, across), weights.shape[1:3])
    ]
    window = {"padding": "SAME" if padding == 1 else "VALID", "strides": [1, down, across, 1]}
    return convolve_transposed(replace(call, attributes=window), x, _turned(weights, 3, 0, 1, 2), sizes, bias)


@means("FULLY_CONNECTED")
def fully_connected(call: Call) -> Value:
    x, weights = call[0], call[1]
    if call.get("weights_format"):
        raise UnsupportedError("with shuffled weights")
    if not call.get("keep_num_dims"):
        shape = (dims.floordiv(x.type.size, weights.shape[1]), weights.shape[1])
        x = rearranged(x, lambda held: reshape(held, shape))
    return added(matmul(x, _turned(weights, 1, 0)), _bias(call, 2))
