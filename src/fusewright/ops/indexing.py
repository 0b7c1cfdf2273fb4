"""Reading by index. A negative index counts from the end, and one out of range is an error."""

from dataclasses import dataclass

import numpy as np

from fusewright.errors import InputError
from fusewright.ir import Array, Require, TensorType
from fusewright.ir.types import is_integer
from fusewright.ops.movement import Movement, replace_at


@dataclass(frozen=True)
class Gather(Movement):
    """Replaces `axis` by the axes of the indices."""

    axis: int

    def infer(self, require: Require, x: TensorType, indices: TensorType) -> TensorType:
        require.that(is_integer(indices.dtype), "integer indices")
        return x.with_shape(replace_at(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.asarray(np.take(x, checked(indices, x.shape[self.axis]), self.axis), x.dtype)


@dataclass(frozen=True)
class GatherElements(Movement):
    """Has the shape of the indices, each of which gives its element's position along `axis`."""

    axis: int

    def infer(self, require: Require, x: TensorType, indices: TensorType) -> TensorType:
        require.that(
            is_integer(indices.dtype) and indices.rank == x.rank, "integer indices of the data's rank"
        )
        for axis, (size, used) in enumerate(zip(x.shape, indices.shape)):
            if axis != self.axis:
                require.at_least(size, used)
        return x.with_shape(indices.shape)

    def evaluate(self, x: Array, indices: Array) -> Array:
        grid = np.indices(indices.shape, sparse=True)
        return np.asarray(x[replace_at(grid, self.axis, checked(indices, x.shape[self.axis]))])


def checked(indices: Array, size: int) -> Array:
    if indices.size and not -size <= indices.min() <= indices.max() < size:
        raise InputError(f"an index is out of range for an axis of size {size}")
    return indices
