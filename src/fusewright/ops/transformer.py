"""The composites that transformer layers are recognised as."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fusewright.ir import Require, TensorType, Value
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import Elementwise, cast, equal, where
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import Span, move_axis, reshape, sliced
from fusewright.ops.normalization import inverse_rms, widened
from fusewright.ops.reduction import AlongAxes, Softmax
from fusewright.ops.sizes import Iota


@dataclass(frozen=True)
class Adjustment:
    """An elementwise operator on the scores, which are its operand number `position` of `arity`."""

    op: Elementwise
    position: int = 0
    arity: int = 2


@dataclass(frozen=True)
class Attention(Composite):
    """`softmax(adjusted(query · keyᵀ)) · value`, for `[…, positions, width]` operands that broadcast.

    The adjustments are whatever the model does to the scores: scales, masks, biases, caps. Their other
    operands follow `value`, in order. Each keeps its own arithmetic, so a fully masked row means what it did.
    """

    adjustments: tuple[Adjustment, ...]
    #: Whether weights that come out as NaN, as when a row is all -inf, count as 0.
    zeroes_nan: bool = False

    def adjusted(self, scores: Value, operands: Sequence[Value]) -> Value:
        for adjustment, others in self.with_operands(operands):
            scores = adjustment.op(*others[: adjustment.position], scores, *others[adjustment.position :])
        return scores

    def with_operands(self, operands: Sequence[Value]) -> Iterator[tuple[Adjustment, list[Value]]]:
        remaining = iter(operands)
        return ((step, [next(remaining) for _ in range(step.arity - 1)]) for step in self.adjustments)

    def decompose(self, query: Value, key: Value, value: Value, *operands: Value) -> Value:
        scores = self.adjusted(matmul(query, move_axis(key, -1, -2)), operands)
        weights = cast(Softmax((scores.rank - 1,))(scores), value.dtype)  # An adjustment may have widened.
        return matmul(where(equal(weights, weights), weights, 0) if self.zeroes_nan else weights, value)


@dataclass(frozen=True)
class RmsNorm(AlongAxes, Composite):
    """Divides by the root mean square over `axes`, and multiplies by a scale that broadcasts."""

    epsilon: float

    def infer(self, require: Require, x: TensorType, scale: TensorType) -> TensorType:
        require.broadcasts_to(scale.shape, x.shape)
        return x

    def decompose(self, x: Value, scale: Value) -> Value:
        return cast(widened(x) * inverse_rms(widened(x), self.axes, self.epsilon), x.dtype) * scale


@dataclass(frozen=True)
class Rotary(Composite):
    """`x · cosines + (-second half of x, first half of x) · sines`, with tables as wide as `x`."""

    def decompose(self, x: Value, cosines: Value, sines: Value) -> Value:
        """With the halves on an axis of their own, swapping them is a view, and all of it one kernel."""
        halves, cosines, sines = (
            reshape(v, (*v.shape[:-1], 2, v.shape[-1] // 2)) for v in (x, cosines, sines)
        )
        signs = cast(Iota(2, 0, 2)() * 2 - 1, x.dtype)
        turned = halves * cosines + sliced(halves, {-2: Span(step=-1)}) * signs * sines
        return reshape(turned, (*turned.shape[:-2], x.shape[-1]))
