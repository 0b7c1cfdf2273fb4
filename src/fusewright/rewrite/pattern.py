"""Patterns are expressions that describe a piece of a graph, such as `X * op(sigmoid, X)`.

Matching tries both orders of a commutative operator, and binds the names in the pattern. It refuses
a match if anything outside it reads one of its intermediate results.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from fusewright.ir import Node, Op, Value
from fusewright.ir.types import is_float
from fusewright.ops.elementwise import Arithmetic, add, div, mul, sub

#: One operator with its attributes, or every operator of a class.
type OpKind = Op | type[Op]
type PatternLike = Pattern | float


class Match(NamedTuple):
    names: Mapping[str, Any]
    #: The matched nodes that a rewrite would remove, and those that it would leave to other readers.
    consumed: tuple[Node, ...] = ()
    shared: tuple[Node, ...] = ()
    #: The values that a rewrite would go on reading.
    leaves: tuple[Value, ...] = ()

    def bind(self, name: str | None, found: object) -> Iterator[Match]:
        """A name that occurs twice must stand for the same thing twice."""
        if name is None:
            yield self
        elif name not in self.names:
            yield self._replace(names={**self.names, name: found})
        elif self.names[name] == found:
            yield self

    def is_closed(self, root: Node) -> bool:
        inside = {*self.consumed, *self.shared}
        hidden = (value for node in self.consumed if node is not root for value in node.outputs)
        return all(
            value not in self.leaves and all(reader in inside for reader, _ in value.uses) for value in hidden
        )


class Pattern:
    #: The operators that a match can end in. The driver tries a rule only on those.
    roots: tuple[OpKind, ...] = (Op,)

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        """Every way in which `value` fits, given what is already bound."""
        raise NotImplementedError

    def may_fit(self, value: Value) -> bool:
        """A quick look that binds nothing. Nearly every attempt ends here."""
        return True

    def matches(self, node: Node) -> Iterable[Match]:
        if not self.may_fit(value := node.outputs[0]):
            return ()
        return (match for match in self.extend(Match({}), value) if match.is_closed(node))

    def named(self, name: str) -> Pattern:
        """Also binds the matched value to `name`."""
        return _Named(self, name)

    def where(self, condition: Callable[[Value], object]) -> Pattern:
        """Only where the matched value meets `condition`."""
        return _Guarded(self, condition)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)

    def __add__(self, other: PatternLike) -> Pattern:
        return op(add, self, other)

    def __sub__(self, other: PatternLike) -> Pattern:
        return op(sub, self, other)

    def __mul__(self, other: PatternLike) -> Pattern:
        return op(mul, self, other)

    def __truediv__(self, other: PatternLike) -> Pattern:
        return op(div, self, other)

    def __rtruediv__(self, other: PatternLike) -> Pattern:
        return op(div, other, self)

    __radd__, __rmul__ = __add__, __mul__


def var(name: str, condition: Callable[[Value], object] = lambda value: True) -> Pattern:
    """Any value that meets `condition`."""
    return _Leaf(name, lambda value: value if condition(value) else None)


def const(name: str) -> Pattern:
    """Any constant."""
    return var(name, lambda value: value.array is not None)


def number(name: str) -> Pattern:
    """A constant of rank 0, bound as a Python number."""
    return _Leaf(name, _number_in)


def op(kind: OpKind, *operands: PatternLike, name: str | None = None, shared: bool = False) -> Pattern:
    """A node of `kind`, with any operands if none are given. `name` binds its operator.

    A `shared` node may have other readers, for whom it stays.
    """
    return _Applied(kind, tuple(map(_as_pattern, operands)), name, shared)


def scaled(scale: float | str, *factors: Pattern) -> Pattern:
    """A product of `factors` and a number, in any order and grouping. The number may be a divisor, or
    be spread over several constants; `scale` is what it must come to, or a name to bind it to."""
    return _Product(scale, factors)


def is_kind(candidate: Op | None, kind: OpKind) -> bool:
    if isinstance(kind, type):
        return isinstance(candidate, kind)
    return candidate is kind or (type(candidate) is type(kind) and candidate == kind)


def is_close(found: float, wanted: float) -> bool:
    """Exact for numbers that a float32 holds; others, such as √2, may be off by their rounding."""
    return (
        found == wanted if float(np.float32(wanted)) == wanted else math.isclose(found, wanted, rel_tol=4e-7)
    )


def _number_in(value: Value) -> Any:
    return value.scalar if value.rank == 0 else None


def _as_pattern(item: PatternLike) -> Pattern:
    if isinstance(item, Pattern):
        return item
    return _Leaf(None, lambda value: ((n := _number_in(value)) is not None and is_close(n, item)) or None)


def _extend_all(match: Match, patterns: Sequence[Pattern], values: Sequence[Value]) -> Iterator[Match]:
    if not patterns:
        yield match
        return
    for extended in patterns[0].extend(match, values[0]):
        yield from _extend_all(extended, patterns[1:], values[1:])


class _Leaf(Pattern):
    def __init__(self, name: str | None, extract: Callable[[Value], object]) -> None:
        self.name, self.extract = name, extract

    def may_fit(self, value: Value) -> bool:
        return self.extract(value) is not None

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        if (found := self.extract(value)) is not None:
            yield from match._replace(leaves=(*match.leaves, value)).bind(self.name, found)


class _Named(Pattern):
    def __init__(self, inner: Pattern, name: str) -> None:
        self.inner, self.name, self.roots = inner, name, inner.roots

    def may_fit(self, value: Value) -> bool:
        return self.inner.may_fit(value)

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        for bound in match.bind(self.name, value):
            yield from self.inner.extend(bound, value)


class _Guarded(Pattern):
    def __init__(self, inner: Pattern, condition: Callable[[Value], object]) -> None:
        self.inner, self.condition, self.roots = inner, condition, inner.roots

    def may_fit(self, value: Value) -> bool:
        return bool(self.condition(value)) and self.inner.may_fit(value)

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        return self.inner.extend(match, value) if self.condition(value) else iter(())


class _Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self.choices, self.roots = choices, tuple(root for choice in choices for root in choice.roots)

    def may_fit(self, value: Value) -> bool:
        return any(choice.may_fit(value) for choice in self.choices)

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        for choice in self.choices:
            yield from choice.extend(match, value)


class _Applied(Pattern):
    def __init__(self, kind: OpKind, operands: Sequence[Pattern], name: str | None, shared: bool) -> None:
        self.kind, self.operands, self.name, self.shared, self.roots = kind, operands, name, shared, (kind,)

    def may_fit(self, value: Value) -> bool:
        for inputs in self._orders(value.producer):
            for pattern, operand in zip(self.operands, inputs):
                if not pattern.may_fit(operand):
                    break
            else:
                return True
        return False

    def _orders(self, node: Node | None) -> Sequence[Sequence[Value]]:
        """The orders in which the node's operands may be matched: none, if it is of another kind."""
        if node is None or not is_kind(node.op, self.kind) or len(self.operands) not in (0, len(node.inputs)):
            return ()
        commutes = self.operands and isinstance(node.op, Arithmetic) and node.op.commutative
        return (node.inputs, node.inputs[::-1]) if commutes else (node.inputs,)

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        if (node := value.producer) is None or not (orders := self._orders(node)):
            return
        if self.shared:
            match = match._replace(shared=(*match.shared, node))
        else:
            match = match._replace(consumed=(*match.consumed, node))
        for bound in match.bind(self.name, node.op):
            for inputs in orders:
                yield from _extend_all(bound, self.operands, inputs)


