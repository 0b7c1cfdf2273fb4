"""Tensor lists, which are one tensor with a row for each element once they are read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusewright.errors import UnsupportedError
from fusewright.formats.building import Step
from fusewright.ir import Dim, Shape, Value
from fusewright.ir.types import I32, I64
from fusewright.ops.arrays import full, positions, take
from fusewright.ops.elementwise import cast, equal, where
from fusewright.ops.movement import unsqueeze
from fusewright.ops.selection import in_range
from fusewright.ops.sizes import sizes


@dataclass(eq=False)
class TensorList:
    """Writes are put off until the list is read, so that a loop that only writes can stack them instead."""

    length: Dim
    #: None for elements that are zeros, of a shape that the first write tells.
    rows: Value | None = None
    #: The index and the element of each write since.
    writes: Sequence[tuple[Value, Value]] = ()
    #: Shared with the lists that are written from this one: gains an entry whenever any of them is read.
    reads: list[None] = field(default_factory=list)

    @property
    def values(self) -> list[Value]:
        return [*filter(None, [self.rows]), *(value for write in self.writes for value in write)]

    def written(self, index: Value, element: Value) -> TensorList:
        return TensorList(self.length, self.rows, [*self.writes, (index, element)], self.reads)

    def stacked(self, blank: Callable[[], tuple[Shape, Any]]) -> Value:
        """`blank` gives the shape and the type of an element, and is asked only if none was written."""
        self.reads.append(None)
        if (rows := self.rows) is None:
            shape, dtype = (self.writes[0][1].shape, self.writes[0][1].dtype) if self.writes else blank()
            rows = full((self.length, *shape), 0, dtype)
        for index, element in self.writes:
            # A layer that gives only its last output has such a list.
            if self.length == 1 and index.scalar == 0:
                rows = unsqueeze(element, 0)
                continue
            is_written = equal(positions(rows, 0), in_range(cast(index, I64), self.length))
            rows = where(is_written, unsqueeze(element, 0), rows)
        return rows


#: What flows along an edge of a TensorFlow graph.
type Item = Value | TensorList
#: Takes the node's step, its attributes and its operands.
type ListMeaning = Callable[..., Item | Sequence[Item]]


def values_of(items: Sequence[Item]) -> list[Value]:
    return [value for item in items for value in (item.values if isinstance(item, TensorList) else [item])]


def _stack(step: Step, attributes: Mapping[str, Any], items: TensorList, shape: Value) -> Value:
    return items.stacked(lambda: (tuple(step.as_sizes(shape)), attributes["element_dtype"]))


def _gather(
    step: Step, attributes: Mapping[str, Any], items: TensorList, index: Value, shape: Value
) -> Value:
    return take(_stack(step, attributes, items, shape), index)


def _array(step: Step, attributes: Mapping[str, Any], length: Value) -> list[Item]:
    """TensorFlow 1's list has a handle, and a *flow* that orders its uses. Here the flow is the list."""
    if attributes.get("dynamic_size"):
        raise UnsupportedError("with a size that grows")
    size = step.count(length)
    return [TensorList(size), TensorList(size)]


def _read_array(step: Step, attributes: Mapping[str, Any], _: Item, index: Value, items: TensorList) -> Value:
    def blank() -> tuple[Shape, Any]:
        raise UnsupportedError("before any write")

    return take(items.stacked(blank), index)


def _scatter(
    step: Step, attributes: Mapping[str, Any], _: Item, indices: Value, rows: Value, items: TensorList
) -> TensorList:
    before = items.stacked(lambda: (rows.shape[1:], rows.dtype))
    return TensorList(items.length, step.onnx("ScatterND", before, unsqueeze(cast(indices, I64), 1), rows))


LIST_MEANINGS: Mapping[str, ListMeaning] = {
    "TensorListReserve": lambda step, _, shape, length: TensorList(step.count(length)),
    "TensorListFromTensor": lambda step, _, rows, shape: TensorList(rows.shape[0], rows),
    "TensorListSetItem": lambda step, _, items, index, element: items.written(index, element),
    "TensorListLength": lambda step, _, items: sizes(items.length, I32),
    "TensorListGetItem": _gather,
    "TensorListGather": _gather,
    "TensorListStack": _stack,
    "TensorArrayV3": _array,
    "TensorArrayWriteV3": lambda step, _, handle, index, element, items: items.written(index, element),
    "TensorArraySizeV3": lambda step, _, handle, items: sizes(items.length, I32),
    "TensorArrayReadV3": _read_array,
    "TensorArrayGatherV3": _read_array,
    "TensorArrayScatterV3": _scatter,
}
