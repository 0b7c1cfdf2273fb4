"""Convolutions of stride 1 with fewer multiplications, in one dimension or two.

A unit of work is a block of output *patches* times a group of columns. The thread transforms the block's
data into scratch memory, once for all of its groups; does one matrix product for each point of the
transform; transforms the products back; and applies the epilogue. None of it leaves the cache.
With a dilation, a patch takes every so-many-th position.

The transforms mix neighbouring pixels, so an infinity or a NaN would spread further than the convolution
takes it. The kernel notices, and the engine then repeats the run without it.

Rounded operands are rounded once they are transformed. Integers are transformed in 16 bits, with filters
that are doubled along each direction to stay whole, and so their sums are exact.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from fusewright.cpu.kernels.directions import Direction
from fusewright.cpu.kernels.kernel import (
    Held,
    Kernel,
    Launch,
    Options,
    Vectors,
    even_pieces,
    odd_lines,
    strips,
)
from fusewright.cpu.kernels.narrow_rows import NarrowRows, Source
from fusewright.cpu.kernels.narrowing import narrowing_for, rescaled
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_RATE, Prefetcher, Tile, choose_tile
from fusewright.cpu.kernels.winograd_filters import stored_filters, transformed_filters
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, minimum
from fusewright.cpu.lang.dot import sum_type
from fusewright.cpu.lang.function import unravel
from fusewright.ir import dims
from fusewright.ir.types import F32, I16, I32
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, IntegerContraction, Region

#: The columns whose products are held until they are transformed back.
GROUP_VECTORS = 8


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
        self.zero = core.zero.constant.item() if isinstance(core, IntegerContraction) else 0
        self.is_exact = isinstance(core, IntegerContraction)
        self.narrowing = None if self.is_exact else narrowing_for(k, core)
        assert not (self.narrowing and self.narrowing.offset), "transformed data has no zero point"
        self.dot = k.isa.dot("i16") if self.is_exact else self.narrowing.dot if self.narrowing else None
        self.channels, self.parts = dims.as_number(core.taps[-1].count), [d.parts for d in directions]
        self.depth = prod(self.parts) * self.channels
        self.steps = dims.ceildiv(self.depth, self.dot.count if self.dot else 1)
        self.columns = Vectors(k, region.domain[-1], self.lanes.count)
        self.spans = [direction.filtering.span for direction in directions]
        self.points, self.passes = prod(self.spans), sum(span > 1 for span in self.spans)
        self.patch_sizes = [region.domain[0], *(direction.patches for direction in directions)]
        self.patch_count = dims.product(self.patch_sizes)
        vectors = dims.as_number(self.columns.count)
        self.shape = choose_tile(k.isa, max(k.estimate(self.patch_count), 1), vectors, 4, self.dot)
        pieces = even_pieces(
            dims.ceildiv(vectors, self.shape.vectors), max(GROUP_VECTORS // self.shape.vectors, 1)
        )
        self.groups, self.group_panels = map(dims.as_number, pieces)
        self.group_width = self.group_panels * self.shape.vectors * self.lanes.count
        self._allocate()
        layout = self.groups, self.group_panels, self.shape.vectors
        filters = transformed_filters(core, directions, self.columns, layout)
        self.weights, self.column_scales = stored_filters(k, filters, self.narrowing, self.dot)

    def _allocate(self) -> None:
        """For each patch and point, a row of channels and a row of products."""
        k, dtype = self.k, I16 if self.is_exact else F32
        self.data_pitch = odd_lines(self.depth + -self.channels % self.lanes.count, dtype)
        self.product_pitch = odd_lines(self.group_width, F32)
        fitting = (
            k.isa.l2_bytes * 3 // 4 // (self.points * (odd_lines(self.steps, F32) + self.product_pitch) * 4)
        )
        self.most_tiles = min(max(fitting, 18), 96) // self.shape.rows
        capacity = self.most_tiles * self.shape.rows * self.points
        self.narrow_rows = self.narrowing and NarrowRows(self.narrowing, self.depth, capacity)
        self.transformed = k.scratch(dtype, (self.points if self.narrow_rows else capacity) * self.data_pitch)
        self.products = k.scratch(self.core.dtype, capacity * self.product_pitch)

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
        held = Held(k)
        with k.flushing_subnormals(), k.loop(k.begin, k.end, runs=True) as unit:
            block, group = unravel(unit, [block_count, self.groups])
            first, last = (minimum(tile_count * (block + n) // block_count * rows, patches) for n in (0, 1))
            with held.unless(block):
                for slot, image, origins in self._patches(first, last):
                    self._prepare(slot, image, origins)
            self._multiply(group, last - first)
            self.poison = k.variable(k.constant(0, I32, self.lanes.count))
            for slot, image, origins in self._patches(first, last):
                self._finish(self.products + slot * self.points * self.product_pitch, image, origins, group)
            k.repeat_exactly_if(self.poison.value.differs(0).any())
        self.terms.report_faults()
        products = self.patch_count * self.points * self.steps * self.columns.count
        cycles = dims.floordiv(products, FMA_RATE) * 2
        saving = prod(dims.as_number(d.taps.count) / d.products_per_output for d in self.directions)
        return replace(k.launch("winograd", blocks * self.groups, cycles, self.region.flops), saving=saving)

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

    def _prepare(self, slot: Int, image: Int, origins: Sequence[Any]) -> None:
        if not self.narrow_rows:
            self._transform_data(self.transformed + slot * self.points * self.data_pitch, image, origins)
            return
        self._transform_data(self.transformed, image, origins)
        source = Source(
            lambda point: nullcontext((self.transformed + point * self.data_pitch, 0)), self.depth
        )
        self.narrow_rows.fill(slot * self.points, self.points, source)

    def _transform_data(self, target: Pointer, image: Int, origins: Sequence[Any]) -> None:
        """The first direction reads the image, and the second works in place."""
        k, across = self.k, self.points // self.spans[0]
        with k.loop(0, prod(self.parts)) as part:  # In order, since a part's last vector may reach the next.
            starts = [n * d.filtering.taps for d, n in zip(self.directions, unravel(part, self.parts))]
            self._read_part(target + part * self.channels, image, origins, starts)
        for second in self.directions[1:]:
            with k.loop(0, self.spans[0]) as row:
                line = target + row * across * self.data_pitch
                self._in_place(second.filtering.transform_data, line, self.data_pitch, across, self.depth)

    def _read_part(self, target: Pointer, image: Int, origins: Sequence[Any], starts: Sequence[Any]) -> None:
        k, first = self.k, self.directions[0]
        corner = self.data.at({0: image} | {d.axis: origin for d, origin in zip(self.directions, origins)})
        zeros = k.base(View.of_constant(np.full(self.channels, self.zero, corner.dtype)))
        across, lanes = self.points // self.spans[0], self._lanes(target)
        with k.loop(0, across) as column:
            line, inside = corner, []
            for second, origin, start in zip(self.directions[1:], origins[1:], starts[1:]):
                tap = start + column
                line += tap * k.size(second.taps.data_stride)
                inside.append(self._is_inside(second, origin, tap))
            stride = k.size(first.taps.data_stride)
            taps = [starts[0] + row for row in range(self.spans[0])]
            valid = (self._is_inside(first, origins[0], tap) for tap in taps)
            sources = [
                (line + tap * stride).unless(ok & inside[0] if inside else ok, zeros).pinned()
                for tap, ok in zip(taps, valid)
            ]
            for (channel,), used in strips(k, self.channels, self.channels, lanes.count):
                pixels = [(source + channel).load(used) for source in sources]
                pixels = [pixel.astype(I16) - self.zero for pixel in pixels] if self.is_exact else pixels
                line = target + column * self.data_pitch + channel
                for row, value in enumerate(first.filtering.transform_data(pixels)):
                    (line + row * across * self.data_pitch).store(value, lanes)

    def _is_inside(self, direction: Direction, origin: Any, tap: Int) -> Val:
        """The last patch reaches further than any window does, so even an unpadded axis is checked."""
        before, extent = self.limits[direction.axis]
        return self.k.index(origin + tap * direction.taps.dilation - before).within(extent)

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
        lanes = self._lanes(line)
        with self.k.loop(0, width, lanes.count) as channel:
            places = [line + channel + n * step for n in range(count)]
            for place, value in zip(places, transform([place.load(lanes) for place in places])):
                place.store(value, lanes)

    def _lanes(self, memory: Pointer) -> Lanes:
        return Lanes(self.k.isa.vector_bytes // memory.dtype.itemsize)

    def _multiply(self, group: Int, patches: Int) -> None:
        k, shape, width = self.k, self.shape, self.shape.vectors * self.lanes.count
        panel_size, unroll = self.steps * width, 2 - self.steps % 2
        first_panel = group * self.points * self.group_panels
        following = self.weights + (first_panel + 2) * panel_size
        ahead = Prefetcher(k, following, width * unroll, (patches + shape.rows - 1) // shape.rows)
        with k.loop(0, self.points) as point, k.loop(0, self.group_panels) as panel:
            number = first_panel + point * self.group_panels + panel
            with k.loop(0, patches, shape.rows, runs=True) as row:
                # Spare rows of the last tile compute on whatever the scratch memory holds.
                tile, top = (
                    Tile(k, shape, sum_type(self.dot) if self.dot else F32, dot=self.dot),
                    row * self.points + point,
                )
                rows = [self._row(top, r * self.points) for r in range(shape.rows)]
                vector = partial(self._vector, self.weights + number * panel_size)
                tile.multiply(rows, 1, vector, self.steps, unroll, ahead)
                target = self.products + top * self.product_pitch + panel * width
                for r, sums in enumerate(tile.rows()):
                    for v, value in enumerate(self._restored(sums, top + r * self.points, number)):
                        (target + r * self.points * self.product_pitch + v * self.lanes.count).store(
                            value, self.lanes
                        )

    def _row(self, top: Int, further: int) -> Pointer:
        if self.narrow_rows:
            return self.narrow_rows.words(top, further)
        return (self.transformed + top * self.data_pitch + further * self.data_pitch).to(self.weights.dtype)

    def _restored(self, sums: Sequence[Val], row: Int, panel: Int) -> Sequence[Val]:
        if not (self.narrow_rows and self.column_scales):
            return sums
        scale = self.narrow_rows.scale(row)
        return [rescaled(x, scale, self._vector(self.column_scales, panel, v)) for v, x in enumerate(sums)]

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
            if self.is_exact:
                value >>= self.passes
            else:
                self.poison.value |= (value - value).bits_as(I32)
            self.terms.store(Point(place | {axis: column}, axis, used, {self.core: value}))
