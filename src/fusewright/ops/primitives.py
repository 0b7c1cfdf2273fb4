"""The closed set of operators and element types that every back end implements."""

import numpy as np

from fusewright.ir import DType, Op
from fusewright.ir.types import BF16
from fusewright.ops.control import Fail, If, Loop
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import Arithmetic, BitCast, Cast, Where
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.matmul import MatMul
from fusewright.ops.movement import Concat, Expand, Reshape, Slice, Transpose
from fusewright.ops.padding import Pad
from fusewright.ops.pooling import Pool
from fusewright.ops.random import RandomKey
from fusewright.ops.reduction import Fold
from fusewright.ops.sequential import Accumulate, ArgSort, Scatter
from fusewright.ops.sizes import Iota, NameSizes, ReadSizes, Sizes

PRIMITIVES: tuple[type[Op], ...] = (
    *(Arithmetic, Where, Cast, BitCast),
    *(Sizes, Iota, ReadSizes, NameSizes),
    *(Reshape, Transpose, Expand, Slice, Concat, Pad, Gather, GatherElements),
    *(Fold, MatMul, Conv, Pool),
    *(Accumulate, ArgSort, Scatter, RandomKey),
    *(If, Loop, Fail),
)

PRIMITIVE_DTYPES: frozenset[DType] = frozenset(
    {BF16, *map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"))}
)


def is_primitive(op: Op) -> bool:
    return isinstance(op, PRIMITIVES)
