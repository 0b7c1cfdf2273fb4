"""Reshaping, joining and padding."""

from functools import reduce

from fusewright.formats.idioms import split_with_rest, tiled
from fusewright.formats.onnx.operators.reshaping import as_matrix
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.formats.reading import Undecided
from fusewright.ir import Dim, Value, dims
from fusewright.ops.arrays import flat, flip, pick, stack
from fusewright.ops.movement import (
    concat,
    expand,
    narrow,
    replace_at,
    reshape,
    squeeze,
    transpose,
    unsqueeze,
)
from fusewright.ops.padding import Pad, PadWithData
from fusewright.ops.sizes import sizes

_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}


@reads("reshape reshape2", "X ShapeTensor|Shape|shape", rows=True)
def read_reshape(call: Call) -> Value:
    x, wanted = call.x, call.sizes("shape")
    shape = [x.shape[axis] if size == 0 and axis < x.rank else size for axis, size in enumerate(wanted)]
    if -1 in shape:
        axis = shape.index(-1)
        known = dims.product(replace_at(shape, axis))
        # An empty tensor has an answer too, such as no boxes of 4 numbers.
        exact = dims.exact_quotient(x.type.size, known)
        shape[axis] = dims.floordiv(x.type.size, dims.maximum(known, 1)) if exact is None else exact
    elif open_axes := [axis for axis, size in enumerate(shape) if not dims.provably_le(0, size)]:
        # A size that data gives may turn out to be -1.
        known = dims.maximum(dims.product(dims.maximum(size, -size) for size in shape), 1)
        for axis in open_axes:
            shape[axis] += dims.is_positive(-shape[axis]) * (dims.floordiv(x.type.size, known) + 1)
    return reshape(x, shape)


@reads("flatten flatten_contiguous_range", rows=True)
def read_flatten(call: Call) -> Value:
    x = call.x
    first, last = call.axis(x.rank, "start_axis"), call.axis(x.rank, "stop_axis")
    return reshape(x, (*x.shape[:first], dims.product(x.shape[first : last + 1]), *x.shape[last + 1 :]))


@reads("flatten2", rows=True)
def read_flatten_to_matrix(call: Call) -> Value:
    return as_matrix(call.x, call.param("axis", 1))


@reads("squeeze squeeze2", "X axes", rows=True)
def read_squeeze(call: Call) -> Value:
    """Paddle leaves an axis alone unless its size is 1. A dynamic one that is named must be."""
    x, named = call.x, call.axes(call.x.rank, "axes", ())
    axes = [axis for axis in named or range(x.rank) if x.rank and not dims.provably_ne(x.shape[axis], 1)]
    if not named:  # As Paddle does while it builds the program, take a dynamic size for more than 1.
        for axis in (axis for axis in axes if x.shape[axis] != 1):
            call.require.at_least(x.shape[axis], 2)
        axes = [axis for axis in axes if x.shape[axis] == 1]
    for axis in axes:
        call.require.equal(x.shape[axis], 1)
    return squeeze(x, *axes)


@reads("unsqueeze unsqueeze2", "X AxesTensorList|AxesTensor|axes", rows=True)
def read_unsqueeze(call: Call) -> Value:
    """Each axis counts within the result so far."""
    axes = call.integers("axes")
    shape = reduce(lambda x, axis: unsqueeze(x, call.step.normalized(axis, x.rank + 1)), axes, call.x).shape
    return reshape(call.x, shape)


@reads("transpose transpose2")
def read_transpose(call: Call) -> Value:
    return transpose(call.x, call.axes(call.x.rank, "perm|axis"))


@reads("concat", "X AxisTensor|axis", rows=True)
def read_concat(call: Call) -> Value:
    # An empty operand need not agree with the others in shape.
    parts = [part for part in call.several("X") if part.type.size != 0] or [call.x]
    parts = [part if part.rank else flat(part) for part in parts]
    return concat(parts, call.axis(parts[0].rank))


@reads("stack", "X", "Y", rows=True)
def read_stack(call: Call) -> Value:
    return stack(call.several("X"), call.axis(call.x.rank + 1, default=0))


@reads("unstack unbind", "X", "Y|Out", rows=True)
def read_unstack(call: Call) -> Results:
    axis, count = call.axis(call.x.rank, default=0), len(call.result_names)
    call.require.equal(call.x.shape[axis], count)
    return [pick(call.x, axis, position) for position in range(count)]


