"""Attention, without its matrix of scores ever leaving the cache.

A unit of work is a block of queries of one head, and *the lanes run along the queries*. Keys and values
are then only ever read an element at a time, wherever they lie, so a cache of them needs no packing; and
the softmax needs no step across lanes. The few queries of a decoding step would leave those lanes idle,
so they go one at a time, with the lanes along the width and then along the keys.
"""

from collections.abc import Sequence
from typing import Any

from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors, strips
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_RATE, Tile, TileShape, choose_tile
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, minimum, select, transcendental
from fusewright.cpu.lang.memory import register_type
from fusewright.cpu.lang.values import transposed
from fusewright.ir import dims
from fusewright.lowering.region import Attending, Region

#: Up to this many queries go one at a time.
FEW_QUERIES = 4
#: Keys whose products with one query are summed side by side.
KEYS_AT_ONCE = 4


def attention(region: Region, options: Options) -> Launch:
    return _Attention(region, options).generate()


class _Attention:
    def __init__(self, region: Region, options: Options) -> None:
        core = region.core
        assert isinstance(core, Attending)
        self.region, self.core, self.k = region, core, Kernel(options)
        k, self.product = self.k, core.product
        self.dtype = register_type(core.dtype)
        self.lanes = Lanes(k.isa.lanes(self.dtype))
        self.epilogue, self.adjustments = Terms(k, region), Terms(k, core.scores)
        self.query, self.key, self.value = (
            Operand(k, v) for v in (self.product.data, self.product.weights, core.weights)
        )
        self.query_axis, self.last_axis = len(region.domain) - 2, len(region.domain) - 1
        self.queries, self.keys = k.argument(region.domain[-2]), k.argument(core.depth)
        self.value_stride = k.size(core.taps[0].weight_stride)
        self.width, self.value_width = (
            Vectors(k, n, self.lanes.count) for n in (self.product.depth, region.domain[-1])
        )
        vectors = -(-k.estimate(region.domain[-2]) // self.lanes.count)
        self.shape = choose_tile(k.isa, k.estimate(core.depth), vectors, max_vectors=2 if vectors < 12 else 3)
        self.block = self.shape.vectors * self.lanes.count
        # One column for each query: first its features and later its result, then its scores.
        self.feature_rows = dims.maximum(self.width.count, self.value_width.count) * self.lanes.count
        self.features = k.scratch(
            self.dtype, (self.feature_rows + core.depth + self.lanes.count) * self.block
        )
        self.scores = self.features + k.size(self.feature_rows * self.block)

    def generate(self) -> Launch:
        k, (*batch, queries, width) = self.k, self.region.domain
        blocks = dims.ceildiv(queries, self.block)
        with (
            k.flushing_subnormals(),
            k.grid([*map(k.size, batch), k.argument(blocks)], k.begin, k.end) as (*place, block),
        ):
            head = dict(enumerate(place))
            for few in k.cases(
                queries <= FEW_QUERIES if isinstance(queries, int) else self.queries <= FEW_QUERIES
            ):
                if few:
                    with k.loop(block * self.block, minimum((block + 1) * self.block, self.queries)) as query:
                        self._one_query(head | {self.query_axis: query})
                else:
                    self._block_of_queries(head, block * self.block)
        self.epilogue.report_faults()
        self.adjustments.report_faults()
        flops = 2 * dims.product(batch) * queries * self.core.depth * (self.product.depth + width)
        cycles = dims.floordiv(flops, FMA_RATE * self.lanes.count)
        return k.launch("attention", dims.product(batch) * blocks * dims.minimum(width, 1), cycles, flops)

    def _block_of_queries(self, head: dict[int, Any], first: Any) -> None:
        k, count = self.k, self.lanes.count
        starts = [first + v * count for v in range(self.shape.vectors)]
        with k.loop(0, self.block, count) as lane, k.loop(0, self.width.size, count) as start:
            feature, used = self.width.at(start)
            rows = (
                self.query.at(head | {self.query_axis: self._query(first + lane + n)}) for n in range(count)
            )
            for n, column in enumerate(transposed([(row + feature).load(used) for row in rows])):
                (self.features + (feature + n) * self.block + lane).store(column, self.lanes)

        peaks = [k.variable(k.constant(-float("inf"), self.dtype, count)) for _ in starts]
        with k.loop(0, self.keys, self.shape.rows) as first_key:
            keys = [minimum(first_key + r, self.keys - 1) for r in range(self.shape.rows)]
            rows_of_keys = [self.key.at(head | {self.last_axis: key}) for key in keys]
            tile = self._times_columns(rows_of_keys, 1, self.features, self.width.size)
            for r, sums in tile.results(unrolled=False):
                key = minimum(first_key + r, self.keys - 1)
                for v, (start, raw, peak) in enumerate(zip(starts, sums, peaks)):
                    used = Lanes(count, minimum(self.queries - start, count))
                    place = head | {self.query_axis: start, self.last_axis: key}
                    score = self._adjusted(Point(place, self.query_axis, used), raw)
                    (self.scores + key * self.block + v * count).store(score, self.lanes)
                    peak.value = _larger(score, peak.value)

        totals = [k.variable(k.constant(0, self.dtype, count)) for _ in starts]
        with k.loop(0, self.keys) as key:
            for v, (peak, total) in enumerate(zip(peaks, totals)):
                total.value += self._exponentiate(
                    self.scores + key * self.block + v * count, peak.value, self.lanes
                )

        width = self.value_width.size
        with k.loop(0, width, self.shape.rows) as first_feature:
            features = [minimum(first_feature + r, width - 1) for r in range(self.shape.rows)]
            columns = [self.value.at(head) + feature for feature in features]
            tile = self._times_columns(columns, self.value_stride, self.scores, self.keys)
            for feature, (_, sums) in zip(features, tile.results(unrolled=True)):
                for v, value in enumerate(sums):
                    (self.features + feature * self.block + v * count).store(value, self.lanes)
        factors = k.array(self.dtype, self.block)
        for v, total in enumerate(totals):
            (factors + v * count).store(self._reciprocal(total.value), self.lanes)
        self._store_block(head, first, factors)

    def _store_block(self, head: dict[int, Any], first: Any, factors: Pointer) -> None:
        k, count = self.k, self.lanes.count
        square = k.array(self.dtype, count * count)
        queries = minimum(self.queries - first, self.block)
        with k.loop(0, queries, count) as lane, k.loop(0, self.value_width.size, count) as start:
            feature, used = self.value_width.at(start)
            columns = [
                (self.features + (feature + n) * self.block + lane).load(self.lanes) for n in range(count)
            ]
            factor = (factors + lane).load(self.lanes)
            for n, row in enumerate(transposed([self._normalized(column, factor) for column in columns])):
                (square + n * count).store(row, self.lanes)
            with k.loop(0, minimum(queries - lane, count)) as n:
                place = head | {self.query_axis: first + lane + n, self.last_axis: feature}
                self.epilogue.store(
                    Point(place, self.last_axis, used, {self.core: (square + n * count).load(self.lanes)})
                )

    def _times_columns(self, rows: Sequence[Pointer], stride: Int, columns: Pointer, depth: Int) -> Tile:
        def vector(step: Int, v: int) -> Val:
            return (columns + step * self.block + v * self.lanes.count).load(self.lanes)

        tile = Tile(self.k, self.shape, self.dtype)
        tile.multiply([row.pinned() for row in rows], stride, vector, depth)
        return tile

    def _one_query(self, place: dict[int, Any]) -> None:
        k, count, query = self.k, self.lanes.count, self.query.at(place)
        head = {axis: index for axis, index in place.items() if axis != self.query_axis}
        with k.loop(0, self.keys, KEYS_AT_ONCE) as first:
            keys = [
                self.key.at(head | {self.last_axis: minimum(first + n, self.keys - 1)})
                for n in range(KEYS_AT_ONCE)
            ]
            tile = Tile(k, TileShape(KEYS_AT_ONCE, 1), self.dtype)
            for _, start, used in strips(k, self.width.size, self.product.depth, count, unroll=1):
                tile.accumulate(lambda r: (keys[r] + start).load(used), lambda _: (query + start).load(used))  # noqa: B023
            for n, (sums,) in tile.results(unrolled=True):
                self.scores[first + n] = sums.across(Val.__add__)

        peak = k.variable(k.constant(-float("inf"), self.dtype, count))
        for _, start, used in strips(k, self.keys, self.core.depth, count, unroll=1):
            point = Point(place | {self.last_axis: start}, self.last_axis, used)
            score = select(
                used.mask(k), self._adjusted(point, (self.scores + start).load(self.lanes)), -float("inf")
            )
            (self.scores + start).store(score, self.lanes)
            peak.value = _larger(score, peak.value)
        highest, total = peak.value.across(_larger), k.variable(k.constant(0, self.dtype, count))
        with k.loop(0, self.keys, count) as start:
            total.value += self._exponentiate(self.scores + start, highest, self.lanes)
        factor = self._reciprocal(total.value.across(Val.__add__))

        shape = TileShape(1, min(max(k.estimate(self.value_width.count), 1), 8))
        with k.loop(0, self.value_width.size, shape.vectors * count) as first:
            features = [self.value_width.at(first + v * count, clamp=True) for v in range(shape.vectors)]
            tile, values = (
                Tile(k, shape, self.dtype),
                [(self.value.at(head) + start).pinned() for start, _ in features],
            )
            with k.loop(0, self.keys) as key:
                tile.accumulate(
                    lambda _: self.scores[key],
                    lambda v: (values[v] + key * self.value_stride).load(features[v][1]),
                )
            for _, row in tile.results(unrolled=True):
                for (start, used), value in zip(features, row):
                    point = Point(place | {self.last_axis: start}, self.last_axis, used)
                    point.values[self.core] = self._normalized(value, factor)
                    self.epilogue.store(point)

    def _query(self, number: Int) -> Any:
        return minimum(number, self.queries - 1)

    def _adjusted(self, point: Point, raw: Val) -> Val:
        point.values[self.product] = raw
        return self.adjustments.value(self.core.scores.result, point)

    def _exponentiate(self, scores: Pointer, peak: Val, lanes: Lanes) -> Val:
        scores.store(weights := transcendental.exp(scores.load(lanes) - peak), lanes)
        return weights

    def _reciprocal(self, total: Val) -> Val:
        """Without any key the sum is empty, and so is zero."""
        return select(self.keys > 0, 1 / total, 0.0)

    def _normalized(self, value: Val, factor: Val) -> Val:
        return select(factor.equals(factor), value * factor, 0.0) if self.core.zeroes_nan else value * factor


def _larger(a: Val, b: Val) -> Val:
    """May lose a NaN, which comes back through its own exponential."""
    return select(a > b, a, b)
