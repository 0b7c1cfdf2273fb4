"""Matrix products and convolutions, as one implicit matrix product.

The last axis of the domain gives the *columns*. An axis along which the weights change is a *batch*
axis, and all others together are the *rows*. A unit of work is a block of rows times a group of panels
of columns. Tails need no code of their own: a tile's spare rows and vectors repeat the last real ones.

With narrow operands, a thread first converts the block's rows, once for all of its groups.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from itertools import starmap
from operator import or_
from typing import Any

from fusewright.cpu.kernels.blocking import Blocking
from fusewright.cpu.kernels.kernel import Held, Kernel, Launch, Options, Vectors
from fusewright.cpu.kernels.large_pairs import LargePairs
from fusewright.cpu.kernels.narrow_rows import NarrowRows, Source
from fusewright.cpu.kernels.narrowing import has_small_weights, narrowing_for
from fusewright.cpu.kernels.panels import (
    BlockPanels,
    Column,
    JoinedPanels,
    Panels,
    Place,
    PlainPanels,
    WordPanels,
)
from fusewright.cpu.kernels.rows import Rows
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_LATENCY, FMA_RATE, MAX_UNROLLED, Prefetcher, Tile, TileShape
from fusewright.cpu.kernels.weights import merged_loops
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, minimum
from fusewright.cpu.lang.dot import sum_type, word_type
from fusewright.cpu.lang.function import unravel
from fusewright.cpu.lang.memory import register_type
from fusewright.ir import Dim, dims
from fusewright.ir.types import U8
from fusewright.lowering.axes import merge_axes
from fusewright.lowering.region import Contraction, DequantizingContraction, Region
from fusewright.lowering.weights import batch_axes

#: Up to this many rows, each unpacks compact weights for itself.
FEW_ROWS = 2


def contraction(region: Region, options: Options) -> Launch:
    return _Contraction(region, options).generate()


class _Contraction:
    def __init__(self, region: Region, options: Options) -> None:
        core = region.core
        assert isinstance(core, Contraction)
        self.region, self.core, self.k = region, core, Kernel(options)
        self.terms, self.data = Terms(self.k, region), Operand(self.k, core.data)
        self.narrowing = narrowing_for(self.k, core)
        self.dot = self.narrowing.dot if self.narrowing else None
        self.dtype = sum_type(self.dot) if self.dot else register_type(core.dtype)
        self.loops, self.padded = merged_loops(core), [taps for taps in core.taps if taps.bound]

        self.column_axis, self.batch = len(region.domain) - 1, batch_axes(core)
        rows = [axis for axis in range(self.column_axis) if axis not in self.batch]
        self.data_axes = merge_axes(rows, [core.data], apart=(t.bound.axis for t in core.taps if t.bound))
        self.output_axes = merge_axes(rows, region.epilogue_views, region.indexed_axes)
        self.row_count = dims.product(region.domain[axis] for axis in rows)
        self.columns = Vectors(self.k, region.domain[-1], options.isa.lanes(self.dtype))

        self.blocking = Blocking(core, self.row_count, self.dot, options)
        self.shape = self.blocking.tile
        self.weights = self._weights()
        self.steps = dims.ceildiv(core.depth, self.dot.count) if self.dot else core.depth
        self.unroll = _unrolling(self.steps if self.dot else self.loops[-1].count)
        capacity = self.blocking.block_tiles * self.shape.rows
        self.narrow_rows = self.narrowing and NarrowRows(self.narrowing, dims.as_number(core.depth), capacity)
        self.large_pairs = None
        if self.narrow_rows and self.dot and self.dot.widening and not has_small_weights(core):
            self.large_pairs = LargePairs(
                self.k, self.narrow_rows, self.shape.rows, self.blocking.block_tiles
            )

    def _weights(self) -> Panels:
        layout = self.columns, self.shape.vectors
        if isinstance(self.core, DequantizingContraction):
            return BlockPanels(self.k, self.core, *layout)
        if self.narrowing:
            kind = JoinedPanels if self.narrowing.dot.joins_steps else WordPanels
            return kind(self.narrowing, self.core, *layout, may_compact=self.blocking.streams_weights)
        return PlainPanels(self.k, self.core, *layout)

    def generate(self) -> Launch:
        k, blocking = self.k, self.blocking
        # Units follow the order of the output, so that a thread gets the rows that it had in the step before.
        leading = sum(all(axis < rows.inner for rows in self.data_axes) for axis in self.batch)
        batches = [self.region.domain[axis] for axis in self.batch]
        groups = dims.ceildiv(blocking.panels, blocking.group_panels)
        sizes = [*batches[:leading], blocking.blocks, *batches[leading:], groups]
        grid = [k.argument(size) for size in sizes]
        self.tiles, group_size = k.size(blocking.block_tiles), k.size(blocking.group_panels)
        self.zeros = self._zeros() if self.padded else None
        held = Held(k) if self.narrow_rows else None
        with k.flushing_subnormals(), k.loop(k.begin, k.end, runs=True) as unit:
            *place, group = unravel(unit, grid)
            first = place.pop(leading) * self.tiles * self.shape.rows
            block = first, minimum(first + self.tiles * self.shape.rows, k.size(self.row_count))
            batch = dict(zip(self.batch, place))
            locate = partial(Rows, k, self.data, self.data_axes, self.padded, batch, block, self.shape.rows)
            if held:
                with held.unless(unit - group):
                    self._narrow(locate())
            else:
                self.rows = locate()
            end = minimum((group + 1) * group_size, k.size(blocking.panels))
            with k.loop(group * group_size, end, runs=True) as panel:
                self._panel([*place, panel], *block)
        self.terms.report_faults()
        return k.launch(
            "contraction", dims.product(sizes), self._cycles(dims.product(batches)), self.region.flops
        )

    def _cycles(self, batches: Dim) -> Dim:
        """Reading a weight that is used only once costs about as much as four multiply-adds.

        Narrow operands count as wide ones: on fewer threads than its neighbours, a layer would wait for data.
        """
        for_each_row = self.core.depth + self.terms.cost
        instructions = batches * self.columns.count * (self.row_count * for_each_row + 4 * self.core.depth)
        return dims.floordiv(instructions, FMA_RATE)

    def _zeros(self) -> Pointer:
        """What a row reads in place of a pixel in the padding."""
        channels, lanes = self.loops[-1].count, Lanes(self.columns.width)
        zeros = self.k.scratch(self.core.data.buffer.dtype, channels + lanes.count)
        with self.k.loop(0, self.k.argument(channels), lanes.count) as channel:
            (zeros + channel).store(self.narrowing.padding if self.narrowing else 0, lanes)
        return zeros

    def _narrow(self, rows: Rows) -> None:
        @contextmanager
        def runs(row: Int) -> Iterator[tuple[Pointer, Int]]:
            with self._window(rows, [rows.first + row], skips_padding=False) as ((pointer,), tap):
                yield pointer, tap

        assert self.narrow_rows
        inner = self.loops[-1]
        source = Source(runs, dims.as_number(inner.count), self.k.size(inner.data_stride))
        self.narrow_rows.fill(0, rows.last - rows.first, source)
        if self.large_pairs:
            self.large_pairs.split(rows.last - rows.first)

    def _panel(self, place: Place, first: Int, last: Int) -> None:
        k, weights = self.k, self.weights
        starts = (place[-1] * weights.width + v * self.columns.width for v in range(self.shape.vectors))
        columns = [self.columns.at(start, clamp=True) for start in starts]
        finish = partial(self._finish, place, columns, first, last)
        are_few = self.row_count <= FEW_ROWS if isinstance(self.row_count, int) else last - first <= FEW_ROWS
        # Narrow weights arrive fast enough for a tile's spare rows to be what takes the time.
        has_single = self.blocking.streams_weights and not (
            isinstance(weights, PlainPanels) or self.large_pairs
        )
        for few in k.cases(has_single and are_few):
            if few:
                self._by_rows(place, first, last, finish)
            elif weights.is_compact:
                self._by_tiles(place, first, last, partial(weights.read, self._unpack(place)), finish)
            else:
                vector = partial(weights.vector, weights.start(place), columns)
                self._by_tiles(place, first, last, vector, finish)

    def _unpack(self, place: Place) -> Pointer:
        width, lanes = self.weights.width, Lanes(self.columns.width)
        unpacked = self.k.scratch(word_type(self.dot) if self.dot else self.dtype, self.steps * width)
        for steps in self.weights.unpacked(place):
            for step, vectors in steps:
                for v, vector in enumerate(vectors):
                    (unpacked + step * width + v * lanes.count).store(vector, lanes)
        return unpacked

    def _by_tiles(
        self,
        place: Place,
        first: Int,
        last: Int,
        vector: Callable[[Any, int], Val],
        finish: Callable[[Tile, Int], None],
    ) -> None:
        k, height, inner, ahead = self.k, self.shape.rows, self.loops[-1], self._prefetcher(place)
        with k.loop(first, last, height, runs=True) as row:
            tile = Tile(k, self.shape, self.dtype, dot=self.dot)
            if self.narrow_rows:
                numbers = (minimum(row + r, last - 1) - first for r in range(height))
                pointers = [self.narrow_rows.words(number).pinned() for number in numbers]
                tile.multiply(pointers, 1, vector, self.narrow_rows.steps, self.unroll, ahead)
                if self.large_pairs:
                    self.large_pairs.add_further_steps(tile, row - first, vector)
                for step, vectors in self.weights.further_steps(place):
                    tile.accumulate([pointer[step] for pointer in pointers].__getitem__, vectors.__getitem__)
            else:
                with self._window(self.rows, [row + r for r in range(height)]) as (pointers, tap):
                    count, stride = k.size(inner.count, small=8), k.size(inner.data_stride)
                    tile.multiply(pointers, stride, _from(tap * count, vector), count, self.unroll, ahead)
            finish(tile, row)

    def _by_rows(self, place: Place, first: Int, last: Int, finish: Callable[[Tile, Int], None]) -> None:
        """The rows of the tile are partial sums of one row, which do not wait for each other."""
        k, vectors = self.k, self.shape.vectors
        shape = TileShape(max(FMA_LATENCY // vectors, 1), vectors)
        stride = 1 if self.narrow_rows else k.size(self.loops[-1].data_stride)
        with k.loop(first, last, runs=True) as row:
            tile = Tile(k, shape, self.dtype, dot=self.dot)
            data = self.narrow_rows.words(row - first) if self.narrow_rows else self.rows.address(row)
            for steps in self.weights.unpacked(place):
                for number, (step, weights) in enumerate(steps):
                    tile.add_to_row(number % shape.rows, data[step * stride], weights)
            for step, weights in self.weights.further_steps(place):
                tile.add_to_row(0, data[step], weights)
            tile.add_up_rows()
            finish(tile, row)

    def _prefetcher(self, place: Place) -> Prefetcher | None:
        k, size = self.k, self.weights.size
        if k.estimate(size * self.blocking.panels) <= k.isa.l1_bytes:
            return None
        following = self.weights.start(place).to(U8) + k.size(size)
        return Prefetcher(
            k, following, dims.ceildiv(k.estimate(size) * self.unroll, k.estimate(self.steps)), self.tiles
        )

    @contextmanager
    def _window(
        self, rows: Rows, numbers: Sequence[Int], *, skips_padding: bool = True
    ) -> Iterator[tuple[list[Pointer], Any]]:
        """Opens all loops of the sum but the last. Gives each row's data there, and the tap's number."""
        k, pointers = self.k, [rows.address(number) for number in numbers]
        valid: list[Val] = []
        moved = step = k.index(0)
        with ExitStack() as loops:
            for depth, taps in enumerate(self.loops[:-1]):
                count = k.size(taps.count, small=16)
                tap = loops.enter_context(k.loop(0, count))
                moved, step = moved + tap * k.size(taps.data_stride), step * count + tap
                if taps.bound:
                    extent = k.argument(taps.bound.extent)
                    inside = [(rows.origin(n, taps) + tap * taps.dilation).within(extent) for n in numbers]
                    valid = [old & new for old, new in zip(valid, inside)] or inside
                    # Only here is a whole tile likely to lie in the padding.
                    if skips_padding and (depth == 0 or taps.dilation > 1):
                        loops.enter_context(k.when(reduce(or_, valid)))
            pointers = [pointer + moved for pointer in pointers]
            if self.zeros:
                pointers = [pointer.unless(inside, self.zeros) for pointer, inside in zip(pointers, valid)]
            yield [pointer.pinned() for pointer in pointers], step

    def _finish(
        self, place: Place, columns: Sequence[Column], first: Int, last: Int, tile: Tile, top: Int
    ) -> None:
        sizes, batch = [self.k.size(axis.size) for axis in self.output_axes], dict(zip(self.batch, place))

        def point(r: Int, v: int, value: Val) -> Point:
            row, (column, lanes) = minimum(top + r, last - 1), columns[v]
            if self.narrow_rows:
                value = self.weights.restored(value, self.narrow_rows.scale(row - first), place, v)
            coordinates = {axis.inner: index for axis, index in zip(self.output_axes, unravel(row, sizes))}
            coordinates |= batch | {self.column_axis: column}
            return Point(coordinates, self.column_axis, lanes, {self.core: value})

        is_short = self.terms.cost * tile.shape.rows * tile.shape.vectors <= MAX_UNROLLED
        is_plain = len(sizes) <= 1 and not any(isinstance(lanes.used, Val) for _, lanes in columns)
        for sums in tile.results(unrolled=is_short and is_plain):
            self.terms.store(*starmap(point, sums))


def _from(first: Int, vector: Callable[[Any, int], Val]) -> Callable[[Any, int], Val]:
    return lambda step, v: vector(first + step, v)


def _unrolling(count: Dim) -> int:
    if isinstance(count, int) and 0 < count <= 3:
        return count
    return 2 if dims.mod(count, 2) == 0 else 1
