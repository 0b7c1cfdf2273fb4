"""Fused operators. Where the opset lacks one, it is spelled out in the way that runtimes recognise."""

import math
from dataclasses import replace

from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, Written, writes
from fusewright.ir import Op, Value
from fusewright.ir.types import F32, working_type
from fusewright.ops.activations import GELU_TANH_CUBIC, GELU_TANH_SCALE, Gelu, Swish, hard_swish, sigmoid
from fusewright.ops.attention import merge_heads, split_heads
from fusewright.ops.elementwise import erf, power, sqrt, tanh
from fusewright.ops.layers import MultiHeadAttention, ResidualNorm, RotaryEmbedding
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.reduction import mean
from fusewright.ops.transformer import RmsNorm


@writes(hard_swish)
def write_hard_swish(emit: Emitter, op: Op, x: Value) -> Written:
    return emit("HardSwish", x) if emit.has("HardSwish") else hard_swish.decompose(x)


@writes(Swish)
def write_swish(emit: Emitter, op: Swish, x: Value) -> Written:
    if emit.dialect.microsoft and x.dtype == F32:
        return emit.microsoft(1, "QuickGelu", x, alpha=float(op.alpha))
    if emit.has("Swish"):
        return emit("Swish", x, alpha=float(op.alpha))
    return x * sigmoid(x if op.alpha == 1 else x * op.alpha)


@writes(Gelu)
def write_gelu(emit: Emitter, op: Gelu, x: Value) -> Written:
    if emit.has("Gelu"):
        return emit("Gelu", x, approximate=op.approximate)
    if op.approximate == "none":
        return x * (erf(x / math.sqrt(2)) + 1) * 0.5
    return x * 0.5 * (tanh((x + power(x, 3) * GELU_TANH_CUBIC) * GELU_TANH_SCALE) + 1)


@writes(LayerNorm)
def write_layer_norm(emit: Emitter, op: LayerNorm, x: Value, scale: Value, *bias: Value) -> Written:
    if _trails(op.axes, x) and emit.has("LayerNormalization"):
        return emit("LayerNormalization", x, scale, *bias, axis=op.axes[0], epsilon=op.epsilon)
    return sum(bias, _scaled(_over_root_mean_square(x - mean(x, op.axes), op.axes, op.epsilon), scale))


@writes(RmsNorm)
def write_rms_norm(emit: Emitter, op: RmsNorm, x: Value, scale: Value) -> Written:
    if _trails(op.axes, x) and emit.has("RMSNormalization"):
        return emit("RMSNormalization", x, scale, axis=op.axes[0], epsilon=op.epsilon)
    return _scaled(_over_root_mean_square(x, op.axes, op.epsilon), scale)


def _trails(axes: tuple[int, ...], x: Value) -> bool:
    return axes == tuple(range(axes[0], x.rank))


def _over_root_mean_square(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    if not _trails(axes, x) or x.dtype != working_type(x.dtype):
        raise NoSpelling
    return x / sqrt(mean(power(x, 2), axes) + epsilon)


def _scaled(x: Value, scale: Value) -> Value:
    return x if scale.array is not None and (scale.array == 1).all() else x * scale


@writes(MultiHeadAttention)
def write_attention(emit: Emitter, op: MultiHeadAttention, *operands: Value) -> Written:
    if emit.has("Attention") or not emit.dialect.microsoft:
        return emit("Attention", *operands, scale=op.scale, q_num_heads=op.heads, kv_num_heads=op.heads)
    query, key, value, *masks = operands
    if op.heads:
        unused = [None, None] * len(masks)  # A bias of the projections, and a mask of padding.
        inputs = (query, key, value, *unused, *masks)
        return emit.microsoft(1, "MultiHeadAttention", *inputs, num_heads=op.heads, scale=op.scale)
    if not isinstance(heads := query.shape[1], int):
        raise NoSpelling
    return split_heads(replace(op, heads=heads)(*map(merge_heads, (query, key, value)), *masks), heads)


@writes(RotaryEmbedding)
def write_rotary_embedding(emit: Emitter, op: RotaryEmbedding, *operands: Value) -> Tensor:
    return emit("RotaryEmbedding", *operands)


@writes(ResidualNorm)
def write_residual_norm(emit: Emitter, op: ResidualNorm, *operands: Value) -> Written:
    results = emit.microsoft(1 + op.gives_sum, "SkipLayerNormalization", *operands, epsilon=op.epsilon)
    emit.emitted[-1].outputs[1:1] = [None, None] * op.gives_sum  # The mean and the deviation.
    return results
