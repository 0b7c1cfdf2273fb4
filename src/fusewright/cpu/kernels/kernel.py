"""What every generator builds on: a function's arguments, its units of work, and its vectors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.cpu.isa import Isa
from fusewright.cpu.lang import Function, Int, Lanes, Pointer, Val, minimum
from fusewright.ir import Dim, DType, dims
from fusewright.ir.types import I64
from fusewright.lowering.memory import Buffer, View
from fusewright.runtime.abi import Context, Record, Status

CACHE_LINE = 64


@dataclass(frozen=True)
class Address:
    buffer: Buffer
    offset: Dim = 0


@dataclass(frozen=True)
class Fault:
    """Stands for the status that reports this message."""

    message: str


@dataclass(frozen=True)
class Scratch:
    """Stands for the address of memory of which each thread may use `size` bytes."""

    size: Dim


type Argument = Dim | Address | Fault | Scratch


@dataclass(frozen=True)
class Options:
    isa: Isa
    #: A guess at a dimension, to tune for. Any other size must still work.
    estimate: Callable[[Dim], int]
    #: Whether infinities and NaNs must reach exactly the places that they do in the graph.
    exact_places: bool = False


@dataclass(frozen=True)
class Launch:
    """A kernel with the arguments of one step. Steps whose functions are equal share their code."""

    function: Function
    arguments: Sequence[Argument]
    kind: str
    #: How many pieces the work comes in. Their results must not depend on who runs which.
    units: Dim
    #: A rough count of the cycles that all take, which decides how many threads are worth waking.
    cycles: Dim
    #: For profiles: the arithmetic, and the least memory traffic.
    flops: Dim = 0
    bytes: Dim = 0
    saving: float = 1.0


class Kernel(Function):
    """`kernel(record, begin, end, thread)` does the units from `begin` to `end`: at least one.

    `thread` is twice the number of the thread, plus 1 unless this is its first range of the launch.
    """

    def __init__(self, options: Options) -> None:
        super().__init__(options.isa, 4)
        record, self.begin, self.end, thread = self.parameters
        self.thread, self.is_first_range = thread >> 1, (thread & 1).equals(0)
        self.estimate = options.estimate
        self._record = self.pointer(record, I64)
        self._arguments: list[Argument] = []
        #: The position of the arguments for scratch memory, and the thread's part of it.
        self._scratch: tuple[int, Val] | None = None
        self._scratch_bytes: Dim = 0

    def launch(self, kind: str, units: Dim, cycles: Dim, flops: Dim = 0) -> Launch:
        return Launch(self, self._arguments, kind, units, cycles, flops)

    def argument(self, argument: Argument) -> Val:
        """Each call passes one more, so that the code does not depend on which happen to be equal."""
        slot = self._record + (Record.WORDS + len(self._arguments))
        self._arguments.append(argument)
        return Val(self.code, I64, 1, *self.code.pure(f"load i64, {slot}", 0))

    def size(self, dim: Dim, small: int = 1) -> Any:
        """A number in the code if it is `small`. Otherwise an argument, so that layers share kernels."""
        return dim if isinstance(dim, int) and abs(dim) <= small else self.argument(dim)

    def number(self, number: Any, dtype: DType) -> Val:
        """A constant of the model. Those that differ from layer to layer are arguments."""
        if (
            dtype.kind != "f"
            or float(np.float16(np.clip(number, -1e4, 1e4))) == number
            or not np.isfinite(number)
        ):
            return self.constant(number, dtype)
        word = np.array([number, 0], dtype).view(np.int64)[0]
        value = self.argument(int(word)).astype(np.dtype(f"i{dtype.itemsize}")).bits_as(dtype)
        value.never_nan = True
        return value

    def base(self, view: View) -> Pointer:
        return self.pointer(self.argument(Address(view.buffer, view.offset)), view.buffer.dtype)

    def scratch(self, dtype: DType, count: Dim) -> Pointer:
        """Memory of the thread's own, which keeps its contents from one range of a launch to the next."""
        if self._scratch is None:
            self._scratch = len(self._arguments), self.argument(Scratch(0)) + self.thread * self.argument(0)
        (position, start), used = self._scratch, self._scratch_bytes
        self._scratch_bytes += dims.ceildiv(count * dtype.itemsize, CACHE_LINE) * CACHE_LINE
        self._arguments[position : position + 2] = Scratch(self._scratch_bytes), self._scratch_bytes
        return self.pointer(start + (used if isinstance(used, int) else self.argument(used)), dtype)

    def repeat_exactly_if(self, condition: Val) -> None:
        """Has the engine repeat the run with kernels that are right for any numbers."""
        with self.when(condition):
            self.context(Context.STATUS).store_atomic(Status.NOT_FINITE)

    def context(self, field: Context) -> Pointer:
        return self.pointer(self._record[Record.CONTEXT], I64) + field

    def fail_if(self, condition: Val, message: str) -> None:
        with self.when(condition):
            self.context(Context.STATUS).store_atomic(self.argument(Fault(message)))


