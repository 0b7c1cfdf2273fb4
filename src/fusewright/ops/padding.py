"""Padding. A negative amount crops."""

from dataclasses import dataclass, replace

import numpy as np

from fusewright.ir import Array, Dim, Op, Permutation, Require, Shape, TensorType, Value, dims
from fusewright.ops.activations import clip
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import absolute, rem
from fusewright.ops.indexing import Gather
from fusewright.ops.movement import narrow, permute
from fusewright.ops.sizes import Iota


@dataclass(frozen=True)
class Padding(Op):
    before: tuple[Dim, ...]
    after: tuple[Dim, ...]

    def padded_shape(self, require: Require, shape: Shape) -> Shape:
        require.that(len(self.before) == len(self.after) == len(shape), "two amounts for each axis")
        padded = tuple(before + size + after for before, size, after in zip(self.before, shape, self.after))
        for size in padded:
            require.at_least(size, 0)
        return padded

    def permuted(self, order: Permutation) -> Op:
        return replace(self, before=permute(self.before, order), after=permute(self.after, order))


@dataclass(frozen=True)
class Pad(Padding):
    """Pads with its second operand, which has one element."""

    def infer(self, require: Require, x: TensorType, fill: TensorType) -> TensorType:
        require.that(fill.dtype == x.dtype and fill.size == 1, "one fill value, of the data's type")
        return x.with_shape(self.padded_shape(require, x.shape))

    def evaluate(self, x: Array, fill: Array) -> Array:
        if not x.ndim:
            return x
        amounts = np.array([self.before, self.after], int).T
        padded = np.pad(x, np.maximum(amounts, 0), constant_values=fill.reshape(()))
        crops = np.maximum(-amounts, 0)
        return padded[tuple(slice(low, size - high) for (low, high), size in zip(crops, padded.shape))]


@dataclass(frozen=True)
class PadWithData(Padding, Composite):
    """Pads with the data's own elements: `mode` is "edge", "reflect" or "wrap"."""

    mode: str

    def infer(self, require: Require, x: TensorType) -> TensorType:
        require.that(self.mode in ("edge", "reflect", "wrap"), f"a known mode, not {self.mode!r}")
        shape = self.padded_shape(require, x.shape)
        for before, size, after, padded in zip(self.before, x.shape, self.after, shape):
            # What cropping leaves must have an element to repeat.
            kept = size + dims.minimum(before, 0) + dims.minimum(after, 0)
            require.at_least(kept, dims.minimum(padded - kept, 1))
        return x.with_shape(shape)

    def decompose(self, x: Value) -> Value:
        for axis, (before, after) in enumerate(zip(self.before, self.after)):
            head, tail = dims.maximum(-before, 0), dims.maximum(-after, 0)
            size = x.shape[axis] - head - tail
            x = narrow(x, axis, head, size)
            if (before + head, after + tail) != (0, 0):
                position = Iota(before + head + size + after + tail)() - (before + head)
                x = Gather(axis)(x, self._source(position, size))
        return x

    def _source(self, position: Value, size: Dim) -> Value:
        if self.mode == "edge":
            return clip(position, 0, size - 1)
        if self.mode == "wrap":
            return rem(position, size)  # Gather counts a negative remainder from the end.
        return (size - 1) - absolute(rem(absolute(position), dims.maximum(2 * size - 2, 1)) - (size - 1))
