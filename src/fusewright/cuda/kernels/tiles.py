"""Tiles: which points of a domain one program computes, and where they lie in each operand."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fusewright.cuda.kernels.source import Kernel, spelled, stored_type
from fusewright.ir import Dim, Shape, dims
from fusewright.ir.types import BOOL
from fusewright.lowering.axes import merge_axes
from fusewright.lowering.memory import View

ROWS, COLUMNS = "[:, None]", "[None, :]"


@dataclass(frozen=True)
class Side:
    """Some axes of a shape, numbered as one in row-major order."""

    k: Kernel
    shape: Shape
    axes: Sequence[int]
    #: The positions: a scalar, a column or a row.
    flat: str
    #: Which of them exist, if not all do.
    mask: str | None = None

    @classmethod
    def block(cls, k: Kernel, shape: Shape, axes: Sequence[int], start: str, count: int, along: str) -> Side:
        """`count` positions from `start`, which is a multiple of `count`."""
        flat = k.let(f"{start} + {k.index(f'tl.arange(0, {count})')}{along}")
        total = extent(shape, axes)
        if isinstance(total, int) and total > 0 and total % count == 0:
            return cls(k, shape, axes, flat)
        return cls(k, shape, axes, flat, k.let(f"{flat} < {k.size(total)}"))

    def coordinate(self, axis: int, size: Dim | None = None) -> str:
        """Along `axis`, or along the run of axes that ends with it and has `size` positions."""
        size, position = self.shape[axis] if size is None else size, self.axes.index(axis)
        inner, text = extent(self.shape, self.axes[position + 1 :]), self.flat
        if self.k.number(inner) > 1:
            text = f"{text} // {self.k.size(inner)}"
        if self.k.number(size) > 0 and size * inner != extent(self.shape, self.axes):
            text = f"{text} % {self.k.size(size)}"
        return self.k.let(text)

    def steps(self, view: View) -> list[str]:
        """The summands of the offset in `view`. Axes that it steps through evenly need no division."""
        runs = (run for run in merge_axes(self.axes, [view]) if view.strides[run.inner] != 0)
        return [
            scaled(self.coordinate(run.inner, run.size), self.k.size(view.strides[run.inner])) for run in runs
        ]


@dataclass(frozen=True)
class Place:
    """Offsets into a buffer, and the conditions under which they may be followed."""

    steps: tuple[str, ...] = ()
    masks: tuple[str, ...] = ()

    def __add__(self, other: Place) -> Place:
        return Place(self.steps + other.steps, self.masks + other.masks)


@dataclass(frozen=True)
class Tile:
    sides: tuple[Side, ...]

    @property
    def masks(self) -> tuple[str, ...]:
        return tuple(side.mask for side in self.sides if side.mask)

    def coordinate(self, axis: int) -> str:
        """An axis that is on no side is at 0."""
        return next((side.coordinate(axis) for side in self.sides if axis in side.axes), "0")

    def place(self, view: View) -> Place:
        """Leaves out the sides along which `view` does not change, so that a bias is loaded as one row."""
        place = Place()
        for side in self.sides:
            if steps := side.steps(view):
                place += Place((side.k.let(" + ".join(steps)),), (side.mask,) if side.mask else ())
        return place

    def target(self, view: View) -> Place:
        """Like `place`, for writing: the spare lanes of a side with one position must not write to it."""
        spare = [side for side in self.sides if side.mask and not side.steps(view)]
        return self.place(view) + Place(tuple(f"{side.flat} * 0" for side in spare), self.masks)


def tiled(
    k: Kernel, shape: Shape, outer: Sequence[int], rows: Sequence[int], columns: Sequence[int], block: Shape
) -> tuple[Side, Side, Side]:
    """Gives each program one position of the `outer` axes, and a block of rows and columns.

    Neighbouring programs share their rows, which the second of them then finds in the cache.
    """
    height, width = map(dims.as_number, block)
    grid = (
        extent(shape, outer),
        dims.ceildiv(extent(shape, rows), height),
        dims.ceildiv(extent(shape, columns), width),
    )
    k.programs = k.number(dims.product(grid))
    program = k.index("tl.program_id(0)")
    band = k.let(f"{program} // {k.count(grid[2])}") if grid[2] not in (0, 1) else program
    column = f"{program} % {k.count(grid[2])} * {width}" if grid[2] not in (0, 1) else "0"
    position, row = band, "0"
    if grid[0] == 1:
        position, row = "0", f"{band} * {height}"
    elif grid[1] not in (0, 1):
        position, row = k.let(f"{band} // {k.count(grid[1])}"), f"{band} % {k.count(grid[1])} * {height}"
    return (
        Side(k, shape, outer, position),
        Side.block(k, shape, rows, row, height, ROWS),
        Side.block(k, shape, columns, column, width, COLUMNS),
    )


def load(k: Kernel, view: View, place: Place, other: str = "0") -> str:
    """The elements in their own type, and `other` where a mask is false."""
    masking = f", mask={every(k, place.masks)}, other={other}" if place.masks else ""
    loaded = f"tl.load({_pointers(k, view, place)}{masking})"
    return k.variable(f"{loaded} != 0" if view.buffer.dtype == BOOL else loaded)


def store(k: Kernel, view: View, place: Place, value: str) -> None:
    masking = f", mask={every(k, place.masks)}" if place.masks else ""
    stored = spelled(stored_type(view.buffer.dtype))
    k.line(f"tl.store({_pointers(k, view, place)}, {value}.to({stored}){masking})")


def _pointers(k: Kernel, view: View, place: Place) -> str:
    """The zero makes a block even of a single element."""
    start = [k.size(view.offset)] * (view.offset != 0)
    return f"{k.pointer(view.buffer)} + ({' + '.join([k.literal(0, k.index_type), *start, *place.steps])})"


def every(k: Kernel, masks: Iterable[str]) -> str:
    return k.let(" & ".join(dict.fromkeys(masks)))


def scaled(expression: str, factor: str | int) -> str:
    return expression if str(factor) == "1" else f"{expression} * {factor}"


def extent(shape: Shape, axes: Iterable[int]) -> Dim:
    return dims.product(shape[axis] for axis in axes)


def covering(count: int, least: int = 1, most: int = 1 << 20) -> int:
    """The power of two that a block of `count` positions needs, within limits."""
    return min(max(1 << max(count - 1, 0).bit_length(), least), most)


def snug(count: int, least: int, most: int) -> int:
    """The largest block within limits that leaves at most a quarter of its lanes idle over `count`."""
    size = covering(count, least, most)
    while size > least and -count % size * 3 > count:
        size //= 2
    return size


def elements_per_program(k: Kernel, total: int, most: int) -> int:
    """Blocks shrink until each processor has a few, since a small step costs latency and not bandwidth."""
    return covering(total // (4 * k.setting.processors), 256, most)


def warps_for(elements: int) -> int:
    return covering(elements // 256, 1, 4) if elements <= 2048 else 8
