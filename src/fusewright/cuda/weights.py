"""Lays constant weights out as kernels and NVIDIA's libraries read them best, once for all their readers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from fusewright.cuda.kernels.quantized import NibbleContraction
from fusewright.ir import Array, TensorType, dims
from fusewright.ir.types import F32, U8
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Contraction, Core, DequantizingContraction, Region, Window
from fusewright.lowering.schedule import Step
from fusewright.lowering.weights import (
    batch_axes,
    column_axis,
    is_packable,
    summed_axes,
    weights_along,
    with_weights,
)


class WeightLayout:
    """A product gets its sum innermost (OHWI, for a convolution), and a window its channels."""

    def __init__(self) -> None:
        self._packed: dict[Hashable, Buffer] = {}

    def __call__(self, step: Step) -> Sequence[Step]:
        if not isinstance(step, Region) or not isinstance(core := step.core, Contraction | Window):
            return [step]
        laid_out = self._quantized(core) if isinstance(core, DequantizingContraction) else self._ordered(core)
        return [step.with_core(laid_out)]

    def _ordered(self, core: Core) -> Core:
        if not core.weights:
            return core
        column, summed = [column_axis(core)], summed_axes(core)
        order = batch_axes(core) + (column + summed if isinstance(core, Contraction) else summed + column)
        source = weights_along(core, order)
        if not is_packable(source) or source.is_contiguous:
            return core
        return with_weights(core, self._pack(source.constant, source.type, "ordered"), order)

    def _quantized(self, core: DequantizingContraction) -> Core:
        """Weights that take at most 16 consecutive values go two to a byte."""
        order = [column_axis(core), *summed_axes(core)]
        matrix = weights_along(core, order).constant
        columns, (half, odd) = len(matrix), divmod(matrix.shape[1], 2)
        core = replace(core, scales=View.of_constant(core.scales.constant))
        if odd or int(matrix.max()) - int(lowest := matrix.min()) > 15:
            return self._ordered(replace(core, zeros=View.of_constant(core.zeros.constant)))

        def nibbles(array: Array) -> Array:
            return np.asarray(
                (array[:, :half] - lowest).astype(U8) | (array[:, half:] - lowest).astype(U8) << 4
            )

        packed = self._pack(matrix, TensorType(U8, (columns, half)), "nibbles", nibbles)
        zeros = core.zeros.constant.astype(F32) - F32.type(lowest)
        zeros = zeros.astype(U8) if np.array_equal(zeros.clip(0, 255) // 1, zeros) else zeros
        core = with_weights(replace(core, zeros=View.of_constant(zeros)), packed, order)
        return NibbleContraction(**vars(core))

    def _pack(
        self, array: Array, type: TensorType, how: str, change: Callable[[Array], Array] = np.asarray
    ) -> View:
        """The copy is made only on its way to the device."""

        def fill(place: Array) -> None:
            place.reshape(tuple(map(dims.as_number, type.shape)))[...] = change(array)

        buffer = self._packed.setdefault((how, identity_of(array)), Buffer(type.dtype, type.size, fill=fill))
        return View.of(buffer, type.shape)


def identity_of(array: Array) -> Hashable:
    """Equal for two views of the same elements, for as long as they live."""
    return array.ctypes.data, array.dtype, array.shape, array.strides
