"""Resampling. Each axis is resized on its own, as a weighted sum of gathered neighbours."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.ir import Dim, Op, Permutation, Require, TensorType, Value, dims
from fusewright.ir.types import F32, I64, is_float
from fusewright.ops.activations import clip, relu
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import absolute, add, cast, ceil, floor, minimum, scalar, where
from fusewright.ops.indexing import Gather
from fusewright.ops.movement import along, permute
from fusewright.ops.sizes import Iota


@dataclass(frozen=True)
class Stretch:
    """What happens to one axis."""

    size: Dim
    #: The factor that the model gave. Without one, it is the ratio of the sizes.
    scale: float | None = None
    #: The part of the axis that "tf_crop_and_resize" samples.
    region: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Resize(Composite):
    """The attributes are ONNX's. Coordinates are computed in single precision, as ONNX Runtime does."""

    stretches: tuple[Stretch | None, ...]
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: bool = False
    extrapolation_value: float = 0.0
    antialias: bool = False

    def infer(self, require: Require, x: TensorType) -> TensorType:
        require.that(self.mode in ("nearest", "linear", "cubic"), f"a known mode, not {self.mode!r}")
        shape = tuple(stretch.size if stretch else size for stretch, size in zip(self.stretches, x.shape))
        for old, new in zip(x.shape, shape):
            require.at_least(new, 0)
            require.at_least(old, dims.minimum(new, 1))
        return x.with_shape(shape)

    def permuted(self, order: Permutation) -> Op:
        return replace(self, stretches=permute(self.stretches, order))

    def decompose(self, x: Value) -> Value:
        y = x if self.mode == "nearest" or is_float(x.dtype) else cast(x, F32)
        outside = []
        for axis, stretch in reversed(list(enumerate(self.stretches))):
            if stretch is None:
                continue
            size = x.shape[axis]
            if factor := self._repeats(stretch, size):
                y = Gather(axis)(y, Iota(stretch.size)() / factor)
                continue
            source = self._source(stretch, size)
            if self.mode == "nearest":
                y = Gather(axis)(y, clip(cast(self._nearest(source, stretch), I64), 0, size - 1))
            else:
                y = self._interpolate(y, axis, source, stretch)
            if self.coordinate_transformation_mode == "tf_crop_and_resize":
                outside.append(along((source < 0) | (source > size - 1), axis, x.rank))
        for mask in outside:
            y = where(mask, self.extrapolation_value, y)
        return cast(y, x.dtype)

    def _repeats(self, stretch: Stretch, size: Dim) -> int | None:
        """The factor, if this only repeats each element that many times."""
        factor = dims.exact_quotient(stretch.size, size)
        mapping = (self.coordinate_transformation_mode, self.nearest_mode.partition("_")[0])
        repeats = mapping in (("asymmetric", "floor"), ("asymmetric", "legacy"), ("half_pixel", "round"))
        if self.mode == "nearest" and repeats and isinstance(factor, int) and stretch.scale in (None, factor):
            return factor
        return None

    def _source(self, stretch: Stretch, size: Dim) -> Value:
        """The coordinate in the input of each position of the output."""
        position = cast(Iota(stretch.size)(), F32)
        old, new = scalar(size, F32), scalar(stretch.size, F32)
        scale = _scale(stretch, size)
        match self.coordinate_transformation_mode:
            case "asymmetric":
                return position / scale
            case "half_pixel":
                return (position + 0.5) / scale - 0.5
            case "pytorch_half_pixel":
                return where(new > 1, (position + 0.5) / scale - 0.5, 0)
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + (position + 0.5) / scale - 0.5
            case "tf_half_pixel_for_nn":
                return (position + 0.5) / scale
            case "align_corners":
                return where(new > 1, position * (old - 1) / (new - 1), 0)
            case "tf_crop_and_resize":
                start, end = (scalar(bound, F32) for bound in stretch.region)
                spread = start * (old - 1) + position * (end - start) * (old - 1) / (new - 1)
                return where(new > 1, spread, (start + end) / 2 * (old - 1))
        raise UnsupportedError(f"the coordinate mode {self.coordinate_transformation_mode!r} is unknown")

    def _nearest(self, source: Value, stretch: Stretch) -> Value:
        match self.nearest_mode:
            case "round_prefer_floor":
                return ceil(source - 0.5)
            case "round_prefer_ceil":
                return floor(source + 0.5)
            case "legacy":  # Before opset 11.
                return ceil(source) if (stretch.scale or 1) < 1 else floor(source)
        return ceil(source) if self.nearest_mode == "ceil" else floor(source)

    def _interpolate(self, x: Value, axis: int, source: Value, stretch: Stretch) -> Value:
        size = x.shape[axis]
        squeeze = _shrinkage(stretch, size) if self.antialias else 1.0
        radius = math.ceil((1 if self.mode == "linear" else 2) / squeeze)
        neighbours = [floor(source) + offset for offset in range(1 - radius, radius + 1)]
        weights = [self._weight(absolute(neighbour - source) * squeeze) for neighbour in neighbours]
        if self.exclude_outside:
            weights = [where((n < 0) | (n > size - 1), 0, weight) for n, weight in zip(neighbours, weights)]
        if self.exclude_outside or self.antialias:
            total = reduce(add, weights)
            weights = [weight / total for weight in weights]
        terms = (
            Gather(axis)(x, clip(cast(neighbour, I64), 0, size - 1))
            * along(cast(weight, x.dtype), axis, x.rank)
            for neighbour, weight in zip(neighbours, weights)
        )
        return reduce(add, terms)

    def _weight(self, distance: Value) -> Value:
        if self.mode == "linear":
            return relu(1 - distance)
        a, d = self.cubic_coeff_a, minimum(distance, 2)
        return where(d <= 1, near_cubic(d, a), far_cubic(d, a))


def near_cubic(d: Value, a: float) -> Value:
    """The weight of a pixel at a distance of up to 1, in Keys' cubic convolution of sharpness `a`."""
    return ((a + 2) * d - (a + 3)) * d * d + 1


def far_cubic(d: Value, a: float) -> Value:
    """The same, from 1 to 2."""
    return (((d - 5) * d + 8) * d - 4) * a


def _scale(stretch: Stretch, size: Dim) -> Value:
    if stretch.scale is None:
        return scalar(stretch.size, F32) / scalar(size, F32)
    return scalar(stretch.scale, F32)


def _shrinkage(stretch: Stretch, size: Dim) -> float:
    """The scale if it is below 1. Antialiasing widens its filter by the inverse of this."""
    if stretch.scale is not None:
        return min(stretch.scale, 1.0)
    if isinstance(size, int) and isinstance(stretch.size, int):
        return stretch.size / size if 0 < stretch.size < size else 1.0
    raise UnsupportedError("antialiasing needs a fixed scale; pin the input's shape")


def scaled_size(size: Dim, scale: float) -> Dim | None:
    """⌊size · scale⌋ in single precision, or None where only arithmetic at run time can tell."""
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    numerator, denominator = float(scale).as_integer_ratio()
    return size * numerator // denominator if numerator < 1 << 10 else None
