"""Winograd's minimal filtering along one axis, from Toom-Cook interpolation.

F(m, r) gives `m` outputs of an `r`-tap filter with `m + r - 1` multiplications: the data and the filter
are evaluated at that many points, multiplied there, and interpolated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.polynomial.polynomial import polyfromroots

from fusewright.cpu.lang import Val, fma
from fusewright.ir import Array

#: The points besides 0 and infinity, each with its negative. Near 1 they amplify rounding the least.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (1.0, 0.5, 2.0)}
SPANS = tuple(_POINTS)


@dataclass(frozen=True)
class Filtering:
    outputs: int
    taps: int

    @property
    def span(self) -> int:
        return self.outputs + self.taps - 1

    @cached_property
    def _points(self) -> list[float]:
        return [0.0, *(signed for point in _POINTS[self.span] for signed in (point, -point))]

    def _others(self, point: float) -> list[float]:
        return [other for other in self._points if other != point]

    def filter_matrix(self) -> Array:
        """`[span, taps]`"""
        if self.span == 1:
            return np.ones((1, 1))
        rows = [p ** np.arange(self.taps) / np.prod([p - q for q in self._others(p)]) for p in self._points]
        return np.array([*rows, np.eye(self.taps)[-1]])

    def transform_data(self, values: Sequence[Val]) -> list[Val]:
        """The rows of a point and its negative differ only in the sign of their odd terms."""
        if self.span == 1:
            return list(values)
        results = [_combination(polyfromroots(self._others(0.0)), values)]
        for point in _POINTS[self.span]:
            row = polyfromroots(self._others(point))
            even, odd = (_combination(row[first::2], values[first::2]) for first in (0, 1))
            results += [even + odd, even - odd]
        return [*results, _combination(polyfromroots(self._points), values)]

    def transform_products(self, values: Sequence[Val]) -> list[Val]:
        if self.span == 1:
            return list(values)
        at_zero, *paired, at_infinity = values
        pairs = list(zip(paired[::2], paired[1::2]))
        return [
            _combination(
                [power == 0, power == self.outputs - 1, *(point**power for point in _POINTS[self.span])],
                [at_zero, at_infinity, *(a - b if power % 2 else a + b for a, b in pairs)],
            )
            for power in range(self.outputs)
        ]


def _combination(coefficients: Sequence[float] | Array, values: Sequence[Val]) -> Val:
    terms = sorted(((float(c), v) for c, v in zip(coefficients, values) if c), key=lambda term: term[0] != 1)
    (scale, first), *rest = terms
    total = first if scale == 1 else first * scale
    for scale, value in rest:
        total = total + value if scale == 1 else total - value if scale == -1 else fma(value, scale, total)
    return total
