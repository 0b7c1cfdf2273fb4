"""What a region means, in NumPy. Kernels are tested against this, and this against the graph."""

from collections.abc import Callable, Mapping
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from fusewright.ir import Array, Dim
from fusewright.ir.evaluate import evaluate_op
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import (
    Attending,
    Core,
    DequantizingContraction,
    IntegerContraction,
    Region,
    Window,
)
from fusewright.lowering.terms import Apply, Checked, Index, Literal, Load, Size, Term, Total
from fusewright.ops.elementwise import add
from fusewright.ops.indexing import checked
from fusewright.ops.matmul import summable
from fusewright.ops.reduction import Fold, Softmax, identity


def evaluate_region(region: Region, memory: Mapping[Buffer, Array], size: Callable[[Dim], Any]) -> None:
    """Writes the region's output. `memory` holds each buffer, and `size` evaluates dimensions."""
    evaluator = _Evaluator(region, memory, size)
    with np.errstate(all="ignore"):
        for term in region.terms:
            evaluator.values[term] = evaluator.compute(term)
    addresses, result = np.broadcast_arrays(
        evaluator.addresses(region.output), evaluator.values[region.result]
    )
    memory[region.output.buffer][addresses] = result


class _Evaluator:
    def __init__(self, region: Region, memory: Mapping[Buffer, Array], size: Callable[[Dim], Any]) -> None:
        self.region, self.memory, self.size = region, memory, size
        self.domain = tuple(map(size, region.domain))
        self.grid = np.indices(self.domain, sparse=True)
        self.values: dict[Term, Array] = {}

    def compute(self, term: Term) -> Array:
        operands = [self.values[operand] for operand in term.operands]
        match term:
            case Literal():
                return np.asarray(term.value, term.dtype)
            case Size():
                return np.asarray(self.size(term.dim), term.dtype)
            case Index():
                return np.asarray(self.grid[term.axis])
            case Load():
                moved = sum(index * self.size(stride) for index, (_, stride) in zip(operands, term.lookups))
                return self.read(term.view, moved, operands[-1] if term.guard else True)
            case Checked():
                extent = self.size(term.extent)
                return np.asarray(checked(operands[0], extent) % extent)
            case Apply():
                return evaluate_op(term.op, operands)[0]
            case Total():
                return Fold(self.region.reduced, term.combine).evaluate(
                    np.broadcast_to(operands[0], self.domain)
                )
            case Attending():
                return self.attending(term)
        assert isinstance(term, Core)
        return self.core(term)

    def attending(self, core: Attending) -> Array:
        scores = {core.data.buffer: np.empty(self.size(core.data.buffer.size), core.dtype)}
        evaluate_region(core.scores, {**self.memory, **scores}, self.size)
        shape = tuple(map(self.size, core.data.shape))
        (weights,) = evaluate_op(Softmax((len(shape) - 1,)), [scores[core.data.buffer].reshape(shape)])
        weights = np.where(np.isnan(weights), 0, weights) if core.zeroes_nan else weights
        values = (
            self.read(core.weights, key * self.size(core.taps[0].weight_stride), True)
            for key in range(shape[-1])
        )
        terms = (summable(weights[..., key, None]) * value for key, value in enumerate(values))
        return np.asarray(sum(terms, np.zeros(self.domain))).astype(core.dtype)

    def core(self, core: Core) -> Array:
        combine = core.combine if isinstance(core, Window) else add
        neutral = identity(combine, core.dtype)
        total = summable(np.full(self.domain, neutral, core.dtype))
        for tap in product(*(range(self.size(taps.count)) for taps in core.taps)):
            places = [
                (
                    self.grid[bound.axis] * taps.stride + k * taps.dilation - self.size(bound.before),
                    bound.extent,
                )
                for k, taps in zip(tap, core.taps)
                if (bound := taps.bound)
            ]
            inside = reduce(
                np.logical_and, ((at >= 0) & (at < self.size(end)) for at, end in places), np.True_
            )
            moved = sum(k * self.size(taps.data_stride) for k, taps in zip(tap, core.taps))
            element = summable(self.read(core.data, moved, inside))
            if isinstance(core, IntegerContraction):
                element = element.astype(core.dtype) - self.read(core.zero, 0, True)
            element = np.where(inside, element, neutral)
            if core.weights:
                moved = sum(k * self.size(taps.weight_stride) for k, taps in zip(tap, core.taps))
                weights = self.read(core.weights, moved, True)
                if isinstance(core, DequantizingContraction):
                    scales, zeros = (
                        view.constant[tap[0] // core.block] for view in (core.scales, core.zeros)
                    )
                    weights = (weights.astype(np.float32) - zeros) * scales
                element = element * summable(weights)
            total = combine.function(total, element)
        return total.astype(core.dtype)

    def addresses(self, view: View) -> Array:
        steps = (index * self.size(stride) for index, stride in zip(self.grid, view.strides) if stride != 0)
        return np.asarray(sum(steps, self.size(view.offset)))

    def read(self, view: View, moved: Any, guard: Any) -> Array:
        elements = self.memory[view.buffer] if view.buffer.data is None else view.buffer.data
        addresses, wanted = np.broadcast_arrays(self.addresses(view) + moved, guard)
        values = np.zeros(addresses.shape, elements.dtype)
        values[wanted] = elements[addresses[wanted]]
        return values
