"""Reshaping, slicing, joining, padding and gathering."""

from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.formats.reading import Undecided, known_elements
from fusewright.ir import Dim, Shape, Value, dims
from fusewright.ops.arrays import flat
from fusewright.ops.elementwise import equal, mul, where
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.movement import (
    Concat,
    Expand,
    Reshape,
    Slice,
    Span,
    Split,
    Transpose,
    expand,
    replace_at,
    reshape,
    sliced,
    squeeze,
    transpose,
    unsqueeze,
)
from fusewright.ops.padding import Pad, Padding, PadWithData
from fusewright.ops.reduction import Fold
from fusewright.ops.sizes import sizes

_INT64 = np.iinfo(np.int64)


@reads("Reshape")
def read_reshape(call: Call) -> Value:
    x, wanted = call[0], known_elements(call[1], "shape")
    if None in wanted:
        resolved = call.as_sizes(_resolved_at_run_time(call), "shape")
        return reshape(
            x, (old if isinstance(old, int) and old > 0 else new for old, new in zip(wanted, resolved))
        )
    shape = call.sizes("shape")
    for axis, size in enumerate(shape[: 0 if call.param("allowzero") else x.rank]):
        if size == 0:
            shape[axis] = x.shape[axis]
        elif size not in (-1, x.shape[axis]):  # Should it be 0 after all, it must not stand for another size.
            call.require.at_least(size, dims.minimum(x.shape[axis], 1))
    if -1 in shape:
        axis = shape.index(-1)
        known = dims.product(replace_at(shape, axis))
        call.require.that(shape.count(-1) == 1, "at most one size of -1")
        call.require.at_least(known, 1)
        shape[axis] = dims.floordiv(x.type.size, known)
    return reshape(x, shape)


def _resolved_at_run_time(call: Call) -> Value:
    """The shape without its 0s and its -1. As expressions, all of their cases would grow too large."""
    x, shape = call[0], flat(call[1])
    if not call.param("allowzero"):
        count = dims.as_number(shape.shape[0])
        shape = where(equal(shape, 0), sizes((*x.shape, *[0] * count)[:count]), shape)
    is_inferred = equal(shape, -1)
    return where(is_inferred, x.type.size / Fold((0,), mul)(where(is_inferred, 1, shape)), shape)


@reads("Flatten")
def read_flatten(call: Call) -> Value:
    x, axis = call[0], call.param("axis")
    call.require.that(-x.rank <= axis <= x.rank, f"an axis within rank {x.rank}, not {axis}")
    return reshape(x, (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])))


@reads("Squeeze")
def read_squeeze(call: Call) -> Value:
    x = call[0]
    axes = call.axes(x.rank)
    if not axes:
        if any(size != 1 and not dims.provably_ne(size, 1) for size in x.shape):
            raise Undecided("input's shape", x, shape_only=True)
        axes = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    for axis in axes:
        call.require.equal(x.shape[axis], 1)
    return squeeze(x, *axes)


@reads("Unsqueeze")
def read_unsqueeze(call: Call) -> Value:
    x = call[0]
    return unsqueeze(x, *call.axes(x.rank + np.size(call.param("axes"))) or ())


@writes(Reshape)
def write_reshape(emit: Emitter, op: Reshape, x: Value) -> Tensor:
    symbolic = [axis for axis, size in enumerate(op.shape) if not isinstance(size, int)]
    if symbolic and emit.has("Unsqueeze") and (added := _unit_axes(op.shape, x.shape)):
        return emit("Unsqueeze", x, axes=added)
    if symbolic and emit.has("Squeeze") and (removed := _unit_axes(x.shape, op.shape)):
        return emit("Squeeze", x, axes=removed)
    for axis in range(x.rank + 1) if symbolic and len(op.shape) == 2 and emit.has("Flatten") else ():
        if op.shape == (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])):
            return emit("Flatten", x, axis=axis)
    # A 0 copies the input's size at that axis, so it cannot also spell a size that is, or may be, zero.
    awkward = [axis for axis, size in enumerate(op.shape) if size == 0 or axis in symbolic]
    open_axes = [axis for axis in awkward if x.shape[axis : axis + 1] != (op.shape[axis],)]
    spelled = [0 if axis in awkward and axis not in open_axes else size for axis, size in enumerate(op.shape)]
    if len(open_axes) == 1 and emit.is_nonzero(dims.product(replace_at(op.shape, open_axes[0]))):
        return emit("Reshape", x, shape=replace_at(spelled, open_axes[0], -1))
    if open_axes and emit.opset >= 14:
        return emit("Reshape", x, shape=op.shape, allowzero=1)
    return emit("Reshape", x, shape=spelled)


