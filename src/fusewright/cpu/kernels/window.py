"""Depthwise convolution and pooling.

The lanes run along the channels. A unit of work is a few neighbouring positions of one line, which
share each pixel that they load. The last unit of a line moves back to end with it, so that only a
unit's outermost pixels can lie in the padding.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from fusewright.cpu.kernels import scalars
from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors, even_pieces
from fusewright.cpu.kernels.packing import pack_panels
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_RATE, MAX_UNROLLED, Tile, TileShape
from fusewright.cpu.kernels.weights import weights_in_order
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, fma, maximum, minimum
from fusewright.cpu.lang.memory import register_type
from fusewright.ir import dims
from fusewright.lowering.region import Region, Taps, Window
from fusewright.lowering.weights import is_packable
from fusewright.ops.reduction import identity

#: Positions in a unit: enough independent sums to keep the multiply-add units busy.
POSITIONS = 8
#: A wider window is walked by a loop.
MAX_UNROLLED_TAPS = 7


def window(region: Region, options: Options) -> Launch:
    return _Window(region, options).generate()


class _Window:
    def __init__(self, region: Region, options: Options) -> None:
        core = region.core
        assert isinstance(core, Window)
        self.region, self.core, self.k = region, core, Kernel(options)
        k = self.k
        self.terms, self.data = Terms(k, region), Operand(k, core.data)
        self.dtype = register_type(core.dtype)
        self.neutral = identity(core.combine, core.dtype)
        self.line_axis, self.channel_axis = len(region.domain) - 2, len(region.domain) - 1
        self.channels = Vectors(k, region.domain[-1], k.isa.lanes(self.dtype))
        self.weights, self.packed = None, False
        if core.weights:
            view = weights_in_order(core)
            self.packed = is_packable(view)
            if self.packed:
                view = pack_panels(view.constant, self.channels, 1)
            self.weights = Operand(k, view)

    def generate(self) -> Launch:
        k, (*outer, line, _) = self.k, self.region.domain
        width = even_pieces(line, POSITIONS)[1] if isinstance(line, int) else POSITIONS
        assert isinstance(width, int)
        length, pieces = k.argument(line), dims.ceildiv(line, width)
        sizes = [*(k.size(size) for size in outer), k.argument(pieces)]
        with (
            k.flushing_subnormals() if self.weights else ExitStack(),
            k.grid(sizes, k.begin, k.end) as (*place, piece),
        ):
            for fits in k.cases(isinstance(line, int) or length >= width):
                if fits:
                    self._positions(place, minimum(piece * width, length - width), width)
                else:
                    with k.loop(0, length) as position:
                        self._positions(place, position, 1)
        self.terms.report_faults()
        vectors = dims.product(self.region.domain[:-1]) * self.channels.count
        cycles = dims.floordiv(vectors * (self.core.depth + self.terms.cost + 2), FMA_RATE)
        units = dims.product(outer) * pieces * dims.minimum(self.channels.count, 1)
        return k.launch("window", units, cycles, self.region.flops)

    def _positions(self, place: Sequence[Int], first: Int, count: int) -> None:
        k, coordinates = self.k, dict(enumerate(place))
        with k.loop(0, self.channels.size, self.channels.width, runs=True) as start:
            channel, lanes = self.channels.at(start)
            tile = Tile(k, TileShape(count, 1), self.dtype, self.neutral)
            data = self.data.at(coordinates | {self.line_axis: first}) + channel
            weights = self._weights_of(start, channel)
            with ExitStack() as loops:
                for number, taps in enumerate(self.core.taps[:-1]):
                    tap = loops.enter_context(k.loop(*self._taps_inside(taps, coordinates)))
                    data += tap * k.size(taps.data_stride)
                    weights = weights + tap * self._weight_stride(number) if weights else None
                self._along_line(tile, data, weights, first, lanes)
            unrolled = self.terms.cost * count <= MAX_UNROLLED and lanes.used is None
            for sums in tile.results(unrolled=unrolled):
                places = (
                    (coordinates | {self.line_axis: first + r, self.channel_axis: channel}, x)
                    for r, _, x in sums
                )
                self.terms.store(
                    *(Point(place, self.channel_axis, lanes, {self.core: x}) for place, x in places)
                )

    def _weights_of(self, start: Int, channel: Int) -> Pointer | None:
        if self.weights is None:
            return None
        return self.weights.base + (start * dims.as_number(self.core.depth) if self.packed else channel)

    def _taps_inside(self, taps: Taps, coordinates: dict[int, Any]) -> tuple[Any, Any]:
        if not (bound := taps.bound):
            return 0, taps.count
        k = self.k
        origin = coordinates[bound.axis] * taps.stride - k.size(bound.before, small=8)
        first, end = (
            maximum(edge - origin + taps.dilation - 1, 0) // taps.dilation
            for edge in (0, k.argument(bound.extent))
        )
        return first, minimum(end, dims.as_number(taps.count))

    def _weight_stride(self, number: int) -> Any:
        assert self.weights
        if self.packed:
            return dims.product(taps.count for taps in self.core.taps[number + 1 :]) * self.channels.width
        return self.weights.stride(number)

    def _along_line(
        self, tile: Tile, data: Pointer, weights: Pointer | None, first: Any, lanes: Lanes
    ) -> None:
        """Each pixel under the tile is loaded once, and goes to every sum whose window covers it."""
        k, core, taps = self.k, self.core, self.core.taps[-1]
        assert isinstance(taps.count, int)
        unrolled = taps.count if taps.count <= MAX_UNROLLED_TAPS else 1
        readers: dict[int, list[tuple[int, int]]] = {}
        for position in range(tile.shape.rows):
            for tap in range(unrolled):
                readers.setdefault(position * taps.stride + tap * taps.dilation, []).append((position, tap))
        pixel = k.size(dims.floordiv(taps.data_stride, taps.dilation))
        bound, last = taps.bound, max(readers)
        extent = k.argument(bound.extent) if bound else 0
        with k.loop(0, taps.count, unrolled) as first_tap:
            held = [self._weight(weights, first_tap + tap, lanes) for tap in range(unrolled)]
            pointer, reached = data + first_tap * taps.dilation * pixel, 0
            for offset in sorted(readers):
                pointer, reached = pointer + (offset - reached) * pixel, offset
                source = pointer
                if bound and (
                    unrolled < taps.count or offset < bound.overhang[0] or last - offset < bound.overhang[1]
                ):
                    at = (
                        first * taps.stride
                        - k.size(bound.before, small=8)
                        + first_tap * taps.dilation
                        + offset
                    )
                    source = pointer.unless(k.index(at).within(extent), k.filled(self.neutral, core.dtype))
                x = source.load(lanes)
                for position, tap in readers[offset]:
                    (total,) = tile.sums[position]
                    total.value = self._combine(total.value, x, held[tap])
                if self.weights:
                    k.fence([tile.sums[position][0].value for position, _ in readers[offset]])

    def _weight(self, weights: Pointer | None, tap: Int, lanes: Lanes) -> Val | None:
        if weights is None:
            return None
        pointer: Pointer = weights + tap * self._weight_stride(len(self.core.taps) - 1)
        return pointer.load(Lanes(lanes.count) if self.packed else lanes)

    def _combine(self, total: Val, x: Val, weight: Val | None) -> Val:
        return (
            scalars.apply(self.k, self.core.combine, self.dtype, total, x)
            if weight is None
            else fma(x, weight, total)
        )
