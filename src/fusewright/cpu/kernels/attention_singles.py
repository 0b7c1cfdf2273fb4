"""Attention for one query at a time, with the lanes along the features and then along the keys."""

import numpy as np

from fusewright.cpu.kernels.attention_shared import Head, Shared, larger
from fusewright.cpu.kernels.kernel import strips
from fusewright.cpu.kernels.terms import Point
from fusewright.cpu.kernels.tile import SIDE_BY_SIDE, Tile, TileShape
from fusewright.cpu.lang import Int, Pointer, Val, fma, minimum, select


class SingleQueries:
    def __init__(self, shared: Shared, scores: Pointer) -> None:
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
            peak.value = larger(score, peak.value)
        highest = peak.value.across(larger)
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
