"""Reductions, ranks and running totals."""

import math

from fusewright.formats.idioms import reduced
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.ir import Dim, Value
from fusewright.ir.types import BOOL, I32, I64
from fusewright.ops.arrays import flat
from fusewright.ops.elementwise import absolute, cast, maximum, minimum, power, sqrt
from fusewright.ops.movement import with_rank
from fusewright.ops.reduction import ArgExtreme, Reduce, Softmax

_KINDS = {"sum": "Sum", "mean": "Mean", "prod": "Prod", "logsumexp": "LogSumExp", "frobenius_norm": "L2"}
_KINDS |= {"max": "Max", "amax": "Max", "any": "Any", "min": "Min", "amin": "Min", "all": "All"}


@reads(" ".join([*_KINDS, "mean_all", *(f"reduce_{kind}" for kind in _KINDS)]), "X axis|dim", rows=True)
def read_reduce(call: Call) -> Value:
    kind, x = call.kind.removeprefix("reduce_").removesuffix("_all"), call.x
    if kind == "sum":
        x = cast(x, call.dtype(I64 if x.dtype in (BOOL, I32) else x.dtype, "out_dtype|dtype"))
    return _reduced(call, _KINDS[kind], x)


def _reduced(call: Call, kind: str, x: Value) -> Value:
    is_whole = not x.rank or call.param("reduce_all|asvector", False)
    axes = [] if is_whole else call.axes(x.rank, default=())
    return reduced(kind, x, axes or range(x.rank), keepdims=bool(call.param("keepdim|keep_dim", False)))


@reads("p_norm", rows=True)
def read_p_norm(call: Call) -> Value:
    x, order = call.x, call.param("porder")
    if math.isinf(order):
        return _reduced(call, "Max" if order > 0 else "Min", absolute(x))
    if order == 0:
        return _reduced(call, "Sum", cast(cast(x, BOOL), x.dtype))
    if order in (1, 2):
        return _reduced(call, f"L{order:g}", x)
    return power(_reduced(call, "Sum", power(absolute(x), order)), 1 / order)


@reads("norm", rows=True)
def read_normalized(call: Call) -> Value:
    return call.x / sqrt(Reduce((call.axis(call.x.rank),), "SumSquare")(call.x) + call.param("epsilon"))


@reads("softmax log_softmax", rows=True)
def read_softmax(call: Call) -> Value:
    return Softmax((call.axis(call.x.rank, default=-1),), call.kind == "log_softmax")(call.x)


def _along_axis(call: Call) -> tuple[Value, int]:
    return (flat(call.x), 0) if call.param("flatten", False) else (call.x, call.axis(call.x.rank, default=-1))


@reads("argmax arg_max argmin arg_min", "X axis", rows=True)
def read_extreme(call: Call) -> Value:
    combine, (x, axis) = maximum if call.kind.endswith("max") else minimum, _along_axis(call)
    keeps = bool(call.param("keepdims", False))
    position = cast(ArgExtreme(combine, axis, keeps, False)(x), call.dtype(I64))
    return with_rank(position, call.x.rank) if keeps else position


@reads("cumsum", "X axis")
def read_cumsum(call: Call) -> Value:
    x, axis = _along_axis(call)
    options = {name: call.param(name, False) for name in ("exclusive", "reverse")}
    return call.step.onnx("CumSum", x, axis=axis, **options)


@reads("topk top_k top_k_v2", "X K|k", "Out Indices", rows=True)
def read_top_k(call: Call) -> Results:
    return ranked(
        call, call.x, call.sizes("k")[0], call.axis(call.x.rank, default=-1), call.param("largest", True)
    )


@reads("argsort", "X", "Out Indices", rows=True)
def read_sort(call: Call) -> Results:
    axis = call.axis(call.x.rank, default=-1)
    return ranked(call, call.x, call.x.shape[axis], axis, call.param("descending", False))


def ranked(call: Call, x: Value, count: Dim, axis: int = -1, largest: bool = True) -> list[Value]:
    """The first `count` values in order, and their positions. Equal ones keep their order."""
    return call.step.onnx_many(2, "TopK", x, K=[count], axis=axis, largest=largest)
