"""Matrix products and convolutions, as one implicit matrix product.

The last axis of the domain gives the *columns*. An axis along which the weights change is a *batch*
axis, and all others together are the *rows*. A unit of work is a block of rows times a group of panels
of columns. Tails need no code of their own: a tile's spare rows and vectors repeat the last real ones.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import starmap
from operator import or_
from typing import Any

import numpy as np

from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors, even_pieces
from fusewright.cpu.kernels.packing import pack_panels
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_RATE, Prefetcher, Tile, choose_tile
from fusewright.cpu.kernels.weights import batch_axes, is_packable, summed_axes, weights_in_order
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, minimum
from fusewright.cpu.lang.function import unravel
from fusewright.cpu.lang.memory import register_type
from fusewright.ir import Dim, dims
from fusewright.ir.types import I64
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, Region, Taps, merge_axes

#: Bounds the table of addresses on the stack.
MAX_BLOCK_ROWS = 288
MIN_BLOCK_ROWS = 48
#: An epilogue is written out for each sum of the tile if that takes no more instructions than this.
MAX_UNROLLED = 130


def contraction(region: Region, options: Options) -> Launch:
    return _Contraction(region, options).generate()


class _Contraction:
    def __init__(self, region: Region, options: Options) -> None:
        core = region.core
        assert isinstance(core, Contraction)
        self.region, self.core, self.k = region, core, Kernel(options)
        k = self.k
        self.terms = Terms(k, region)
        self.dtype = register_type(core.dtype)
        self.column_axis = len(region.domain) - 1
        self.batch = batch_axes(core)
        rows = [axis for axis in range(self.column_axis) if axis not in self.batch]
        self.bounds = [taps.bound for taps in core.taps if taps.bound]
        self.data_axes = merge_axes(rows, [core.data], apart=(bound.axis for bound in self.bounds))
        self.output_axes = merge_axes(rows, region.epilogue_views, region.indexed_axes)
        self.row_count = dims.product(region.domain[axis] for axis in rows)
        self.columns = Vectors(k, region.domain[-1], k.isa.lanes(self.dtype))
        step_bytes = k.estimate(core.depth) * k.isa.vector_bytes
        widest = max(2, min(8, k.isa.l2_bytes * 2 // 3 // max(step_bytes, 1)))
        expected_rows = (
            k.estimate(self.row_count)
            if isinstance(self.row_count, int)
            else max(k.estimate(self.row_count), 3)
        )
        self.shape = choose_tile(k.isa, expected_rows, k.estimate(self.columns.count), widest)
        self.panel_width = self.shape.vectors * self.columns.width
        self.panels = dims.ceildiv(self.columns.count, self.shape.vectors)
        self.loops = _merged(summed_axes(core))
        self.data = Operand(k, core.data)
        self._prepare_weights()

    def _prepare_weights(self) -> None:
        view = weights_in_order(self.core)
        self.packed = is_packable(view)
        if self.packed:
            assert view.buffer.data is not None
            view = pack_panels(
                view.within(view.buffer.data), self.columns, self.shape.vectors, len(self.batch)
            )
            self.weight_step: Any = self.panel_width
        else:
            assert view.has_contiguous_rows, "the back end copies other weights first"
            self.weight_step = self.k.size(
                next((s for s in view.strides[len(self.batch) : -1][::-1] if s != 0), 0)
            )
        self.weights = Operand(self.k, view)

    def generate(self) -> Launch:
        k, domain = self.k, self.region.domain
        (blocks, block_tiles), (groups, group_panels) = self._blocking()
        # Units follow the order of the output, so that a thread gets the rows that it had in the step before.
        leading = sum(all(axis < rows.inner for rows in self.data_axes) for axis in self.batch)
        batches = [domain[axis] for axis in self.batch]
        sizes = [*batches[:leading], blocks, *batches[leading:], groups]
        rows, panels = k.size(self.row_count), k.size(self.panels)
        tiles, group_size = k.size(block_tiles), k.size(group_panels)
        block_rows = tiles * self.shape.rows
        grid = [k.argument(size) for size in sizes]
        with k.flushing_subnormals(), k.loop(k.begin, k.end, runs=True) as unit:
            *batch, group = unravel(unit, grid)
            block = batch.pop(leading)
            first = block * block_rows
            last = minimum(first + block_rows, rows)
            addresses = _Rows(self, dict(zip(self.batch, batch)), first, last)
            with k.loop(group * group_size, minimum((group + 1) * group_size, panels), runs=True) as panel:
                weights = self.weights.at(dict(enumerate([*batch, panel] if self.packed else batch)))
                ahead = self._prefetcher(weights, tiles)
                with k.loop(first, last, self.shape.rows, runs=True) as row:
                    tile = Tile(k, self.shape, self.dtype)
                    columns = [self._column(panel, v) for v in range(self.shape.vectors)]
                    self._sum(tile, addresses, row, weights, columns, ahead)
                    self._finish(tile, dict(zip(self.batch, batch)), row, last, columns)
        self.terms.report_faults()
        products = dims.product(domain) * self.core.depth
        vectors = dims.product(domain[:-1]) * self.columns.count
        # Reading a weight that is used only once costs about as much as four multiply-adds.
        weight_vectors = dims.product(batches) * self.columns.count * self.core.depth
        cycles = dims.floordiv(vectors * (self.core.depth + self.terms.cost) + weight_vectors * 4, FMA_RATE)
        return k.launch("contraction", dims.product(sizes), cycles, 2 * products)

    def _blocking(self) -> tuple[tuple[Dim, Dim], tuple[Dim, Dim]]:
        """The count and size of the blocks of tiles, and of the groups of panels.

        Weights that fit the second-level cache stay there while a few rows at a time pass by. Larger ones
        pass by, a panel at a time, while as many rows as fit stay.
        """
        isa, shape, item = self.k.isa, self.shape, self.core.dtype.itemsize
        depth, rows, columns = (
            max(self.k.estimate(d), 1) for d in (self.core.depth, self.row_count, self.region.domain[-1])
        )
        fresh = max(self.k.estimate(self.core.taps[-1].count), 1) if self.bounds else depth
        tiles, most = dims.ceildiv(self.row_count, shape.rows), MAX_BLOCK_ROWS // shape.rows
        if depth * columns * item <= isa.l2_bytes // 2 and rows * 2 >= columns:
            resident = isa.l1_bytes // 2 // (shape.rows * (fresh + columns) * item)
            return even_pieces(tiles, max(min(resident, most, rows // shape.rows // 16), 1)), (
                dims.minimum(self.panels, 1),
                self.panels,
            )
        resident = isa.l2_bytes // 2 // (shape.rows * fresh * item)
        # Two threads then keep to the rows that they produced, unless there are too few to reuse the weights.
        halves = (
            dims.maximum(dims.ceildiv(tiles, 2), MIN_BLOCK_ROWS // shape.rows)
            if rows >= 2 * MIN_BLOCK_ROWS
            else most
        )
        return even_pieces(tiles, dims.minimum(max(min(resident, most), 1), halves)), (self.panels, 1)

    def _column(self, panel: Int, vector: int) -> tuple[Any, Lanes]:
        return self.columns.at(panel * self.panel_width + vector * self.columns.width, clamp=True)

    def _prefetcher(self, weights: Pointer, tiles: Int) -> Prefetcher | None:
        size = self.k.estimate(self.core.depth * self.region.domain[-1]) * self.core.dtype.itemsize
        if not self.packed or size <= self.k.isa.l1_bytes:
            return None
        following = weights + self.k.size(self.core.depth * self.panel_width)
        return Prefetcher(self.k, following, self.panel_width * _unrolling(self.loops[-1].count), tiles)

    def _sum(
        self,
        tile: Tile,
        rows: "_Rows",
        first_row: Int,
        weights: Pointer,
        columns: Sequence[tuple[Any, Lanes]],
        ahead: Prefetcher | None,
    ) -> None:
        k, (*outer, inner) = self.k, self.loops
        numbers = [first_row + r for r in range(self.shape.rows)]
        pointers = [rows.address(number) for number in numbers]
        valid: list[Any] = [None] * len(pointers)
        moved: Any = 0
        step: Any = 0
        with ExitStack() as loops:
            for taps in outer:
                count = k.size(taps.count, small=16)
                tap = loops.enter_context(k.loop(0, count))
                moved, step = moved + tap * k.size(taps.data_stride), step * count + tap
                if bound := taps.bound:
                    extent = k.argument(bound.extent)
                    inside = [
                        (rows.origin(number, bound.axis) + tap * taps.dilation).within(extent)
                        for number in numbers
                    ]
                    valid = [new if old is None else old & new for old, new in zip(valid, inside)]
                    if (
                        taps is outer[0] or taps.dilation > 1
                    ):  # Only then is a whole tile likely to be padding.
                        loops.enter_context(k.when(reduce(or_, valid)))
            pointers = [pointer + moved for pointer in pointers]
            if self.bounds:
                zeros = k.base(View.of_constant(np.zeros(k.estimate(inner.count), self.core.dtype)))
                pointers = [pointer.unless(inside, zeros) for pointer, inside in zip(pointers, valid)]
            pointers = [pointer.pinned() for pointer in pointers]
            count, stride, unroll = (
                k.size(inner.count, small=8),
                k.size(inner.data_stride),
                _unrolling(inner.count),
            )
            weights += step * count * self.weight_step
            tile.multiply(
                pointers, stride, partial(self._weight_vector, weights, columns), count, unroll, ahead
            )

    def _weight_vector(
        self, weights: Pointer, columns: Sequence[tuple[Any, Lanes]], step: Int, vector: int
    ) -> Any:
        row = weights + step * self.weight_step
        if self.packed:
            return (row + vector * self.columns.width).load(Lanes(self.columns.width))
        return (row + columns[vector][0]).load(columns[vector][1])

    def _finish(
        self,
        tile: Tile,
        batch: dict[int, Any],
        first_row: Int,
        last: Int,
        columns: Sequence[tuple[Any, Lanes]],
    ) -> None:
        sizes = [self.k.size(axis.size) for axis in self.output_axes]
        unrolled = len(sizes) <= 1 and self.terms.cost * self.shape.rows * self.shape.vectors <= MAX_UNROLLED

        def point(r: Int, v: int, value: Val) -> Point:
            place = unravel(minimum(first_row + r, last - 1), sizes)
            coordinates = batch | {axis.inner: index for axis, index in zip(self.output_axes, place)}
            column, lanes = columns[v]
            return Point(
                coordinates | {self.column_axis: column}, self.column_axis, lanes, {self.core: value}
            )

        is_branchless = all(lanes.used is None or isinstance(lanes.used, int) for _, lanes in columns)
        for sums in tile.results(unrolled=unrolled and is_branchless):
            self.terms.store(*starmap(point, sums))


class _Rows:
    """Where the data of each row of a block begins, and where its window lies."""

    def __init__(self, owner: _Contraction, batch: dict[int, Any], first: Any, last: Any) -> None:
        self._k, self._data, self._axes = owner.k, owner.data, owner.data_axes
        self._batch, self._first, self._last = batch, first, last
        self._bounds = {taps.bound.axis: (taps.stride, taps.bound) for taps in owner.core.taps if taps.bound}
        self._fields = 1 + len(self._bounds)
        self._table = self._tabulate(owner.shape.rows) if len(self._axes) > 1 or self._bounds else None

    def address(self, row: Int) -> Pointer:
        if self._table is None:
            return self._data.at(
                self._batch | {axis.inner: minimum(row, self._last - 1) for axis in self._axes}
            )
        return self._k.pointer(self._entry(self._table, row)[0], self._data.base.dtype)

    def origin(self, row: Int, axis: int) -> Any:
        assert self._table is not None
        return self._entry(self._table, row)[1 + list(self._bounds).index(axis)]

    def _entry(self, table: Pointer, row: Int) -> Pointer:
        return table + self._k.index((row - self._first) * self._fields)

    def _tabulate(self, spare: int) -> Pointer:
        k = self._k
        table = k.array(I64, (MAX_BLOCK_ROWS + spare) * self._fields)
        row = k.variable(self._first)
        with k.grid([k.size(axis.size) for axis in self._axes], self._first, self._last) as place:
            coordinates = {axis.inner: index for axis, index in zip(self._axes, place)}
            entry = self._entry(table, row.value)
            entry[0] = self._data.at(self._batch | coordinates).address()
            for field, (stride, bound) in enumerate(self._bounds.values(), start=1):
                entry[field] = k.index(
                    coordinates.get(bound.axis, 0) * stride - k.size(bound.before, small=8)
                )
            row.value += 1
        end = self._entry(table, self._last)
        with k.loop(0, spare * self._fields) as word:
            end[word] = end[word - self._fields]
        return table


def _merged(loops: Sequence[Taps]) -> list[Taps]:
    """Joins loops that walk the data evenly. The weights follow the order of the loops in any case."""
    merged = list(loops[:1])
    for taps in loops[1:]:
        if (
            not any(other.bound for other in loops)
            and merged[-1].data_stride == taps.data_stride * taps.count
        ):
            merged[-1] = replace(taps, count=merged[-1].count * taps.count)
        else:
            merged.append(taps)
    return merged


def _unrolling(count: Dim) -> int:
    if isinstance(count, int) and 0 < count <= 3:
        return count
    return 2 if dims.mod(count, 2) == 0 else 1
