"""Whole layers that some runtimes have one operator for."""

from dataclasses import dataclass, replace

from fusewright.ir import Value
from fusewright.ops.attention import attend, merge_heads, rotate, split_heads
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import cast
from fusewright.ops.normalization import LayerNorm


@dataclass(frozen=True)
class MultiHeadAttention(Composite):
    """Operands are `[batch, heads, positions, width]`, or with `heads`, `[batch, positions, heads · width]`.

    The optional mask is added to the scores. It has rank 4, and a row and a column for each query and key.
    """

    scale: float
    heads: int | None = None

    def decompose(self, query: Value, key: Value, value: Value, mask: Value | None = None) -> Value:
        if self.heads is None:
            return cast(attend(query, key, value, mask, self.scale).output, query.dtype)
        query, key, value = (split_heads(x, self.heads) for x in (query, key, value))
        return merge_heads(replace(self, heads=None).decompose(query, key, value, mask))


@dataclass(frozen=True)
class RotaryEmbedding(Composite):
    """Turns the two halves of each head by angles that are `[batch, positions, width / 2]`."""

    def decompose(self, x: Value, cosines: Value, sines: Value) -> Value:
        return rotate(x, cosines, sines, interleaved=False)


@dataclass(frozen=True)
class ResidualNorm(Composite):
    """Normalizes the last axis of `x + residual + bias`. That sum may be a second result."""

    epsilon: float
    gives_sum: bool

    def decompose(self, x: Value, residual: Value, scale: Value, shift: Value, *bias: Value) -> list[Value]:
        total = sum(bias, x) + residual
        return [LayerNorm((x.rank - 1,), self.epsilon)(total, scale, shift), *[total] * self.gives_sum]
