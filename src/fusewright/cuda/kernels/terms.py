"""Computes the terms of a region on one tile."""

from collections.abc import Mapping

from fusewright.cuda.kernels import scalars
from fusewright.cuda.kernels.source import Kernel, spelled
from fusewright.cuda.kernels.tiles import Place, Tile, every, load, scaled, store
from fusewright.ir import Dim, DType
from fusewright.ir.types import is_float, working_type
from fusewright.lowering.region import Region
from fusewright.lowering.terms import Apply, Checked, Index, Literal, Load, Size, Term
from fusewright.ops import elementwise as ew

_JUMPS = (ew.floor, ew.ceil, ew.round_even, ew.rem, ew.equal, ew.less, ew.less_equal)


class Terms:
    def __init__(
        self, k: Kernel, region: Region, tile: Tile, known: Mapping[Term, str], kept_as: DType | None = None
    ) -> None:
        """`known` has what the generator has computed itself: a core, or totals.

        `kept_as` is the type that the result ends up in, if that is not its own.
        """
        self._k, self._region, self._tile, self._values = k, region, tile, dict(known)
        result = region.result.dtype if kept_as is None else kept_as
        #: Whether the last places of an f32 cannot show in the result.
        self._is_coarse = working_type(result) != result and not any(map(_jumps, region.terms))

    def store(self, tile: Tile | None = None) -> None:
        """Computes the region's result and writes it, on this tile or on some of its sides."""
        if tile:
            self._tile = tile
        output = self._region.output
        store(self._k, output, self._tile.target(output), self.value(self._region.result))

    def define(self, term: Term, value: str) -> None:
        self._values[term] = value

    def value(self, term: Term) -> str:
        if term not in self._values:
            self._values[term] = self._compute(term)
        return self._values[term]

    def _compute(self, term: Term) -> str:
        k = self._k
        match term:
            case Literal():
                return k.literal(term.value, working_type(term.dtype))
            case Size():
                return k.let(f"tl.full([1, 1], {k.count(term.dim)}, tl.int64)")
            case Index():
                return k.let(f"{k.literal(0, term.dtype)} + {self._tile.coordinate(term.axis)}")
            case Load():
                return scalars.widened(k, load(k, term.view, self._place(term)), term.dtype)
            case Checked():
                return checked(k, self.value(term.index), term.extent, term.origin, self._tile.masks)
        assert isinstance(term, Apply)
        return self._shortcut(term) or self._apply(term)

    def _apply(self, term: Apply) -> str:
        operands = list(map(self.value, term.arguments))
        if _jumps(term):  # Precision beyond the operand's type would move the jump.
            operands = [scalars.rounded(self._k, x, a.dtype) for x, a in zip(operands, term.arguments)]
        return scalars.apply(self._k, term.op, term.arguments[0].dtype, *operands)

    def _shortcut(self, term: Apply) -> str | None:
        k, dtype = self._k, working_type(term.dtype)
        if not is_float(dtype):
            return None
        if operands := self._region.multiply_add(term):
            return k.variable(f"tl.fma({', '.join(map(self.value, operands))})")
        match term.op, term.arguments:
            case ew.div, (a, Literal(value=divisor)) if (
                self._is_coarse and 1e-30 < abs(float(divisor)) < 1e30
            ):
                return k.variable(f"{self.value(a)} * {k.literal(1 / float(divisor), dtype)}")
            case ew.div, (a, b) if self._is_coarse:
                return k.variable(f"{self.value(a)} / {self.value(b)}")
            case ew.power, (base, Literal(value=exponent)) if exponent in (2, 3):
                return k.variable(" * ".join([self.value(base)] * int(exponent)))
        return None

    def _place(self, term: Load) -> Place:
        k = self._k
        moves = (
            scaled(f"{self.value(lookup)}.to({spelled(k.index_type)})", k.size(stride))
            for lookup, stride in term.lookups
        )
        return self._tile.place(term.view) + Place(
            tuple(moves), (self.value(term.guard),) if term.guard else ()
        )


def checked(k: Kernel, index: str, extent: Dim, origin: str, masks: tuple[str, ...]) -> str:
    """The index, counted from the start. One out of range is reported, and replaced by 0."""
    position = k.variable(f"tl.where({index} < 0, {index} + {k.count(extent)}, {index})")
    outside = k.variable(f"({position} < 0) | ({position} >= {k.count(extent)})")
    k.report(origin, every(k, (outside, *masks)))
    return k.variable(f"tl.where({outside}, 0, {position})")


def _jumps(term: Term) -> bool:
    """Whether the least change of a float can change the term by much."""
    if not isinstance(term, Apply) or not is_float(term.arguments[0].dtype):
        return False
    return term.op in _JUMPS or (isinstance(term.op, ew.Cast) and not is_float(term.dtype))
