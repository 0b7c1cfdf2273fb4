"""Rows of data, narrowed into a thread's own memory just before its tiles read them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from fusewright.cpu.kernels.kernel import odd_lines
from fusewright.cpu.kernels.narrowing import Narrowing, ScaledShort
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, fma, minimum
from fusewright.cpu.lang.dot import word_type
from fusewright.cpu.lang.memory import stored_type
from fusewright.ir import Dim, dims
from fusewright.ir.types import F32, I32

#: Enough independent sums of squares to hide the latency of a multiply-add.
STREAMS = 4


@dataclass(frozen=True)
class Source:
    """A row consists of runs of `length` elements that lie `stride` apart."""

    #: Opens the loops over a row's runs, and gives the start of a run and its number.
    runs: Callable[[Int], AbstractContextManager[tuple[Pointer, Int]]]
    length: int
    stride: Int = 1


class NarrowRows:
    def __init__(self, narrowing: Narrowing, depth: int, capacity: Dim) -> None:
        self._narrowing, self._k, self._dot = narrowing, narrowing.k, narrowing.dot
        self._depth, self._width = depth, narrowing.k.isa.lanes(F32)
        self.steps = dims.ceildiv(depth, self._dot.count)
        self._pitch = odd_lines(self.steps, I32)
        # The last store of a row may reach into the next one.
        self._words = self._k.scratch(word_type(self._dot), capacity * self._pitch + 2 * self._width)
        is_scaled = isinstance(narrowing, ScaledShort)
        self._scales = self._k.scratch(F32, capacity + self._width) if is_scaled else None

    def words(self, row: Int, further: int = 0) -> Pointer:
        return self._words + row * self._pitch + further * self._pitch

    def scale(self, row: Int) -> Val | None:
        return self._scales[row] if self._scales else None

    def fill(self, first: Int, count: Int, source: Source) -> None:
        """Makes the first `count` rows of `source` those from `first` on."""
        k, narrowing, lanes = self._k, self._narrowing, Lanes(self._width)
        if not (isinstance(narrowing, ScaledShort) and self._scales):
            with k.loop(0, count, runs=True) as row:
                self._narrow(source, row, self.words(first + row), None)
            narrowing.check_data()
            return
        factors = k.array(F32, self._width)
        with k.loop(0, count, self._width, runs=True) as start:
            factors.store(0, lanes)
            with k.loop(0, minimum(count - start, self._width), runs=True) as row:
                factors[row] = self._squares(source, start + row)
            for target, values in zip(
                (factors, self._scales + first + start),
                narrowing.row_scales(factors.load(lanes), self._depth),
            ):
                target.store(values, lanes)
            with k.loop(0, minimum(count - start, self._width), runs=True) as row:
                self._narrow(source, start + row, self.words(first + start + row), factors[row])

    def _squares(self, source: Source, row: Int) -> Val:
        k, width = self._k, self._width if _is_dense(source) else 1
        totals = [
            k.variable(k.constant(0, F32, width))
            for _ in range(min(dims.ceildiv(source.length, width), STREAMS))
        ]
        with source.runs(row) as (run, _):
            for pieces in self._pieces(source, run, width, STREAMS):
                for total, (_, x) in zip(totals, pieces):
                    total.value = fma(x, x, total.value)
        return sum((total.value for total in totals[1:]), totals[0].value).across(Val.__add__)

    def _narrow(self, source: Source, row: Int, words: Pointer, factor: Val | None) -> None:
        if self._depth % self._dot.count:
            words[self.steps - 1] = 0
        with source.runs(row) as (run, number):
            target = words.to(stored_type(self._dot.data)) + number * source.length
            for pieces in self._pieces(source, run, 2 * self._width if _is_dense(source) else 1, 2):
                for start, x in pieces:
                    (target + start).store(self._narrowing.data(x, factor), Lanes(x.lanes))

    def _pieces(
        self, source: Source, run: Pointer, width: int, together: int
    ) -> Iterator[Sequence[tuple[Any, Val]]]:
        """Emits the body of a `for` over it for a few vectors of a run at a time, each with its position.

        The last vector of floats is filled up with zeros. Bytes have no masked loads, so theirs moves back.
        """
        length, is_masked = source.length, run.dtype == F32
        width = width if is_masked else min(width, 1 << length.bit_length() - 1)
        whole = length // (width * together) * width * together

        def piece(start: Any, lanes: Lanes) -> tuple[Any, Val]:
            return start, (run + start * source.stride).load(lanes)

        def last(start: int) -> tuple[Any, Val]:
            if not is_masked:
                return piece(length - width, Lanes(width))
            count = self._width if length - start <= self._width else width
            return piece(start, Lanes(count, None if length - start == count else length - start))

        if whole:
            with self._k.loop(0, whole, width * together) as first:
                yield [piece(first + n * width, Lanes(width)) for n in range(together)]
        yield [
            piece(at, Lanes(width)) if at + width <= length else last(at)
            for at in range(whole, length, width)
        ]


def _is_dense(source: Source) -> bool:
    return isinstance(source.stride, int) and source.stride == 1
