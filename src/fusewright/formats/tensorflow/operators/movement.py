"""Shapes, and the operators that reshape, slice, join and pad."""

from collections.abc import Sequence

from fusewright.formats.idioms import split_with_rest, tiled
from fusewright.formats.tensorflow.operators.call import Call, means
from fusewright.formats.unfolding import parts
from fusewright.ir import Dim, Value, constant, dims
from fusewright.ir.types import I32, I64
from fusewright.ops.arrays import flip, pick, stack, take
from fusewright.ops.elementwise import cast
from fusewright.ops.movement import (
    Span,
    Split,
    concat,
    expand,
    narrow,
    reshape,
    sliced,
    squeeze,
    transpose,
    unsqueeze,
)
from fusewright.ops.padding import Pad, PadWithData
from fusewright.ops.sizes import sizes


@means("Shape", "ShapeN", "VariableShape")
def shape(call: Call) -> list[Value]:
    return [sizes(x.shape, call.get("out_type", I32)) for x in call.operands]


@means("Size")
def size(call: Call) -> Value:
    return sizes(call[0].type.size, call.get("out_type", I32))


@means("Rank")
def rank(call: Call) -> Value:
    return sizes(call[0].rank, I32)


@means("BroadcastArgs")
def broadcast_shapes(call: Call) -> Value:
    return sizes(call.step.require.broadcast(tuple(call.sizes(0)), tuple(call.sizes(1))), call[0].dtype)


@means("Fill")
def fill(call: Call) -> Value:
    return expand(call[1], call.sizes(0))


@means("BroadcastTo")
def broadcast_to(call: Call) -> Value:
    return expand(call[0], call.sizes(1))


@means("Range")
def count(call: Call) -> Value:
    return call.step.onnx("Range", *call.operands)


@means("Tile")
def tile(call: Call) -> Value:
    return tiled(call.step, call[0], call.sizes(1))


@means("Reshape")
def change_shape(call: Call) -> Value:
    return call.step.onnx("Reshape", call[0], cast(reshape(call[1], (call[1].type.size,)), I64), allowzero=1)


@means("ExpandDims")
def expand_dims(call: Call) -> Value:
    return unsqueeze(call[0], call.axis(1, call[0].rank + 1))


@means("Squeeze")
def squeeze_dims(call: Call) -> Value:
    return call.step.onnx("Squeeze", call[0], axes=call.get("squeeze_dims") or None)


@means("Transpose")
def permute_axes(call: Call) -> Value:
    return transpose(call[0], call.axes(1, call[0].rank))


@means("ReverseV2")
def reverse(call: Call) -> Value:
    x = call[0]
    return reshape(sliced(x, dict.fromkeys(call.axes(1, x.rank), Span(step=-1))), x.shape)


@means("ConcatV2")
def join(call: Call) -> Value:
    return concat(call.operands[:-1], call.axis(-1, call[0].rank))


@means("Concat")
def join_after_axis(call: Call) -> Value:
    return concat(call.operands[1:], call.axis(0, call[1].rank))


@means("Pack")
def pack(call: Call) -> Value:
    return stack(call.operands, call.step.normalized(call.get("axis", 0), call[0].rank + 1))


@means("Unpack")
def unpack(call: Call) -> list[Value]:
    axis = call.step.normalized(call.get("axis", 0), call[0].rank)
    return [
        squeeze(part, axis) for part in Split(axis, (1,) * parts(call.attributes["num"])).outputs(call[0])
    ]


@means("Split")
def split(call: Call) -> Sequence[Value]:
    x, axis, count = call[1], call.axis(0, call[1].rank), parts(call.attributes["num_split"])
    return Split(axis, (call.step.require.divisible(x.shape[axis], count),) * count).outputs(x)


@means("SplitV")
def split_by_sizes(call: Call) -> Sequence[Value]:
    return split_with_rest(call[0], call.axis(2, call[0].rank), call.sizes(1))


@means("Slice")
def slice_by_size(call: Call) -> Value:
    """A size of -1 takes all that is left."""
    x = call[0]
    for axis, (whole, start, given) in enumerate(zip(x.shape, call.sizes(1), call.sizes(2), strict=True)):
        length = given + (whole - start + 1) * dims.is_positive(-given)
        call.step.require.at_least(start, 0)
        call.step.require.at_least(whole, start + length)
        x = narrow(x, axis, start, length)
    return x


@means("StridedSlice")
def strided_slice(call: Call) -> Value:
    """Python's indexing. Bit `n` of each mask is about the `n`th index."""
    x, indices = call[0], list(zip(call.sizes(1), call.sizes(2), call.integers(3, "strides"), strict=True))

    def is_set(mask: str, position: int) -> bool:
        return bool(call.get(f"{mask}_mask", 0) >> position & 1)

    addressed = sum(not (is_set("ellipsis", n) or is_set("new_axis", n)) for n in range(len(indices)))
    skipped, axis = x.rank - addressed, 0
    call.step.require.that(skipped >= 0, "no more indices than axes")
    for n, (start, stop, step) in enumerate(indices):
        if is_set("ellipsis", n):
            axis += skipped
        elif is_set("new_axis", n):
            x, axis = unsqueeze(x, axis), axis + 1
        elif is_set("shrink_axis", n):
            x = _at(call, x, axis, start)
        else:
            stop = start + stop if call.get("offset") else stop
            span = Span(None if is_set("begin", n) else start, None if is_set("end", n) else stop, step)
            x, axis = _within(x, axis, span), axis + 1
    return x


def _at(call: Call, x: Value, axis: int, index: Dim) -> Value:
    if not isinstance(index, int):
        return take(x, sizes(index), axis)
    call.step.require.at_least(x.shape[axis], max(index + 1, -index))
    return pick(x, axis, index) if index >= 0 else squeeze(narrow(x, axis, x.shape[axis] + index, 1), axis)


def _within(x: Value, axis: int, span: Span) -> Value:
    if span.step < 0 and span.start is not None and dims.provably_le(span.start + 1, -x.shape[axis]):
        span = Span(0, 0)  # A `Span` would start at the first element.
    return x if span in (Span(), Span(0)) else sliced(x, {axis: span})


@means("Pad", "PadV2")
def pad(call: Call) -> Value:
    return Pad(*call.pairs(1))(call[0], call.optional(2) or constant(0, call[0].dtype))


@means("MirrorPad")
def mirror_pad(call: Call) -> Value:
    x, (before, after) = call[0], call.pairs(1)
    if call.attributes["mode"] == "REFLECT":
        return PadWithData(before, after, "reflect")(x)
    for axis, (head, tail, size) in enumerate(zip(before, after, x.shape, strict=True)):
        if (head, tail) != (0, 0):
            ends = narrow(x, axis, 0, head), narrow(x, axis, size - tail, tail)
            x = concat([flip(ends[0], axis), x, flip(ends[1], axis)], axis)
    return x
