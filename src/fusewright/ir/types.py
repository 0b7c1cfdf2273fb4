"""Tensor types."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from fusewright.ir import dims
from fusewright.ir.dims import Dim, Shape

type Array = npt.NDArray[Any]
type DType = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
U8: DType = np.dtype(np.uint8)
I8: DType = np.dtype(np.int8)
I16: DType = np.dtype(np.int16)
I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
F16: DType = np.dtype(np.float16)
BF16: DType = np.dtype(ml_dtypes.bfloat16)
F32: DType = np.dtype(np.float32)
F64: DType = np.dtype(np.float64)
VOID: DType = np.dtype(np.void)


@cache  # NumPy builds a name anew each time.
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


def working_type(dtype: DType) -> DType:
    """The type in which to sum and square: narrow floats overflow too soon."""
    return F32 if is_float(dtype) and dtype.itemsize < F32.itemsize else dtype


def value_range(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a type: the identities of max and min."""
    if is_integer(dtype):
        limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return int(limits.min), int(limits.max)
    return (False, True) if dtype == BOOL else (-np.inf, np.inf)


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        static = tuple(dim for dim in self.shape if isinstance(dim, int))
        return static if len(static) == self.rank else None

    def with_shape(self, shape: Shape) -> TensorType:
        return TensorType(self.dtype, shape)

    def __str__(self) -> str:
        return "unknown" if self == UNKNOWN else f"{self.dtype}[{', '.join(map(str, self.shape))}]"


#: The type of a value whose rank or element type is unknown. Only opaque nodes read one.
UNKNOWN = TensorType(VOID, ())
