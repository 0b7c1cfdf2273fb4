"""Nodes that keep their source format's spelling, so that its writer can give them back unchanged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fusewright.ir import Expr, Op, Require, Symbol, TensorType, Value
from fusewright.ops.composite import Composite
from fusewright.ops.movement import reshape
from fusewright.ops.sizes import NameSizes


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

    @property
    def pure(self) -> bool:
        return False


@dataclass(frozen=True)
class Imported(Foreign, Composite):
    """A node that means several of ours, which a reader builds on demand."""

    #: Returns the results, and those of the `ReadSizes` nodes that their shapes rely on.
    build: Callable[[Sequence[Value]], tuple[Sequence[Value], Sequence[Value]]] = field(
        repr=False, compare=False
    )
    deterministic: bool = field(repr=False)

    @property
    def pure(self) -> bool:
        return self.deterministic

    def decompose(self, /, *inputs: Any) -> list[Value]:
        values, sizes_read = self.build(inputs)
        unnamed, named = list(self.fresh), []
        for value, declared in zip(values, self.results):
            atoms = {dim.atom for dim in declared.shape if isinstance(dim, Expr)}
            new = tuple(symbol for symbol in unnamed if symbol in atoms)
            unnamed = [symbol for symbol in unnamed if symbol not in atoms]
            if new or sizes_read:
                named.append(NameSizes(new, declared.shape)(*sizes_read, value))
            else:
                named.append(reshape(value, declared.shape))
        return named
