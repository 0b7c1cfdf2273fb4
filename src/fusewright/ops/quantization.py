"""Between real numbers and integers: `real = (integer − zero) · scale`."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import numpy.typing as npt

from fusewright.ir import DType, Permutation, Require, TensorType, Value, constant, dims
from fusewright.ir.types import F32, I32, is_integer, value_range
from fusewright.ops.arrays import take
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import cast, minimum, round_even, where
from fusewright.ops.movement import replace_at
from fusewright.ops.normalization import widened
from fusewright.ops.sizes import Iota

#: Added to a float of less than 2²², it leaves the nearest integer in the low bits.
ROUNDER = 1.5 * (1 << 23)


@dataclass(frozen=True)
class Blocks:
    """Along `axis`, each scale and zero point serves `size` neighbours."""

    axis: int
    size: int


@dataclass(frozen=True)
class Scaled(Composite):
    """Takes a tensor, its scale and its zero point. But for `blocks`, those two broadcast to the tensor."""

    to: DType
    blocks: Blocks | None = None

    def infer(self, require: Require, x: TensorType, *parameters: TensorType) -> TensorType:
        shape = x.shape
        if self.blocks:
            axis, size = self.blocks.axis, self.blocks.size
            require.that(size > 0, "a positive block size")
            shape = replace_at(shape, axis, dims.ceildiv(shape[axis], size))
        for parameter in parameters:
            require.broadcasts_to(parameter.shape, shape)
            if self.blocks and parameter.size != 1:
                require.that(parameter.rank == x.rank, "scales and zero points of the tensor's rank")
                require.equal(parameter.shape[axis], shape[axis])
        return TensorType(self.to, x.shape)

    def permuted(self, order: Permutation) -> Self:
        return replace(self, blocks=self.blocks and Blocks(order.index(self.blocks.axis), self.blocks.size))

    def spread(self, parameter: Value, x: Value) -> Value:
        if not self.blocks or parameter.type.size == 1:
            return parameter
        return take(parameter, Iota(x.shape[self.blocks.axis])() / self.blocks.size, self.blocks.axis)


@dataclass(frozen=True)
class Quantize(Scaled):
    """Divides in the type of the scale, rounds halves to even, and saturates."""

    def decompose(self, x: Value, scale: Value, zero: Value) -> Value:
        return nearest(cast(x, scale.dtype) / self.spread(scale, x), self.spread(zero, x), self.to)


@dataclass(frozen=True)
class Dequantize(Scaled):
    def decompose(self, x: Value, scale: Value, zero: Value) -> Value:
        steps = cast(centred(x, self.spread(zero, x)), F32)
        return cast(steps * cast(self.spread(scale, x), F32), self.to)


def nearest(steps: Value, zero: Value, dtype: DType) -> Value:
    """The integer of `dtype` that lies closest to `steps` past `zero`."""
    rounded = round_even(widened(steps))
    return cast(saturated(rounded + cast(zero, rounded.dtype), *value_range(dtype)), dtype)


def saturated(x: Value, low: float, high: float) -> Value:
    """NaN gives `low`, as in ONNX Runtime."""
    return minimum(where(x > low, x, low), high)


def centred(x: Value, zero: Value) -> Value:
    dtype = I32 if is_integer(x.dtype) else F32
    return cast(x, dtype) - cast(zero, dtype)


def quantize(x: Value, scale: npt.ArrayLike, zero: npt.ArrayLike, to: DType, axis: int = 0) -> Value:
    """With a stored scale and zero point: numbers, or vectors along `axis`."""
    return Quantize(to)(x, _stored(scale, x.dtype, x, axis), _stored(zero, to, x, axis))


def dequantize(x: Value, scale: npt.ArrayLike, zero: npt.ArrayLike = 0, axis: int = 0) -> Value:
    """To f32, with a stored scale and zero point: numbers, or vectors along `axis`."""
    return Dequantize(F32)(x, _stored(scale, F32, x, axis), _stored(zero, x.dtype, x, axis))


def _stored(data: npt.ArrayLike, dtype: DType, x: Value, axis: int) -> Value:
    array = np.asarray(data, dtype)
    shape = [-1 if each == axis % x.rank else 1 for each in range(x.rank)] if array.size > 1 else []
    return constant(array.reshape(shape))
