"""Where the data of each row of a contraction begins, and where its window lies."""

from collections.abc import Mapping, Sequence
from typing import Any

from fusewright.cpu.kernels.kernel import Kernel
from fusewright.cpu.kernels.terms import Operand
from fusewright.cpu.lang import Int, Pointer, Val, minimum
from fusewright.ir.types import I64
from fusewright.lowering.axes import Axis
from fusewright.lowering.region import Taps

#: Bounds the table on the stack.
MAX_BLOCK_ROWS = 288


class Rows:
    """A block of rows, and `spare` more that repeat its last.

    Unless the rows are evenly spaced, they go into a table, so that a tile need not divide to find its own.
    """

    def __init__(
        self,
        k: Kernel,
        data: Operand,
        axes: Sequence[Axis],
        padded: Sequence[Taps],
        batch: Mapping[int, Int],
        block: tuple[Any, Any],
        spare: int,
    ) -> None:
        self._k, self._data, self._axes, self._padded, self._batch = k, data, axes, padded, batch
        self.first, self.last = block
        self._table = self._tabulate(spare) if len(axes) > 1 or padded else None

    def address(self, row: Int) -> Pointer:
        if self._table is not None:
            return self._k.pointer(self._entry(self._table, row)[0], self._data.base.dtype)
        clamped = minimum(row, self.last - 1)
        return self._data.at({**self._batch, **{axis.inner: clamped for axis in self._axes}})

    def origin(self, row: Int, taps: Taps) -> Val:
        """The position of the row's first tap, which is negative in the padding."""
        assert self._table is not None
        return self._entry(self._table, row)[1 + self._padded.index(taps)]

    def _entry(self, table: Pointer, row: Int) -> Pointer:
        return table + self._k.index((row - self.first) * (1 + len(self._padded)))

    def _tabulate(self, spare: int) -> Pointer:
        k, fields = self._k, 1 + len(self._padded)
        table, row = k.array(I64, (MAX_BLOCK_ROWS + spare) * fields), k.variable(self.first)
        with k.grid([k.size(axis.size) for axis in self._axes], self.first, self.last) as place:
            coordinates = {axis.inner: index for axis, index in zip(self._axes, place)}
            entry = self._entry(table, row.value)
            entry[0] = self._data.at({**self._batch, **coordinates}).address()
            for field, taps in enumerate(self._padded, start=1):
                assert taps.bound
                start = coordinates.get(taps.bound.axis, 0) * taps.stride
                entry[field] = k.index(start - k.size(taps.bound.before, small=8))
            row.value += 1
        end = self._entry(table, self.last)
        with k.loop(0, spare * fields) as word:
            end[word] = end[word - fields]
        return table