class _Product(Pattern):
    roots = (mul, div)
    #: Bounds the search, which would otherwise follow a chain of products through the whole graph.
    MAX_DEPTH = 4

    def __init__(self, scale: float | str, factors: Sequence[Pattern]) -> None:
        self.scale, self.factors = scale, factors

    def may_fit(self, value: Value) -> bool:
        return all(self._may_hold(value, factor, self.MAX_DEPTH) for factor in self.factors)

    def _may_hold(self, value: Value, factor: Pattern, depth: int) -> bool:
        inner = value.operands if depth and value.op in (mul, div) else ()
        return factor.may_fit(value) or any(self._may_hold(operand, factor, depth - 1) for operand in inner)

    def extend(self, match: Match, value: Value) -> Iterator[Match]:
        if not is_float(value.dtype):
            return
        for scale, leaves, nodes in self._readings(value, self.MAX_DEPTH):
            if len(leaves) != len(self.factors):
                continue
            if isinstance(self.scale, str) or math.isclose(scale, self.scale, rel_tol=1e-6):
                grown = match._replace(consumed=match.consumed + nodes)
                for bound in grown.bind(self.scale if isinstance(self.scale, str) else None, scale):
                    for order in permutations(leaves):
                        yield from _extend_all(bound, self.factors, order)

    def _readings(
        self, value: Value, depth: int
    ) -> Iterator[tuple[float, tuple[Value, ...], tuple[Node, ...]]]:
        """Each way to see `value` as a number times other values, with the nodes that this dissolves."""
        if (scale := _number_in(value)) is not None:
            yield scale, (), ()
            return
        node = value.producer
        if node and depth and node.op in (mul, div):
            left, right = node.inputs
            for scale, leaves, nodes in self._readings(left, depth - 1):
                if node.op == mul:
                    for other, more, inner in self._readings(right, depth - 1):
                        if len(leaves + more) <= len(self.factors):
                            yield scale * other, leaves + more, (node, *nodes, *inner)
                elif divisor := _number_in(right):
                    yield scale / divisor, leaves, (node, *nodes)
        yield 1.0, (value,), ()
