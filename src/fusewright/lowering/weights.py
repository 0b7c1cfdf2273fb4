"""The weights of a core as a tensor of their own, which a back end may lay out in any order.

Their axes are numbered as those of the domain, followed by those of the sum.
"""

from collections.abc import Sequence
from dataclasses import replace

from fusewright.lowering.memory import View
from fusewright.lowering.region import Core


def batch_axes(core: Core) -> list[int]:
    """The axes of the domain, other than the last, along which the weights change."""
    assert core.weights
    return [axis for axis, stride in enumerate(core.weights.strides[:-1]) if stride != 0]


def column_axis(core: Core) -> int:
    return len(core.data.shape) - 1


def summed_axes(core: Core) -> list[int]:
    """One for each of the core's `taps`."""
    return [column_axis(core) + 1 + number for number in range(len(core.taps))]


def weights_along(core: Core, axes: Sequence[int]) -> View:
    """Any axis that is left out must be one along which the weights do not change."""
    assert core.weights
    shape = (*core.weights.shape, *core.counts)
    strides = (*core.weights.strides, *(taps.weight_stride for taps in core.taps))
    return replace(core.weights, shape=tuple(shape[a] for a in axes), strides=tuple(strides[a] for a in axes))


def with_weights[C: Core](core: C, copy: View, axes: Sequence[int]) -> C:
    """The core, reading from a copy of `weights_along` these axes."""
    assert core.weights
    strides, domain = dict(zip(axes, copy.strides, strict=True)), core.weights.shape
    weights = replace(copy, shape=domain, strides=tuple(strides.get(axis, 0) for axis in range(len(domain))))
    taps = (replace(t, weight_stride=strides.get(axis, 0)) for t, axis in zip(core.taps, summed_axes(core)))
    return replace(core, weights=weights, taps=tuple(taps))


def is_packable(view: View) -> bool:
    """Whether its elements can be rearranged while compiling."""
    return view.buffer.data is not None and not view.symbols and view.type.size != 0
