"""What operators demand of sizes. A demand that cannot be proved is checked at run time."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce

from fusewright.errors import ModelError
from fusewright.ir import dims
from fusewright.ir.dims import Dim, Shape


class Unmet(ModelError):
    """Operands that an operator cannot take. The message continues a sentence about the node."""


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Completes the message of an `Unmet` with the node that it is about."""
    try:
        yield
    except Unmet as unmet:
        raise ModelError(f"{subject} {unmet}") from None


class Relation(enum.Enum):
    """Each value completes the sentence "... needs"."""

    EQUAL = "the sizes {} and {} to be equal"
    AT_LEAST = "the size {} to be at least {}"
    DIVISIBLE = "the size {} to be divisible by {}"
    BROADCAST = "the sizes {} and {} to be equal, or one of them to be 1"


@dataclass(frozen=True)
class Requirement:
    relation: Relation
    left: Dim
    right: Dim

    def holds(self) -> bool | None:
        """True or False if that can be proved, else None."""
        a, b = self.left, self.right
        match self.relation:
            case Relation.EQUAL:
                proved, refuted = a == b, dims.provably_ne(a, b)
            case Relation.AT_LEAST:
                proved, refuted = dims.provably_le(b, a), dims.bounds(a - b)[1] < 0
            case Relation.DIVISIBLE:
                proved, refuted = dims.mod(a, b) == 0, dims.provably_ne(dims.mod(a, b), 0)
            case Relation.BROADCAST:
                proved = a == b or 1 in (a, b)
                refuted = all(dims.provably_ne(x, y) for x, y in ((a, b), (a, 1), (b, 1)))
        return proved if proved or refuted else None

    def check(self) -> bool:
        """Whether it is proved. Raises if it is refuted."""
        verdict = self.holds()
        if verdict is False:
            raise Unmet(f"needs {self}")
        return bool(verdict)

    def map(self, change: Callable[[Dim], Dim]) -> Requirement:
        return Requirement(self.relation, change(self.left), change(self.right))

    def __str__(self) -> str:
        return self.relation.value.format(self.left, self.right)


class Require:
    """Collects the requirements of one node while its type rule runs."""

    def __init__(self) -> None:
        self.unproved: list[Requirement] = []

    def that(self, condition: object, need: str) -> None:
        """A demand on ranks, element types or attributes, which is decided at once."""
        if not condition:
            raise Unmet(f"needs {need}")

    def equal(self, a: Dim, b: Dim) -> Dim:
        """Returns the simpler spelling of the common size."""
        if a != b:
            self.add(Requirement(Relation.EQUAL, a, b))
        return b if isinstance(b, int) else a

    def at_least(self, size: Dim, least: Dim) -> None:
        self.add(Requirement(Relation.AT_LEAST, size, least))

    def divisible(self, size: Dim, divisor: Dim) -> Dim:
        """Returns the quotient."""
        self.add(Requirement(Relation.DIVISIBLE, size, divisor))
        return dims.floordiv(size, divisor)

    def broadcast(self, *shapes: Shape) -> Shape:
        """Returns the shape that `shapes` broadcast to."""
        rank = max(map(len, shapes))
        aligned = [(1,) * (rank - len(shape)) + shape for shape in shapes]
        return tuple(reduce(self._broadcast_sizes, sizes) for sizes in zip(*aligned))

    def broadcasts_to(self, shape: Shape, target: Shape) -> None:
        self.that(len(shape) <= len(target), f"shape {list(shape)} to broadcast to {list(target)}")
        for size, wanted in zip(reversed(shape), reversed(target)):
            self.equal(self._broadcast_sizes(wanted, size), wanted)

    def add(self, requirement: Requirement) -> None:
        if not requirement.check():
            self.unproved.append(requirement)

    def _broadcast_sizes(self, a: Dim, b: Dim) -> Dim:
        if a != b and 1 not in (a, b):
            self.add(Requirement(Relation.BROADCAST, a, b))
        return dims.broadcast(a, b)
