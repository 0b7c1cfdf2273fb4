"""Builds the region of a group, by asking for each value at a position within it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from fusewright.ir import Dim, DType, Node, Shape, Value
from fusewright.ir.types import BOOL, I64
from fusewright.lowering import cores
from fusewright.lowering.attention import attending
from fusewright.lowering.fusion import Group
from fusewright.lowering.memory import View, broadcast_step
from fusewright.lowering.region import Region
from fusewright.lowering.terms import Apply, Checked, Index, Literal, Load, Size, Term, Total
from fusewright.ops import elementwise as ew
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.movement import replace_at
from fusewright.ops.padding import Pad
from fusewright.ops.reduction import Fold
from fusewright.ops.sizes import Iota, Sizes
from fusewright.ops.transformer import Attention


@dataclass(frozen=True)
class Coordinate:
    """A sum of scaled terms, plus an offset."""

    parts: tuple[tuple[Term, Dim], ...] = ()
    offset: Dim = 0

    def scaled(self, factor: Dim) -> Coordinate:
        parts = tuple((term, scale * factor) for term, scale in self.parts if factor != 0)
        return Coordinate(parts, self.offset * factor)


type Position = tuple[Coordinate, ...]


def build_region(
    group: Group, destination: View, memory: cores.Memory, is_repeated: Callable[[Value], bool]
) -> Region:
    root, fold = group.nodes[0], group.fold
    shape = fold.inputs[0].shape if fold else root.output.shape
    builder = _Builder(
        group.nodes, shape, cores.domain_of(group.core) if group.core else shape, memory, is_repeated
    )
    region = builder.region(root.output, destination)
    reduced = fold.op.axes if fold and isinstance(fold.op, Fold) else ()
    operators = tuple(node.op.name for node in reversed(group.nodes))
    return replace(region, reduced=reduced, name=root.name, operators=operators, unfused=group.unfused)


class _Builder:
    """`domain` is `shape`, or has its last axis split in two."""

    def __init__(
        self,
        nodes: Sequence[Node],
        shape: Shape,
        domain: Shape,
        memory: cores.Memory,
        is_repeated: Callable[[Value], bool],
    ) -> None:
        self._members, self._shape, self._domain = set(nodes), shape, domain
        self._memory, self._is_repeated = memory, is_repeated
        self._made: dict[Hashable, Any] = {}
        self._given: dict[Value, Term] = {}
        point = tuple(Coordinate(((self._make(Index, I64, axis), 1),)) for axis in range(len(domain)))
        if len(domain) > len(shape):
            point = (*point[:-2], Coordinate(point[-2].scaled(domain[-1]).parts + point[-1].parts))
        self._point: Position = point

    def region(self, result: Value, destination: View) -> Region:
        position = self._whole(result)
        return Region(self._load(destination, position).view, self._term(result, position))

    def _inner_region(
        self, nodes: list[Node], result: Value, shape: Shape, given: dict[Value, Term]
    ) -> Region:
        inner = _Builder(nodes, shape, shape, self._memory, self._is_repeated)
        inner._given = given
        return Region(View.allocate(result.type.with_shape(shape)), inner._term(result, inner._point))

    def _make[T: Term](self, kind: type[T], *fields: Hashable) -> T:
        """Equal terms are one object."""
        return self._made.setdefault((kind, *fields), kind(*fields))  # type: ignore[arg-type,no-any-return]

    def _term(self, value: Value, position: Position) -> Term:
        if value in self._given:
            return self._given[value]
        if (value, position) not in self._made:
            if value.scalar is not None:
                key = (value.dtype, value.data.tobytes())
                term: Term = self._made.setdefault(key, Literal(value.dtype, value.data.reshape(())[()]))
            elif value.producer and (value.producer in self._members or self._is_repeated(value)):
                term = self._compute(value.producer, position)
            else:
                term = self._load(self._memory.view(value), position)
            self._made[value, position] = term
        return self._made[value, position]  # type: ignore[no-any-return]

    def _compute(self, node: Node, position: Position) -> Term:
        dtype, shape = node.output.dtype, node.output.shape
        match node.op:
            case ew.Elementwise() as op:
                arguments = (self._term(v, _broadcast(position, v.shape, shape)) for v in node.inputs)
                return self._apply(op, dtype, *arguments)
            case Fold(combine=combine):
                return self._make(
                    Total, dtype, combine, self._term(node.inputs[0], self._whole(node.inputs[0]))
                )
            case Iota(axis=axis):
                return self._integer(position[axis])
            case Sizes() as op:
                return self._sizes(op, position)
            case Gather(axis=axis):
                data, indices = node.inputs
                index = self._checked(node, axis, position[axis : axis + indices.rank])
                return self._term(data, (*position[:axis], index, *position[axis + indices.rank :]))
            case GatherElements(axis=axis):
                return self._term(
                    node.inputs[0], replace_at(position, axis, self._checked(node, axis, position))
                )
            case Pad() as op:
                return self._pad(op, *node.inputs, position=position)
            case Attention() as op:
                return attending(node, op, self._memory, self._inner_region)
        return cores.core_of(node, self._domain, self._memory)

    def _whole(self, value: Value) -> Position:
        return _broadcast(self._point, value.shape, self._shape)

    def _load(self, view: View, position: Position, guard: Term | None = None) -> Load:
        strides: list[Dim] = [0] * len(self._domain)
        offset, lookups = view.offset, []
        for coordinate, stride in zip(position, view.strides, strict=True):
            offset += coordinate.offset * stride
            for term, step in coordinate.scaled(stride).parts:
                if isinstance(term, Index):
                    strides[term.axis] += step
                else:
                    lookups.append((term, step))
        mapped = View(view.buffer, self._domain, tuple(strides), offset)
        return self._make(Load, view.buffer.dtype, mapped, tuple(lookups), guard)

    def _apply(self, op: ew.Elementwise, dtype: DType, *arguments: Term) -> Term:
        return self._make(Apply, dtype, op, arguments)

    def _size(self, dim: Dim) -> Term:
        return self._make(Size, I64, dim)

    def _integer(self, coordinate: Coordinate) -> Term:
        parts = [
            term if scale == 1 else self._apply(ew.mul, I64, term, self._size(scale))
            for term, scale in coordinate.parts
        ]
        parts += [self._size(coordinate.offset)] if coordinate.offset != 0 or not parts else []
        return reduce(lambda a, b: self._apply(ew.add, I64, a, b), parts)

    def _sizes(self, op: Sizes, position: Position) -> Term:
        steps = View.allocate(op().type).strides
        scaled = [coordinate.scaled(step) for coordinate, step in zip(position, steps)]
        flat = self._integer(Coordinate(sum((c.parts for c in scaled), ()), sum(c.offset for c in scaled)))
        chosen = self._size(op.elements[0])
        for number, element in enumerate(op.elements[1:], start=1):
            is_this = self._apply(ew.equal, BOOL, flat, self._size(number))
            chosen = self._apply(ew.where, I64, is_this, self._size(element), chosen)
        return chosen if op.dtype == I64 else self._apply(ew.Cast(op.dtype), op.dtype, chosen)

    def _checked(self, node: Node, axis: int, position: Position) -> Coordinate:
        data, indices = node.inputs
        index = self._term(indices, position)
        if index.dtype != I64:
            index = self._apply(ew.Cast(I64), I64, index)
        return Coordinate(((self._make(Checked, I64, index, data.shape[axis], node.label), 1),))

    def _pad(self, op: Pad, data: Value, fill: Value, *, position: Position) -> Term:
        shifted = tuple(replace(c, offset=c.offset - before) for c, before in zip(position, op.before))
        tests = []
        for coordinate, size, before, after in zip(shifted, data.shape, op.before, op.after):
            if before != 0:
                tests.append(self._apply(ew.less_equal, BOOL, self._size(0), self._integer(coordinate)))
            if after != 0:
                tests.append(self._apply(ew.less, BOOL, self._integer(coordinate), self._size(size)))
        if not tests:
            return self._load(self._memory.view(data), shifted)
        inside = reduce(lambda a, b: self._apply(ew.bit_and, BOOL, a, b), tests)
        padding = self._term(fill, (Coordinate(),) * fill.rank)
        return self._apply(
            ew.where, data.dtype, inside, self._load(self._memory.view(data), shifted, inside), padding
        )


def _broadcast(position: Sequence[Coordinate], shape: Shape, target: Shape) -> Position:
    """The position in an operand of `shape` that broadcasts to `position` in `target`."""
    skipped = len(target) - len(shape)
    return tuple(
        coordinate.scaled(broadcast_step(size, wanted))
        for coordinate, size, wanted in zip(position[skipped:], shape, target[skipped:])
    )
