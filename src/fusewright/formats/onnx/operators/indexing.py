"""Gathering and scattering by tuples of indices, selecting by mask or rank, and running totals."""

from collections.abc import Callable, Mapping

import numpy as np

from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, Written, writes
from fusewright.formats.reading import Undecided
from fusewright.ir import Shape, Value, dims
from fusewright.ir.types import BOOL, I64
from fusewright.ops.activations import log1p
from fusewright.ops.arrays import flat, full, pad_axis, pick, positions, stack, take
from fusewright.ops.control import scan
from fusewright.ops.elementwise import (
    Arithmetic,
    absolute,
    add,
    cast,
    equal,
    exp,
    maximum,
    minimum,
    mul,
    rem,
    where,
)
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import along, expand, move_axis, narrow, replace_at, reshape, unsqueeze
from fusewright.ops.nesting import Fragment
from fusewright.ops.normalization import widened
from fusewright.ops.selection import (
    accumulate,
    distinct_rows,
    in_range,
    ravel,
    scatter_mean,
    true_positions,
    unravel,
)
from fusewright.ops.sequential import Accumulate, ArgSort, Scatter
from fusewright.ops.sizes import Iota

REDUCTIONS: Mapping[str, Arithmetic | None] = {
    "none": None,
    "add": add,
    "mul": mul,
    "max": maximum,
    "min": minimum,
}
CUMULATIVE = {"CumSum": add, "CumProd": mul}


@reads("GatherND")
def read_gather_nd(call: Call) -> Value:
    x, indices, batch = call[0], call[1], call.param("batch_dims", 0)
    call.require.that(batch < indices.rank, "indices with more axes than its batch")
    for axis in range(batch):
        call.require.equal(x.shape[axis], indices.shape[axis])
    offsets, shape = _offsets(call, x, indices, batch)
    return take(reshape(x, shape), offsets)


@reads("ScatterND")
def read_scatter_nd(call: Call) -> Value:
    x = call[0]
    offsets, (places, *rest) = _offsets(call, x, call[1], 0)
    shape = (offsets.type.size, dims.product(rest))
    updates = reshape(call.shaped(call[2], (*offsets.shape, *rest)), shape)
    rows = expand(reshape(offsets, (shape[0], 1)), shape)
    return reshape(_scatter(call, reshape(x, (places, shape[1])), rows, updates, 0), x.shape)


def _offsets(call: Call, x: Value, indices: Value, batch: int) -> tuple[Value, Shape]:
    """What the tuples along the last axis of `indices` select from `x`, once that has the shape returned."""
    if not isinstance(depth := indices.shape[-1], int):
        raise Undecided("indices' shape", indices, shape_only=True)
    call.require.that(0 <= batch <= batch + depth <= x.rank, "no more indices than the data has axes")
    indexed, tuples = x.shape[: batch + depth], indices.shape[:-1]
    shape = (dims.product(indexed), *x.shape[len(indexed) :])
    if len(indexed) <= 1:
        return pick(indices, -1, 0) if depth else full(tuples, 0, I64), shape
    coordinates = [Iota(x.shape[axis], axis, len(tuples))() for axis in range(batch)]
    coordinates += [in_range(pick(indices, -1, number), x.shape[batch + number]) for number in range(depth)]
    return ravel(coordinates, indexed), shape


@reads("Scatter", "ScatterElements")
def read_scatter(call: Call) -> Value:
    return _scatter(call, call[0], call[1], call[2], call.axis(call[0].rank))


