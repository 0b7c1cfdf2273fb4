"""Normalization layers. Variance is always taken about the mean, never as a difference of squares."""

from dataclasses import dataclass

from fusewright.ir import Require, TensorType, Value, dims
from fusewright.ir.types import working_type
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import cast, sqrt
from fusewright.ops.movement import along, reshape
from fusewright.ops.reduction import AlongAxes, mean


def widened(x: Value) -> Value:
    """Squares, sums and epsilon need at least single precision."""
    return cast(x, working_type(x.dtype))


def inverse_rms(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    return 1 / sqrt(mean(x * x, axes) + epsilon)


def standardize(x: Value, axes: tuple[int, ...], epsilon: float) -> Value:
    wide = widened(x)
    centred = wide - mean(wide, axes)
    return cast(centred * inverse_rms(centred, axes, epsilon), x.dtype)


@dataclass(frozen=True)
class BatchNorm(Composite):
    """With stored statistics, so an affine map of each channel."""

    epsilon: float

    def decompose(self, x: Value, scale: Value, bias: Value, average: Value, variance: Value) -> Value:
        factor = widened(scale) / sqrt(cast(variance, widened(scale).dtype) + self.epsilon)
        shift = widened(bias) - cast(average, factor.dtype) * factor
        factor, shift = (along(cast(v, x.dtype), min(1, x.rank - 1), x.rank) for v in (factor, shift))
        return x * factor + shift


@dataclass(frozen=True)
class LayerNorm(AlongAxes, Composite):
    """Standardizes over `axes`, then applies a scale and an optional bias, both of which broadcast."""

    epsilon: float

    def infer(self, require: Require, x: TensorType, *parameters: TensorType) -> TensorType:
        for parameter in parameters:
            require.broadcasts_to(parameter.shape, x.shape)
        return x

    def decompose(self, x: Value, scale: Value, bias: Value | None = None) -> Value:
        scaled = standardize(x, self.axes, self.epsilon) * scale
        return scaled + bias if bias else scaled


@dataclass(frozen=True)
class GroupNorm(Composite):
    """Standardizes each group of channels of each image. Scale and bias are per channel."""

    groups: int
    epsilon: float

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        batch, channels, *space = x.shape
        grouped = reshape(x, (batch, self.groups, dims.floordiv(channels, self.groups), *space))
        normal = reshape(standardize(grouped, tuple(range(2, grouped.rank)), self.epsilon), x.shape)
        return normal * along(scale, 1, x.rank) + along(bias, 1, x.rank)


@dataclass(frozen=True)
class InstanceNorm(Composite):
    epsilon: float

    def decompose(self, x: Value, scale: Value, bias: Value) -> Value:
        normal = standardize(x, tuple(range(2, x.rank)), self.epsilon)
        return normal * along(scale, 1, x.rank) + along(bias, 1, x.rank)
