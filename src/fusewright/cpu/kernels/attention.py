"""Attention, without its matrix of scores ever being stored.

A unit of work is some queries of one head, and *the lanes run along the queries*. Keys and values are
then only ever read an element at a time, wherever they lie, so a cache of them needs no packing; and the
softmax needs no step across lanes. Keys pass by in runs, and the softmax is online: when a run raises a
query's highest score, what it has summed so far is scaled down.

The few queries of a decoding step would leave those lanes idle, so they go one at a time, with the lanes
along the features and then along the keys.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np

from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors, even_pieces, strips
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.kernels.tile import FMA_RATE, SIDE_BY_SIDE, Tile, TileShape, choose_tile
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, Variable, fma, minimum, select
from fusewright.cpu.lang.memory import register_type
from fusewright.cpu.lang.transcendental import normal_exp
from fusewright.cpu.lang.values import interleaved, transposed
from fusewright.ir import dims
from fusewright.lowering.region import Attending, Region

#: Up to this many queries go one at a time.
FEW_QUERIES = 4
#: The queries of a unit, which share each run of keys while it is in cache, and the keys of a run.
UNIT_QUERIES = 96
RUN_TILES = 12

Head = dict[int, Any]


def attention(region: Region, options: Options) -> Launch:
    shared = _Attention(region, options)
    k, (*batch, queries, width) = shared.k, region.domain
    panels = _Panels(shared)
    scratch = k.scratch(
        shared.dtype, dims.maximum(panels.scratch_size, shared.core.depth + 2 * shared.lanes.count)
    )
    panels.states, singles = scratch, _Singles(shared, scratch)
    units, unit_panels = even_pieces(dims.ceildiv(queries, panels.size), panels.per_unit)
    unit_size = k.argument(unit_panels * panels.size)
    is_few = queries <= FEW_QUERIES if isinstance(queries, int) else shared.queries <= FEW_QUERIES
    with (
        k.flushing_subnormals(),
        k.grid([*map(k.size, batch), k.argument(units)], k.begin, k.end) as (*place, unit),
    ):
        for few in k.cases(is_few):
            last = minimum((unit + 1) * unit_size, shared.queries)
            (singles if few else panels).run(dict(enumerate(place)), unit * unit_size, last)
    shared.epilogue.report_faults()
    shared.adjustments.report_faults()
    cycles = dims.floordiv(region.flops, FMA_RATE * shared.lanes.count)
    return k.launch("attention", dims.product(batch) * units * dims.minimum(width, 1), cycles, region.flops)


class _Attention:
    """What both ways of working need."""

    def __init__(self, region: Region, options: Options) -> None:
        core = region.core
        assert isinstance(core, Attending)
        self.region, self.core, self.k = region, core, Kernel(options)
        k, self.dtype = self.k, register_type(core.dtype)
        self.lanes = Lanes(k.isa.lanes(self.dtype))
        self.epilogue, self.adjustments = Terms(k, region), Terms(k, core.scores)
        self.query, self.key = Operand(k, core.product.data), Operand(k, core.product.weights)
        self.value, self.value_stride = Operand(k, core.weights), k.size(core.taps[0].weight_stride)
        self.query_axis, self.last_axis = len(region.domain) - 2, len(region.domain) - 1
        self.queries, self.keys = k.argument(region.domain[-2]), k.argument(core.depth)
        self.features = Vectors(k, core.product.depth, self.lanes.count)
        self.value_features = Vectors(k, region.domain[-1], self.lanes.count)
        #: The highest score before any is seen. Being finite, it can be subtracted from -inf.
        self.lowest = float(np.finfo(self.dtype).min)

    def vector(self, number: float) -> Variable:
        return self.k.variable(self.k.constant(number, self.dtype, self.lanes.count))

    def adjusted(self, point: Point, raw: Val) -> Val:
        point.values[self.core.product] = raw
        return self.adjustments.value(self.core.scores.result, point)

    def exponentiate(self, places: Sequence[Pointer], peaks: Iterable[Val]) -> list[Val]:
        weights = interleaved(
            normal_exp, [place.load(self.lanes) - peak for place, peak in zip(places, peaks)]
        )
        for place, value in zip(places, weights):
            place.store(value, self.lanes)
        return weights

    def normalized(self, value: Val, total: Val) -> Val:
        """A total of 0 gives NaN if every key was hidden, and 0 if there was none."""
        return select(total > 0 if self.core.zeroes_nan else self.keys > 0, value * (1 / total), 0.0)

    def store(self, place: Head, feature: Int, lanes: Lanes, value: Val) -> None:
        self.epilogue.store(
            Point(place | {self.last_axis: feature}, self.last_axis, lanes, {self.core: value})
        )


@dataclass(frozen=True)
class _Panel:
    """The state of a few vectors of queries. Each field is rows of one element for each query."""

    first: Any
    peaks: Pointer
    totals: Pointer
    queries: Pointer
    results: Pointer


class _Panels:
    def __init__(self, shared: _Attention) -> None:
        self.a, self.k, self.lanes, self.count = shared, shared.k, shared.lanes, shared.lanes.count
        vectors = dims.ceildiv(self.k.estimate(shared.region.domain[-2]), self.count)
        self.shape = choose_tile(
            self.k.isa, self.k.estimate(shared.core.depth), vectors, 2 if vectors < 12 else 3
        )
        self.size = self.shape.vectors * self.count
        self.per_unit, self.run_keys = max(UNIT_QUERIES // self.size, 1), RUN_TILES * self.shape.rows
        # The last tile of features may reach past their end.
        query_rows, result_rows = (
            v.count * self.count + self.shape.rows for v in (shared.features, shared.value_features)
        )
        self.state_size, self.query_size = (
            self.k.size(n * self.size) for n in (2 + query_rows + result_rows, query_rows)
        )
        self.scratch_size = (2 + query_rows + result_rows) * self.size * self.per_unit
        self.states: Pointer
        self.scores = self.k.array(shared.dtype, (self.run_keys + SIDE_BY_SIDE) * self.size)

    def run(self, head: Head, first: Int, last: Int) -> None:
        k, a = self.k, self.a
        for panel in self._panels(first, last):
            self._begin(head, panel)
        with k.loop(0, a.keys, self.run_keys) as first_key:
            keys = minimum(a.keys - first_key, self.run_keys)
            for panel in self._panels(first, last):
                decay = self._weigh(panel, self._score(head, panel, first_key, keys), keys)
                self._add_values(head, panel, first_key, keys, decay)
        for panel in self._panels(first, last):
            self._finish(head, panel)

    def _panels(self, first: Any, last: Any) -> Iterable[_Panel]:
        with self.k.loop(0, (last - first + self.size - 1) // self.size) as number:
            peaks = self.states + number * self.state_size
            queries = peaks + 2 * self.size
            yield _Panel(
                first + number * self.size, peaks, peaks + self.size, queries, queries + self.query_size
            )

    def _row(self, rows: Pointer, row: Int = 0) -> list[Pointer]:
        return [rows + row * self.size + v * self.count for v in range(self.shape.vectors)]

    def _vector(self, rows: Pointer, row: Int, vector: int) -> Val:
        return self._row(rows, row)[vector].load(self.lanes)

    def _begin(self, head: Head, panel: _Panel) -> None:
        k, a = self.k, self.a
        with k.loop(0, self.size, self.count) as lane:
            with k.loop(0, a.features.size, self.count) as start:
                feature, used = a.features.at(start)
                numbers = (minimum(panel.first + lane + n, a.queries - 1) for n in range(self.count))
                rows = [
                    (a.query.at(head | {a.query_axis: number}) + feature).load(used) for number in numbers
                ]
                for n, column in enumerate(transposed(rows)):
                    (panel.queries + (feature + n) * self.size + lane).store(column, self.lanes)
            (panel.peaks + lane).store(a.lowest, self.lanes)
            (panel.totals + lane).store(0.0, self.lanes)
            with k.loop(0, a.value_features.size) as feature:
                (panel.results + feature * self.size + lane).store(0.0, self.lanes)

    def _score(self, head: Head, panel: _Panel, first_key: Any, keys: Any) -> list[Val]:
        """Fills `scores`, and returns the highest of each query so far."""
        k, a = self.k, self.a
        peaks = [k.variable(place.load(self.lanes)) for place in self._row(panel.peaks)]
        with k.loop(0, keys, self.shape.rows, runs=True) as row:
            numbers = (first_key + minimum(row + r, keys - 1) for r in range(self.shape.rows))
            rows = [a.key.at(head | {a.last_axis: number}).pinned() for number in numbers]
            tile = Tile(k, self.shape, a.dtype)
            tile.multiply(
                rows, 1, partial(self._vector, panel.queries), a.features.size, 1 + a.features.is_exact
            )
            for sums in tile.results(unrolled=a.adjustments.cost <= 8):
                for r, v, raw in sums:
                    key, query = minimum(row + r, keys - 1), panel.first + v * self.count
                    used = Lanes(self.count, minimum(a.queries - query, self.count))
                    point = Point(
                        head | {a.query_axis: query, a.last_axis: first_key + key}, a.query_axis, used
                    )
                    self._row(self.scores, key)[v].store(score := a.adjusted(point, raw), self.lanes)
                    peaks[v].value = _larger(score, peaks[v].value)
        return [peak.value for peak in peaks]

    def _weigh(self, panel: _Panel, peaks: Sequence[Val], keys: Any) -> Pointer:
        """Turns the scores into weights. Returns the factors that bring earlier sums to their scale."""
        a, together = self.a, max(SIDE_BY_SIDE // self.shape.vectors, 1)
        decay = self.k.array(a.dtype, self.size)
        for old, new, peak in zip(self._row(panel.peaks), self._row(decay), peaks):
            new.store(old.load(self.lanes), self.lanes)
            old.store(peak, self.lanes)
        factors = a.exponentiate(self._row(decay), peaks)
        totals = [
            self.k.variable(place.load(self.lanes) * f) for place, f in zip(self._row(panel.totals), factors)
        ]
        for spare in range(together - 1):
            for place in self._row(self.scores, keys + spare):
                place.store(-np.inf, self.lanes)
        with self.k.loop(0, keys, together, runs=True) as key:
            places = [place for n in range(together) for place in self._row(self.scores, key + n)]
            for total, weights in zip(cycle(totals), a.exponentiate(places, cycle(peaks))):
                total.value += weights
        for place, total in zip(self._row(panel.totals), totals):
            place.store(total.value, self.lanes)
        return decay

    def _add_values(self, head: Head, panel: _Panel, first_key: Any, keys: Any, decay: Pointer) -> None:
        k, a, width = self.k, self.a, self.a.value_features.size
        values = a.value.at(head) + first_key * a.value_stride
        with k.loop(0, width, self.shape.rows) as feature:
            columns = [(values + minimum(feature + r, width - 1)).pinned() for r in range(self.shape.rows)]
            tile = Tile(k, self.shape, a.dtype)
            tile.multiply(columns, a.value_stride, partial(self._vector, self.scores), keys)
            for (r, sums), v in product(enumerate(tile.rows()), range(self.shape.vectors)):
                place = self._row(panel.results, feature + r)[v]
                place.store(fma(place.load(self.lanes), self._vector(decay, 0, v), sums[v]), self.lanes)

    def _finish(self, head: Head, panel: _Panel) -> None:
        k, a, count = self.k, self.a, self.count
        square, queries = k.array(a.dtype, count * count), minimum(a.queries - panel.first, self.size)
        with k.loop(0, queries, count) as lane, k.loop(0, a.value_features.size, count) as start:
            (feature, used), total = a.value_features.at(start), (panel.totals + lane).load(self.lanes)
            columns = (
                (panel.results + (feature + n) * self.size + lane).load(self.lanes) for n in range(count)
            )
            for n, row in enumerate(transposed([a.normalized(column, total) for column in columns])):
                (square + n * count).store(row, self.lanes)
            with k.loop(0, minimum(queries - lane, count)) as n:
                a.store(
                    head | {a.query_axis: panel.first + lane + n},
                    feature,
                    used,
                    (square + n * count).load(self.lanes),
                )


class _Singles:
    def __init__(self, shared: _Attention, scores: Pointer) -> None:
        """`scores` has room for a vector and a few keys more than there are."""
        self.a, self.k, self.count, self.scores = shared, shared.k, shared.lanes.count, scores

    def run(self, head: Head, first: Int, last: Int) -> None:
        with self.k.loop(first, last) as query:
            place = head | {self.a.query_axis: query}
            self._score(head, self.a.query.at(place))
            self._add_values(head, place, self._weigh(place))

    def _score(self, head: Head, query: Pointer) -> None:
        k, a = self.k, self.a
        with k.loop(0, a.keys, SIDE_BY_SIDE) as first:
            keys = [
                a.key.at(head | {a.last_axis: minimum(first + n, a.keys - 1)}) for n in range(SIDE_BY_SIDE)
            ]
            totals = [a.vector(0) for _ in keys]
            for (start,), used in strips(k, a.features.size, a.core.product.depth, self.count):
                features = (query + start).load(used)
                for key, total in zip(keys, totals):
                    total.value = fma((key + start).load(used), features, total.value)
            for n, total in enumerate(totals):
                self.scores[first + n] = total.value.across(Val.__add__)

    def _weigh(self, place: Head) -> Val:
        """Turns the scores into weights, and returns their total."""
        k, a = self.k, self.a
        peak, total = a.vector(a.lowest), a.vector(0)
        for (start,), used in strips(k, a.keys, a.core.depth, self.count):
            raw = (self.scores + start).load(a.lanes)
            score = a.adjusted(Point(place | {a.last_axis: start}, a.last_axis, used), raw)
            (self.scores + start).store(score := select(used.mask(k), score, -np.inf), a.lanes)
            peak.value = _larger(score, peak.value)
        highest = peak.value.across(_larger)
        with k.loop(0, a.keys, self.count) as start:
            total.value += a.exponentiate([self.scores + start], [highest])[0]
        return total.value.across(Val.__add__)

    def _add_values(self, head: Head, place: Head, total: Val) -> None:
        k, a = self.k, self.a
        shape = TileShape(1, min(max(k.estimate(a.value_features.count), 1), 8))
        with k.loop(0, a.value_features.size, shape.vectors * self.count) as first:
            features = [a.value_features.at(first + v * self.count, clamp=True) for v in range(shape.vectors)]
            columns = [(a.value.at(head) + start).pinned() for start, _ in features]
            tile = Tile(k, shape, a.dtype)
            tile.multiply(
                [self.scores],
                1,
                lambda key, v: (columns[v] + key * a.value_stride).load(features[v][1]),
                a.keys,
            )
            for (start, used), value in zip(features, tile.rows()[0]):
                a.store(place, start, used, a.normalized(value, total))


def _larger(a: Val, b: Val) -> Val:
    """May lose a NaN, which comes back through its own exponential."""
    return select(a > b, a, b)