class Held:
    """Which block of a launch a thread has prepared in its scratch memory."""

    def __init__(self, k: Kernel) -> None:
        self._k, self._block = k, k.scratch(I64, 1)
        with k.when(k.is_first_range):
            self._block.store(-1)

    @contextmanager
    def unless(self, block: Int) -> Iterator[None]:
        """For the code that prepares `block`, which is skipped if that is the one."""
        with self._k.when(self._block.load().differs(block)):
            self._block.store(block)
            yield


class Vectors:
    """Covers an axis with vectors whose lanes are computed independently.

    Where the axis is known to hold a whole vector, the last one moves back to end with it, and repeats
    some lanes. Otherwise its spare lanes are masked.
    """

    def __init__(self, k: Kernel, size: Dim, width: int) -> None:
        self.width, self.count = width, dims.ceildiv(size, width)
        self.size = k.size(size, small=width)
        self.is_exact = dims.mod(size, width) == 0
        self.overlaps = not self.is_exact and dims.provably_le(width, size)

    def at(self, start: Int, *, clamp: bool = False) -> tuple[Any, Lanes]:
        """The first element and the lanes of the vector that nominally begins at `start`, which may lie
        past the end with `clamp`."""
        if self.overlaps or (self.is_exact and clamp):
            return minimum(start, self.size - self.width), Lanes(self.width)
        return start, Lanes(self.width, None if self.is_exact else minimum(self.size - start, self.width))


def strips(k: Kernel, size: Int, dim: Dim, width: int, unroll: int = 1) -> Iterator[tuple[list[Any], Lanes]]:
    """Emits the body of a `for` over it so that it sees each element of an axis exactly once.

    Yields the first element of each of up to `unroll` vectors, and their lanes.
    """
    done: Any = 0
    if unroll > 1 and not dims.provably_le(dim + 1, width * unroll):
        done = size // (width * unroll) * (width * unroll)
        with k.loop(0, done, width * unroll) as start:
            yield [start + stream * width for stream in range(unroll)], Lanes(width)
        if dims.mod(dim, width * unroll) == 0:
            return
    with k.loop(done, size, width) as start:
        yield [start], Lanes(width, None if dims.mod(dim, width) == 0 else minimum(size - start, width))


def odd_lines(count: int, dtype: DType) -> int:
    """At least `count` elements, in an odd number of cache lines: rows a power of two apart share sets."""
    line = CACHE_LINE // dtype.itemsize
    return (dims.ceildiv(count, line) | 1) * line


def even_pieces(size: Dim, most: Dim) -> tuple[Dim, Dim]:
    """The count and the length of the fewest even pieces of at most `most` that cover `size`."""
    count = dims.ceildiv(size, most)
    return count, dims.maximum(dims.ceildiv(size, dims.maximum(count, 1)), 1)
