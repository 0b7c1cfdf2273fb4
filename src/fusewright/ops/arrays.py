"""Small idioms of array programming, spelled with the primitives."""

from collections.abc import Sequence
from functools import reduce

from fusewright.ir import Dim, DType, Shape, Value, constant
from fusewright.ops.elementwise import add
from fusewright.ops.indexing import Gather
from fusewright.ops.movement import (
    Span,
    concat,
    expand,
    narrow,
    replace_at,
    reshape,
    sliced,
    squeeze,
    unsqueeze,
)
from fusewright.ops.padding import Pad
from fusewright.ops.reduction import Reduce
from fusewright.ops.sizes import Iota


def full(shape: Shape, fill: float, dtype: DType) -> Value:
    return expand(constant(fill, dtype), shape)


def positions(x: Value, axis: int) -> Value:
    """The position of each element along `axis`, shaped to broadcast against `x`."""
    return Iota(x.shape[axis], axis % x.rank, x.rank)()


def flat(x: Value) -> Value:
    return reshape(x, (x.type.size,))


def flip(x: Value, axis: int) -> Value:
    return reshape(sliced(x, {axis: Span(step=-1)}), x.shape)


def pick(x: Value, axis: int, position: int) -> Value:
    """`x` at one position of `axis`, without that axis."""
    return squeeze(narrow(x, axis, position, 1), axis)


def chunks(x: Value, axis: int, count: int) -> list[Value]:
    size = x.shape[axis] // count
    return [narrow(x, axis, number * size, size) for number in range(count)]


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([unsqueeze(part, axis) for part in parts], axis)


def pad_axis(x: Value, axis: int, before: Dim, after: Dim, fill: float = 0) -> Value:
    """A negative amount crops."""
    if (before, after) == (0, 0):
        return x
    none: Shape = (0,) * x.rank
    amounts = (replace_at(none, axis % x.rank, amount) for amount in (before, after))
    return Pad(*amounts)(x, constant(fill, x.dtype))


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    return Gather(axis % x.rank)(x, indices)


def total(x: Value, *axes: int, keepdims: bool = False) -> Value:
    return Reduce(tuple(sorted(axis % x.rank for axis in axes)), "Sum", keepdims)(x) if axes else x


def added(*terms: Value | None) -> Value:
    """The sum of those terms that are present."""
    return reduce(add, filter(None, terms))
