"""The weights of a contraction, in panels as wide as its tile.

*Compact* panels are narrower in memory than the tile takes them. A single row multiplies them as they are
unpacked; for more rows, a panel is unpacked once into the thread's own memory.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fusewright.cpu.kernels.kernel import Kernel, Vectors
from fusewright.cpu.kernels.narrowing import I16_MAX, Narrowing, rescaled
from fusewright.cpu.kernels.packing import in_words, pack_panels, vector_columns
from fusewright.cpu.kernels.terms import Operand
from fusewright.cpu.kernels.weights import weights_in_order
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, minimum
from fusewright.cpu.lang.dot import load_words
from fusewright.ir import Array, Dim, dims
from fusewright.ir.types import F32, I8, I16, I32, U8
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, DequantizingContraction
from fusewright.lowering.weights import batch_axes, is_packable

#: The coordinates along the batch axes, then the number of the panel.
Place = Sequence[Int]
Column = tuple[Any, Lanes]
#: A step of the sum, with a vector of weights for each vector of the panel.
Step = tuple[Any, list[Val]]

NIBBLES = 8


class Panels:
    is_compact = False

    def __init__(self, k: Kernel, core: Contraction, columns: Vectors, vectors: int) -> None:
        self.k, self.core, self.columns, self.vectors = k, core, columns, vectors
        self.width, self._leading = vectors * columns.width, len(batch_axes(core))
        #: The bytes from one panel to the next, if they are packed.
        self.size: Dim = 0
        self._stored: Operand

    def start(self, place: Place) -> Pointer:
        return self._stored.at(dict(enumerate(place if self.size != 0 else place[:-1])))

    def vector(self, start: Pointer, columns: Sequence[Column], step: Int, vector: int) -> Val:
        """Of the panel at `start`, as the tile multiplies it."""
        return self.read(start, step, vector)

    def read(self, table: Pointer, row: Int, vector: int) -> Val:
        """From any table that is as wide as a panel."""
        return self._address(table, row, vector).load(Lanes(self.columns.width))

    def restored(self, sums: Val, row_scale: Val | None, place: Place, vector: int) -> Val:
        """The results that a vector of a tile's sums stands for."""
        return sums

    def unpacked(self, place: Place) -> Iterator[Sequence[Step]]:
        """Emits the body of a `for` over it for a few steps of a compact panel at a time."""
        raise NotImplementedError

    def further_steps(self, place: Place) -> Iterator[Step]:
        """Likewise for the steps, if any, that come on top of a panel's regular ones."""
        return iter(())

    def _store(self, weights: Array) -> None:
        self._stored = self._packed(weights)
        self.size = math.prod(weights.shape[self._leading : -1]) * self.width * weights.itemsize

    def _packed(self, array: Array) -> Operand:
        return Operand(self.k, pack_panels(array, self.columns, self.vectors, self._leading))

    def _row(self, table: Operand, place: Place, row: Int, vector: int) -> Val:
        """Of a table with a few numbers for each column."""
        return self.read(table.at(dict(enumerate(place))), row, vector)

    def _address(self, table: Pointer, row: Int, vector: int) -> Pointer:
        return table + self.k.index(row * self.width) + vector * self.columns.width


class PlainPanels(Panels):
    """Weights that only a run has are read where they lie."""

    def __init__(self, k: Kernel, core: Contraction, columns: Vectors, vectors: int) -> None:
        super().__init__(k, core, columns, vectors)
        view = weights_in_order(core)
        if is_packable(view):
            self._store(view.constant)
            return
        assert view.has_contiguous_rows, "the back end copies other weights first"
        steps = (stride for stride in reversed(view.strides[self._leading : -1]) if stride != 0)
        self._stored, self._step = Operand(k, view), k.size(next(steps, 0))

    def vector(self, start: Pointer, columns: Sequence[Column], step: Int, vector: int) -> Val:
        if self.size != 0:
            return self.read(start, step, vector)
        column, lanes = columns[vector]
        return (start + self.k.index(step * self._step) + self.k.index(column)).load(lanes)


class WordPanels(Panels):
    """For a dot instruction. With `may_compact`, weights that are narrower than it takes them stay so."""

    def __init__(
        self, narrowing: Narrowing, core: Contraction, columns: Vectors, vectors: int, *, may_compact: bool
    ) -> None:
        super().__init__(narrowing.k, core, columns, vectors)
        self._dot, stored = narrowing.dot, weights_in_order(core).constant
        weights = narrowing.weights(stored.reshape(*stored.shape[: self._leading], -1, stored.shape[-1]))
        self.is_compact = may_compact and weights.numbers.itemsize < self._dot.weights.itemsize
        self._dtype = weights.numbers.dtype if self.is_compact else self._dot.weights
        words = in_words(weights.numbers.astype(self._dtype, copy=False), self._dot.count)
        self._store(self._regular(words))
        self._steps = words.shape[-2]
        self._scales = None if weights.scales is None else self._packed(weights.scales)
        # Each column's sums have `_excess` too much, times the part of the offset that only a run has.
        offset = narrowing.offset
        known = 1 if isinstance(offset, Val) else offset
        self._factor: Val | int = offset if isinstance(offset, Val) else 1
        self._excess = self._packed(weights.numbers.sum(-2, I32, keepdims=True) * known) if known else None

    def _regular(self, words: Array) -> Array:
        """What is left of the words once any further steps are taken out."""
        return words

    def restored(self, sums: Val, row_scale: Val | None, place: Place, vector: int) -> Val:
        if self._excess:
            sums -= self._row(self._excess, place, 0, vector) * self._factor
        return rescaled(sums, row_scale, self._row(self._scales, place, 0, vector) if self._scales else None)

    def vector(self, start: Pointer, columns: Sequence[Column], step: Int, vector: int) -> Val:
        return load_words(self._dot, self._address(start, step, vector).to(self._dtype), self.columns.width)

    def unpacked(self, place: Place) -> Iterator[Sequence[Step]]:
        start, unroll = self.start(place), math.gcd(self._steps, 4)
        with self.k.loop(0, self._steps, unroll) as first:
            steps = (first + n for n in range(unroll))
            yield [(step, [self.vector(start, (), step, v) for v in range(self.vectors)]) for step in steps]


