"""Computes the terms of a region at one point, or at a vector of points along one axis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from fusewright.cpu.kernels import scalars
from fusewright.cpu.kernels.kernel import Kernel
from fusewright.cpu.lang import Int, Lanes, Pointer, Val, fma, select, transcendental
from fusewright.cpu.lang.memory import SCALAR, register_type, rounded
from fusewright.cpu.lang.values import interleaved
from fusewright.ir import Dim
from fusewright.ir.types import BOOL, I64
from fusewright.lowering.memory import View
from fusewright.lowering.region import Region
from fusewright.lowering.terms import Apply, Checked, Index, Literal, Load, Size, Term, out_of_range, walk
from fusewright.ops.elementwise import add, exp


@dataclass(frozen=True)
class Point:
    #: An axis that is left out is at 0.
    coordinates: Mapping[int, Int]
    #: The axis along which the lanes run, from its coordinate on.
    axis: int | None = None
    lanes: Lanes = SCALAR
    #: The terms that are known here: at first, only what the generator has computed itself.
    values: dict[Term, Val] = field(default_factory=dict)

    def moved(self, coordinates: Mapping[int, Int], axis: int | None, lanes: Lanes) -> Point:
        """A point within a reduction, where what is known here still holds."""
        return Point({**self.coordinates, **coordinates}, axis, lanes, dict(self.values))


class Operand:
    """A view, as a kernel's arguments."""

    def __init__(self, k: Kernel, view: View) -> None:
        self._k, self._view = k, view
        self.base = k.base(view)
        self._strides: dict[int, Any] = {}

    def stride(self, axis: int) -> Any:
        if axis not in self._strides:
            self._strides[axis] = self._k.size(self._view.strides[axis])
        return self._strides[axis]

    def at(self, coordinates: Mapping[int, Int]) -> Pointer:
        """Outer coordinates are added first, so that their part of the address leaves the inner loops."""
        pointer = self.base
        for axis in sorted(coordinates, key=lambda axis: self._k.index(coordinates[axis]).depth):
            pointer += coordinates[axis] * self.stride(axis)
        return pointer

    def may_be_dense(self, axis: int) -> bool:
        """Whether only the run can tell that the stride is 1, as for an operand that may broadcast."""
        return not isinstance(self._view.strides[axis], int)