@reads("split_with_num", "X axis", rows=True)
@reads("split", "X SectionsTensorList|sections AxisTensor|axis", rows=True)
def read_split(call: Call) -> Results:
    x, axis, sections = call.x, call.axis(call.x.rank), call.sizes("sections", ())
    if count := call.param("num", 0):
        call.require.equal(count, len(call.result_names))
        sections = [call.require.divisible(x.shape[axis], count)] * count
    return split_with_rest(x, axis, sections)


@reads("tile", "X RepeatTimes|ExpandTimes|repeat_times_tensor|expand_times_tensor|repeat_times|expand_times")
def read_tile(call: Call) -> Value:
    repeats = call.sizes("repeat_times")
    x = reshape(call.x, (1,) * (len(repeats) - call.x.rank) + call.x.shape)
    return tiled(call.step, x, [*[1] * (x.rank - len(repeats)), *repeats])


@reads("expand expand_v2", "X Shape|expand_shapes_tensor|shape")
def read_expand(call: Call) -> Value:
    return _expanded(call.x, call.sizes("shape"))


@reads("expand_as expand_as_v2", "X Y|target_tensor")
def read_expand_as(call: Call) -> Value:
    return (
        expand(call.x, like.shape)
        if (like := call.optional("Y"))
        else _expanded(call.x, call.sizes("target_shape"))
    )


def _expanded(x: Value, shape: list[Dim]) -> Value:
    old = (1,) * (len(shape) - x.rank) + x.shape
    return expand(x, (was if size == -1 else size for size, was in zip(shape, old, strict=True)))


@reads("broadcast_tensors")
def read_broadcast(call: Call) -> Results:
    shape = call.require.broadcast(*(x.shape for x in call.several("X")))
    return [expand(x, shape) for x in call.several("X")]


@reads("flip reverse", "X axis", rows=True)
def read_flip(call: Call) -> Value:
    return reduce(flip, call.axes(call.x.rank), call.x)


@reads("roll", "X ShiftsTensor|shifts")
def read_roll(call: Call) -> Value:
    axes = call.axes(call.x.rank, default=())
    x = call.x if axes else flat(call.x)
    for axis, shift in zip(axes or [0], call.sizes("shifts"), strict=True):
        size = x.shape[axis]
        moved = dims.mod(shift, dims.maximum(size, 1))
        x = concat([narrow(x, axis, size - moved, moved), narrow(x, axis, 0, size - moved)], axis)
    return reshape(x, call.x.shape)


@reads("repeat_interleave", "X RepeatsTensor|repeats|Repeats")
def read_repeat(call: Call) -> Value:
    x, axis = call.x, call.axis(call.x.rank, "axis|dim")
    if (given := call.optional("repeats")) and given.type.size != 1:
        raise Undecided("repeats", given)
    (count,), size = call.sizes("repeats"), x.shape[axis]
    copies = expand(unsqueeze(x, axis + 1), replace_at(x.shape, axis, size, count))
    return reshape(copies, replace_at(x.shape, axis, size * count))


@reads("tril triu tril_triu")
def read_triangle(call: Call) -> Value:
    is_upper = not call.param("lower", call.kind == "tril")
    return call.step.onnx("Trilu", call.x, k=sizes(call.param("diagonal", 0)), upper=is_upper)


@reads("pad", "X pad_value")
def read_pad(call: Call) -> Value:
    amounts = call.sizes("paddings")
    return Pad(tuple(amounts[::2]), tuple(amounts[1::2]))(call.x, call.scalar("pad_value", call.x.dtype, 0))


@reads("pad2d pad3d", "X Paddings|paddings")
def read_pad_space(call: Call) -> Value:
    amounts, mode = call.sizes("paddings"), call.param("mode", "constant")
    # pad3d starts with the last axis.
    sides = (side[:: -1 if call.kind == "pad3d" else 1] for side in (amounts[::2], amounts[1::2]))
    before, after = ((0, *side, 0) if call.channels_last else (0, 0, *side) for side in sides)
    if mode != "constant":
        return PadWithData(before, after, _PAD_MODES[mode])(call.x)
    return Pad(before, after)(call.x, call.scalar("pad_value|value", call.x.dtype, 0))
