"""Estimates the time of a contraction, and chooses between the direct one and Winograd's."""

from collections.abc import Sequence
from math import prod

import numpy as np

from fusewright.cpu.kernels.directions import Direction, kernel_view, transforms
from fusewright.cpu.kernels.kernel import Options
from fusewright.cpu.kernels.narrowing import RoundedContraction, dot_for
from fusewright.cpu.kernels.tile import product_cycles
from fusewright.cpu.kernels.weights import merged_loops
from fusewright.ir import dims
from fusewright.ir.types import F32, I32
from fusewright.lowering.region import Contraction, IntegerContraction, Region
from fusewright.lowering.weights import batch_axes

#: A direct convolution is exact to more places, so it is given this much benefit of the doubt.
MARGIN = 0.9
#: The bytes of a stored weight, and the cycles to narrow a vector of data and to finish a row of it.
_NARROWING = {"i16": (2, 2.0, 10), "bf16": (2, 1.0, 2), "int8": (1, 2.0, 2), "exact": (1, 0.6, 2)}


def choose_winograd(region: Region, options: Options) -> list[Direction] | None:
    """The transforms that should take the least time, or None if the direct convolution should."""
    core = region.core
    assert isinstance(core, Contraction)
    if isinstance(core, RoundedContraction) and not core.rounding.winograd:
        return None
    costs = [
        (cycles(region, options, directions), directions) for directions in transforms(region, core, options)
    ]
    cost, best = min(costs, key=lambda pair: pair[0], default=(0, None))
    if not best or (cost >= MARGIN * cycles(region, options) and not isinstance(core, RoundedContraction)):
        return None
    return None if isinstance(core, IntegerContraction) and _may_overflow(core) else best


def cycles(region: Region, options: Options, directions: Sequence[Direction] | None = None) -> float:
    """On one core and without the epilogue, with these transforms or directly."""
    core, isa, estimate = region.core, options.isa, options.estimate
    assert isinstance(core, Contraction)
    lanes, dot, batch = isa.lanes(F32), dot_for(isa, core), batch_axes(core)
    vectors = max(dims.ceildiv(estimate(region.domain[-1]), lanes), 1)
    precision = core.rounding.precision if isinstance(core, RoundedContraction) else "exact"
    weight_bytes, per_vector, per_row = _NARROWING[precision] if dot else (F32.itemsize, 0, 0)
    if not directions:
        rows = max(
            estimate(dims.product(s for axis, s in enumerate(region.domain[:-1]) if axis not in batch)), 1
        )
        depth, inner = estimate(core.depth), merged_loops(core)[-1]
        run = max(estimate(inner.count), 1)
        pieces = depth // run * (dims.ceildiv(run, lanes) + 1 if inner.data_stride == 1 else run)
        narrowing = rows * (pieces * per_vector + per_row + vectors * bool(dot))
        return (product_cycles(isa, rows, vectors, depth, weight_bytes, dot) + narrowing) * prod(
            estimate(region.domain[axis]) for axis in batch
        )
    patches = max(estimate(region.domain[0] * dims.product(d.patches for d in directions)), 1)
    points, passes = prod(d.filtering.span for d in directions), sum(d.filtering.span > 1 for d in directions)
    channels, parts = estimate(core.taps[-1].count), prod(d.parts for d in directions)
    depth, pieces = parts * channels, parts * dims.ceildiv(channels, lanes)
    if isinstance(core, IntegerContraction):
        dot, weight_bytes, per_vector, per_row = isa.dot("i16"), 2, -passes, 0
    per_point = (2 * passes + 1 + per_vector) * pieces + per_row + (passes + 3) * vectors
    return product_cycles(isa, patches, vectors, points * depth, weight_bytes, dot) + patches * (
        60 * parts + points * per_point
    )


def _may_overflow(core: IntegerContraction) -> bool:
    """The transforms give four times the sums."""
    weights = kernel_view(core).constant
    return bool(np.abs(weights, dtype=I32).sum(tuple(range(weights.ndim - 1))).max() * 255 * 4 >= 1 << 31)
