"""Keeps sums exact with an instruction that adds two products of bytes in 16 bits, and saturates.

That cannot happen while two neighbouring bytes of data add up to 256 at most, since -128 · 256 still fits.
Behind a ReLU nearly all do. Where a step of a tile's sum has a larger pair, its bytes are halved, which
leaves at most 128 of each, and the rest makes a further step.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from typing import Any

from fusewright.cpu.kernels.kernel import Kernel
from fusewright.cpu.kernels.narrow_rows import NarrowRows
from fusewright.cpu.kernels.tile import Tile
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, maximum, minimum
from fusewright.ir import Dim
from fusewright.ir.types import I16, I32, I64

MAX_PAIR = 256


class LargePairs:
    def __init__(self, k: Kernel, rows: NarrowRows, height: int, tiles: Dim) -> None:
        self._k, self._rows, self._height = k, rows, height
        #: For each tile, how many further steps it has. Each of those is its number, and a word for each row.
        self._size = 1 + rows.steps * (1 + height)
        self._lists = k.scratch(I32, tiles * self._size)

    def split(self, count: Int) -> None:
        """Within the first `count` rows."""
        k, steps, lanes = self._k, self._rows.steps, Lanes(self._k.isa.lanes(I32))
        with k.loop(0, count, self._height, runs=True) as top:
            rows = [self._rows.words(minimum(top + r, count - 1)) for r in range(self._height)]
            found = k.variable(0)
            with k.loop(0, steps, lanes.count) as first:
                # A row's pitch has room for the last vector, whose spare lanes can only raise a false alarm.
                largest = reduce(maximum, (_pairs((row + first).load(lanes)) for row in rows))
                with (
                    k.when((largest > MAX_PAIR).any()),
                    k.loop(first, minimum(first + lanes.count, steps)) as step,
                ):
                    words = [row[step] for row in rows]
                    with k.when(reduce(or_, ((_pairs(word) > MAX_PAIR).any() for word in words))):
                        entry = self._entry(top, found.value)
                        entry[0] = k.index(step).astype(I32)
                        for r, (row, word) in enumerate(zip(rows, words), start=1):
                            entry[r] = half = word >> 1 & 0x7F7F7F7F
                            row[step] = word - half
                        found.value += 1
            self._list(top)[0] = found.value.astype(I32)

    def add_further_steps(self, tile: Tile, top: Int, weights: Callable[[Any, int], Val]) -> None:
        with self._k.loop(0, self._list(top)[0].astype(I64)) as number:
            entry = self._entry(top, number)
            tile.accumulate((entry + 1).__getitem__, partial(weights, entry[0].astype(I64)))

    def _list(self, top: Int) -> Pointer:
        return self._lists + top // self._height * self._size

    def _entry(self, top: Int, number: Int) -> Pointer:
        return self._list(top) + number * (1 + self._height) + 1


def _pairs(words: Val) -> Val:
    pairs = words.bits_as(I16)
    return (pairs & 255) + (pairs >> 8 & 255)
