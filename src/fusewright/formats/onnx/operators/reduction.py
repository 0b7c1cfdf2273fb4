"""Reductions and softmax."""

from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, Written, writes
from fusewright.ir import Value, dims
from fusewright.ops.arrays import positions
from fusewright.ops.elementwise import cast, equal, maximum, minimum
from fusewright.ops.movement import reshape
from fusewright.ops.reduction import FOLDS, ArgExtreme, Fold, Reduce, Softmax

KINDS = (*FOLDS, "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
#: Before this opset, softmax ran over `axis` and every later axis together.
SINGLE_AXIS_SOFTMAX = 13


@reads(*(f"Reduce{kind}" for kind in KINDS))
def read_reduce(call: Call) -> Value:
    x = call[0]
    axes = call.axes(x.rank) or (() if call.param("noop_with_empty_axes") else range(x.rank))
    return Reduce(
        tuple(sorted(set(axes))), call.op_type.removeprefix("Reduce"), bool(call.param("keepdims"))
    )(x)


@reads("GlobalAveragePool", "GlobalMaxPool")
def read_global_pool(call: Call) -> Value:
    x, kind = call[0], "Max" if call.op_type == "GlobalMaxPool" else "Mean"
    return Reduce(tuple(range(2, x.rank)), kind)(x)


@writes(Reduce)
def write_reduce(emit: Emitter, op: Reduce, x: Value) -> Tensor:
    if not op.axes:
        raise NoSpelling
    is_global = op.keepdims and x.rank == 4 and op.axes == (2, 3) and x.dtype == "float32"
    if op.kind == "Mean" and is_global and emit.has("GlobalAveragePool"):
        return emit("GlobalAveragePool", x)
    return emit(op.name, x, axes=op.axes, keepdims=op.keepdims)


@writes(Fold)
def write_fold(emit: Emitter, op: Fold, x: Value) -> Written:
    kind = next(kind for kind, combine in FOLDS.items() if combine == op.combine)
    return write_reduce(emit, Reduce(op.axes, kind), x) if op.axes else x


@reads("Softmax", "LogSoftmax")
def read_softmax(call: Call) -> Value:
    x = call[0]
    return Softmax(_softmax_axes(call), logarithm=call.op_type == "LogSoftmax")(x)


@reads("Hardmax")
def read_hardmax(call: Call) -> Value:
    x, axes = call[0], _softmax_axes(call)
    first, last = axes[0], axes[-1] + 1
    joined = reshape(x, (*x.shape[:first], dims.product(x.shape[first:last]), *x.shape[last:]))
    winner = ArgExtreme(maximum, first, keepdims=True, last=False)(joined)
    return reshape(cast(equal(positions(joined, first), winner), x.dtype), x.shape)


def _softmax_axes(call: Call) -> tuple[int, ...]:
    axis = call.axis(call[0].rank)
    return (axis,) if call.opset >= SINGLE_AXIS_SOFTMAX else tuple(range(axis, call[0].rank))


@writes(Softmax)
def write_softmax(emit: Emitter, op: Softmax, x: Value) -> Tensor:
    axis = op.axes[0]
    if op.axes != ((axis,) if emit.opset >= SINGLE_AXIS_SOFTMAX else tuple(range(axis, x.rank))):
        raise NoSpelling
    return emit(op.name, x, axis=axis)


@reads("ArgMax", "ArgMin")
def read_arg_extreme(call: Call) -> Value:
    x, combine = call[0], maximum if call.op_type == "ArgMax" else minimum
    axis = call.axis(x.rank)
    call.require.at_least(x.shape[axis], 1)
    return ArgExtreme(combine, axis, bool(call.param("keepdims")), bool(call.param("select_last_index")))(x)


@writes(ArgExtreme)
def write_arg_extreme(emit: Emitter, op: ArgExtreme, x: Value) -> Tensor:
    return emit(op.name, x, axis=op.axis, keepdims=op.keepdims, select_last_index=op.last or None)
