"""Convolutions of stride 1 with fewer multiplications, in one dimension or two.

A unit of work is a block of output *patches* times a group of columns. The thread transforms the block's
data into scratch memory, once for all of its groups; does one matrix product for each point of the
transform; transforms the products back; and applies the epilogue. None of it leaves the cache.
With a dilation, a patch takes every so-many-th position.

The transforms mix neighbouring pixels, so an infinity or a NaN would spread further than the convolution
takes it. The kernel notices, and the engine then repeats the run without it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors, even_pieces, strips
from fusewright.cpu.kernels.packing import vector_columns
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_RATE, Prefetcher, Tile, choose_tile
from fusewright.cpu.kernels.toom_cook import SPANS, Filtering
from fusewright.cpu.kernels.weights import batch_axes, is_packable
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, minimum
from fusewright.cpu.lang.function import unravel
from fusewright.ir import Dim, dims
from fusewright.ir.types import F32, I32, I64
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, Region, Taps
from fusewright.runtime.abi import Context, Status

#: In two dimensions, the rounding errors of longer transforms multiply to more than single precision allows.
MAX_POINTS = 36
#: The bytes of weights that reach one core from main memory in a cycle.
STREAM_RATE = 6
#: The columns whose products are held until they are transformed back.
GROUP_VECTORS = 8
#: A direct convolution is exact to more places, so it is given this much benefit of the doubt.
MARGIN = 0.9


@dataclass(frozen=True)
class Direction:
    """One spatial axis of the convolution."""

    axis: int
    taps: Taps
    size: Dim
    filtering: Filtering

    @property
    def patches(self) -> Dim:
        dilation = self.taps.dilation
        return dims.ceildiv(self.size, self.filtering.outputs * dilation) * dilation

    @property
    def limits(self) -> tuple[Dim, Dim]:
        """The padding before the data, and the size of the data."""
        if bound := self.taps.bound:
            return bound.before, bound.extent
        return 0, self.size + (self.taps.count - 1) * self.taps.dilation


def choose_winograd(region: Region, options: Options) -> list[Direction] | None:
    """The transforms that should take the least time, or None if the direct convolution should."""
    core = region.core
    if not isinstance(core, Contraction) or core.dtype != F32 or options.exact_places or batch_axes(core):
        return None
    *window, channels = core.taps
    if len(window) not in (1, 2) or len(region.domain) != len(window) + 2 or channels.data_stride != 1:
        return None
    if any(taps.stride != 1 for taps in window) or not is_packable(_kernel_view(core)):
        return None
    estimate, lanes = options.estimate, options.isa.lanes(F32)
    depth, vectors = estimate(channels.count), -(-estimate(region.domain[-1]) // lanes)

    def cycles(rows: int, points: int, overhead: float) -> float:
        shape = choose_tile(options.isa, rows, vectors)
        arithmetic = -(-rows // shape.rows) * -(-vectors // shape.vectors) * points * depth * shape.cycles
        streaming = points * depth * vectors * options.isa.vector_bytes / STREAM_RATE
        return max(arithmetic, streaming) + min(arithmetic, streaming) / 8 + rows * overhead

    def cost(directions: Sequence[Direction]) -> float:
        patches = max(estimate(region.domain[0] * dims.product(d.patches for d in directions)), 1)
        points, passes = (
            prod(d.filtering.span for d in directions),
            sum(d.filtering.span > 1 for d in directions),
        )
        return cycles(
            patches, points, 60 + points * ((2 * passes + 1) * -(-depth // lanes) + (passes + 3) * vectors)
        )

    choices = [
        [
            Direction(axis, taps, region.domain[axis], filtering)
            for filtering in _filterings(dims.as_number(taps.count))
        ]
        for axis, taps in enumerate(window, start=1)
    ]
    feasible = [list(c) for c in product(*choices) if 1 < prod(d.filtering.span for d in c) <= MAX_POINTS]
    direct = cycles(max(estimate(dims.product(region.domain[:-1])), 1), estimate(core.depth) // depth, 0)
    best = min(feasible, key=cost, default=None)
    return best if best and cost(best) < MARGIN * direct else None


def _filterings(taps: int) -> list[Filtering]:
    return (
        [Filtering(1, 1)]
        if taps == 1
        else [Filtering(span - taps + 1, taps) for span in SPANS if span > taps]
    )


def _kernel_view(core: Contraction) -> View:
    """The weights as `[*window, channel, column]`."""
    shape = (*(taps.count for taps in core.taps), core.weights.shape[-1])
    strides = (*(taps.weight_stride for taps in core.taps), core.weights.strides[-1])
    return View(core.weights.buffer, shape, strides, core.weights.offset)


def winograd(region: Region, directions: Sequence[Direction], options: Options) -> Launch:
    return _Winograd(region, directions, options).generate()


class _Winograd:
    def __init__(self, region: Region, directions: Sequence[Direction], options: Options) -> None:
        core = region.core
        assert isinstance(core, Contraction)
        self.region, self.core, self.directions, self.k = region, core, directions, Kernel(options)
        k = self.k
        self.terms, self.data = Terms(k, region), Operand(k, core.data)
        self.lanes = Lanes(k.isa.lanes(F32))
        self.depth = dims.as_number(core.taps[-1].count)
        self.columns = Vectors(k, region.domain[-1], self.lanes.count)
        self.spans = [direction.filtering.span for direction in directions]
        self.points = prod(self.spans)
        self.patch_sizes = [region.domain[0], *(direction.patches for direction in directions)]
        self.patch_count = dims.product(self.patch_sizes)
        vectors = dims.as_number(self.columns.count)
        self.shape = choose_tile(k.isa, max(k.estimate(self.patch_count), 1), vectors, max_vectors=4)
        pieces = even_pieces(-(-vectors // self.shape.vectors), max(GROUP_VECTORS // self.shape.vectors, 1))
        self.groups, self.group_panels = map(dims.as_number, pieces)
        self.group_width = self.group_panels * self.shape.vectors * self.lanes.count
        # For each patch and point, a row of channels. Rows a power of two apart would share cache sets.
        self.data_pitch, self.product_pitch = (_odd_lines(count) for count in (self.depth, self.group_width))
        fitting = (
            k.isa.l2_bytes * 3 // 4 // (self.points * (self.data_pitch + self.product_pitch) * F32.itemsize)
        )
        self.most_tiles = min(max(fitting, 18), 96) // self.shape.rows
        capacity = self.most_tiles * self.shape.rows * self.points
        self.transformed = k.scratch(F32, capacity * (self.data_pitch + self.product_pitch) + 16)
        self.products = self.transformed + capacity * self.data_pitch
        self.held_block = (self.products + capacity * self.product_pitch).to(I64)
        self.weights = k.base(self._packed_weights())

    def _packed_weights(self) -> View:
        """As `[group, point, panel, channel, lane]`."""
        kernel = _kernel_view(self.core).constant
        count = self.groups * self.group_panels * self.shape.vectors
        columns = vector_columns(kernel.shape[-1], self.columns, count).reshape(
            self.groups, self.group_panels, -1
        )
        window = list(range(3, kernel.ndim + 1))
        panels = np.moveaxis(
            np.moveaxis(kernel, -1, 0)[columns], (2, *window), (-1, *range(1, len(window) + 1))
        )
        first, *second = (direction.filtering.filter_matrix() for direction in self.directions)
        matrix = (np.kron(first, *second) if second else first).astype(F32)
        return View.of_constant(matrix @ panels.reshape(self.groups, matrix.shape[1], -1))

    def generate(self) -> Launch:
        k, rows = self.k, self.shape.rows
        tiles = dims.ceildiv(self.patch_count, rows)
        # An even number of blocks divides among threads; a single one is shared out by its groups.
        blocks = dims.ceildiv(tiles, self.most_tiles)
        blocks = dims.minimum(blocks + dims.mod(blocks, 2) * dims.is_positive(blocks - 1), tiles)
        block_count, tile_count, patches = k.argument(blocks), k.argument(tiles), k.argument(self.patch_count)
        self.grid = [k.size(size) for size in self.patch_sizes]
        self.sizes = [k.argument(direction.size) for direction in self.directions]
        self.limits = {d.axis: [k.argument(limit) for limit in d.limits] for d in self.directions}
        with k.when(k.is_first_range):
            self.held_block.store(-1)
        with k.flushing_subnormals(), k.loop(k.begin, k.end, runs=True) as unit:
            block, group = unravel(unit, [block_count, self.groups])
            first, last = (minimum(tile_count * (block + n) // block_count * rows, patches) for n in (0, 1))
            with k.when(self.held_block.load().differs(block)):
                self.held_block.store(block)
                for slot, image, origins in self._patches(first, last):
                    self._transform_data(
                        self.transformed + slot * self.points * self.data_pitch, image, origins
                    )
            self._multiply(group, last - first)
            self.poison = k.variable(k.constant(0, I32, self.lanes.count))
            for slot, image, origins in self._patches(first, last):
                self._finish(self.products + slot * self.points * self.product_pitch, image, origins, group)
            with k.when(self.poison.value.differs(0).any()):
                k.context(Context.STATUS).store_atomic(Status.NOT_FINITE)
        self.terms.report_faults()
        products = self.patch_count * self.points * self.depth * self.columns.count
        flops = 2 * dims.product(self.region.domain) * self.core.depth
        return k.launch("winograd", blocks * self.groups, dims.floordiv(products, FMA_RATE) * 2, flops)

    def _patches(self, first: Int, last: Int) -> Iterator[tuple[Any, Any, list[Any]]]:
        """Each patch's place in the block, its image, and its first position along each direction."""
        slot = self.k.variable(0)
        with self.k.grid(self.grid, first, last) as (image, *numbers):
            origins = []
            for number, direction in zip(numbers, self.directions):
                dilation = direction.taps.dilation
                origins.append(number + number // dilation * dilation * (direction.filtering.outputs - 1))
            yield slot.value, image, origins
            slot.value += 1

    def _transform_data(self, target: Pointer, image: Int, origins: Sequence[Any]) -> None:
        """The first direction reads the image, and the second works in place."""
        k, first = self.k, self.directions[0]
        corner = self.data.at({0: image} | {d.axis: origin for d, origin in zip(self.directions, origins)})
        zeros, across = k.base(View.of_constant(np.zeros(self.depth, F32))), self.points // self.spans[0]
        with k.loop(0, across) as column:
            line, inside = corner, []
            for second, origin in zip(self.directions[1:], origins[1:]):
                line += column * k.size(second.taps.data_stride)
                inside.append(self._is_inside(second, origin, column))
            stride = k.size(first.taps.data_stride)
            valid = (self._is_inside(first, origins[0], row) for row in range(self.spans[0]))
            sources = [
                (line + row * stride).unless(ok & inside[0] if inside else ok, zeros).pinned()
                for row, ok in enumerate(valid)
            ]
            for (channel,), used in strips(k, self.depth, self.depth, self.lanes.count):
                values = first.filtering.transform_data([(source + channel).load(used) for source in sources])
                for row, value in enumerate(values):
                    (target + column * self.data_pitch + channel + row * across * self.data_pitch).store(
                        value, self.lanes
                    )
        for second in self.directions[1:]:
            with k.loop(0, self.spans[0]) as row:
                line = target + row * across * self.data_pitch
                self._in_place(second.filtering.transform_data, line, self.data_pitch, across, self.depth)

    def _is_inside(self, direction: Direction, origin: Any, step: Int) -> Val:
        """The last patch reaches further than any window does, so even an unpadded axis is checked."""
        before, extent = self.limits[direction.axis]
        return self.k.index(origin + step * direction.taps.dilation - before).within(extent)

    def _in_place(
        self,
        transform: Callable[[Sequence[Val]], list[Val]],
        line: Pointer,
        step: int,
        count: int,
        width: int,
    ) -> None:
        if count == 1:
            return
        with self.k.loop(0, width, self.lanes.count) as channel:
            places = [line + channel + n * step for n in range(count)]
            for place, value in zip(places, transform([place.load(self.lanes) for place in places])):
                place.store(value, self.lanes)

    def _multiply(self, group: Int, patches: Int) -> None:
        k, shape, width = self.k, self.shape, self.shape.vectors * self.lanes.count
        panel_size, unroll = self.depth * width, 2 - self.depth % 2
        first_panel = self.weights + group * self.points * self.group_panels * panel_size
        ahead = Prefetcher(
            k, first_panel + 2 * panel_size, width * unroll, (patches + shape.rows - 1) // shape.rows
        )
        with k.loop(0, self.points) as point, k.loop(0, self.group_panels) as panel:
            weights = first_panel + (point * self.group_panels + panel) * panel_size
            with k.loop(0, patches, shape.rows, runs=True) as row:
                # Spare rows of the last tile compute on whatever the scratch memory holds.
                data, tile = (
                    self.transformed + (row * self.points + point) * self.data_pitch,
                    Tile(k, shape, F32),
                )
                rows = [data + r * self.points * self.data_pitch for r in range(shape.rows)]
                tile.multiply(rows, 1, partial(self._vector, weights), self.depth, unroll, ahead)
                target = self.products + (row * self.points + point) * self.product_pitch + panel * width
                for r, sums in enumerate(tile.rows()):
                    for v, value in enumerate(sums):
                        (target + r * self.points * self.product_pitch + v * self.lanes.count).store(
                            value, self.lanes
                        )

    def _vector(self, panel: Pointer, step: Int, vector: int) -> Val:
        return (panel + (step * self.shape.vectors + vector) * self.lanes.count).load(self.lanes)

    def _finish(self, products: Pointer, image: Int, origins: Sequence[Any], group: Int) -> None:
        k, pitch, (first, *second) = self.k, self.product_pitch, self.directions
        across = self.points // self.spans[0]
        with k.loop(0, across) as column:
            self._in_place(
                first.filtering.transform_products,
                products + column * pitch,
                across * pitch,
                self.spans[0],
                self.group_width,
            )
        for row, y in self._outputs(first, origins[0], self.sizes[0]):
            line, place = products + row * across * pitch, {0: image, first.axis: y}
            if not second:
                self._store(line, place, group)
                continue
            self._in_place(second[0].filtering.transform_products, line, pitch, across, self.group_width)
            for column, x in self._outputs(second[0], origins[1], self.sizes[1]):
                self._store(line + column * pitch, place | {second[0].axis: x}, group)

    def _outputs(self, direction: Direction, origin: Any, size: Val) -> Iterator[tuple[Any, Any]]:
        dilation = direction.taps.dilation
        remaining = (size - origin + dilation - 1) // dilation
        with self.k.loop(0, minimum(remaining, direction.filtering.outputs)) as number:
            yield number, origin + number * dilation

    def _store(self, values: Pointer, place: dict[int, Any], group: Int) -> None:
        axis, first = len(self.region.domain) - 1, group * self.group_width
        with self.k.loop(
            0, minimum(self.columns.size - first, self.group_width), self.lanes.count, runs=True
        ) as start:
            column, used = self.columns.at(first + start)
            value = (values + start).load(self.lanes)
            self.poison.value |= (value - value).bits_as(I32)
            self.terms.store(Point(place | {axis: column}, axis, used, {self.core: value}))


def _odd_lines(count: int) -> int:
    """At least `count` floats, in an odd number of cache lines."""
    return (-(-count // 16) | 1) * 16
