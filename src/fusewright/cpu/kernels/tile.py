"""The register tile at the heart of every product: a few rows of data times a few vectors of weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from fusewright.cpu.isa import Dot, Isa
from fusewright.cpu.kernels.kernel import CACHE_LINE, Kernel
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, Variable, fma, minimum
from fusewright.cpu.lang.dot import dot_product, joined_products
from fusewright.ir import DType, dims
from fusewright.ir.types import F32, I64

#: Each row's address takes a general register.
MAX_ROWS = 8
MAX_VECTORS = 8
#: Multiply-adds and loads that a core starts each cycle, and the cycles that a multiply-add takes.
FMA_RATE, LOAD_RATE, FMA_LATENCY = 2, 2, 4
#: The bytes of weights that reach one core from main memory in a cycle.
STREAM_RATE = 6
#: An epilogue is written out for each sum of a tile if that takes no more instructions than this.
MAX_UNROLLED = 130
#: How many vectors should go through an epilogue together.
SIDE_BY_SIDE = 4


@dataclass(frozen=True)
class TileShape:
    rows: int
    vectors: int

    @property
    def cycles(self) -> float:
        """For one step of the sum. A little is added for each load, which makes ties go to squarer tiles."""
        loads = self.rows + self.vectors
        return max(self.rows * self.vectors / FMA_RATE, loads / LOAD_RATE, FMA_LATENCY) + loads / 16

    def cycles_for(self, rows: int, vectors: int) -> float:
        return dims.ceildiv(rows, self.rows) * dims.ceildiv(vectors, self.vectors) * self.cycles


def choose_tile(
    isa: Isa, rows: int, vectors: int, max_vectors: int = MAX_VECTORS, dot: Dot | None = None
) -> TileShape:
    """The shape that covers `rows` by `vectors` in the fewest cycles."""
    shapes = [
        TileShape(r, v)
        for v in range(1, max(min(max_vectors, MAX_VECTORS, vectors), 1) + 1)
        for r in range(1, max(min(MAX_ROWS, rows), 1) + 1)
        if r * v + min(r, v) + 1 + (dot.spare_registers if dot else 0) <= isa.registers
    ]
    return min(shapes, key=lambda shape: shape.cycles_for(rows, vectors))


def product_cycles(
    isa: Isa, rows: int, vectors: int, depth: int, weight_bytes: int, dot: Dot | None = None
) -> float:
    """For a product whose weights, of `weight_bytes` each, come from main memory meanwhile."""
    steps = depth * dot.cost / dot.count if dot else depth
    arithmetic = choose_tile(isa, rows, vectors, dot=dot).cycles_for(rows, vectors) * steps
    streaming = depth * vectors * isa.lanes(F32) * weight_bytes / STREAM_RATE
    return max(arithmetic, streaming) + min(arithmetic, streaming) / 8


class Prefetcher:
    """Fetches the next panel of weights while `tiles` tiles work on this one: a share with each step."""

    def __init__(self, k: Kernel, following: Pointer, elements_per_step: int, tiles: Int) -> None:
        self._k, self._address = k, k.variable(following.address())
        self._share = minimum((elements_per_step * following.dtype.itemsize + tiles - 1) // tiles, CACHE_LINE)

    def step(self) -> None:
        self._k.pointer(address := self._address.value, I64).prefetch()
        self._address.value = address + self._share


class Tile:
    """With a `dot`, data and weights are its words."""

    def __init__(
        self, k: Kernel, shape: TileShape, dtype: DType, initial: float = 0, dot: Dot | None = None
    ) -> None:
        self._k, self.shape, self._width = k, shape, k.isa.lanes(dtype)
        self._dot, self._multiply_add = dot, partial(dot_product, dot) if dot else fma
        if shape.rows * shape.vectors > k.isa.registers // 2:
            k.vacate_vector_registers()
        self._initial = k.constant(initial, dtype, self._width)
        self.sums: list[list[Variable]] = [
            [k.variable(self._initial) for _ in range(shape.vectors)] for _ in range(shape.rows)
        ]

    def multiply(
        self,
        rows: Sequence[Pointer],
        stride: Int,
        weights: Callable[[Any, int], Val],
        depth: Int,
        unroll: int = 1,
        ahead: Prefetcher | None = None,
    ) -> None:
        """Adds `rows[r][step * stride] * weights(step, v)` for each step. `unroll` divides `depth`."""
        with self._k.loop(0, depth, unroll) as first:
            if ahead:
                ahead.step()
            if self._dot and self._dot.joins_steps:
                assert unroll == 2
                self._join(
                    self._dot, [row + first for row in rows], *(partial(weights, first + n) for n in (0, 1))
                )
                return
            for step in (first + offset for offset in range(unroll)):
                self.accumulate(lambda r, step=step: rows[r][step * stride], partial(weights, step))  # type: ignore[misc]

    def accumulate(self, data: Callable[[int], Val], weights: Callable[[int], Val]) -> None:
        """Adds `data(row) * weights(vector)` to each sum. The fewer of the two stay in registers."""
        rows, vectors = range(self.shape.rows), range(self.shape.vectors)
        if len(vectors) <= len(rows):
            held = [weights(v) for v in vectors]
            for r in rows:
                self._add(((r, v) for v in vectors), [data(r)] * len(held), held)
        else:
            held = [data(r) for r in rows]
            for v in vectors:
                self._add(((r, v) for r in rows), held, [weights(v)] * len(held))

    def _join(
        self, dot: Dot, rows: Sequence[Pointer], even: Callable[[int], Val], odd: Callable[[int], Val]
    ) -> None:
        """There are no registers for the odd step's weights, which each row reads from memory."""
        held = [even(v) for v in range(self.shape.vectors)]
        for row, sums in zip(rows, self.sums):
            data = row[0], row[1]
            for v, total in enumerate(sums):
                total.value = updated = total.value + joined_products(dot, data, (held[v], odd(v)))
                self._k.fence([updated])

    def add_to_row(self, row: int, data: Val, weights: Sequence[Val]) -> None:
        self._add(((row, v) for v in range(len(weights))), [data] * len(weights), weights)

    def add_up_rows(self) -> None:
        """Leaves one row, for a tile whose rows were partial sums."""
        for total, parts in zip(self.sums[0], zip(*self.rows())):
            total.value = sum(parts[1:], parts[0])
        self.shape, self.sums = TileShape(1, self.shape.vectors), self.sums[:1]

    def rows(self) -> list[list[Val]]:
        return [[variable.value for variable in row] for row in self.sums]

    def results(self, *, unrolled: bool) -> Iterator[list[tuple[Any, int, Val]]]:
        """Emits the body of a `for` over it for a few sums at a time, each with its row and its vector:
        in line for all of them, or once in a loop."""
        (rows, vectors), values = (self.shape.rows, self.shape.vectors), self.rows()
        together = min(max(SIDE_BY_SIDE // vectors, 1), rows)
        if unrolled or rows == together:
            for first in range(0, rows, together):
                yield [
                    (r, v, values[r][v])
                    for r in range(first, min(first + together, rows))
                    for v in range(vectors)
                ]
            return
        lanes = Lanes(self._width)
        spilled = self._k.array(self._initial.dtype, rows * vectors * self._width)
        for r, v in product(range(rows), range(vectors)):
            (spilled + (r * vectors + v) * self._width).store(values[r][v], lanes)
        with self._k.loop(0, rows, together) as first:
            start = minimum(first, rows - together) if rows % together else first
            places = [(start + r, v) for r, v in product(range(together), range(vectors))]
            yield [(r, v, (spilled + (r * vectors + v) * self._width).load(lanes)) for r, v in places]

    def _add(self, places: Iterator[tuple[int, int]], data: Sequence[Val], weights: Sequence[Val]) -> None:
        sums = [self.sums[r][v] for r, v in places]
        if self._dot and not self._dot.accumulates:
            # Additions that follow their products at once take the multipliers' turns.
            self._k.fence([dot_product(self._dot, x, w) for x, w in zip(data, weights)][:2])
        updated = [self._multiply_add(x, w, total.value) for x, w, total in zip(data, weights, sums)]
        for total, value in zip(sums, updated):
            total.value = value
        self._k.fence(updated)
