"""Selecting and placing elements by index, mask or rank."""

from collections.abc import Callable, Sequence

import numpy as np

from fusewright.ir import Dim, Shape, Value, dims
from fusewright.ir.types import BOOL, F64, I64, is_float
from fusewright.ops.arrays import flat, flip, full, pad_axis, take, total
from fusewright.ops.control import scan
from fusewright.ops.elementwise import Arithmetic, add, cast, div, equal, rem, where
from fusewright.ops.functions import is_nan
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import concat, narrow
from fusewright.ops.nesting import Fragment
from fusewright.ops.reduction import identity
from fusewright.ops.sequential import Accumulate, ArgSort, Scatter
from fusewright.ops.sizes import Iota, sizes

#: Makes a dimension of a scalar that is never negative.
type ReadCount = Callable[[Value], Dim]


def in_range(indices: Value, size: Dim) -> Value:
    """Counts negative indices from the end, and fails on one out of range, which an offset would hide."""
    return take(Iota(size)(), indices)


def ravel(coordinates: Sequence[Value], shape: Shape) -> Value:
    """The row-major offset of each element."""
    offset, *others = coordinates
    for coordinate, size in zip(others, shape[1:], strict=True):
        offset = offset * size + coordinate
    return offset


def unravel(offsets: Value, shape: Shape) -> list[Value]:
    """The coordinates of row-major offsets."""
    coordinates: list[Value] = []
    for size in reversed(shape[1:]):
        # An empty shape has no offsets, but ONNX Runtime refuses a divisor of 0 even then.
        divisor = dims.maximum(size, 1)
        coordinates.insert(0, rem(offsets, divisor))
        offsets /= divisor
    return [offsets, *coordinates]


def accumulate(
    x: Value, axis: int, combine: Arithmetic, *, exclusive: bool = False, backward: bool = False
) -> Value:
    x = flip(x, axis) if backward else x
    x = pad_axis(x, axis, 1, -1, identity(combine, x.dtype)) if exclusive else x
    y = Accumulate(axis, combine)(x)
    return flip(y, axis) if backward else y


def true_positions(mask: Value, read_count: ReadCount) -> Value:
    """The row-major offsets of the elements that are true."""
    mask = flat(mask)
    ones = cast(mask, I64)
    count = read_count(total(ones, 0))
    # Every false element goes to one spare place at the end.
    places = where(mask, accumulate(ones, 0, add) - 1, count)
    return narrow(Scatter(0)(full((count + 1,), 0, I64), places, Iota(mask.shape[0])()), 0, 0, count)


def scatter_mean(x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """The mean of each element and its updates. That of integers is rounded down."""
    count = Scatter(axis, add)(full(x.shape, 1, I64), indices, full(updates.shape, 1, I64))
    if is_float(x.dtype):
        return cast(Scatter(axis, add)(cast(x, F64), indices, cast(updates, F64)) / cast(count, F64), x.dtype)
    # The sum could overflow, so quotients and remainders are summed apart.
    wide = x.dtype if x.dtype == np.uint64 else I64
    own, given, count = (cast(value, wide) for value in (x, updates, count))
    counts = GatherElements(axis)(count, indices)
    whole, rest = (Scatter(axis, add)(part(own, count), indices, part(given, counts)) for part in (div, rem))
    return cast(whole + rest / count - cast(rem(rest, count) < 0, wide), x.dtype)


def distinct_rows(rows: Value, read_count: ReadCount, name: str) -> tuple[Value, Value, Value]:
    """The first position and the count of each distinct row, ascending, and which of them each row is."""
    size = rows.shape[0]
    order = _lexicographic_order(rows, name)
    ordered = take(rows, order)
    previous = pad_axis(ordered, 0, 1, -1)
    is_same = equal(ordered, previous) | (is_nan(ordered) & is_nan(previous))
    is_first = cast(total(cast(~is_same, I64), 1), BOOL) | equal(Iota(size)(), 0)
    starts = true_positions(is_first, read_count)
    ends = narrow(concat([starts, sizes([size])], 0), 0, 1, starts.shape[0])
    group = accumulate(cast(is_first, I64), 0, add) - 1
    return take(order, starts), ends - starts, Scatter(0)(group, order, group)


def _lexicographic_order(rows: Value, name: str) -> Value:
    size, width = rows.shape
    if width == 1:
        return ArgSort(0, descending=False)(flat(rows))

    def sort_by_column(iteration: Value, state: list[Value], captures: list[Value]) -> Fragment:
        keys = take(take(captures[0], (width - 1) - iteration, axis=1), state[0])
        return Fragment([take(state[0], ArgSort(0, descending=False)(keys))])

    return scan(width, [Iota(size)()], [rows], sort_by_column, name)[0]
