"""Nodes that run in Python, for want of a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusewright.errors import Error, InputError
from fusewright.ir import Node, Op, Symbol, dims
from fusewright.ir.dims import Substitution
from fusewright.ir.evaluate import evaluate_op
from fusewright.ir.node import map_dims
from fusewright.ir.types import UNKNOWN

HostCallable = Callable[[Sequence[Any]], Sequence[Any]]
#: Gives the function that stands in for an operator without a NumPy meaning of its own, or None.
StandIn = Callable[[Op], HostCallable | None]


class HostFunction:
    """Generated code trusts the types of the results, so each is checked."""

    def __init__(self, node: Node, stand_in: StandIn) -> None:
        self._op, self._label, self._stand_in = node.op, node.label, stand_in(node.op)
        self._types = tuple(value.type for value in node.outputs)
        mentioned = {
            symbol for result in self._types for dim in result.shape for symbol in dims.symbols_of(dim)
        }
        #: The sizes that a call is given.
        self.symbols: list[Symbol] = sorted(
            mentioned.union(node.op.mentions) - set(node.op.defines), key=hash
        )

    def __call__(self, operands: Sequence[Any], sizes: Sequence[int]) -> tuple[list[Any], list[int]]:
        known = dict(zip(self.symbols, sizes))
        try:
            if self._stand_in:
                results = list(self._stand_in(operands))
            else:
                results = evaluate_op(self._op.map_dims(Substitution(known)), operands)
            results = [
                x if t == UNKNOWN else np.asarray(x, t.dtype, order="C") for t, x in zip(self._types, results)
            ]
        except Error as error:
            raise error if self._stand_in else InputError(f"{self._label}: {error}") from None
        except Exception as error:
            raise InputError(
                f"{self._label} failed on these inputs: {type(error).__name__}: {error}"
            ) from error
        tensors = [(declared, x) for declared, x in zip(self._types, results) if declared != UNKNOWN]
        defined = self._op.defined_sizes([declared for declared, _ in tensors], [x for _, x in tensors])
        for declared, x in tensors:
            expected = map_dims(declared, Substitution(defined | known))
            # A loop that never runs cannot tell the size of its rows, and nothing is read of them.
            if x.shape != expected.shape and not x.shape[:1] == expected.shape[:1] == (0,):
                raise InputError(f"{self._label} gave shape {list(x.shape)}, but is declared {expected}")
        return results, [defined.get(symbol, 0) for symbol in self._op.defines]
