"""Nodes that keep their source format's spelling, so that its writer can give them back unchanged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusewright.ir import Op, Require, Symbol, TensorType, Value
from fusewright.ops.composite import Composite
from fusewright.ops.nesting import Fragment, presented


@dataclass(frozen=True)
class Foreign(Op):
    label: str = field(repr=False)
    #: The node as its format describes it.
    source: object = field(repr=False)
    results: tuple[TensorType, ...] = field(repr=False)
    #: The symbols that first appear in `results`.
    fresh: tuple[Symbol, ...] = field(repr=False)

    @property
    def name(self) -> str:
        return self.label

    @property
    def defines(self) -> tuple[Symbol, ...]:
        return self.fresh

    def infer(self, require: Require, /, *_: TensorType) -> tuple[TensorType, ...]:
        return self.results


@dataclass(frozen=True)
class Opaque(Foreign):
    """A node whose meaning is unknown. Rewrites work around it."""

    #: Why, for the user. Empty if only because the type of an operand is unknown.
    reason: str = field(repr=False)
    #: The operands that would have to be constants for the node to be understood.
    undecided: tuple[int, ...] = field(default=(), repr=False)
    #: Whether it would be understood if the sizes of its operands were numbers.
    awaits_shapes: bool = field(default=False, repr=False)

    @property
    def pure(self) -> bool:
        return False


@dataclass(frozen=True)
class Imported(Foreign, Composite):
    """A node that means several of ours, which a reader builds on demand."""

    build: Callable[[Sequence[Value]], Fragment] = field(repr=False, compare=False)
    may_fold: bool = field(repr=False)

    @property
    def pure(self) -> bool:
        return self.may_fold

    def decompose(self, /, *inputs: Any) -> list[Value]:
        return presented(self.build(inputs), self.results, self.fresh)
