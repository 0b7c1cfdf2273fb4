"""One node, as the function that gives its meaning sees it."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fusewright.formats.building import Step
from fusewright.formats.onnx.call import Results
from fusewright.ir import Dim, Value
from fusewright.ir.node import as_sequence
from fusewright.ir.types import is_integer


@dataclass(frozen=True)
class Call:
    step: Step
    kind: str
    #: None stands for an operand that is left out, which only TFLite allows.
    operands: Sequence[Any]
    #: Files leave out those that have their default, so a meaning names each default.
    attributes: Mapping[str, Any]

    def __getitem__(self, position: int) -> Value:
        operand: Value = self.operands[position]
        return operand

    def optional(self, position: int) -> Value | None:
        return self[position] if position < len(self.operands) else None

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def sizes(self, position: int) -> list[Dim]:
        """An operand's elements as dimensions, which may be known only at run time."""
        return self.step.as_sizes(self[position])

    def pairs(self, position: int) -> tuple[tuple[Dim, ...], tuple[Dim, ...]]:
        """The two columns of an operand that has an amount before and one after each axis."""
        amounts = self.sizes(position)
        return tuple(amounts[::2]), tuple(amounts[1::2])

    def integers(self, position: int, name: str) -> list[int]:
        """The elements of an operand that must be a constant."""
        self.step.require.that(is_integer(self[position].dtype), f"integers as its {name}")
        return list(self.step.known(self[position], name).ravel().tolist())

    def axes(self, position: int, rank: int) -> list[int]:
        return [self.step.normalized(axis, rank) for axis in self.integers(position, "axis")]

    def axis(self, position: int, rank: int) -> int:
        (axis,) = self.axes(position, rank)
        return axis

    def as_kind(self, kind: str, *operands: Value | None, **attributes: Any) -> Value:
        """The first result of another operator, with further attributes."""
        return as_sequence(self.all_as_kind(kind, *operands, **attributes))[0]

    def all_as_kind(self, kind: str, *operands: Value | None, **attributes: Any) -> Results:
        merged = ChainMap(attributes, self.attributes)  # type: ignore[arg-type]
        return MEANINGS[kind](replace(self, kind=kind, operands=operands, attributes=merged))


type Meaning = Callable[[Call], Results]

MEANINGS: dict[str, Meaning] = {}


def means(*kinds: str, table: dict[str, Meaning] = MEANINGS) -> Callable[[Meaning], Meaning]:
    def register(meaning: Meaning) -> Meaning:
        table.update(dict.fromkeys(kinds, meaning))
        return meaning

    return register
