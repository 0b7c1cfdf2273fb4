"""Reads the operations of a block in order, keeping track of what each variable holds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from fusewright.errors import UnsupportedError
from fusewright.formats.building import Builder, Step
from fusewright.formats.paddle import control
from fusewright.formats.paddle.call import OPERATORS, Call
from fusewright.formats.paddle.flow import operands_of, results_of
from fusewright.formats.paddle.lists import Item, rebuilt, tensors_of
from fusewright.formats.paddle.program import Block, Operation, Program
from fusewright.formats.paddle.rows import Rows
from fusewright.ir import Value, dims
from fusewright.ir.node import as_sequence
from fusewright.ir.types import UNKNOWN
from fusewright.ops.arrays import flat, total
from fusewright.ops.elementwise import absolute
from fusewright.ops.movement import reshape

CONTROL = {"if": control.read_if, "while": control.read_while}


@dataclass(frozen=True)
class Scope:
    builder: Builder
    program: Program
    variables: dict[str, Item]
    rows: dict[Value, Rows]

    def run(self, block: Block) -> list[Item]:
        """Returns the block's results."""
        for operation in block.operations:
            self._read(operation)
        return [self.variables.get(name) for name in block.results]

    def run_nested(
        self, builder: Builder, block: Block, variables: dict[str, Item], wanted: Sequence[str]
    ) -> list[Item]:
        """The results of a block that sees only `variables`, and then what `wanted` hold after it."""
        inner = replace(self, builder=builder, variables=variables, rows={})
        return inner.run(replace(block, results=[*block.results, *wanted]))

    def _read(self, operation: Operation) -> None:
        read = [*operands_of(operation), *operation.captures]
        written = [*results_of(operation), *operation.assigns]
        operands = tensors_of(map(self.variables.get, read))
        items: list[Item] = []
        made_rows: dict[int, Rows] = {}

        def meaning(step: Step) -> list[Value]:
            items.extend(self._meaning(step, operation, operands, written))
            made_rows.update(
                (at, self.rows[value]) for at, value in enumerate(tensors_of(items)) if value in self.rows
            )
            return tensors_of(items)

        is_known = operation.kind in OPERATORS or operation.kind in CONTROL
        name = next(filter(None, written))
        results = self.builder.read(name, operation.kind, operands, written, meaning if is_known else None)
        if any(value.type == UNKNOWN for value in results):
            self.variables.update(zip(written, results))
        else:
            self.variables.update(zip(written, rebuilt(items, results)))
            self.rows.update((results[at], rows) for at, rows in made_rows.items())

    def _meaning(
        self, step: Step, operation: Operation, operands: Sequence[Value], written: Sequence[str]
    ) -> Sequence[Item]:
        sequences = [self.rows[value] for value in operands if value in self.rows]
        operator = OPERATORS.get(operation.kind)
        if sequences and not (operator and (operator.is_rowwise or operator.sequences)):
            raise UnsupportedError("on the rows of sequences")
        if not operator:
            return CONTROL[operation.kind](step, operation, self.variables, self.run_nested)
        call = Call(step, operation, self.program.generation, self.variables, self.rows)
        call.refuse_fused_steps()
        items = as_sequence(operator.read(call))
        if sequences and not operator.sequences:
            return [self._like_rows(step, value, sequences) for value in tensors_of(items)]
        vectors = self.program.former_scalars
        return [
            flat(item) if isinstance(item, Value) and not item.rank and name in vectors else item
            for item, name in zip(items, written)
        ]

    def _like_rows(self, step: Step, result: Value, sequences: Sequence[Rows]) -> Value:
        """The result of an operator that treats each row on its own."""
        first, *others = sequences
        for other in (other for other in others if other != first):
            step.require.equal(first.steps, other.steps)
            difference = total(absolute(first.lengths - other.lengths), 0)
            step.require.equal(step.count(difference), 0)
        counts = [rows.count for rows in sequences]
        is_whole = result.shape[:1] in [(count,) for count in (*counts, reduce(dims.broadcast, counts))]
        # Any other axis that the rows decide would let the padding be seen.
        steps = frozenset().union(*(dims.symbols_of(rows.steps) for rows in sequences))
        if not is_whole or any(dims.symbols_of(size) & steps for size in result.shape[1:]):
            raise UnsupportedError("across the rows of sequences")
        result = reshape(result, (first.count, *result.shape[1:]))
        self.rows[result] = first
        return result
