"""Normalization layers."""

from fusewright.errors import UnsupportedError
from fusewright.formats.paddle.call import Call, reads
from fusewright.formats.paddle.operators.layout import channels_first
from fusewright.ir import Shape, Value
from fusewright.ir.types import working_type
from fusewright.ops.arrays import full
from fusewright.ops.elementwise import cast
from fusewright.ops.movement import along, reshape
from fusewright.ops.normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm


def _affine(call: Call, shape: Shape) -> list[Value]:
    """The scale and the bias, either of which may be left out."""
    dtype = call.x.dtype
    given = ((call.optional("Scale"), 1), (call.optional("Bias"), 0))
    return [
        cast(reshape(value, shape), dtype) if value else full(shape, fill, dtype) for value, fill in given
    ]


@reads("batch_norm sync_batch_norm", "X Mean Variance Scale Bias", "Y", rows=True)
@channels_first
def read_batch_norm(call: Call, x: Value) -> Value:
    is_testing = call.param("is_test", True) and not call.param("trainable_statistics", False)
    if not (is_testing or call.param("use_global_stats", False)):
        raise UnsupportedError("with the statistics of each batch; call eval() before exporting")
    statistics = (cast(call[name], working_type(x.dtype)) for name in ("Mean", "Variance"))
    return BatchNorm(call.param("epsilon", 1e-5))(x, *_affine(call, call["Mean"].shape), *statistics)


@reads("layer_norm", "X Scale Bias", "Y", rows=True)
def read_layer_norm(call: Call) -> Value:
    x, first = call.x, call.axis(call.x.rank, "begin_norm_axis", 1)
    return LayerNorm(tuple(range(first, x.rank)), call.param("epsilon", 1e-5))(
        x, *_affine(call, x.shape[first:])
    )


@reads("group_norm", "X Scale Bias", "Y")
@channels_first
def read_group_norm(call: Call, x: Value) -> Value:
    return GroupNorm(call.param("groups"), call.param("epsilon", 1e-5))(x, *_affine(call, x.shape[1:2]))


@reads("instance_norm", "X Scale Bias", "Y")
def read_instance_norm(call: Call) -> Value:
    return InstanceNorm(call.param("epsilon", 1e-5))(call.x, *_affine(call, call.x.shape[1:2]))


@reads("affine_channel", "X Scale Bias")
def read_affine_channel(call: Call) -> Value:
    scale, bias = (along(call[name], call.channel_axis, call.x.rank) for name in ("Scale", "Bias"))
    return call.x * scale + bias


@reads("lrn")
@channels_first
def read_local_response_norm(call: Call, x: Value) -> Value:
    size = call.param("n", 5)
    alpha = call.param("alpha", 1e-4) * size  # ONNX divides it by the size.
    return call.step.onnx(
        "LRN", x, size=size, alpha=alpha, beta=call.param("beta", 0.75), bias=call.param("k", 2.0)
    )
