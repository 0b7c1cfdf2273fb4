"""The ways to cut a convolution into Winograd's small filters, one spatial axis at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, product
from math import prod

from fusewright.cpu.kernels.kernel import Options
from fusewright.cpu.kernels.toom_cook import SPANS, Filtering
from fusewright.cpu.lang import Val
from fusewright.ir import Dim, dims
from fusewright.ir.types import F32, I32
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, IntegerContraction, Region, Taps
from fusewright.lowering.weights import batch_axes, column_axis, is_packable, summed_axes, weights_along

#: In two dimensions, the rounding errors of longer transforms multiply to more than single precision allows.
MAX_POINTS = 36
#: The one transform that needs only sums and halves, and so is exact in integers.
INTEGER_SPAN = 4


@dataclass(frozen=True)
class Direction:
    """One spatial axis of the convolution.

    A long filter is the sum of several *parts*, and one with a stride has parts of every so-many-th tap.
    Each is a short filter without a stride, on data of its own. So parts count as further channels.
    """

    axis: int
    taps: Taps
    size: Dim
    filtering: Filtering

    def first_tap[Number: (int, Val)](self, part: Number) -> Number:
        stride = self.taps.stride
        return part % stride + part // stride * stride * self.filtering.taps

    @property
    def parts(self) -> int:
        return next(part for part in count() if self.first_tap(part) >= dims.as_number(self.taps.count))

    @property
    def products_per_output(self) -> float:
        return self.parts * self.filtering.span / self.filtering.outputs

    @property
    def patches(self) -> Dim:
        """None begins beyond an axis of size 1, whose stride of 0 would not lead to that patch's data."""
        if self.size == 1:
            return 1
        dilation = self.taps.dilation
        return dims.ceildiv(self.size, self.filtering.outputs * dilation) * dilation

    @property
    def limits(self) -> tuple[Dim, Dim]:
        """The padding before the data, and the size of the data."""
        if bound := self.taps.bound:
            return bound.before, bound.extent
        return 0, (self.size - 1) * self.taps.stride + (self.taps.count - 1) * self.taps.dilation + 1


def transforms(region: Region, core: Contraction, options: Options) -> list[list[Direction]]:
    """Those that are worth a look at their cost."""
    *window, channels = core.taps
    if batch_axes(core) or len(window) not in (1, 2) or len(region.domain) != len(window) + 2:
        return []
    if channels.data_stride != 1 or not is_packable(kernel_view(core)):
        return []
    if any(taps.stride > 1 and taps.dilation > 1 for taps in window):
        return []
    if is_exact := isinstance(core, IntegerContraction):
        fills_vectors = dims.mod(channels.count, 2 * options.isa.lanes(I32)) == 0
        spans = (INTEGER_SPAN,) * (
            fills_vectors and core.zero.buffer.is_constant and "i16" in options.isa.dots
        )
    else:
        spans = SPANS if core.dtype == F32 and not options.exact_places else ()
    choices = [
        [d for d in _directions(axis, taps, region.domain[axis], spans) if d.parts == 1 or not is_exact]
        for axis, taps in enumerate(window, start=1)
    ]
    return [list(c) for c in product(*choices) if 1 < prod(d.filtering.span for d in c) <= MAX_POINTS]


def _directions(axis: int, taps: Taps, size: Dim, spans: Sequence[int]) -> Iterator[Direction]:
    """For each span, the cut into the fewest parts, and the cut with the fewest multiplications."""
    length = dims.as_number(taps.count)
    if length == 1:
        yield Direction(axis, taps, size, Filtering(1, 1))
    for span in spans:
        lengths = range(2, min(dims.ceildiv(length, taps.stride) + 1, span))
        cuts = [Direction(axis, taps, size, Filtering(span - part + 1, part)) for part in lengths]
        if cuts := [cut for cut in cuts if cut.products_per_output < length]:
            whole, cheapest = min(cuts, key=lambda d: d.parts), min(cuts, key=lambda d: d.products_per_output)
            yield from [whole] if whole is cheapest else [whole, cheapest]


def kernel_view(core: Contraction) -> View:
    """The weights as `[*window, channel, column]`."""
    return weights_along(core, [*summed_axes(core), column_axis(core)])
