"""Lists of tensors, which loops grow. A list is two tensors, so that it can be the state of a loop."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from fusewright.formats.building import Step
from fusewright.ir import Dim, Value, dims
from fusewright.ir.requirements import Unmet
from fusewright.ops.arrays import flat, full, take
from fusewright.ops.movement import concat, move_axis, narrow, reshape
from fusewright.ops.sizes import sizes


@dataclass(frozen=True)
class TensorList:
    #: The elements joined along their first axis. None until a first element tells their type.
    joined: Value | None = None
    #: Where each element starts in `joined`, and where the last one ends.
    bounds: Value | None = None
    #: The size of every element's first axis, or None if they may differ.
    height: Dim | None = None
    has_scalars: bool = False

    @property
    def parts(self) -> tuple[Value, Value]:
        if not (self.joined and self.bounds):
            raise Unmet("needs a list that is not empty")
        return self.joined, self.bounds

    @property
    def length(self) -> Dim:
        return self.bounds.shape[0] - 1 if self.bounds else 0

    def read(self, step: Step, index: Dim) -> Value:
        joined, bounds = self.parts
        index += self.length * dims.is_positive(-index)
        step.require.at_least(index, 0)
        step.require.at_least(self.length, index + 1)
        if self.height is not None:
            element = narrow(joined, 0, index * self.height, self.height)
        else:
            start, stop = (take(bounds, sizes(at)) for at in (index, index + 1))
            element = narrow(joined, 0, step.count(start), step.count(stop - start))
        return reshape(element, ()) if self.has_scalars else element

    def written(self, step: Step, index: Dim, x: Value) -> TensorList:
        """With `x` in place of the element at `index`, or after the last one."""
        element = x if x.rank else flat(x)
        height = element.shape[0]
        step.require.at_least(index, 0)
        step.require.at_least(self.length, index)
        if self.joined is None:
            return TensorList(element, sizes([0, height]), height, not x.rank)
        joined, bounds = self.parts
        if index == self.length:
            joined = concat([joined, element], 0)
            bounds = concat([bounds, sizes([joined.shape[0]])], 0)
        else:
            following = dims.minimum(index + 1, self.length)
            start, stop = (step.count(take(bounds, sizes(at))) for at in (index, following))
            joined = concat([_before(joined, start), element, _from(joined, stop)], 0)
            later = _from(bounds, following) + (start + height - stop)
            bounds = concat([_before(bounds, index + 1), later], 0)
        return TensorList(joined, bounds, height if height == self.height else None, self.has_scalars)

    def stacked(self, step: Step, axis: int) -> Value:
        """The elements along a new axis."""
        joined, _ = self.parts
        height = self.height
        if height is None:
            height = step.require.divisible(joined.shape[0], dims.maximum(self.length, 1))
        shape = () if self.has_scalars else (height, *joined.shape[1:])
        return move_axis(reshape(joined, (self.length, *shape)), 0, axis)

    def emptied(self) -> TensorList:
        """No elements, of the type of these."""
        joined, _ = self.parts
        nothing = full((0, *joined.shape[1:]), 0, joined.dtype)
        return TensorList(nothing, sizes([0]), self.height, self.has_scalars)


#: What a variable holds, if anything.
type Item = Value | TensorList | None


def _before(x: Value, end: Dim) -> Value:
    return narrow(x, 0, 0, end)


def _from(x: Value, start: Dim) -> Value:
    return narrow(x, 0, start, x.shape[0] - start)


def tensors_of(items: Iterable[Item]) -> list[Value]:
    parts = ((item.joined, item.bounds) if isinstance(item, TensorList) else (item,) for item in items)
    return [value for values in parts for value in values if value]


def rebuilt(items: Iterable[Item], tensors: Iterable[Value]) -> list[Item]:
    """`items`, with `tensors` in place of their own."""
    remaining = iter(tensors)

    def like(item: Item) -> Item:
        if not isinstance(item, TensorList):
            return item and next(remaining)
        return replace(item, joined=next(remaining), bounds=next(remaining)) if item.joined else item

    return list(map(like, items))
