"""Convolutions and matrix products that read their operands as the narrow integers that they are."""

from dataclasses import dataclass

from fusewright.ir import Permutation, Value
from fusewright.ir.types import I32
from fusewright.ops.composite import Composite, Kept
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import cast
from fusewright.ops.matmul import MatMul, matmul
from fusewright.ops.quantization import Blocks, Dequantize, centred

#: A sum of this many products of bytes, less their zero points, fits 32 bits.
MAX_BYTE_DEPTH = (1 << 31) // 255**2


@dataclass(frozen=True)
class Centre(Composite):
    """Integers less their zero point, in 32 bits. It marks the operands that a product may read narrow."""

    def permuted(self, order: Permutation) -> "Centre":
        return self

    def decompose(self, x: Value, zero: Value) -> Value:
        return centred(x, zero)


centre = Centre()


@dataclass(frozen=True)
class IntegerProduct(Kept):
    """Of 8-bit data, stored weights of at most 16 bits, and the data's one zero point. Sums have 32 bits."""

    product: Conv | MatMul

    @property
    def name(self) -> str:
        return f"Integer{self.product.name}"

    def decompose(self, x: Value, weights: Value, zero: Value) -> Value:
        return self.product(centred(x, zero), cast(weights, I32))


@dataclass(frozen=True)
class DequantizingMatMul(Kept):
    """Of float data and a stored 8-bit matrix, with a scale and a zero point as `[blocks, columns]`."""

    #: How many rows of the matrix share a scale.
    block: int

    def decompose(self, x: Value, weights: Value, scale: Value, zero: Value) -> Value:
        return matmul(x, Dequantize(x.dtype, Blocks(0, self.block))(weights, scale, zero))
