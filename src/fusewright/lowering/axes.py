"""Merges the axes of a domain, so that a kernel needs fewer loops and divisions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fusewright.ir import Dim
from fusewright.lowering.memory import View


@dataclass(frozen=True)
class Axis:
    """Consecutive axes of a domain that can be walked as one, with the strides of the last, `inner`."""

    size: Dim
    inner: int


def merge_axes(axes: Iterable[int], views: Sequence[View], apart: Iterable[int] = ()) -> list[Axis]:
    """Drops the axes of size 1, and joins neighbours that every view steps through evenly."""
    merged: list[Axis] = []
    separate = set(apart)
    for axis in axes:
        if (size := views[0].shape[axis]) == 1:
            continue
        outer = merged[-1].inner if merged else None
        if (
            outer is not None
            and not separate & {outer, axis}
            and all(view.strides[outer] == view.strides[axis] * size for view in views)
        ):
            merged[-1] = Axis(merged[-1].size * size, axis)
        else:
            merged.append(Axis(size, axis))
    return merged
