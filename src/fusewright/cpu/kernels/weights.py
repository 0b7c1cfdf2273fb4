"""The order in which kernels read weights. Constants are packed; others may need a copy."""

from collections.abc import Sequence
from dataclasses import replace

from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, Core, Region, Taps, Window
from fusewright.lowering.schedule import Reserve, Step
from fusewright.lowering.weights import (
    batch_axes,
    column_axis,
    is_packable,
    summed_axes,
    weights_along,
    with_weights,
)


def merged_loops(core: Core) -> list[Taps]:
    """Joins loops that walk the data evenly. The weights follow the order of the loops in any case."""
    loops = list(_loops(core).values())
    if any(taps.bound for taps in loops):
        return loops
    merged = loops[:1]
    for taps in loops[1:]:
        if merged[-1].data_stride == taps.data_stride * taps.count:
            merged[-1] = replace(taps, count=merged[-1].count * taps.count)
        else:
            merged.append(taps)
    return merged


def weights_in_order(core: Core) -> View:
    """The weights as `[*batch, *sum, column]`."""
    return weights_along(core, _order(core))


def with_readable_weights(step: Step) -> Sequence[Step]:
    """Kernels read unpacked weights a row of columns at a time, and take even steps from row to row."""
    if (
        not isinstance(step, Region)
        or not isinstance(core := step.core, Contraction | Window)
        or not core.weights
    ):
        return [step]
    source = weights_in_order(core)
    if is_packable(source) or (source.has_contiguous_rows and len(_loops(core)) == 1):
        return [step]
    copy = View.allocate(source.type)
    reading = step.with_core(with_weights(core, copy, _order(core)))
    return [Reserve(copy.buffer, copy.buffer.size), Region.copy(source, copy, step.name), reading]


def _order(core: Core) -> list[int]:
    return [*batch_axes(core), *_loops(core), column_axis(core)]


def _loops(core: Core) -> dict[int, Taps]:
    """The sum's loops by axis, outermost first. Channels are innermost unless they lie far apart."""
    loops = dict(zip(summed_axes(core), core.taps))
    if not isinstance(core, Contraction):
        return loops
    axis, channels = loops.popitem()
    window = {axis: taps for axis, taps in loops.items() if taps.bound or taps.count != 1}
    are_adjacent = channels.data_stride == 1 and channels.count != 1
    if are_adjacent or any(taps.bound for taps in window.values()):
        return window | {axis: channels}
    return {axis: channels} | window