def _scatter(call: Call, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    if (reduction := call.param("reduction", "none")) == "mean":
        return scatter_mean(x, indices, updates, axis)
    if x.dtype == BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    return Scatter(axis, REDUCTIONS[reduction])(x, indices, updates)


@writes(Scatter)
def write_scatter(emit: Emitter, op: Scatter, *operands: Value) -> Tensor:
    name = next(name for name, combine in REDUCTIONS.items() if combine == op.combine)
    if operands[0].dtype == BOOL:  # The older spellings mean the same for booleans.
        name = {"max": "add", "min": "mul"}.get(name, name)
    if operands[1].dtype.itemsize < 4 or (name in ("max", "min") and emit.opset < 18):
        raise NoSpelling
    op_type = "ScatterElements" if emit.opset >= 11 else "Scatter"
    return emit(op_type, *operands, axis=op.axis, reduction=name if op.combine else None)


@reads("TensorScatter")
def read_tensor_scatter(call: Call) -> Value:
    cache, update = call[0], call[1]
    axis = call.axis(cache.rank)
    update = call.shaped(update, replace_at(cache.shape, axis, update.shape[axis]))
    places = positions(update, axis)
    if starts := call.optional(2):
        places += along(call.shaped(starts, cache.shape[:1]), 0, cache.rank)
    if call.param("mode") == "circular":
        places = rem(places, cache.shape[axis])
    return Scatter(axis)(cache, expand(places, update.shape), update)


@reads("NonZero")
def read_non_zero(call: Call) -> Value:
    x = call[0]
    # ONNX Runtime takes a scalar for a vector.
    return stack(unravel(true_positions(cast(x, BOOL), call.count), x.shape or (1,)), 0)


@reads("Compress")
def read_compress(call: Call) -> Value:
    x, axis = _along_optional_axis(call)
    condition = flat(call[1])
    condition = narrow(condition, 0, 0, dims.minimum(condition.shape[0], x.shape[axis]))
    return take(x, true_positions(condition, call.count), axis)


@reads("Unique")
def read_unique(call: Call) -> Results:
    x, axis = _along_optional_axis(call)
    rows = reshape(move_axis(x, axis, 0), (x.shape[axis], dims.product(replace_at(x.shape, axis))))
    first, counts, inverse = distinct_rows(rows, call.count, call.source.name)
    if not call.param("sorted"):
        ascending = ArgSort(0, descending=False)
        order = ascending(first)
        first, counts, inverse = take(first, order), take(counts, order), take(ascending(order), inverse)
    return take(x, first, axis), first, inverse, counts


def _along_optional_axis(call: Call) -> tuple[Value, int]:
    return (flat(call[0]), 0) if call.param("axis") is None else (call[0], call.axis(call[0].rank))


@reads("TopK")
def read_top_k(call: Call) -> Results:
    x, (count,) = call[0], call.sizes("K")
    axis = call.axis(x.rank)
    call.require.at_least(count, 0)
    call.require.at_least(x.shape[axis], count)
    indices = narrow(ArgSort(axis, descending=bool(call.param("largest", 1)))(x), axis, 0, count)
    return GatherElements(axis)(x, indices), indices


@reads("OneHot")
def read_one_hot(call: Call) -> Value:
    (depth,), values = call.as_sizes(cast(call[1], I64), "depth"), call.shaped(call[2], (2,))
    call.require.at_least(depth, 1)
    axis = call.axis(call[0].rank + 1)
    indices = unsqueeze(cast(call[0], I64), axis)
    is_hot = equal(where(indices < 0, indices + depth, indices), Iota(depth, axis, indices.rank)())
    return where(is_hot, pick(values, 0, 1), pick(values, 0, 0))


@reads("Trilu")
def read_trilu(call: Call) -> Value:
    x, diagonal = call[0], reshape(call.tensor("k", I64, 0), ())
    call.require.that(x.rank >= 2, "matrices")
    distance = positions(x, -1) - positions(x, -2)
    return where(distance >= diagonal if call.param("upper") else distance <= diagonal, x, 0)


@reads("EyeLike")
def read_eye_like(call: Call) -> Value:
    x = call[0]
    call.require.that(x.rank == 2, "a matrix")
    return cast(equal(positions(x, 1), positions(x, 0) + call.param("k")), call.dtype("dtype", x.dtype))


@reads("ReverseSequence")
def read_reverse_sequence(call: Call) -> Value:
    x = call[0]
    batch_axis, time_axis = call.axis(x.rank, "batch_axis"), call.axis(x.rank, "time_axis")
    lengths = along(call.shaped(call[1], (x.shape[batch_axis],)), batch_axis, x.rank)
    time = positions(x, time_axis)
    return GatherElements(time_axis)(x, expand(where(time < lengths, lengths - 1 - time, time), x.shape))


@reads("CenterCropPad")
def read_center_crop_pad(call: Call) -> Value:
    x = call[0]
    for axis, wanted in zip(call.axes(x.rank) or range(x.rank), call.sizes("shape"), strict=True):
        growth = wanted - x.shape[axis]
        before = dims.maximum(growth, 0) // 2 - dims.maximum(-growth, 0) // 2
        x = pad_axis(x, axis, before, growth - before)
    return x


@reads(*CUMULATIVE)
def read_cumulative(call: Call) -> Value:
    x, exclusive, backward = call[0], bool(call.param("exclusive")), bool(call.param("reverse"))
    return accumulate(x, call.axis(x.rank), CUMULATIVE[call.op_type], exclusive=exclusive, backward=backward)


@writes(Accumulate)
def write_accumulate(emit: Emitter, op: Accumulate, x: Value) -> Written:
    if op.combine == mul and not emit.has("CumProd"):
        return _running(mul, x, op.axis, 1, "CumProd")
    for op_type, combine in CUMULATIVE.items():
        if combine == op.combine:
            return emit(op_type, x, axis=op.axis)
    raise NoSpelling


@reads("LogCumSumExp")
def read_log_cum_sum_exp(call: Call) -> Value:
    """Each prefix needs a shift of its own, so no single cumulative sum will do."""

    def log_add_exp(a: Value, b: Value) -> Value:
        peak = maximum(a, b)
        return where(absolute(peak) < np.inf, peak + log1p(exp(-absolute(a - b))), peak)

    x = call[0]
    return cast(_running(log_add_exp, widened(x), call.axis(x.rank), -np.inf, call.source.name), x.dtype)


def _running(combine: Callable[[Value, Value], Value], x: Value, axis: int, start: float, name: str) -> Value:
    """Each element combined with all before it, by a loop."""
    rows = move_axis(x, axis, 0)

    def step(iteration: Value, state: list[Value], captures: list[Value]) -> Fragment:
        return Fragment([combine(state[0], take(captures[0], iteration))] * 2)

    _, prefixes = scan(rows.shape[0], [full(rows.shape[1:], start, x.dtype)], [rows], step, name)
    return move_axis(prefixes, 0, axis)
