"""Attention for many queries, with the lanes along them.

Keys and values are only ever read an element at a time, wherever they lie, so a cache of them needs no
packing; and the softmax needs no step across lanes. Keys pass by in runs, and the softmax is online: when
a run raises a query's highest score, what it has summed so far is scaled down.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle, product
from typing import Any

import numpy as np

from fusewright.cpu.kernels.attention_shared import Head, Shared, larger
from fusewright.cpu.kernels.terms import Point
from fusewright.cpu.kernels.tile import SIDE_BY_SIDE, Tile, choose_tile
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, fma, minimum
from fusewright.cpu.lang.values import transposed
from fusewright.ir import dims

#: The queries of a unit, which share each run of keys while it is in cache, and the keys of a run.
UNIT_QUERIES = 96
RUN_TILES = 12


@dataclass(frozen=True)
class _Panel:
    """The state of a few vectors of queries. Each field is rows of one element for each query."""

    first: Any
    peaks: Pointer
    totals: Pointer
    queries: Pointer
    results: Pointer


class QueryPanels:
    def __init__(self, shared: Shared) -> None:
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
        self.scores = self.k.array(shared.dtype, (self.run_keys + SIDE_BY_SIDE) * self.size)

    def run(self, states: Pointer, head: Head, first: Int, last: Int) -> None:
        """`states` has room for `scratch_size` elements."""
        k, a = self.k, self.a
        for panel in self._panels(states, first, last):
            self._begin(head, panel)
        with k.loop(0, a.keys, self.run_keys) as first_key:
            keys = minimum(a.keys - first_key, self.run_keys)
            for panel in self._panels(states, first, last):
                decay = self._weigh(panel, self._score(head, panel, first_key, keys), keys)
                self._add_values(head, panel, first_key, keys, decay)
        for panel in self._panels(states, first, last):
            self._finish(head, panel)

    def _panels(self, states: Pointer, first: Any, last: Any) -> Iterable[_Panel]:
        with self.k.loop(0, (last - first + self.size - 1) // self.size) as number:
            peaks = states + number * self.state_size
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
                    peaks[v].value = larger(score, peaks[v].value)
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
