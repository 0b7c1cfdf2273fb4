"""Operators that rearrange elements without computing on them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from fusewright.ir import Array, Dim, Op, Permutation, Require, Shape, TensorType, Value, dims
from fusewright.ops.composite import Composite


def permute[T](items: Sequence[T], order: Permutation) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order)


def inverse(order: Permutation) -> Permutation:
    return tuple(order.index(axis) for axis in range(len(order)))


def replace_at[T](items: Sequence[T], position: int, *new: T) -> tuple[T, ...]:
    return (*items[:position], *new, *items[position + 1 :])


@dataclass(frozen=True)
class Movement(Op):
    """Its `evaluate` never looks at an element, so it serves symbolic elements too."""


@dataclass(frozen=True)
class Reshape(Movement):
    """Also stands for Squeeze, Unsqueeze and Flatten. Every size is explicit: 0 means 0."""

    shape: Shape

    def infer(self, require: Require, x: TensorType) -> TensorType:
        for size in self.shape:
            require.at_least(size, 0)
        require.equal(x.size, dims.product(self.shape))
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return x.reshape(_numbers(self.shape))


@dataclass(frozen=True)
class Transpose(Movement):
    order: Permutation

    def infer(self, require: Require, x: TensorType) -> TensorType:
        require.that(sorted(self.order) == list(range(x.rank)), f"a permutation of {x.rank} axes")
        return x.with_shape(permute(x.shape, self.order))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.order)


@dataclass(frozen=True)
class Expand(Movement):
    """Broadcasts to exactly `shape`."""

    shape: Shape

    def infer(self, require: Require, x: TensorType) -> TensorType:
        for size in self.shape:
            require.at_least(size, 0)
        require.broadcasts_to(x.shape, self.shape)
        return x.with_shape(self.shape)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, _numbers(self.shape))

    def permuted(self, order: Permutation) -> Op:
        return Expand(permute(self.shape, order))


@dataclass(frozen=True)
class Span:
    """Part of an axis, as ONNX and Python spell it: negative bounds count from the end, and all clamp."""

    start: Dim | None = None
    stop: Dim | None = None
    step: int = 1

    def resolve(self, size: Dim) -> tuple[Dim, Dim]:
        """The first position and the number of positions, on an axis of `size`."""

        def position(bound: Dim, low: Dim, high: Dim) -> Dim:
            return dims.minimum(dims.maximum(bound + size * dims.is_positive(-bound), low), high)

        if self.step > 0:
            first = 0 if self.start is None else position(self.start, 0, size)
            end = size if self.stop is None else position(self.stop, 0, size)
            return first, dims.ceildiv(dims.maximum(end - first, 0), self.step)
        first = size - 1 if self.start is None else position(self.start, 0, size - 1)
        end = -1 if self.stop is None else position(self.stop, -1, size - 1)
        return first, dims.ceildiv(dims.maximum(first - end, 0), -self.step)


@dataclass(frozen=True)
class Slice(Movement):
    spans: tuple[Span, ...]

    def infer(self, require: Require, x: TensorType) -> TensorType:
        require.that(all(span.step for span in self.spans), "steps other than 0")
        return x.with_shape(tuple(span.resolve(size)[1] for span, size in zip(self.spans, x.shape)))

    def evaluate(self, x: Array) -> Array:
        for axis, (span, size) in enumerate(zip(self.spans, x.shape)):
            first, count = _numbers(span.resolve(size))
            x = x[(*[slice(None)] * axis, slice(first, None, span.step))]
            x = x[(*[slice(None)] * axis, slice(count))]
        return x

    def permuted(self, order: Permutation) -> Op:
        return Slice(permute(self.spans, order))


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    def infer(self, require: Require, /, *parts: TensorType) -> TensorType:
        first, *others = parts
        shape = first.shape
        for part in others:
            require.that((part.dtype, part.rank) == (first.dtype, first.rank), "parts of one type and rank")
            shape = tuple(
                a + b if axis == self.axis else require.equal(a, b)
                for axis, (a, b) in enumerate(zip(shape, part.shape))
            )
        return first.with_shape(shape)

    def evaluate(self, /, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def permuted(self, order: Permutation) -> Op:
        return Concat(order.index(self.axis))


@dataclass(frozen=True)
class Split(Composite):
    axis: int
    sizes: tuple[Dim, ...]

    def infer(self, require: Require, x: TensorType) -> list[TensorType]:
        for size in self.sizes:
            require.at_least(size, 0)
        require.equal(x.shape[self.axis], sum(self.sizes))
        return [x.with_shape(replace_at(x.shape, self.axis, size)) for size in self.sizes]

    def decompose(self, x: Value) -> list[Value]:
        starts = accumulate(self.sizes, initial=0)
        return [narrow(x, self.axis, start, size) for start, size in zip(starts, self.sizes)]

    def permuted(self, order: Permutation) -> Op:
        return replace(self, axis=order.index(self.axis))


def reshape(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else Reshape(shape)(x)


def transpose(x: Value, order: Iterable[int]) -> Value:
    order = tuple(order)
    return x if order == tuple(range(x.rank)) else Transpose(order)(x)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return transpose(x, order)


def expand(x: Value, shape: Iterable[Dim]) -> Value:
    shape = tuple(shape)
    return x if shape == x.shape else Expand(shape)(x)


def unsqueeze(x: Value, *axes: int) -> Value:
    rank, sizes = x.rank + len(axes), iter(x.shape)
    new = {axis % rank for axis in axes}
    return reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])


def squeeze(x: Value, *axes: int) -> Value:
    gone = {axis % x.rank for axis in axes}
    return reshape(x, (size for axis, size in enumerate(x.shape) if axis not in gone))


def with_rank(x: Value, rank: int) -> Value:
    """Adds the leading axes that broadcasting would."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


def along(vector: Value, axis: int, rank: int) -> Value:
    """Shapes a vector so that it broadcasts along `axis` of a tensor of `rank`."""
    return reshape(vector, (vector.type.size, *[1] * (rank - 1 - axis % rank)))


def sliced(x: Value, spans: Mapping[int, Span]) -> Value:
    spans = {axis % x.rank: span for axis, span in spans.items()}
    return Slice(tuple(spans.get(axis, Span()) for axis in range(x.rank)))(x)


def narrow(x: Value, axis: int, start: Dim, size: Dim) -> Value:
    """`size` positions from `start`, which the caller knows to lie within the axis."""
    if start == 0 and size == x.shape[axis]:
        return x
    # The reshape gives the size its simplest spelling, without the clamps of a slice.
    return reshape(sliced(x, {axis: Span(start, start + size)}), replace_at(x.shape, axis % x.rank, size))


def concat(parts: Sequence[Value], axis: int) -> Value:
    return parts[0] if len(parts) == 1 else Concat(axis % parts[0].rank)(*parts)


def _numbers(shape: Iterable[Dim]) -> tuple[int, ...]:
    return tuple(map(dims.as_number, shape))
