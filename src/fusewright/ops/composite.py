"""Operators that are defined by other operators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fusewright.ir import Array, Op, Require, TensorType, Value, constant
from fusewright.ir.evaluate import evaluate_constants
from fusewright.ir.graph import producers, upstream
from fusewright.ir.node import as_sequence


@dataclass(frozen=True)
class Composite(Op):
    """A subclass writes `decompose`; its type rule and its NumPy meaning follow from that."""

    def decompose(self, /, *inputs: Any, **_: Any) -> Value | Sequence[Value]:
        raise NotImplementedError

    def infer(self, require: Require, /, *inputs: Any, **_: Any) -> TensorType | Sequence[TensorType]:
        results = as_sequence(self.decompose(*map(Value, inputs)))
        for node in upstream(producers(results)):
            require.unproved += node.requirements
        return [value.type for value in results]

    def evaluate(self, /, *inputs: Any, **_: Any) -> Array | Sequence[Array]:
        return evaluate_constants(as_sequence(self.decompose(*map(constant, inputs))))


@dataclass(frozen=True)
class Kept(Composite):
    """Made for a back end that has a kernel for it, and so never decomposed on the way there."""
