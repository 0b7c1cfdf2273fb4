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

from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors, even_pieces
from fusewright.cpu.kernels.packing import pack_panels
from fusewright.cpu.kernels.rows import MAX_BLOCK_ROWS, Rows
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_RATE, MAX_UNROLLED, Prefetcher, Tile, TileShape, choose_tile
from fusewright.cpu.kernels.weights import batch_axes, is_packable, summed_axes, weights_in_order
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, minimum
from fusewright.cpu.lang.function import unravel
from fusewright.cpu.lang.memory import register_type
from fusewright.ir import Dim, dims
from fusewright.lowering.region import Contraction, Region, Taps, merge_axes

#: Fewer rows than this do not repay the reading of large weights.
MIN_BLOCK_ROWS = 48
#: Rows of small weights come in at least this many blocks, for threads to share.
MIN_BLOCKS = 16
#: A dynamic batch is probably 1, but its tile must not be hopeless for more.
MIN_DYNAMIC_ROWS = 3

Column = tuple[Any, Lanes]


def contraction(region: Region, options: Options) -> Launch:
    return _Contraction(region, options).generate()


class _Contraction:
    def __init__(self, region: Region, options: Options) -> None:
        core = region.core
        assert isinstance(core, Contraction)
        self.region, self.core, self.k = region, core, Kernel(options)
        self.terms, self.data = Terms(self.k, region), Operand(self.k, core.data)
        self.dtype = register_type(core.dtype)
        self.loops, self.padded = _merged(summed_axes(core)), [taps for taps in core.taps if taps.bound]

        self.column_axis, self.batch = len(region.domain) - 1, batch_axes(core)
        rows = [axis for axis in range(self.column_axis) if axis not in self.batch]
        self.data_axes = merge_axes(rows, [core.data], apart=(t.bound.axis for t in core.taps if t.bound))
        self.output_axes = merge_axes(rows, region.epilogue_views, region.indexed_axes)
        self.row_count = dims.product(region.domain[axis] for axis in rows)
        self.columns = Vectors(self.k, region.domain[-1], options.isa.lanes(self.dtype))

        self.shape = self._tile_shape()
        self.panel_width = self.shape.vectors * self.columns.width
        self.panels = dims.ceildiv(self.columns.count, self.shape.vectors)
        self.packed = is_packable(weights_in_order(core))
        self.weights, self.weight_step = self._weights()

    def _tile_shape(self) -> TileShape:
        """A panel should fit the second-level cache."""
        isa, estimate = self.k.isa, self.k.estimate
        rows = max(estimate(self.row_count), 1 if isinstance(self.row_count, int) else MIN_DYNAMIC_ROWS)
        fitting = isa.l2_bytes * 2 // 3 // max(estimate(self.core.depth) * isa.vector_bytes, 1)
        return choose_tile(isa, rows, estimate(self.columns.count), max_vectors=max(fitting, 2))

    def _weights(self) -> tuple[Operand, Any]:
        """With their stride from one step of the sum to the next."""
        view, leading = weights_in_order(self.core), len(self.batch)
        if self.packed:
            packed = pack_panels(view.constant, self.columns, self.shape.vectors, leading)
            return Operand(self.k, packed), self.panel_width
        assert view.has_contiguous_rows, "the back end copies other weights first"
        steps = (stride for stride in reversed(view.strides[leading:-1]) if stride != 0)
        return Operand(self.k, view), self.k.size(next(steps, 0))

    def generate(self) -> Launch:
        k = self.k
        most_tiles, group_panels = self._blocking()
        blocks, block_tiles = even_pieces(dims.ceildiv(self.row_count, self.shape.rows), most_tiles)
        # Units follow the order of the output, so that a thread gets the rows that it had in the step before.
        leading = sum(all(axis < rows.inner for rows in self.data_axes) for axis in self.batch)
        batches = [self.region.domain[axis] for axis in self.batch]
        sizes = [*batches[:leading], blocks, *batches[leading:], dims.ceildiv(self.panels, group_panels)]
        grid, tiles, group_size = (
            [k.argument(size) for size in sizes],
            k.size(block_tiles),
            k.size(group_panels),
        )
        self.zeros = self._zeros() if self.padded else None
        with k.flushing_subnormals(), k.loop(k.begin, k.end, runs=True) as unit:
            *place, group = unravel(unit, grid)
            first = place.pop(leading) * tiles * self.shape.rows
            block = first, minimum(first + tiles * self.shape.rows, k.size(self.row_count))
            batch = dict(zip(self.batch, place))
            rows = Rows(k, self.data, self.data_axes, self.padded, batch, block, spare=self.shape.rows)
            end = minimum((group + 1) * group_size, k.size(self.panels))
            with k.loop(group * group_size, end, runs=True) as panel:
                self._panel(batch, rows, panel, tiles)
        self.terms.report_faults()
        flops = 2 * dims.product(self.region.domain) * self.core.depth
        return k.launch("contraction", dims.product(sizes), self._cycles(dims.product(batches)), flops)

    def _blocking(self) -> tuple[Dim, Dim]:
        """The most tiles in a block, and the panels in a group.

        Weights that fit the second-level cache stay there while a few rows at a time pass by. Larger ones
        pass by, a panel at a time, while as many rows as fit stay.
        """
        isa, height, item = self.k.isa, self.shape.rows, self.core.dtype.itemsize
        sizes = self.core.depth, self.core.taps[-1].count, self.row_count, self.region.domain[-1]
        depth, channels, rows, columns = (max(self.k.estimate(size), 1) for size in sizes)
        # The windows of neighbouring rows overlap, so each row adds about one pixel.
        row_bytes = (channels if self.padded else depth) * item

        def tiles(*row_limits: int) -> int:
            return max(min(*row_limits, MAX_BLOCK_ROWS) // height, 1)

        if depth * columns * item <= isa.l2_bytes // 2 and rows * 2 >= columns:
            resident = isa.l1_bytes // 2 // (row_bytes + columns * item)
            return tiles(resident, rows // MIN_BLOCKS), dims.maximum(self.panels, 1)
        most = tiles(isa.l2_bytes // 2 // row_bytes)
        if rows < 2 * MIN_BLOCK_ROWS:
            return most, 1
        # With an even number of blocks, two threads keep to the rows that they produced.
        half = dims.maximum(dims.ceildiv(self.row_count, 2 * height), MIN_BLOCK_ROWS // height)
        return dims.minimum(most, half), 1

    def _cycles(self, batches: Dim) -> Dim:
        """Reading a weight that is used only once costs about as much as four multiply-adds."""
        for_each_row = self.core.depth + self.terms.cost
        instructions = batches * self.columns.count * (self.row_count * for_each_row + 4 * self.core.depth)
        return dims.floordiv(instructions, FMA_RATE)

    def _zeros(self) -> Pointer:
        """What a row reads in place of a pixel in the padding."""
        channels, lanes = self.loops[-1].count, Lanes(self.columns.width)
        zeros = self.k.scratch(self.core.dtype, channels + lanes.count)
        with self.k.loop(0, self.k.argument(channels), lanes.count) as channel:
            (zeros + channel).store(0, lanes)
        return zeros

    def _panel(self, batch: dict[int, Any], rows: Rows, panel: Int, tiles: Int) -> None:
        k, shape = self.k, self.shape
        weights = self.weights.at(dict(enumerate([*batch.values(), *[panel] * self.packed])))
        starts = (panel * self.panel_width + v * self.columns.width for v in range(shape.vectors))
        columns = [self.columns.at(start, clamp=True) for start in starts]
        ahead = self._prefetcher(weights, tiles)
        with k.loop(rows.first, rows.last, shape.rows, runs=True) as row:
            tile = Tile(k, shape, self.dtype)
            with ExitStack() as loops:
                pointers, step = self._enter_window(loops, rows, [row + r for r in range(shape.rows)])
                inner = self.loops[-1]
                count, stride = k.size(inner.count, small=8), k.size(inner.data_stride)
                vector = partial(self._weight_vector, weights + step * count * self.weight_step, columns)
                tile.multiply(pointers, stride, vector, count, _unrolling(inner.count), ahead)
            self._finish(tile, batch, row, rows.last, columns)

    def _prefetcher(self, weights: Pointer, tiles: Int) -> Prefetcher | None:
        size = self.k.estimate(self.core.depth * self.region.domain[-1]) * self.core.dtype.itemsize
        if not self.packed or size <= self.k.isa.l1_bytes:
            return None
        following = weights + self.k.size(self.core.depth * self.panel_width)
        return Prefetcher(self.k, following, self.panel_width * _unrolling(self.loops[-1].count), tiles)

    def _enter_window(
        self, loops: ExitStack, rows: Rows, numbers: Sequence[Int]
    ) -> tuple[list[Pointer], Any]:
        """Opens all loops of the sum but the last. Returns each row's data there, and the tap's number."""
        k, pointers = self.k, [rows.address(number) for number in numbers]
        valid: list[Val] = []
        moved = step = k.index(0)
        for depth, taps in enumerate(self.loops[:-1]):
            count = k.size(taps.count, small=16)
            tap = loops.enter_context(k.loop(0, count))
            moved, step = moved + tap * k.size(taps.data_stride), step * count + tap
            if taps.bound:
                extent = k.argument(taps.bound.extent)
                inside = [(rows.origin(n, taps) + tap * taps.dilation).within(extent) for n in numbers]
                valid = [old & new for old, new in zip(valid, inside)] or inside
                # Only here is a whole tile likely to lie in the padding.
                if depth == 0 or taps.dilation > 1:
                    loops.enter_context(k.when(reduce(or_, valid)))
        pointers = [pointer + moved for pointer in pointers]
        if self.zeros:
            pointers = [pointer.unless(inside, self.zeros) for pointer, inside in zip(pointers, valid)]
        return [pointer.pinned() for pointer in pointers], step

    def _weight_vector(self, weights: Pointer, columns: Sequence[Column], step: Int, vector: int) -> Val:
        start, lanes = (
            (vector * self.columns.width, Lanes(self.columns.width)) if self.packed else columns[vector]
        )
        return (weights + self.k.index(step * self.weight_step) + self.k.index(start)).load(lanes)

    def _finish(
        self, tile: Tile, batch: dict[int, Any], first: Int, last: Int, columns: Sequence[Column]
    ) -> None:
        sizes = [self.k.size(axis.size) for axis in self.output_axes]

        def point(r: Int, v: int, value: Val) -> Point:
            place = unravel(minimum(first + r, last - 1), sizes)
            column, lanes = columns[v]
            coordinates = {axis.inner: index for axis, index in zip(self.output_axes, place)}
            coordinates |= batch | {self.column_axis: column}
            return Point(coordinates, self.column_axis, lanes, {self.core: value})

        is_short = self.terms.cost * self.shape.rows * self.shape.vectors <= MAX_UNROLLED
        is_plain = len(sizes) <= 1 and not any(isinstance(lanes.used, Val) for _, lanes in columns)
        for sums in tile.results(unrolled=is_short and is_plain):
            self.terms.store(*starmap(point, sums))


def _merged(loops: Sequence[Taps]) -> list[Taps]:
    """Joins loops that walk the data evenly. The weights follow the order of the loops in any case."""
    if any(taps.bound for taps in loops):
        return list(loops)
    merged = list(loops[:1])
    for taps in loops[1:]:
        if merged[-1].data_stride == taps.data_stride * taps.count:
            merged[-1] = replace(taps, count=merged[-1].count * taps.count)
        else:
            merged.append(taps)
    return merged


def _unrolling(count: Dim) -> int:
    if isinstance(count, int) and 0 < count <= 3:
        return count
    return 2 if dims.mod(count, 2) == 0 else 1
