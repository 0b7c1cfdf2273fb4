"""Transposing, repeating, slicing, joining, padding and gathering."""

from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, writes
from fusewright.ir import Dim, Require, Value, dims
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.movement import (
    Concat,
    Expand,
    Slice,
    Span,
    Split,
    Transpose,
    expand,
    reshape,
    sliced,
    transpose,
    unsqueeze,
)
from fusewright.ops.padding import Pad, Padding, PadWithData

_INT64 = np.iinfo(np.int64)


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
    return space_to_depth(call.require, call[0], call.param("blocksize"), call.param("mode", "DCR"))


def space_to_depth(require: Require, x: Value, block: int, mode: str) -> Value:
    batch, channels, *space = x.shape
    height, width = (require.divisible(size, block) for size in space)
    blocks = reshape(x, (batch, channels, height, block, width, block))
    order = (0, 1, 3, 5, 2, 4) if mode == "CRD" else (0, 3, 5, 1, 2, 4)
    return reshape(transpose(blocks, order), (batch, channels * block * block, height, width))
