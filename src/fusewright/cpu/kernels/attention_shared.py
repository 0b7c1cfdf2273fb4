"""What both ways of computing attention need: its operands, and the steps of its softmax."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fusewright.cpu.kernels.kernel import Kernel, Options, Vectors
from fusewright.cpu.kernels.terms import Operand, Point, Terms
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, Variable, select
from fusewright.cpu.lang.memory import register_type
from fusewright.cpu.lang.transcendental import normal_exp
from fusewright.cpu.lang.values import interleaved
from fusewright.lowering.region import Attending, Region

#: The coordinates of the axes before the queries.
Head = dict[int, Any]


class Shared:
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


def larger(a: Val, b: Val) -> Val:
    """May lose a NaN, which comes back through its own exponential."""
    return select(a > b, a, b)
