"""The order in which kernels read weights. Constants are packed; others may need a copy."""

from collections.abc import Sequence
from dataclasses import replace

from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, Core, Region, Taps, Window
from fusewright.lowering.schedule import Reserve, Step


def summed_axes(core: Core) -> list[Taps]:
    """The loops of the sum, outermost first. Channels are innermost unless they lie far apart."""
    if not isinstance(core, Contraction):
        return list(core.taps)
    *window, channels = core.taps
    window = [taps for taps in window if taps.bound or taps.count != 1]
    if (
        any(taps.bound for taps in window)
        or not window
        or (channels.data_stride == 1 and channels.count != 1)
    ):
        return [*window, channels]
    return [channels, *window]


def merged_loops(core: Core) -> list[Taps]:
    """Joins loops that walk the data evenly. The weights follow the order of the loops in any case."""
    loops = summed_axes(core)
    if any(taps.bound for taps in loops):
        return loops
    merged = loops[:1]
    for taps in loops[1:]:
        if merged[-1].data_stride == taps.data_stride * taps.count:
            merged[-1] = replace(taps, count=merged[-1].count * taps.count)
        else:
            merged.append(taps)
    return merged


def batch_axes(core: Core) -> list[int]:
    """The axes of the domain, other than the last, along which the weights change."""
    return (
        [axis for axis, stride in enumerate(core.weights.strides[:-1]) if stride != 0] if core.weights else []
    )


def weights_in_order(core: Core) -> View:
    """The weights as `[*batch, *sum, column]`."""
    assert core.weights
    view, batch, loops = core.weights, batch_axes(core), summed_axes(core)
    shape = (*(view.shape[axis] for axis in batch), *(taps.count for taps in loops), view.shape[-1])
    strides = (
        *(view.strides[axis] for axis in batch),
        *(taps.weight_stride for taps in loops),
        view.strides[-1],
    )
    return View(view.buffer, shape, strides, view.offset)


def is_packable(view: View) -> bool:
    return view.buffer.data is not None and not view.symbols and view.type.size != 0


def with_readable_weights(step: Step) -> Sequence[Step]:
    """Kernels read unpacked weights a row of columns at a time, and take even steps from row to row."""
    if (
        not isinstance(step, Region)
        or not isinstance(core := step.core, Contraction | Window)
        or not core.weights
    ):
        return [step]
    source, batch, loops = weights_in_order(core), batch_axes(core), summed_axes(core)
    if is_packable(source) or (source.has_contiguous_rows and len(loops) == 1):
        return [step]
    copy = View.allocate(source.type)
    by_axis = dict(zip([*batch, len(step.domain) - 1], [*copy.strides[: len(batch)], copy.strides[-1]]))
    by_taps = dict(zip(map(id, loops), copy.strides[len(batch) :]))
    weights = View(copy.buffer, step.domain, tuple(by_axis.get(axis, 0) for axis in range(len(step.domain))))
    taps = tuple(replace(taps, weight_stride=by_taps.get(id(taps), 0)) for taps in core.taps)
    reading = step.with_terms(
        lambda term: replace(core, weights=weights, taps=taps) if term is core else term
    )
    return [Reserve(copy.buffer, copy.buffer.size), Region.copy(source, copy, step.name), reading]
