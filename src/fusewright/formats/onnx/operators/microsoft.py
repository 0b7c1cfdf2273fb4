"""ONNX Runtime's fused layers, other than attention, read as the graphs that they mean."""

from functools import partial

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.operators.linear import read_gemm, swapped
from fusewright.formats.onnx.operators.window import convolution
from fusewright.ir import Value
from fusewright.ir.types import I32
from fusewright.ops import activations as act
from fusewright.ops.arrays import added, full, take, total
from fusewright.ops.elementwise import cast, equal, tanh
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import move_axis
from fusewright.ops.normalization import LayerNorm, inverse_rms, widened
from fusewright.ops.sizes import Iota

reads_microsoft = partial(reads, domain="com.microsoft")

_DEFAULT_EPSILON = 1e-12
_PLAIN_ACTIVATIONS = {op.name: op for op in (act.relu, tanh, act.sigmoid, act.hard_swish)}
_WINDOW_ATTRIBUTES = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")


@reads_microsoft("Gelu", "BiasGelu", "FastGelu")
def read_gelu(call: Call) -> Value:
    call.refuse_others(2)
    return act.Gelu("tanh" if call.op_type == "FastGelu" else "none")(added(call[0], call.optional(1)))


@reads_microsoft("QuickGelu")
def read_quick_gelu(call: Call) -> Value:
    call.refuse_others(1, "alpha")
    return act.Swish(call.param("alpha", 1.702))(call[0])


@reads_microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def read_skip_layer_norm(call: Call) -> Results:
    is_rms = "Simplified" in call.op_type
    call.refuse_others(4 if is_rms else 5, "epsilon")
    if call.wants(1) or call.wants(2):
        raise UnsupportedError("with the statistics for training as outputs")
    x, epsilon = call[0], call.param("epsilon", _DEFAULT_EPSILON)
    call.require.broadcasts_to(call[1].shape, x.shape)
    summed = added(x, call[1], call.optional(3 if is_rms else 4))
    if is_rms:
        y = cast(widened(summed) * inverse_rms(widened(summed), (x.rank - 1,), epsilon), x.dtype) * call[2]
    else:
        y = LayerNorm((x.rank - 1,), epsilon)(*filter(None, (summed, call[2], call.optional(3))))
    return y, summed, summed, summed  # The two in between stand for outputs that nothing reads.


@reads_microsoft("EmbedLayerNormalization")
def read_embed_layer_norm(call: Call) -> Results:
    call.refuse_others(9, "epsilon", "mask_index_type")
    tokens, segments, mask = call[0], call.optional(1), call.optional(7)
    batch, count = tokens.shape
    places = call.optional(8) or Iota(count)()
    summed = added(take(call[2], tokens), take(call[3], places), segments and take(call[4], segments))
    y = LayerNorm((2,), call.param("epsilon", _DEFAULT_EPSILON))(summed, call[5], call[6])
    return y, total(cast(equal(mask, 1), I32), 1) if mask else full((batch,), 0, I32), summed


@reads_microsoft("FusedConv")
def read_fused_conv(call: Call) -> Value:
    call.refuse_others(4, "activation", "activation_params", *_WINDOW_ATTRIBUTES)
    y = convolution(call, call[0], call[1], call.optional(2))
    return _activated(call, added(y, call.optional(3)), *call.param("activation_params", ()))


@reads_microsoft("FusedGemm")
def read_fused_gemm(call: Call) -> Value:
    names = ("activation_alpha", "activation_beta")
    call.refuse_others(3, "alpha", "beta", "transA", "transB", "activation", *names)
    return _activated(call, read_gemm(call), *(p for p in map(call.param, names) if p is not None))


def _activated(call: Call, x: Value, *parameters: float) -> Value:
    match call.param("activation", ""), *parameters:
        case ("",):
            return x
        case (name,) if name in _PLAIN_ACTIVATIONS:
            return _PLAIN_ACTIVATIONS[name](x)
        case "LeakyRelu", alpha:
            return act.LeakyRelu(alpha)(x)
        case "HardSigmoid", alpha, beta:
            return act.HardSigmoid(alpha, beta)(x)
        case "Clip", low, high:
            return act.clip(x, low, high)
    raise UnsupportedError(f"with the activation {call.param('activation')!r}")


@reads_microsoft("FusedMatMul")
def read_fused_matmul(call: Call) -> Value:
    call.refuse_others(2, "alpha", "transA", "transB", "transBatchA", "transBatchB")
    a, b = (
        swapped(move_axis(x, 0, -2) if call.param(f"transBatch{name}") else x, call.param(f"trans{name}"))
        for x, name in ((call[0], "A"), (call[1], "B"))
    )
    return matmul(a, b) if (alpha := call.param("alpha", 1)) == 1 else matmul(a, b) * alpha
