"""Pooling."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from fusewright.ir import Array, Dim, Require, TensorType, Value, constant, dims
from fusewright.ir.types import working_type
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import Arithmetic, add, cast, maximum, minimum, mul
from fusewright.ops.matmul import summable
from fusewright.ops.reduction import identity
from fusewright.ops.sizes import Iota
from fusewright.ops.window import Slide, Windowed


@dataclass(frozen=True)
class Pooling(Windowed):
    ceil_mode: bool

    def infer(self, require: Require, x: TensorType) -> TensorType:
        batch, channels, space = self.split_shape(require, x)
        positions = [self._positions(require, slide, size) for slide, size in zip(self.slides, space)]
        return x.with_shape(self.join_shape(batch, channels, positions))

    def _positions(self, require: Require, slide: Slide, size: Dim) -> Dim:
        slack = slide.slack(size)
        if not isinstance(slide.pads, str):
            require.that(
                0 <= min(slide.pads) <= max(slide.pads) < slide.extent, "pads smaller than the window"
            )
            if self.ceil_mode:  # One more window, if it starts within the data.
                slack += min(slide.stride - 1, slide.extent - 1 - slide.pads[1])
        # As in ONNX Runtime, a first window that overhangs by less than a stride still counts.
        require.at_least(size, smallest := _smallest(slide, size))
        positions = dims.floordiv(slack, slide.stride) + 1
        fits_smallest = dims.provably_le(0, slack - size + smallest)
        return positions if fits_smallest else dims.maximum(positions, 1)

    def may_exceed(self, x: Value) -> bool:
        """Whether the window may be longer than a padded axis of `x`."""
        space = self.split_shape(Require(), x.type)[2]
        return not all(
            any(dims.provably_le(0, slide.slack(n)) for n in (size, _smallest(slide, size)))
            for slide, size in zip(self.slides, space)
        )


def _smallest(slide: Slide, size: Dim) -> Dim:
    """The least that `size` may be."""
    return dims.maximum(size - slide.slack(size) - (slide.stride - 1), 1)


@dataclass(frozen=True)
class Pool(Pooling):
    """Combines the elements of each window that lie within the data."""

    combine: Arithmetic

    @property
    def name(self) -> str:
        return "SumPool" if self.combine == add else f"{self.combine.name}Pool"

    def evaluate(self, x: Array) -> Array:
        if not self.channels_last:
            return np.moveaxis(replace(self, channels_last=True).evaluate(np.moveaxis(x, 1, -1)), -1, 1)
        positions = self.infer(Require(), constant(x).type).shape[1:-1]
        taps = self.taps(summable(x), positions, identity(self.combine, x.dtype))
        return reduce(self.combine.function, (patch for _, patch in taps)).astype(x.dtype)


@dataclass(frozen=True)
class AveragePool(Pooling, Composite):
    #: Which of a window's positions count: those in the data, those in the padding too, or all.
    counts: Literal["data", "padding", "window"]

    def decompose(self, x: Value) -> Value:
        y = Pool(self.slides, self.channels_last, self.ceil_mode, add)(cast(x, working_type(x.dtype)))
        return cast(y / self.divisor(x, y), x.dtype)

    def divisor(self, x: Value, y: Value) -> Value:
        """How many positions count in each window of `x`, in the type of `y` and broadcastable to it."""
        counts, uniform = [], 1
        for axis, slide in enumerate(self.slides, start=1 if self.channels_last else 2):
            size, positions = x.shape[axis], y.shape[axis]
            before, after = slide.padding(size)
            low, high = (before, before + size) if self.counts == "data" else (0, before + size + after)
            reach = (positions - 1) * slide.stride + slide.extent
            if self.counts == "window" or (low == 0 and dims.provably_le(reach, high)):
                uniform *= slide.size
                continue
            start = Iota(positions, axis, x.rank)() * slide.stride
            first, end = ((bound + slide.dilation - 1 - start) / slide.dilation for bound in (low, high))
            counts.append(cast(minimum(end, slide.size) - maximum(first, 0), y.dtype))
        return reduce(mul, counts, constant(uniform, y.dtype))
