"""Matrix products."""

from dataclasses import dataclass

import numpy as np

from fusewright.ir import Array, Op, Require, TensorType, Value
from fusewright.ir.node import as_sequence
from fusewright.ir.types import F64, is_float
from fusewright.ops.composite import Composite
from fusewright.ops.movement import expand, transpose


@dataclass(frozen=True)
class MatMul(Op):
    """As NumPy's `matmul`: leading axes broadcast, and an operand may be a vector."""

    def infer(self, require: Require, a: TensorType, b: TensorType) -> TensorType:
        require.that(a.rank and b.rank and a.dtype == b.dtype, "two vectors or matrices of one type")
        require.equal(a.shape[-1], b.shape[max(b.rank - 2, 0)])
        columns = b.shape[-1:] if b.rank > 1 else ()
        return a.with_shape((*require.broadcast(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(np.matmul(summable(a), summable(b))).astype(a.dtype)


matmul = MatMul()


def summable(x: Array) -> Array:
    """The reference sums in double precision, so that its own rounding does not count."""
    return x.astype(F64) if is_float(x.dtype) else x


@dataclass(frozen=True)
class Gemm(Composite):
    """`alpha · A · B + beta · C`, where C is optional."""

    alpha: float = 1.0
    beta: float = 1.0
    transpose_a: bool = False
    transpose_b: bool = False

    def infer(self, require: Require, a: TensorType, b: TensorType, *addends: TensorType) -> TensorType:
        require.that(a.rank == b.rank == 2, "two matrices")
        (product,) = as_sequence(super().infer(require, a, b))
        for addend in addends:
            require.broadcasts_to(addend.shape, product.shape)
        return product

    def decompose(self, a: Value, b: Value, c: Value | None = None) -> Value:
        a, b = (
            transpose(x, (1, 0)) if flag else x for x, flag in ((a, self.transpose_a), (b, self.transpose_b))
        )
        product = matmul(a, b) if self.alpha == 1 else matmul(a, b) * self.alpha
        if c is None or self.beta == 0:
            return product
        if not all(isinstance(size, int) for size in c.shape):
            c = expand(c, product.shape)  # The addend never enlarges the result.
        return product + (c if self.beta == 1 else c * self.beta)
