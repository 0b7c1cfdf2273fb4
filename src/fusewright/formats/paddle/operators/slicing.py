"""Reading and writing evenly spaced parts of a tensor."""

from collections.abc import Collection, Mapping

from fusewright.formats.paddle.call import Call, cast_array, reads
from fusewright.ir import Dim, Value, constant
from fusewright.ops.arrays import take
from fusewright.ops.elementwise import cast
from fusewright.ops.movement import Span, expand, replace_at, reshape, sliced, squeeze, unsqueeze
from fusewright.ops.sequential import Scatter
from fusewright.ops.sizes import Iota, sizes

_STARTS = "StartsTensor|StartsTensorList|starts"
_ENDS = "EndsTensor|EndsTensorList|ends"
_STEPS = "StridesTensor|StridesTensorList|StepsTensorList|strides|steps"
#: Exporters spell "to the end" with 2³¹ − 1 or more.
_FAR = 2**31 - 1


@reads("slice strided_slice", f"Input {_STARTS} {_ENDS} {_STEPS}", rows=True)
def read_slice(call: Call) -> Value:
    if not isinstance(call.items("Input")[0], Value):
        return call.tensor_list("Input").read(call.step, call.sizes("starts")[0])
    x = call.x
    dropped = call.axes(x.rank, "decrease_axis", ())
    spans = _spans(call, dropped)
    # One position that only a run can tell is cheaper to gather, and has the size 1 for certain.
    moving = {
        axis: span for axis, span in spans.items() if axis in dropped and not isinstance(span.start, int)
    }
    fixed = {axis: span for axis, span in spans.items() if axis not in moving}
    x = sliced(x, fixed) if fixed else x
    for axis, span in moving.items():
        x = take(x, sizes([span.start]), axis)
    for axis in dropped:
        call.require.equal(x.shape[axis], 1)
    return squeeze(x, *dropped)


def _spans(call: Call, dropped: Collection[int]) -> dict[int, Span]:
    axes = call.axes(call.x.rank, "axes")
    steps = call.integers("steps", ()) or [1] * len(axes)
    spans = {}
    for axis, start, stop, step in zip(axes, call.sizes("starts"), call.sizes("ends"), steps, strict=True):
        if axis in dropped:
            spans[axis] = Span(start, None if start == -1 else start + 1)
        else:
            # Going backward, 2.x takes -1 for the place before the first.
            is_open = _is_far(stop, step) or (step < 0 and stop == -1 and call.generation == 2)
            is_first = _is_far(start, -step) or (step > 0 and start == 0)
            spans[axis] = Span(None if is_first else start, None if is_open else stop, step)
    return spans


def _is_far(bound: Dim, direction: int) -> bool:
    return isinstance(bound, int) and (bound if direction > 0 else -bound) >= _FAR


@reads("set_value_with_tensor", f"Input ValueTensor {_STARTS} {_ENDS} {_STEPS}")
@reads("set_value", f"Input {_STARTS} {_ENDS} {_STEPS}")
def read_set_value(call: Call) -> Value:
    x = call.x
    dropped = call.axes(x.rank, "decrease_axes", ())
    places = {}
    for axis, span in _spans(call, dropped).items():
        first, count = span.resolve(x.shape[axis])
        places[axis] = sizes([span.start]) if axis in dropped else Iota(count)() * span.step + first
    shape = [places[axis].shape[0] if axis in places else size for axis, size in enumerate(x.shape)]
    # The new values broadcast to the part as indexing would show it.
    shown = [size for axis, size in enumerate(shape) if axis not in dropped]
    for axis in call.integers("none_axes", ()):
        shown.insert(axis, 1)
    values = cast(call.optional("ValueTensor") or _listed_values(call), x.dtype)
    values = squeeze(values, *range(values.rank - len(shown)))
    return _assigned(x, places, reshape(expand(values, shown), shape))


def _listed_values(call: Call) -> Value:
    numbers = cast_array(call.listed_numbers(), call.x.dtype)
    return constant(numbers.reshape(call.integers("shape", ()) if numbers.size > 1 else ()))


def _assigned(x: Value, places: Mapping[int, Value], values: Value) -> Value:
    """`x` with `values` where the positions along the given axes cross."""
    if not places:
        return values
    (axis, positions), *others = places.items()
    part = _assigned(take(x, positions, axis), dict(others), values)
    spread = unsqueeze(positions, *replace_at(range(x.rank), axis))
    return Scatter(axis)(x, expand(spread, part.shape), part)