def _unit_axes(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of size 1 whose removal turns `longer` into `shorter`."""
    kept, removed = 0, []
    for axis, size in enumerate(longer):
        if shorter[kept : kept + 1] == (size,):
            kept += 1
        elif size == 1:
            removed.append(axis)
        else:
            return None
    return removed if kept == len(shorter) else None


@reads("Transpose")
def read_transpose(call: Call) -> Value:
    x = call[0]
    return transpose(x, call.axes(x.rank, "perm") or reversed(range(x.rank)))


@writes(Transpose)
def write_transpose(emit: Emitter, op: Transpose, x: Value) -> Tensor:
    return emit("Transpose", x, perm=op.order)


@reads("Expand")
def read_expand(call: Call) -> Value:
    return expand(call[0], call.require.broadcast(call[0].shape, tuple(call.sizes("shape"))))


@writes(Expand)
def write_expand(emit: Emitter, op: Expand, x: Value) -> Tensor:
    is_plain = x.dtype.isbuiltin == 1 and x.dtype.kind in "biuf"
    if x.scalar is not None and is_plain and emit.has("ConstantOfShape"):
        return emit("ConstantOfShape", input=op.shape, value=numpy_helper.from_array(x.data.reshape(1)))
    old = (1,) * (len(op.shape) - x.rank) + x.shape
    return emit("Expand", x, shape=[1 if size == was else size for size, was in zip(op.shape, old)])


@reads("Slice")
def read_slice(call: Call) -> Value:
    x, starts, ends = call[0], call.sizes("starts"), call.sizes("ends")
    axes = call.axes(x.rank) or range(len(starts))
    steps = call.param("steps") or [1] * len(starts)
    spans = map(_span, starts, ends, steps)
    return sliced(x, dict(zip(axes, spans, strict=True)))


def _span(start: Dim, stop: Dim, step: int) -> Span:
    """Exporters spell "to the end" with the limits of an integer type."""
    far = (1 << 31) - 1

    def is_far(bound: Dim, direction: int) -> bool:
        return isinstance(bound, int) and (
            bound * direction >= 1 << 62 or bound * direction in (far, far + 1)
        )

    direction = 1 if step > 0 else -1
    open_start = start == (0 if step > 0 else -1) or is_far(start, -direction)
    # ONNX Runtime reads the largest integer as "to the end" when going backward too.
    open_stop = is_far(stop, direction) or is_far(stop, 1)
    return Span(None if open_start else start, None if open_stop else stop, step)


@writes(Slice)
def write_slice(emit: Emitter, op: Slice, x: Value) -> Tensor:
    spans = {axis: span for axis, span in enumerate(op.spans) if span != Span()} or {0: Span()}
    steps = [span.step for span in spans.values()]
    return emit(
        "Slice",
        x,
        starts=[(0 if s.step > 0 else -1) if s.start is None else s.start for s in spans.values()],
        ends=[
            (_INT64.max if s.step > 0 else _INT64.min) if s.stop is None else s.stop for s in spans.values()
        ],
        axes=list(spans),
        steps=steps if set(steps) != {1} else None,
    )


@reads("Concat")
def read_concat(call: Call) -> Value:
    return Concat(call.axis(call[0].rank))(*call.operands)


@writes(Concat)
def write_concat(emit: Emitter, op: Concat, *parts: Value) -> Tensor:
    return emit("Concat", *parts, axis=op.axis)


@reads("Split")
def read_split(call: Call) -> Results:
    x = call[0]
    axis = call.axis(x.rank)
    return Split(axis, tuple(call.sizes("split") or _even_split(call, x.shape[axis]))).outputs(x)


def _even_split(call: Call, size: Dim) -> Sequence[Dim]:
    count = call.output_count
    if call.opset < 18:
        return [call.require.divisible(size, count)] * count
    return _chunks(size, count)


def _chunks(size: Dim, count: int) -> tuple[Dim, ...]:
    chunk = dims.ceildiv(size, count)
    return (*[chunk] * (count - 1), size - chunk * (count - 1))


@writes(Split)
def write_split(emit: Emitter, op: Split, x: Value) -> list[Tensor]:
    count = len(op.sizes)
    if emit.opset >= 18 and op.sizes == _chunks(x.shape[op.axis], count):
        return emit.many(count, "Split", x, axis=op.axis, num_outputs=count)
    return emit.many(
        count,
        "Split",
        x,
        axis=op.axis,
        split=op.sizes if len(set(op.sizes)) > 1 or emit.opset >= 18 else None,
    )


@reads("Pad")
def read_pad(call: Call) -> Value:
    x, amounts, mode = call[0], call.sizes("pads"), call.param("mode")
    axes = call.axes(x.rank) or range(x.rank)
    call.require.that(len(amounts) == 2 * len(axes), "two amounts for each axis")
    sides = (dict(zip(axes, side)) for side in (amounts[: len(axes)], amounts[len(axes) :]))
    before, after = (tuple(side.get(axis, 0) for axis in range(x.rank)) for side in sides)
    if mode != "constant":
        return PadWithData(before, after, mode)(x)
    return Pad(before, after)(x, call.tensor("constant_value", x.dtype, 0))


@writes(Padding)
def write_pad(emit: Emitter, op: Padding, x: Value, fill: Value | None = None) -> Tensor:
    mode = op.mode if isinstance(op, PadWithData) else None
    if mode == "wrap" and emit.opset < 19:
        raise NoSpelling
    return emit(
        "Pad",
        x,
        pads=op.before + op.after,
        mode=mode,
        constant_value=fill if fill and fill.scalar != 0 else None,
    )


@reads("Gather", "GatherElements")
def read_gather(call: Call) -> Value:
    kind = Gather if call.op_type == "Gather" else GatherElements
    return kind(call.axis(call[0].rank))(call[0], call[1])


@writes(Gather, GatherElements)
def write_gather(emit: Emitter, op: Gather | GatherElements, x: Value, indices: Value) -> Tensor:
    return emit(op.name, x, indices, axis=op.axis)


@reads("Tile")
def read_tile(call: Call) -> Value:
    x, repeats = call[0], call.sizes("repeats")
    pairs = list(zip(repeats, x.shape, strict=True))
    spread = expand(unsqueeze(x, *range(0, 2 * x.rank, 2)), (n for pair in pairs for n in pair))
    return reshape(spread, (count * size for count, size in pairs))


@reads("DepthToSpace")
def read_depth_to_space(call: Call) -> Value:
    x, block = call[0], call.param("blocksize")
    batch, channels, height, width = x.shape
    depth = call.require.divisible(channels, block * block)
    if call.param("mode") == "CRD":
        blocks = transpose(reshape(x, (batch, depth, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    else:
        blocks = transpose(reshape(x, (batch, block, block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    return reshape(blocks, (batch, depth, height * block, width * block))


@reads("SpaceToDepth")
def read_space_to_depth(call: Call) -> Value:
    x, block = call[0], call.param("blocksize")
    batch, channels, *space = x.shape
    height, width = (call.require.divisible(size, block) for size in space)
    blocks = reshape(x, (batch, channels, height, block, width, block))
    order = (0, 1, 3, 5, 2, 4) if call.param("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return reshape(transpose(blocks, order), (batch, channels * block * block, height, width))
