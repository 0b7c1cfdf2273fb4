"""Scalar terms: what a region computes at each point of its domain."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fusewright.ir import Dim, DType
from fusewright.lowering.memory import View
from fusewright.ops.elementwise import Arithmetic, Elementwise


@dataclass(frozen=True, eq=False)
class Term:
    dtype: DType

    @property
    def operands(self) -> Sequence[Term]:
        return ()

    @property
    def views(self) -> Sequence[View]:
        """What the term reads. Each view has the shape of the domain, and so is an index map."""
        return ()


@dataclass(frozen=True, eq=False)
class Literal(Term):
    value: Any


@dataclass(frozen=True, eq=False)
class Size(Term):
    dim: Dim


@dataclass(frozen=True, eq=False)
class Index(Term):
    """The coordinate along one axis of the domain."""

    axis: int


@dataclass(frozen=True, eq=False)
class Load(Term):
    view: View
    #: Terms that move the address further, each with its stride.
    lookups: tuple[tuple[Term, Dim], ...] = ()
    #: Where this is false, nothing is read and the value is unspecified.
    guard: Term | None = None

    @property
    def operands(self) -> Sequence[Term]:
        return [*(term for term, _ in self.lookups), *([self.guard] if self.guard else [])]

    @property
    def views(self) -> Sequence[View]:
        return (self.view,)


@dataclass(frozen=True, eq=False)
class Checked(Term):
    """An index that came from data, counted from the start. One out of range fails the run."""

    index: Term
    extent: Dim
    #: The node to blame.
    origin: str

    @property
    def operands(self) -> Sequence[Term]:
        return (self.index,)


@dataclass(frozen=True, eq=False)
class Apply(Term):
    op: Elementwise
    arguments: tuple[Term, ...]

    @property
    def operands(self) -> Sequence[Term]:
        return self.arguments


@dataclass(frozen=True, eq=False)
class Total(Term):
    """A term combined over the region's reduced axes."""

    combine: Arithmetic
    term: Term

    @property
    def operands(self) -> Sequence[Term]:
        return (self.term,)


def out_of_range(origin: str) -> str:
    return f"{origin} was given an index that is out of range"


def walk(roots: Iterable[Term], seen: set[Term] | None = None) -> Iterator[Term]:
    """Each term once, after its operands. Fusion bounds the depth."""
    seen = set() if seen is None else seen
    for term in roots:
        if term not in seen:
            seen.add(term)
            yield from walk(term.operands, seen)
            yield term
