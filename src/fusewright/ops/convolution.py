"""Convolution and its transpose. Weights keep ONNX's order of axes in either layout."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import mul

import numpy as np

from fusewright.ir import Array, Dim, Require, TensorType, Value, constant, dims
from fusewright.ops.arrays import pad_axis
from fusewright.ops.composite import Composite
from fusewright.ops.matmul import matmul, summable
from fusewright.ops.movement import (
    Span,
    along,
    concat,
    expand,
    move_axis,
    narrow,
    reshape,
    sliced,
    transpose,
    unsqueeze,
)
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

    def filters_each_channel(self, weights: Value) -> bool:
        """Whether each input channel is a group of its own, with any number of filters."""
        return self.groups > 1 and weights.shape[1] == 1

    def is_depthwise(self, weights: Value) -> bool:
        """Whether each input channel gives one output channel."""
        return self.filters_each_channel(weights) and weights.shape[0] == self.groups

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
        """The positions of each phase of the stride are a convolution with some of the taps."""
        if not self.channels_last:
            x = transpose(x, to_channels_last(x.rank))
        if any(slide.size % slide.stride or slide.dilation > 1 for slide in self.slides):
            y = self._phase_by_phase(x, weights, bias, ())
        elif self._suits_matmul(weights):
            y = self._by_matmul(x, weights, bias)
        else:
            y = self._all_phases_at_once(x, weights, bias)
        # The result has an axis for the position and one for the phase in each direction.
        y = reshape(y, (y.shape[0], *map(mul, y.shape[1:-1:2], y.shape[2:-1:2]), y.shape[-1]))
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

    def _suits_matmul(self, weights: Value) -> bool:
        """The windows do not overlap, and a line of one is enough columns to fill a vector."""
        is_narrow = len(self.slides) > 1 and dims.provably_le(weights.shape[1] * self.slides[-1].stride, 4)
        return self.groups == 1 and not is_narrow and all(s.size == s.stride for s in self.slides)

    def _by_matmul(self, x: Value, weights: Value, bias: Value | None) -> Value:
        """A batched product, whose result is already in the right order."""
        (batch, *space, channels), (_, filters, *outer, inner) = x.shape, weights.shape
        matrices = transpose(weights, (*range(2, weights.rank - 1), 0, weights.rank - 1, 1))
        matrices = reshape(matrices, (*_pairs([1] * len(outer), outer), channels, inner * filters))
        rows = reshape(x, (batch, *_pairs(space[:-1], [1] * len(outer)), space[-1], channels))
        y = matmul(rows, matrices)
        if bias:
            y += reshape(expand(bias, (inner, filters)), (inner * filters,))
        return reshape(y, (*y.shape[:-1], inner, filters))

    def _all_phases_at_once(self, x: Value, weights: Value, bias: Value | None) -> Value:
        """Every phase has as many taps, so all are filters of one convolution."""
        count, filters = len(self.slides), weights.shape[1]
        kernel, strides = zip(*((slide.size // slide.stride, slide.stride) for slide in self.slides))
        taps = reshape(weights, (*weights.shape[:2], *_pairs(kernel, strides)))
        taps = transpose(taps, (0, *range(3, taps.rank, 2), 1, *range(2, taps.rank, 2)))
        taps = reshape(taps, (weights.shape[0], math.prod(strides) * filters, *kernel))
        if bias:
            each = expand(
                reshape(bias, (self.groups, 1, filters)), (self.groups, math.prod(strides), filters)
            )
            bias = along(each, 0, 1)
        y = self._convolve(x, taps, bias, [Slide(size, pads=(size - 1, size - 1)) for size in kernel])
        y = reshape(y, (*y.shape[:-1], self.groups, *strides, filters))
        y = transpose(y, (0, *_pairs(range(1, count + 1), range(count + 2, y.rank)), count + 1, y.rank - 1))
        return reshape(y, (*y.shape[:-2], self.groups * filters))

    def _phase_by_phase(
        self, x: Value, weights: Value, bias: Value | None, chosen: tuple[Slide, ...]
    ) -> Value:
        """Filling up the shorter phases with zero weights would waste work, and spread an infinity as NaN."""
        axis = len(chosen)
        if axis == len(self.slides):
            return unsqueeze(self._convolve(x, weights, bias, chosen), *range(2, 2 * axis + 1, 2))
        slide, phases = self.slides[axis], {}
        common, last = math.gcd(slide.stride, slide.dilation), (slide.extent - 1) // slide.stride
        for first in range(min(slide.stride // common, slide.size)):
            taps = range(first, slide.size, slide.stride // common)
            nearest, furthest = (tap * slide.dilation // slide.stride for tap in (taps[0], taps[-1]))
            reading = Slide(len(taps), 1, slide.dilation // common, (furthest, last - nearest))
            picked = sliced(weights, {axis + 2: Span(first, None, taps.step)})
            phases[first * slide.dilation % slide.stride] = self._phase_by_phase(
                x, picked, bias, (*chosen, reading)
            )
        untouched = expand(bias or constant(0, x.dtype), phases[0].shape)
        return concat([phases.get(phase, untouched) for phase in range(slide.stride)], 2 * axis + 2)

    def _convolve(self, x: Value, taps: Value, bias: Value | None, slides: Sequence[Slide]) -> Value:
        """`taps` are laid out like the weights, and are mirrored here."""
        channels, filters, *kernel = taps.shape
        depth = dims.floordiv(channels, self.groups)
        mirrored = sliced(taps, dict.fromkeys(range(2, taps.rank), Span(step=-1)))
        grouped = move_axis(reshape(mirrored, (self.groups, depth, filters, *kernel)), 1, 2)
        weights = reshape(grouped, (self.groups * filters, depth, *kernel))
        return Conv(tuple(slides), True, self.groups)(x, weights, *[bias] if bias else [])

    def _cropped(self, y: Value, axis: int, size: Dim, bias: Value | None) -> Value:
        start, wanted = self._crop(axis, size)
        before, after = dims.maximum(-start, 0), dims.maximum(start + wanted - y.shape[axis + 1], 0)
        if (before, after) != (0, 0):
            # No input reaches these positions, so they hold the bias alone.
            untouched = pad_axis(expand(constant(0, y.dtype), (y.shape[axis + 1],)), 0, before, after, fill=1)
            y = pad_axis(y, axis + 1, before, after)
            if bias:
                y += along(untouched, axis + 1, y.rank) * along(bias, 0, 1)
        return narrow(y, axis + 1, start + before, wanted)


def _pairs[T](firsts: Iterable[T], seconds: Iterable[T]) -> list[T]:
    return [item for pair in zip(firsts, seconds) for item in pair]
