"""Lays constant weights out as kernels and NVIDIA's libraries read them best, once for all their readers."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fusewright.cuda.kernels.contraction import split_axes
from fusewright.cuda.kernels.quantized import NibbleContraction
from fusewright.cuda.kernels.taps import counts_of
from fusewright.ir import Array, TensorType, dims
from fusewright.ir.types import F32, U8
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Contraction, Core, DequantizingContraction, Region, Window
from fusewright.lowering.schedule import Step
from fusewright.ops.movement import permute


class WeightLayout:
    """A product gets its sum innermost (OHWI, for a convolution), and a window its channels."""

    def __init__(self) -> None:
        self._packed: dict[Hashable, Buffer] = {}

    def __call__(self, step: Step) -> Sequence[Step]:
        if not isinstance(step, Region) or not isinstance(core := step.core, Contraction | Window):
            return [step]
        laid_out = self._quantized(core) if isinstance(core, DequantizingContraction) else self._ordered(core)
        return [step.with_terms(lambda term: laid_out if term is core else term)]

    def _ordered(self, core: Core) -> Core:
        if not (weights := core.weights) or weights.buffer.data is None:
            return core
        # The axes of the domain, and then those of the sum.
        rank, shape = len(weights.shape), (*weights.shape, *counts_of(core))
        strides = (*weights.strides, *(taps.weight_stride for taps in core.taps))
        column, summed = [rank - 1], list(range(rank, len(shape)))
        order = (
            *split_axes(core)[0],
            *(column + summed if isinstance(core, Contraction) else summed + column),
        )
        source = View(weights.buffer, permute(shape, order), permute(strides, order), weights.offset)
        if source.symbols or source.type.size == 0 or source.is_contiguous:
            return core
        packed = self._pack(source.constant, source.type, "ordered")
        steps = [dict(zip(order, packed.strides)).get(axis, 0) for axis in range(len(shape))]
        return replace(
            core,
            weights=View(packed.buffer, weights.shape, tuple(steps[:rank])),
            taps=tuple(replace(taps, weight_stride=stride) for taps, stride in zip(core.taps, steps[rank:])),
        )

    def _quantized(self, core: DequantizingContraction) -> Core:
        """Weights that take at most 16 consecutive values go two to a byte."""
        (taps,), weights = core.taps, core.weights
        columns, (half, odd) = weights.shape[-1], divmod(dims.as_number(taps.count), 2)
        strides = weights.strides[-1], taps.weight_stride
        matrix = View(weights.buffer, (columns, taps.count), strides, weights.offset).constant
        core = replace(core, scales=View.of_constant(core.scales.constant))
        if odd or int(matrix.max()) - int(lowest := matrix.min()) > 15:
            return self._ordered(replace(core, zeros=View.of_constant(core.zeros.constant)))

        def nibbles(array: Array) -> Array:
            return np.asarray(
                (array[:, :half] - lowest).astype(U8) | (array[:, half:] - lowest).astype(U8) << 4
            )

        packed = self._pack(matrix, TensorType(U8, (columns, half)), "nibbles", nibbles)
        zeros = core.zeros.constant.astype(F32) - F32.type(lowest)
        fields: dict[str, Any] = {
            "weights": View(packed.buffer, weights.shape, (*weights.strides[:-1], half)),
            "taps": (replace(taps, weight_stride=1),),
            "zeros": View.of_constant(
                zeros.astype(U8) if np.array_equal(zeros.clip(0, 255) // 1, zeros) else zeros
            ),
        }
        return NibbleContraction(**vars(core) | fields)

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
