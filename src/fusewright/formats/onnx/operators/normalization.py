"""Normalization layers."""

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.ir import Value, dims
from fusewright.ir.types import F32, F64
from fusewright.ops.arrays import flat
from fusewright.ops.elementwise import absolute, add, cast, equal, maximum, power, sqrt, where
from fusewright.ops.movement import expand, reshape
from fusewright.ops.normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, inverse_rms, widened
from fusewright.ops.pooling import Pool
from fusewright.ops.reduction import Fold, Reduce, mean
from fusewright.ops.window import Slide


@reads("BatchNormalization")
def read_batch_norm(call: Call) -> Results:
    if not call.param("spatial", 1):
        raise UnsupportedError("with statistics for each position")
    normalize = BatchNorm(call.param("epsilon"))
    if not call.param("training_mode"):
        return normalize(*call.operands)
    x, scale, bias, *stored = call.operands
    momentum, axes = call.param("momentum"), tuple(axis for axis in range(x.rank) if axis != 1)
    observed = [flat(moment) for moment in _moments(widened(x), axes)]
    running = (old * momentum + cast(new, old.dtype) * (1 - momentum) for old, new in zip(stored, observed))
    return normalize(x, scale, bias, *observed), *running


def _moments(x: Value, axes: tuple[int, ...]) -> tuple[Value, Value]:
    """The mean and the variance."""
    average = mean(x, axes)
    deviation = x - average
    return average, mean(deviation * deviation, axes)


@writes(BatchNorm)
def write_batch_norm(emit: Emitter, op: BatchNorm, *operands: Value) -> Tensor:
    return emit("BatchNormalization", *operands, epsilon=op.epsilon)


@reads("InstanceNormalization")
def read_instance_norm(call: Call) -> Value:
    return InstanceNorm(call.param("epsilon"))(*call.operands)


@writes(InstanceNorm)
def write_instance_norm(emit: Emitter, op: InstanceNorm, *operands: Value) -> Tensor:
    return emit("InstanceNormalization", *operands, epsilon=op.epsilon)


@reads("GroupNormalization")
def read_group_norm(call: Call) -> Value:
    x, *parameters = call.operands
    groups, channels = call.param("num_groups"), x.shape[1]
    members = call.require.divisible(channels, groups)
    if call.opset < 21:  # Scale and bias were given for each group.
        parameters = [
            reshape(expand(reshape(p, (groups, 1)), (groups, members)), (channels,)) for p in parameters
        ]
    return GroupNorm(groups, call.param("epsilon"))(x, *parameters)


@writes(GroupNorm)
def write_group_norm(emit: Emitter, op: GroupNorm, *operands: Value) -> Tensor:
    if emit.opset < 21:
        raise NoSpelling
    return emit("GroupNormalization", *operands, num_groups=op.groups, epsilon=op.epsilon)


@reads("LayerNormalization")
def read_layer_norm(call: Call) -> Results:
    x, epsilon = call[0], call.param("epsilon")
    axes = tuple(range(call.axis(x.rank), x.rank))
    y = LayerNorm(axes, epsilon)(*call.operands)
    if not (call.wants(1) or call.wants(2)):
        return y
    average = mean(widened(x), axes)
    return y, average, inverse_rms(widened(x) - average, axes, epsilon)


@reads("SimplifiedLayerNormalization", domain="com.microsoft")
@reads("RMSNormalization", "SimplifiedLayerNormalization")
def read_rms_norm(call: Call) -> Results:
    x, scale = call[0], call[1]
    call.require.broadcasts_to(scale.shape, x.shape)
    wide = cast(x, F64) if call.dtype("stash_type", x.dtype) == F64 else widened(x)
    axes = tuple(range(call.axis(x.rank, default=-1), x.rank))
    factor = inverse_rms(wide, axes, call.param("epsilon", 1e-5))
    return cast(wide * factor, scale.dtype) * scale, cast(factor, call.dtype("stash_type", F32))


@reads("MeanVarianceNormalization")
def read_mean_variance_norm(call: Call) -> Value:
    x = widened(call[0])
    average, variance = _moments(x, tuple(sorted(call.axes(x.rank) or range(x.rank))))
    return cast((x - average) / (sqrt(variance) + call.param("epsilon", 1e-9)), call[0].dtype)


@reads("LpNormalization")
def read_lp_norm(call: Call) -> Value:
    x = widened(call[0])
    axes = (call.axis(x.rank),)
    # Divided by the largest magnitude first, squares neither overflow nor vanish.
    peak = Fold(axes, maximum)(absolute(x))
    scaled = x / where((peak > 0) & (peak < np.inf), peak, 1)
    norm = Reduce(axes, {1: "L1", 2: "L2"}[call.param("p")])(scaled)
    return cast(scaled / where(equal(norm, 0), 1, norm), call[0].dtype)


@reads("LRN")
def read_local_response_norm(call: Call) -> Value:
    x, size = widened(call[0]), call.param("size")
    batch, channels, *space = x.shape
    across_channels = Pool((Slide(size, pads=((size - 1) // 2, size // 2)),), True, False, add)
    sums = reshape(across_channels(reshape(x * x, (batch, channels, dims.product(space)))), x.shape)
    return cast(
        x / power(sums * (call.param("alpha") / size) + call.param("bias"), call.param("beta")), call[0].dtype
    )