class Terms:
    def __init__(self, k: Kernel, region: Region) -> None:
        self._k, self._region = k, region
        self._operands = {term: Operand(k, term.view) for term in region.terms if isinstance(term, Load)}
        self._uniform: dict[object, Any] = {}
        self._added_to_one = {
            power
            for term in region.terms
            if isinstance(term, Apply) and term.op == add
            for power, one in (term.arguments, term.arguments[::-1])
            if isinstance(one, Literal) and one.value == 1 and region.is_sole_use(power, exp)
        }
        self._faults = {
            term: k.variable(k.constant(False, BOOL)) for term in region.terms if isinstance(term, Checked)
        }

    @cached_property
    def _output(self) -> Operand:
        """A region that is only asked for values has no output to pass."""
        return Operand(self._k, self._region.output)

    @property
    def has_long_function(self) -> bool:
        return any(
            isinstance(term, Apply) and term.op in scalars.LONG_FUNCTIONS for term in self._region.terms
        )

    @property
    def cost(self) -> int:
        """Roughly the instructions for one vector of the output."""
        return 1 + cost_of(self._region.terms)

    def store(self, *points: Point) -> None:
        """Computes the region's result at each point, and writes it."""
        for point, value in zip(points, self.values(self._region.result, points)):
            pointer = self._output.at(point.coordinates)
            stride = 1 if point.axis is None else self._output.stride(point.axis)
            if isinstance(stride, int) and stride == 1:
                pointer.store(value, point.lanes)
            else:
                pointer.scatter(value, self._steps(point) * stride, point.lanes.mask(self._k))

    def values(self, root: Term, points: Sequence[Point]) -> Iterator[Val]:
        """Like `value`, but the points go through each long function side by side."""
        for term in walk([root], seen=set(points[0].values)) if len(points) > 1 else ():
            if isinstance(term, Apply) and term.op in scalars.LONG_FUNCTIONS:
                arguments = [self.value(term.arguments[0], point) for point in points]
                if all(argument.lanes > 1 for argument in arguments):
                    for point, result in zip(points, interleaved(partial(self._apply, term), arguments)):
                        point.values[term] = result
        return (self.value(root, point) for point in points)

    def report_faults(self) -> None:
        for term, flag in self._faults.items():
            self._k.fail_if(flag.value, out_of_range(term.origin))

    def value(self, term: Term, point: Point) -> Val:
        if term not in point.values:
            point.values[term] = self._compute(term, point)
        is_exact = isinstance(term, Load | Literal)
        return point.values[term] if is_exact else rounded(point.values[term], term.dtype)

    def _compute(self, term: Term, point: Point) -> Val:
        k = self._k
        match term:
            case Literal():
                if term not in self._uniform:
                    dtype = register_type(term.dtype)
                    self._uniform[term] = k.number(dtype.type(term.value).item(), dtype)
                return self._uniform[term]  # type: ignore[no-any-return]
            case Size():
                return k.index(self._size(term, term.dim))
            case Index():
                first = k.index(point.coordinates.get(term.axis, 0))
                return first + self._steps(point) if term.axis == point.axis else first
            case Load():
                return self._load(term, point)
            case Checked():
                return self._checked(term, point)
        assert isinstance(term, Apply)
        if term.dtype == register_type(term.dtype) and (operands := self._region.multiply_add(term)):
            return fma(*(self.value(operand, point) for operand in operands))
        return self._apply(term, *(self.value(argument, point) for argument in term.arguments))

    def _apply(self, term: Apply, *operands: Val) -> Val:
        if term in self._added_to_one:
            return transcendental.normal_exp(*operands)
        return scalars.apply(self._k, term.op, term.arguments[0].dtype, *operands)

    def _size(self, key: object, dim: Dim) -> Any:
        if key not in self._uniform:
            self._uniform[key] = self._k.size(dim, small=16)
        return self._uniform[key]

    def _steps(self, point: Point) -> Val:
        return Val.iota(self._k.code, I64, point.lanes.count)

    def _load(self, term: Load, point: Point) -> Val:
        k, operand = self._k, self._operands[term]
        pointer, varying = operand.at(point.coordinates), []
        for number, (lookup, stride) in enumerate(term.lookups):
            moved = self.value(lookup, point) * self._size((term, number), stride)
            if moved.lanes == 1:
                pointer += moved
            else:
                varying.append(moved)
        guard = self.value(term.guard, point) if term.guard else None
        stride = 0 if point.axis is None else operand.stride(point.axis)

        def gather() -> Val:
            mask = point.lanes.mask(k) if guard is None else point.lanes.mask(k) & guard
            return pointer.gather(sum(varying, self._steps(point) * stride), mask)

        if varying or point.axis is None or not operand.may_be_dense(point.axis):
            if varying or not isinstance(stride, int) or stride == -1:
                return gather()
            if stride == 1:
                return pointer.load(point.lanes, guard)
            return pointer.load_invariant() if guard is None else pointer.load(guard=guard.any())
        loaded = k.variable(k.constant(0, register_type(term.dtype), point.lanes.count))
        for dense in k.cases(k.index(stride).equals(1)):
            loaded.value = pointer.load(point.lanes, guard) if dense else gather()
        return loaded.value

    def _checked(self, term: Checked, point: Point) -> Val:
        index, extent = self.value(term.index, point), self._size(term, term.extent)
        position = select(index < 0, index + extent, index)
        valid = position.within(extent)
        wrong = ~valid & point.lanes.mask(self._k) if valid.lanes > 1 else ~valid
        self._faults[term].value |= wrong.any()
        return select(valid, position, 0)


def cost_of(terms: Iterable[Term]) -> int:
    return sum(scalars.COSTS.get(t.op, 1) if isinstance(t, Apply) else isinstance(t, Load) for t in terms)
