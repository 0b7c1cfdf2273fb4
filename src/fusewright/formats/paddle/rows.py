"""Sequences of different lengths ("LoD" tensors), which Paddle packs into one matrix of rows.

We keep the matrix, so that operators on single rows need not know, but give each sequence as many rows.
What the rows past a sequence's end hold is arbitrary.
"""

from dataclasses import dataclass

from fusewright.ir import Dim, Value
from fusewright.ops.elementwise import where
from fusewright.ops.movement import reshape
from fusewright.ops.sizes import Iota


@dataclass(frozen=True)
class Rows:
    #: One int64 for each sequence.
    lengths: Value
    steps: Dim

    @property
    def count(self) -> Dim:
        return self.lengths.shape[0] * self.steps

    def padded(self, x: Value, fill: float = 0) -> Value:
        """As `[sequences, steps, …]`, with `fill` past the end of each."""
        return self.masked(reshape(x, (self.lengths.shape[0], self.steps, *x.shape[1:])), fill)

    def masked(self, padded: Value, fill: float = 0) -> Value:
        return where(Iota(self.steps, 1, padded.rank)() < self.by_sequence(padded.rank), padded, fill)

    def packed(self, padded: Value) -> Value:
        return reshape(padded, (self.count, *padded.shape[2:]))

    def by_sequence(self, rank: int) -> Value:
        """The lengths, along the first of `rank` axes."""
        return reshape(self.lengths, (*self.lengths.shape, *[1] * (rank - 1)))
