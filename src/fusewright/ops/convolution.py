"""Convolution and its transpose. Weights keep ONNX's order of axes in either layout."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fusewright.ir import Array, Dim, Require, TensorType, Value, constant, dims
from fusewright.ops.composite import Composite
from fusewright.ops.matmul import matmul, summable
from fusewright.ops.movement import (
    Span,
    along,
    expand,
    narrow,
    replace_at,
    reshape,
    sliced,
    transpose,
    unsqueeze,
)
from fusewright.ops.padding import Pad
from fusewright.ops.window import Slide, Windowed, to_channels_first, to_channels_last


@dataclass(frozen=True)
class Convolution(Windowed):
    """Takes an input, weights and an optional bias."""

    groups: int

    def check_parameters(self, require: Require, x: TensorType, *parameters: TensorType) -> None:
        require.that(self.groups > 0, "at least one group")
        require.that(all(p.dtype == x.dtype for p in parameters), "an input and weights of one type")
        kernel = tuple(slide.size for slide in self.slides)
        require.that(parameters[0].shape[2:] == kernel, f"weights with a kernel of {list(kernel)}")
        require.that(all(bias.rank == 1 for bias in parameters[1:]), "a bias of rank 1")


@dataclass(frozen=True)
class Conv(Convolution):
    """The weights are `[output channels, input channels / groups, *kernel]`."""

    def infer(self, require: Require, x: TensorType, weights: TensorType, *bias: TensorType) -> TensorType:
        batch, channels, space = self.split_shape(require, x)
        self.check_parameters(require, x, weights, *bias)
        filters = weights.shape[0]
        require.equal(channels, weights.shape[1] * self.groups)
        require.divisible(filters, self.groups)
        for vector in bias:
            require.equal(vector.shape[0], filters)
        for slide, size in zip(self.slides, space):
            require.that(isinstance(slide.pads, str) or min(slide.pads) >= 0, "pads that are not negative")
            require.at_least(size, size - slide.slack(size))
        positions = [
            dims.floordiv(slide.slack(size), slide.stride) + 1 for slide, size in zip(self.slides, space)
        ]
        return x.with_shape(self.join_shape(batch, filters, positions))

    def evaluate(self, x: Array, weights: Array, *bias: Array) -> Array:
        if not self.channels_last:
            last = replace(self, channels_last=True)
            return np.moveaxis(last.evaluate(np.moveaxis(x, 1, -1), weights, *bias), -1, 1)
        shape = self.infer(Require(), constant(x).type, constant(weights).type).static_shape
        assert shape is not None
        filters, depth = len(weights) // self.groups, weights.shape[1]
        grouped = summable(weights).reshape(self.groups, filters, *weights.shape[1:])
        by_tap = np.moveaxis(grouped, (0, 1, 2), (-3, -2, -1))
        total = sum(
            np.einsum("...gc,gfc->...gf", patch.reshape(*shape[:-1], self.groups, depth), by_tap[tap])
            for tap, patch in self.taps(summable(x), shape[1:-1], 0)
        )
        return np.asarray(sum(bias, np.reshape(total, shape))).astype(x.dtype)


@dataclass(frozen=True)
class ConvTranspose(Convolution, Composite):
    """The weights are `[input channels, output channels / groups, *kernel]`, and pads crop the result."""

    output_padding: tuple[int, ...]
    #: If given, these sizes decide the total of the pads, and each slide says how to share it.
    output_shape: tuple[int, ...] | None = None

    def infer(self, require: Require, x: TensorType, weights: TensorType, *bias: TensorType) -> TensorType:
        batch, channels, space = self.split_shape(require, x)
        self.check_parameters(require, x, weights, *bias)
        require.divisible(require.equal(channels, weights.shape[0]), self.groups)
        filters = weights.shape[1] * self.groups
        for vector in bias:
            require.equal(vector.shape[0], filters)
        positions = [self._crop(axis, size)[1] for axis, size in enumerate(space)]
        for size in (*space, *positions):
            require.at_least(size, 1)
        return x.with_shape(self.join_shape(batch, filters, positions))

    def decompose(self, x: Value, weights: Value, bias: Value | None = None) -> Value:
        """One channels-last convolution computes all phases of the stride, which are then interleaved."""
        if not self.channels_last:
            x = transpose(x, to_channels_last(x.rank))
        taps = self._taps_by_phase(weights)
        if bias:
            bias = reshape(bias, (self.groups, 1, weights.shape[1]))
        fits_matmul = self.groups == 1 and all(slide.extent <= slide.stride for slide in self.slides)
        # Its columns are one line of a window, which must be enough to fill a vector.
        fits_matmul &= len(self.slides) == 1 or not dims.provably_le(
            weights.shape[1] * self.slides[-1].stride, 4
        )
        y = (self._by_matmul if fits_matmul else self._by_convolution)(x, taps, bias)
        for axis, size in enumerate(x.shape[1:-1]):
            y = self._cropped(y, axis, size, bias)
        return y if self.channels_last else transpose(y, to_channels_first(y.rank))

    def _crop(self, axis: int, size: Dim) -> tuple[Dim, Dim]:
        """Where the result starts within the uncropped one, and its size."""
        slide = self.slides[axis]
        full = (size - 1) * slide.stride + slide.extent + self.output_padding[axis]
        if self.output_shape is not None:
            wanted = self.output_shape[axis]
            return slide.share(dims.maximum(full - wanted, 0))[0], wanted
        before, after = (
            slide.pads
            if isinstance(slide.pads, tuple)
            else slide.share(dims.maximum(full - size * slide.stride, 0))
        )
        return before, full - before - after

    def _taps_by_phase(self, weights: Value) -> Value:
        """The weights as `[input channel, output channel, tap, phase, tap, phase, …]`, taps reversed."""
        for number, slide in reversed(list(enumerate(self.slides))):
            axis, taps = number + 2, math.ceil(slide.extent / slide.stride)
            spread = _zero_padded(unsqueeze(weights, axis + 1), axis + 1, 0, slide.dilation - 1)
            weights = reshape(spread, replace_at(weights.shape, axis, slide.size * slide.dilation))
            weights = _zero_padded(weights, axis, 0, taps * slide.stride - slide.size * slide.dilation)
            weights = reshape(weights, replace_at(weights.shape, axis, taps, slide.stride))
            weights = sliced(weights, {axis: Span(step=-1)})
        return weights

    def _by_matmul(self, x: Value, taps: Value, bias: Value | None) -> Value:
        """Windows that do not overlap: a batched product whose result is already in the right order."""
        batch, *space, channels = x.shape
        *outer, inner = (slide.stride for slide in self.slides)
        filters = taps.shape[1]
        matrices = transpose(taps, (*range(2, taps.rank - 2), 0, *range(taps.rank - 2, taps.rank), 1))
        matrices = reshape(
            matrices, (*(n for stride in outer for n in (1, stride)), channels, inner * filters)
        )
        y = matmul(
            reshape(x, (batch, *(n for size in space[:-1] for n in (size, 1)), space[-1], channels)), matrices
        )
        if bias:
            y += reshape(expand(bias, (1, inner, filters)), (inner * filters,))
        return reshape(y, (batch, *(size * slide.stride for size, slide in zip(space, self.slides)), filters))

    def _by_convolution(self, x: Value, taps: Value, bias: Value | None) -> Value:
        count, strides = len(self.slides), [slide.stride for slide in self.slides]
        depth, filters, phases = dims.floordiv(taps.shape[0], self.groups), taps.shape[1], math.prod(strides)
        kernel = [math.ceil(slide.extent / slide.stride) for slide in self.slides]
        grouped = reshape(taps, (self.groups, depth, *taps.shape[1:]))
        grouped = transpose(grouped, (0, *range(4, grouped.rank, 2), 2, 1, *range(3, grouped.rank, 2)))
        parameters = [reshape(grouped, (self.groups * phases * filters, depth, *kernel))]
        if bias:
            parameters.append(along(expand(bias, (self.groups, phases, filters)), 0, 1))
        slides = tuple(Slide(size, pads=(size - 1, size - 1)) for size in kernel)
        y = Conv(slides, channels_last=True, groups=self.groups)(x, *parameters)
        batch, *space, _ = y.shape
        y = reshape(y, (batch, *space, self.groups, *strides, filters))
        interleaved = (axis for n in range(count) for axis in (1 + n, count + 2 + n))
        y = transpose(y, (0, *interleaved, count + 1, y.rank - 1))
        return reshape(
            y, (batch, *(size * stride for size, stride in zip(space, strides)), self.groups * filters)
        )

    def _cropped(self, y: Value, axis: int, size: Dim, bias: Value | None) -> Value:
        start, wanted = self._crop(axis, size)
        before, after = dims.maximum(-start, 0), dims.maximum(start + wanted - y.shape[axis + 1], 0)
        if (before, after) != (0, 0):
            # No input reaches these positions, so they hold the bias alone.
            untouched = _zero_padded(
                expand(constant(0, y.dtype), (y.shape[axis + 1],)), 0, before, after, fill=1
            )
            y = _zero_padded(y, axis + 1, before, after)
            if bias:
                y += along(untouched, axis + 1, y.rank) * along(bias, 0, 1)
        return narrow(y, axis + 1, start + before, wanted)


def _zero_padded(x: Value, axis: int, before: Dim, after: Dim, fill: int = 0) -> Value:
    if (before, after) == (0, 0):
        return x
    none: tuple[Dim, ...] = (0,) * x.rank
    return Pad(replace_at(none, axis, before), replace_at(none, axis, after))(x, constant(fill, x.dtype))
