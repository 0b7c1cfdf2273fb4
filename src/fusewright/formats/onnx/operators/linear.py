"""Matrix products and normalization layers."""

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.ir import Value
from fusewright.ops.matmul import Gemm, MatMul, matmul
from fusewright.ops.movement import expand, reshape
from fusewright.ops.normalization import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, inverse_rms, widened
from fusewright.ops.reduction import mean


@reads("MatMul")
def read_matmul(call: Call) -> Value:
    return matmul(call[0], call[1])


@writes(MatMul)
def write_matmul(emit: Emitter, op: MatMul, a: Value, b: Value) -> Tensor:
    return emit("MatMul", a, b)


@reads("Gemm")
def read_gemm(call: Call) -> Value:
    transposes = bool(call.param("transA")), bool(call.param("transB"))
    return Gemm(call.param("alpha"), call.param("beta"), *transposes)(*call.operands)


@writes(Gemm)
def write_gemm(emit: Emitter, op: Gemm, *operands: Value) -> Tensor:
    if len(operands) < 3 and emit.opset < 11:
        raise NoSpelling
    return emit("Gemm", *operands, alpha=op.alpha, beta=op.beta, transA=op.transpose_a, transB=op.transpose_b)


@reads("BatchNormalization")
def read_batch_norm(call: Call) -> Value:
    if call.param("training_mode") or not call.param("spatial", 1):
        raise UnsupportedError("in training mode, or with statistics for each position")
    return BatchNorm(call.param("epsilon"))(*call.operands)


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


@writes(LayerNorm)
def write_layer_norm(emit: Emitter, op: LayerNorm, x: Value, *parameters: Value) -> Tensor:
    if op.axes != tuple(range(op.axes[0], x.rank)):
        raise NoSpelling
    return emit("LayerNormalization", x, *parameters, axis=op.axes[0], epsilon=op.epsilon)
