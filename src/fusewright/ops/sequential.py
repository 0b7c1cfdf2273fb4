"""Primitives whose result along an axis depends on the order of the elements."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.ir import Array, Op, Require, TensorType
from fusewright.ir.types import I64, is_integer
from fusewright.ops.elementwise import Arithmetic
from fusewright.ops.indexing import checked
from fusewright.ops.movement import replace_at


@dataclass(frozen=True)
class Accumulate(Op):
    """Each element combined with all before it along `axis`: a cumulative sum, for `add`."""

    axis: int
    combine: Arithmetic

    def infer(self, require: Require, x: TensorType) -> TensorType:
        return x

    def evaluate(self, x: Array) -> Array:
        ufunc: Any = self.combine.function
        return np.asarray(ufunc.accumulate(x, self.axis, x.dtype))


@dataclass(frozen=True)
class ArgSort(Op):
    """The positions that sort `axis`. Equal elements keep their order, and NaN is the largest."""

    axis: int
    descending: bool

    def infer(self, require: Require, x: TensorType) -> TensorType:
        return TensorType(I64, x.shape)

    def evaluate(self, x: Array) -> Array:
        if not self.descending:
            return np.argsort(x, self.axis, kind="stable").astype(I64)
        mirrored = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
        return np.asarray(x.shape[self.axis] - 1 - np.flip(mirrored, self.axis), I64)


@dataclass(frozen=True)
class Scatter(Op):
    """The inverse of `GatherElements`: a copy of the data in which each update, in row-major order,
    replaces the element that its index names, or is combined with it."""

    axis: int
    combine: Arithmetic | None = None

    def infer(self, require: Require, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require.that(
            is_integer(indices.dtype) and updates.dtype == x.dtype,
            "integer indices and updates like the data",
        )
        require.that(x.rank == indices.rank == updates.rank, "operands of one rank")
        for axis, (size, a, b) in enumerate(zip(x.shape, indices.shape, updates.shape)):
            used = require.equal(a, b)
            if axis != self.axis:
                require.at_least(size, used)
        return x

    def evaluate(self, x: Array, indices: Array, updates: Array) -> Array:
        grid = np.indices(indices.shape, sparse=True)
        targets, result = replace_at(grid, self.axis, checked(indices, x.shape[self.axis])), x.copy()
        if self.combine is None:
            result[targets] = updates
        else:
            ufunc: Any = self.combine.function
            ufunc.at(result, targets, updates)
        return result
