"""Reductions, and the operators that normalise by one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusewright.ir import Array, DType, Op, Permutation, Require, TensorType, Value, dims
from fusewright.ir.types import F64, is_float, value_range, working_type
from fusewright.ops.activations import log1p
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import (
    Arithmetic,
    absolute,
    add,
    cast,
    equal,
    exp,
    log,
    maximum,
    minimum,
    mul,
    sqrt,
    where,
)
from fusewright.ops.movement import squeeze
from fusewright.ops.sizes import Iota


@dataclass(frozen=True)
class AlongAxes(Op):
    axes: tuple[int, ...]

    def permuted(self, order: Permutation) -> Op | None:
        return replace(self, axes=tuple(sorted(map(order.index, self.axes))))


@dataclass(frozen=True)
class Fold(AlongAxes):
    """The primitive reduction: combines along `axes`, which stay in the result with size 1."""

    combine: Arithmetic

    def infer(self, require: Require, x: TensorType) -> TensorType:
        return x.with_shape(tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)))

    def evaluate(self, x: Array) -> Array:
        ufunc: Any = self.combine.function
        wide = x.astype(F64) if is_float(x.dtype) else x
        total = ufunc.reduce(wide, self.axes, keepdims=True, initial=identity(self.combine, x.dtype))
        return np.asarray(total).astype(x.dtype)


def identity(combine: Arithmetic, dtype: DType) -> float:
    """What reducing no elements gives."""
    lowest, highest = value_range(dtype)
    return {add: 0, mul: 1, maximum: lowest, minimum: highest}[combine]


FOLDS = {"Sum": add, "Prod": mul, "Max": maximum, "Min": minimum}


@dataclass(frozen=True)
class Reduce(AlongAxes, Composite):
    """ONNX's Reduce family; `kind` is the rest of the name."""

    kind: str
    keepdims: bool = True

    @property
    def name(self) -> str:
        return f"Reduce{self.kind}"

    def infer(self, require: Require, x: TensorType) -> TensorType:
        shape = Fold(self.axes, add).infer(require, x).shape
        return x.with_shape(
            tuple(n for axis, n in enumerate(shape) if self.keepdims or axis not in self.axes)
        )

    def decompose(self, x: Value) -> Value:
        exact = self.kind in ("Max", "Min")
        result = cast(self._reduce(x if exact else cast(x, working_type(x.dtype))), x.dtype)
        return result if self.keepdims else squeeze(result, *self.axes)

    def permuted(self, order: Permutation) -> Op | None:
        return super().permuted(order) if self.keepdims else None

    def _reduce(self, x: Value) -> Value:
        total = Fold(self.axes, add) if self.axes else lambda value: value
        real = x if is_float(x.dtype) else cast(x, F64)
        match self.kind:
            case "Mean":  # Of no elements it is 0, as in ONNX Runtime.
                return total(x) / dims.maximum(dims.product(x.shape[axis] for axis in self.axes), 1)
            case "L1":
                return total(absolute(x))
            case "SumSquare":
                return total(x * x)
            case "L2":
                return sqrt(total(real * real))
            case "LogSum":
                return log(total(real))
            case "LogSumExp":
                peak = Fold(self.axes, maximum)(real)
                shift = where(absolute(peak) < np.inf, peak, 0)
                return log(total(exp(real - shift))) + shift
        return Fold(self.axes, FOLDS[self.kind])(x) if self.axes else x


def mean(x: Value, axes: tuple[int, ...]) -> Value:
    return Reduce(axes, "Mean")(x)


@dataclass(frozen=True)
class Softmax(AlongAxes, Composite):
    logarithm: bool = False

    @property
    def name(self) -> str:
        return "LogSoftmax" if self.logarithm else "Softmax"

    def infer(self, require: Require, x: TensorType) -> TensorType:
        return x

    def decompose(self, x: Value) -> Value:
        wide = cast(x, working_type(x.dtype))
        shifted = wide - Fold(self.axes, maximum)(wide)
        weights = exp(shifted)
        total = Fold(self.axes, add)
        if not self.logarithm:
            return cast(weights * (1 / total(weights)), x.dtype)
        # Added to the 1 of the largest element, small terms would be lost.
        is_largest = equal(shifted, 0)
        others = total(where(is_largest, 0, weights)) + (total(cast(is_largest, wide.dtype)) - 1)
        return cast(shifted - log1p(others), x.dtype)


@dataclass(frozen=True)
class ArgExtreme(Composite):
    """ArgMax or ArgMin. As in NumPy, a NaN is the most extreme value."""

    combine: Arithmetic
    axis: int
    keepdims: bool
    last: bool

    @property
    def name(self) -> str:
        return f"Arg{self.combine.name}"

    def decompose(self, x: Value) -> Value:
        size, axes = x.shape[self.axis], (self.axis,)
        found = equal(x, Fold(axes, self.combine)(x)) | ~equal(x, x)
        candidates = where(found, Iota(size, self.axis, x.rank)(), 0 if self.last else size)
        position = Fold(axes, maximum if self.last else minimum)(candidates)
        return position if self.keepdims else squeeze(position, self.axis)

    def permuted(self, order: Permutation) -> Op | None:
        return replace(self, axis=order.index(self.axis)) if self.keepdims else None