class JoinedPanels(WordPanels):
    """For `Dot.joins_steps`, and weights of 7 bits. Four of their products nearly always fit 16 bits.

    Where they might not, those of the odd step are taken out, and make a further step.
    """

    def _regular(self, words: Array) -> Array:
        numbers = words.view(I8).reshape(-1, 2, words.shape[-1], 2, 2)  # Two steps, each of two pairs
        parts = np.maximum(numbers, 0), np.maximum(-numbers, 0)
        totals = [sum(part[:, step, ..., n].astype(I16) for step in (0, 1) for n in (0, 1)) for part in parts]
        # A sum is largest where the data is 255 at all weights of one sign, and 0 at the others.
        taken = words[1::2] * (np.maximum(totals[0], totals[1]) > I16_MAX // 255).any(-1)
        words[1::2] -= taken
        count = dims.ceildiv(words.shape[-1], self.width) * self.vectors
        by_panel = np.moveaxis(
            taken[:, vector_columns(words.shape[-1], self.columns, count).reshape(-1, self.width)], 1, 0
        )
        panels, steps = np.nonzero(by_panel.any(-1))
        tables = (
            np.searchsorted(panels, np.arange(len(by_panel) + 1)),
            2 * steps + 1,
            by_panel[panels, steps].view(I32),
        )
        self._starts, self._numbers, self._further = (
            self.k.base(View.of_constant(table)) for table in tables
        )
        return words

    def further_steps(self, place: Place) -> Iterator[Step]:
        with self.k.loop(self._starts[place[-1]], self._starts[place[-1] + 1]) as entry:
            vectors = [self.read(self._further, entry, v) for v in range(self.vectors)]
            yield self._numbers[entry], vectors


class BlockPanels(Panels):
    """Quantized weights for float data: signed nibbles, eight steps to a word, or signed bytes."""

    is_compact = True

    def __init__(self, k: Kernel, core: DequantizingContraction, columns: Vectors, vectors: int) -> None:
        super().__init__(k, core, columns, vectors)
        weights, zeros = weights_in_order(core).constant, core.zeros.constant
        self._depth, self._block = len(weights), core.block
        low, high = int(weights.min()), int(weights.max())
        self._unroll = math.gcd(self._depth, self._block, NIBBLES)
        self._has_nibbles = high - low < 16 and self._unroll == NIBBLES
        # The shift that makes the weights signed is the zero point itself, where they have one and it fits.
        half, zero = 8 if self._has_nibbles else 128, int(zeros.flat[0])
        shift = zero if high - half < zero <= low + half else low + half
        signed = (weights.view(U8) - U8.type(shift % 256)).view(I8)
        if self._has_nibbles:
            self._store(in_words(signed[::2].view(U8) & 15 | signed[1::2].view(U8) << 4, 4).view(I32))
        else:
            self._store(signed)
        offsets = shift - zeros.astype(I16)
        self._scales = self._packed(core.scales.constant.astype(F32))
        self._offsets = self._packed(offsets.astype(F32)) if offsets.any() else None

    def unpacked(self, place: Place) -> Iterator[Sequence[Step]]:
        k, start, vectors = self.k, self.start(place), range(self.vectors)
        with k.loop(0, dims.ceildiv(self._depth, self._block)) as block:
            scales = [self._row(self._scales, place, block, v) for v in vectors]
            offsets = [self._row(self._offsets, place, block, v) if self._offsets else None for v in vectors]
            begin = block * self._block
            end = (
                minimum(begin + self._block, self._depth)
                if self._depth % self._block
                else begin + self._block
            )
            with k.loop(begin, end, self._unroll, runs=True) as first:
                columns = [self._numbers(start, first, v) for v in vectors]
                columns = [
                    [(x.astype(F32) if offset is None else x.astype(F32) + offset) * scale for x in column]
                    for column, scale, offset in zip(columns, scales, offsets)
                ]
                yield [(first + n, list(step)) for n, step in enumerate(zip(*columns))]

    def _numbers(self, start: Pointer, first: Int, vector: int) -> list[Val]:
        if not self._has_nibbles:
            return [self.read(start, first + n, vector) for n in range(self._unroll)]
        word = self.read(start, first // NIBBLES, vector)
        return [word << 28 - 4 * n >> 28 for n in range(NIBBLES)]
