"""The geometry of a sliding window, shared by convolution and pooling."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import numpy as np

from fusewright.ir import Array, Dim, Op, Permutation, Require, Shape, TensorType, dims
from fusewright.ir.limits import EVALUATION, MAX_WINDOW

type Same = Literal["SAME_UPPER", "SAME_LOWER"]

#: A call into NumPy takes as long as this many elements do.
_ELEMENTS_PER_CALL = 1000


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis. SAME stays a mode, since its amounts depend on the size."""

    size: int
    stride: int = 1
    dilation: int = 1
    pads: tuple[int, int] | Same = (0, 0)

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def padding(self, size: Dim) -> tuple[Dim, Dim]:
        """The amounts before and after an axis of `size`. Under SAME they are never negative."""
        if not isinstance(self.pads, str):
            return self.pads
        total = dims.maximum(self.extent - 1 - dims.mod(size - 1, self.stride), 0)
        return self.share(total)

    def share(self, total: Dim) -> tuple[Dim, Dim]:
        half = dims.floordiv(total, 2)
        return (half, total - half) if self.pads == "SAME_UPPER" else (total - half, half)

    def slack(self, size: Dim) -> Dim:
        """How far the window can move within the padded axis."""
        if isinstance(self.pads, str):
            return size - 1
        return size + sum(self.pads) - self.extent


@dataclass(frozen=True)
class Windowed(Op):
    """An operator that is bound to a layout: batch, channels and space, or with the channels last."""

    slides: tuple[Slide, ...]
    channels_last: bool

    @property
    def tap_count(self) -> int:
        return math.prod(slide.size for slide in self.slides)

    def split_shape(self, require: Require, x: TensorType) -> tuple[Dim, Dim, Shape]:
        """The batch size, the channel count and the spatial sizes."""
        require.that(x.rank == len(self.slides) + 2, f"an input of rank {len(self.slides) + 2}, not {x.rank}")
        require.that(
            all(min(slide.size, slide.stride, slide.dilation) > 0 for slide in self.slides),
            "positive kernel sizes, strides and dilations",
        )
        pads = (abs(pad) for slide in self.slides if not isinstance(slide.pads, str) for pad in slide.pads)
        steps = (max(slide.extent, slide.stride, slide.dilation) for slide in self.slides)
        require.that(
            max([self.tap_count, *pads, *steps]) <= MAX_WINDOW,
            f"a window, strides and pads within the limit of {MAX_WINDOW:,}",
        )
        if self.channels_last:
            return x.shape[0], x.shape[-1], x.shape[1:-1]
        return x.shape[0], x.shape[1], x.shape[2:]

    def join_shape(self, batch: Dim, channels: Dim, space: Sequence[Dim]) -> Shape:
        return (batch, *space, channels) if self.channels_last else (batch, channels, *space)

    def taps(
        self, x: Array, positions: Sequence[Any], fill: float
    ) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each offset within the window, with what it covers at every position. `x` is channels-last."""
        amounts = []
        for slide, size, count in zip(self.slides, x.shape[1:], positions):
            before: Any = slide.padding(size)[0]
            amounts.append((before, max((count - 1) * slide.stride + slide.extent - before - size, 0)))
        space = math.prod(size + sum(pads) for size, pads in zip(x.shape[1:], amounts))
        covered = self.tap_count * math.prod(positions)
        EVALUATION.spend(len(x) * x.shape[-1] * (space + covered) + self.tap_count * _ELEMENTS_PER_CALL)
        padded = np.pad(x, [(0, 0), *amounts, (0, 0)], constant_values=fill)
        for tap in product(*(range(slide.size) for slide in self.slides)):
            starts = [slice(k * slide.dilation, None, slide.stride) for k, slide in zip(tap, self.slides)]
            yield tap, padded[:, *starts][:, *map(slice, positions)]


def to_channels_last(rank: int) -> Permutation:
    return (0, *range(2, rank), 1)


def to_channels_first(rank: int) -> Permutation:
    return (0, rank - 1, *range(1, rank - 1))
