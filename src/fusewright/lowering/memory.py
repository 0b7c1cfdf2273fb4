"""Buffers, and strided views of them. Sizes, strides and offsets count elements."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from operator import mul

import numpy as np

from fusewright.ir import Array, Dim, DType, Permutation, Shape, Symbol, TensorType, dims
from fusewright.ops.movement import Span, inverse, permute, replace_at


@dataclass(eq=False)
class Buffer:
    dtype: DType
    size: Dim
    #: The elements of a constant, as a vector.
    data: Array | None = None
    #: In place of `data`, writes a constant's elements where they will stay, which spares a copy.
    fill: Callable[[Array], None] | None = None
    #: What `fill` depends on, if that is known: an array, and anything else.
    recipe: tuple[Array, Hashable] | None = None

    @property
    def is_constant(self) -> bool:
        return self.data is not None or self.fill is not None

    @cached_property
    def peak(self) -> float:
        """The largest magnitude in `data`."""
        assert self.data is not None
        return max(-float(self.data.min()), float(self.data.max()))


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: tuple[Dim, ...]
    offset: Dim = 0

    def __post_init__(self) -> None:
        # An axis of size 1 never steps, so that equal layouts compare equal.
        strides = tuple(
            0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)
        )
        object.__setattr__(self, "strides", strides)

    @classmethod
    def of(cls, buffer: Buffer, shape: Shape) -> View:
        return cls(buffer, shape, row_major(shape))

    @classmethod
    def allocate(cls, type: TensorType) -> View:
        return cls.of(Buffer(type.dtype, type.size), type.shape)

    @classmethod
    def of_constant(cls, array: Array, *, keep_order: bool = False) -> View:
        """With `keep_order`, a transposed array is not copied."""
        order = tuple(range(array.ndim))
        if keep_order:
            order = tuple(sorted(order, key=lambda axis: -array.strides[axis]))
        stored = array.transpose(order)
        return cls.of(Buffer(array.dtype, array.size, stored.ravel()), stored.shape).transposed(
            inverse(order)
        )

    @property
    def type(self) -> TensorType:
        return TensorType(self.buffer.dtype, self.shape)

    @property
    def is_contiguous(self) -> bool:
        return self.strides == View.of(self.buffer, self.shape).strides

    @property
    def has_contiguous_rows(self) -> bool:
        """Whether neighbours along the last axis are neighbours in memory."""
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def reach(self) -> Dim:
        """How many elements it covers, not counting those that it repeats."""
        return dims.product(size for size, stride in zip(self.shape, self.strides) if stride != 0)

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(
            *map(dims.symbols_of, (self.buffer.size, self.offset, *self.shape, *self.strides))
        )

    @property
    def constant(self) -> Array:
        """What this view of a constant holds. Every dimension must be a number."""
        memory = self.buffer.data
        assert memory is not None
        shape, strides = (tuple(map(dims.as_number, sizes)) for sizes in (self.shape, self.strides))
        if 0 in shape:
            return np.empty(shape, memory.dtype)
        steps = tuple(stride * memory.itemsize for stride in strides)
        return np.lib.stride_tricks.as_strided(memory[dims.as_number(self.offset) :], shape, steps)

    def transposed(self, order: Permutation) -> View:
        return replace(self, shape=permute(self.shape, order), strides=permute(self.strides, order))

    def sliced(self, spans: tuple[Span, ...]) -> View:
        view = self
        for axis, span in enumerate(spans):
            view = view.narrowed(axis, *span.resolve(self.shape[axis]), span.step)
        return view

    def narrowed(self, axis: int, start: Dim, size: Dim, step: int = 1) -> View:
        stride = self.strides[axis]
        strides = replace_at(self.strides, axis, stride * step)
        return View(self.buffer, replace_at(self.shape, axis, size), strides, self.offset + start * stride)

    def expanded(self, shape: Shape) -> View:
        padding = len(shape) - len(self.shape)
        steps = map(broadcast_step, self.shape, shape[padding:])
        return replace(self, shape=shape, strides=(0,) * padding + tuple(map(mul, self.strides, steps)))

    def reshaped(self, shape: Shape) -> View | None:
        """None if no strides can express it."""
        if self.is_contiguous:
            return replace(self, shape=shape, strides=row_major(shape))
        if len(shape) == len(self.shape) and sum(a != b for a, b in zip(shape, self.shape)) <= 1:
            return replace(self, shape=shape)  # The one size that differs is only spelled differently.
        runs = self._runs()
        strides: list[Dim] = []
        left: Dim = 1
        stride: Dim = 0
        for size in reversed(shape):
            if left == 1 and size != 1 and runs:
                left, stride = runs.pop()
            if (rest := dims.exact_quotient(left, size)) is None:
                return None
            strides.append(stride)
            left, stride = rest, stride * size
        return (
            replace(self, shape=shape, strides=tuple(reversed(strides))) if left == 1 and not runs else None
        )

    def _runs(self) -> list[tuple[Dim, Dim]]:
        """The size and stride of each stretch of axes that could be a single one."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.shape, self.strides):
            if runs and size != 1 and runs[-1][1] == size * stride:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size != 1:
                runs.append((size, stride))
        return runs


def row_major(shape: Shape) -> tuple[Dim, ...]:
    return tuple(accumulate(reversed(shape[1:]), mul, initial=1))[::-1] if shape else ()


def broadcast_step(size: Dim, target: Dim) -> Dim:
    """How far an axis of `size` advances with each step of the axis that it is broadcast to: 0 or 1."""
    if size == 1:
        return 0
    return 1 if size == target or dims.provably_ne(size, 1) else dims.is_positive(size - 1)
