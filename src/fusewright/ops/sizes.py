"""Tensors that are made from sizes alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.ir import Array, Dim, DType, Op, Require, Shape, Symbol, TensorType, Value, constant, dims
from fusewright.ir.types import I64, is_integer


@dataclass(frozen=True)
class Sizes(Op):
    """A small integer tensor of dimension expressions: what arithmetic on shapes reduces to."""

    elements: tuple[Dim, ...]
    shape: tuple[int, ...]
    dtype: DType = I64

    def infer(self, require: Require, /, *_: TensorType) -> TensorType:
        return TensorType(self.dtype, self.shape)

    def evaluate(self, /, *_: Any) -> Array:
        return np.array(self.elements).astype(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, … `size` − 1 along one axis; the other axes have size 1."""

    size: Dim
    axis: int = 0
    rank: int = 1

    def infer(self, require: Require, /, *_: TensorType) -> TensorType:
        require.at_least(self.size, 0)
        return TensorType(I64, tuple(self.size if axis == self.axis else 1 for axis in range(self.rank)))

    def evaluate(self, /, *_: Any) -> Array:
        others = tuple(axis for axis in range(self.rank) if axis != self.axis)
        return np.expand_dims(np.arange(dims.as_number(self.size), dtype=I64), others)


@dataclass(frozen=True)
class ReadSizes(Op):
    """Makes each element of an integer tensor a dimension, and passes the tensor on."""

    symbols: tuple[Symbol, ...]

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols

    def infer(self, require: Require, x: TensorType) -> TensorType:
        require.that(is_integer(x.dtype) and x.size == len(self.symbols), "integer sizes")
        return x

    def evaluate(self, x: Array) -> Array:
        return x

    def defined_sizes(self, types: Sequence[TensorType], results: Sequence[Array]) -> dict[Symbol, int]:
        return dict(zip(self.symbols, results[0].ravel().tolist()))


@dataclass(frozen=True)
class NameSizes(Op):
    """Passes on its last operand, with `shape` as another spelling of its shape, in which `symbols` are new.

    The other operands only keep the `ReadSizes` nodes behind the old spelling in the graph.
    """

    symbols: tuple[Symbol, ...]
    shape: Shape

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.symbols

    def infer(self, require: Require, /, *inputs: TensorType) -> TensorType:
        return inputs[-1].with_shape(self.shape)

    def evaluate(self, /, *inputs: Array) -> Array:
        return inputs[-1]


def sizes(elements: Any, dtype: DType = I64) -> Value:
    """The tensor that holds a dimension, or nested sequences of them: a constant if they are all numbers."""
    array = np.array(elements, object)
    if all(isinstance(element, int) for element in array.flat):
        return constant(array.astype(I64).astype(dtype))
    return Sizes(tuple(array.flat), array.shape, dtype)()


def contents(value: Value) -> Array | None:
    """What a tensor holds, if that is known without running the model. Symbolic elements are objects."""
    if isinstance(op := value.op, Sizes):
        return np.array(op.elements, object).reshape(op.shape)
    return value.array
