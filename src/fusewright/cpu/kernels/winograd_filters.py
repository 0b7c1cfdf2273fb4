"""The weights of a convolution, transformed for Winograd's products while compiling."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fusewright.cpu.isa import Dot
from fusewright.cpu.kernels.directions import Direction, kernel_view
from fusewright.cpu.kernels.kernel import Kernel, Vectors
from fusewright.cpu.kernels.narrowing import Narrowing
from fusewright.cpu.kernels.packing import in_words, vector_columns
from fusewright.cpu.lang import Pointer
from fusewright.cpu.lang.dot import word_type
from fusewright.ir import Array
from fusewright.ir.types import F32
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, IntegerContraction


def transformed_filters(
    core: Contraction, directions: Sequence[Direction], columns: Vectors, layout: tuple[int, int, int]
) -> Array:
    """As `[group, point, panel, channel, lane]`. `layout` counts groups, their panels, and their vectors."""
    kernel, (groups, panels, vectors) = _in_parts(kernel_view(core).constant, directions), layout
    *window, channels, size = kernel.shape
    lanes = vector_columns(size, columns, groups * panels * vectors).reshape(groups, panels, -1)
    gathered = np.moveaxis(kernel, -1, 0)[lanes]  # [group, panel, lane, *window, channel]
    ordered = gathered.transpose(0, *range(3, 3 + len(window)), 1, -1, 2)
    matrix = reduce(np.kron, (direction.filtering.filter_matrix() for direction in directions)).astype(F32)
    if isinstance(core, IntegerContraction):  # Each transform has halves.
        matrix *= 2 ** sum(direction.filtering.span > 1 for direction in directions)
    transformed: Array = matrix @ ordered.reshape(groups, matrix.shape[1], -1)
    return transformed.reshape(groups, len(matrix), panels, channels, -1)


def _in_parts(kernel: Array, directions: Sequence[Direction]) -> Array:
    """With a window of one part's size, and the channels once for each part. The last parts end in zeros."""
    for axis, direction in reversed(list(enumerate(directions))):
        if direction.parts > 1:
            taps = np.arange(direction.parts * direction.filtering.taps).reshape(direction.parts, -1).T
            zeros = [(0, taps.max() + 1 - size if at == axis else 0) for at, size in enumerate(kernel.shape)]
            parts = np.moveaxis(np.pad(kernel, zeros).take(taps, axis), axis + 1, -3)
            kernel = parts.reshape(*parts.shape[:-3], -1, parts.shape[-1])
    return kernel


def stored_filters(
    k: Kernel, filters: Array, narrowing: Narrowing | None, dot: Dot | None
) -> tuple[Pointer, Pointer | None]:
    """The filters as `dot` takes them, and the scales of their columns if they have any."""
    scales = None
    if narrowing:
        weights = narrowing.weights(filters)
        filters = weights.numbers
        scales = None if weights.scales is None else k.base(View.of_constant(weights.scales))
    if dot:
        filters = in_words(filters.astype(dot.weights, copy=False), dot.count).view(word_type(dot))
    return k.base(View.of_constant(filters)), scales
