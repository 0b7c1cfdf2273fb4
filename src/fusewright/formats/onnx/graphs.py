"""Reads the graphs of a model: inlines functions, and turns each If into the branch taken or into both."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.damage import Corrupt
from fusewright.formats.onnx.call import Call, Source
from fusewright.formats.onnx.extent import (
    check_node_count,
    count_a_reading,
    one_level_deeper,
    reading_a_graph,
)
from fusewright.formats.onnx.files import TensorReader
from fusewright.formats.onnx.functions import Functions, instantiate
from fusewright.formats.onnx.steps import Slot, Step, plan
from fusewright.formats.onnx.translation import Translator
from fusewright.formats.onnx.versions import opsets_of
from fusewright.formats.reading import standing_for
from fusewright.ir import Graph, Value, constant
from fusewright.ir.requirements import blaming
from fusewright.ir.types import BOOL, UNKNOWN
from fusewright.ops.control import BranchesDiffer, branch, failing
from fusewright.ops.nesting import Captures, Fragment

#: Each level of specialisation doubles what follows it.
MAX_SPECIALISATIONS = 5


class ModelFile:
    """With `specialise`, what follows an If whose branches differ in rank is read once for each branch."""

    def __init__(
        self, model: onnx.ModelProto, path: Path | None, *, specialise: bool, own_bytes: bytes = b""
    ) -> None:
        self.tensors, self.functions = TensorReader(path, own_bytes), Functions(model.functions)
        self._node_count = self.functions.inlined_count(model.graph.node)
        check_node_count(self._node_count)
        self._levels = MAX_SPECIALISATIONS if specialise else 0

    def read(
        self,
        graph: onnx.GraphProto,
        opsets: Mapping[str, int],
        arguments: Mapping[str, Value],
        *,
        nested: bool = False,
    ) -> Fragment:
        slots = {name: Slot(name) for name in arguments}
        block = _Block(dict(zip(slots.values(), arguments.values())), self._levels, nested=nested)
        # The graph by which ONNX defines an operator may be larger than the model.
        with reading_a_graph(max(self._node_count, len(graph.node)) * 2**self._levels):
            return block.read(*plan(graph, opsets, self, slots))

    def read_nested(
        self, graph: onnx.GraphProto, opsets: Mapping[str, int], arguments: Mapping[str, Value]
    ) -> Fragment:
        return self.read(graph, opsets, arguments, nested=True)


class _Block:
    """The nodes that end up in one graph. A nested one holds nothing opaque: its node is opaque instead."""

    def __init__(self, values: dict[Slot, Value], levels: int, *, nested: bool) -> None:
        self._values, self._levels, self._nested = values, levels, nested
        self._translator = Translator(values.values())

    def read(self, steps: Sequence[Step], wanted: Sequence[Slot]) -> Fragment:
        pending = list(reversed(steps))
        while pending:
            step = pending.pop()
            operands = [self._value(slot) for slot in step.reads]
            if (source := step.source) is None:
                self._values.update(zip(step.writes, operands))
                continue
            count_a_reading()
            with blaming(source.label):
                if inner := _inlined(source, step, operands):
                    pending += reversed(inner)
                    continue
                try:
                    results = self._understand(source, step, operands, pending, wanted)
                except UnsupportedError as obstacle:
                    if self._nested:
                        raise _blamed(obstacle, source) from None
                    declared = [slot.declared for slot in step.writes]
                    results = dict(
                        zip(step.writes, self._translator.opaque(source, operands, declared, obstacle))
                    )
            for slot, value in results.items():
                value.name = value.name or slot.name
            self._values.update(results)
        return self._translator.finish([self._value(slot) for slot in wanted])

    def _value(self, slot: Slot) -> Value:
        if slot.stored is not None and slot not in self._values:
            self._values[slot] = constant(slot.stored, name=slot.name)
        return self._values[slot]

    def _understand(
        self,
        source: Source,
        step: Step,
        operands: Sequence[Value],
        pending: list[Step],
        wanted: Sequence[Slot],
    ) -> dict[Slot, Value]:
        """The step's results, or the `wanted` ones if it takes the `pending` steps into its branches."""
        if not _is_if(source):
            return dict(zip(step.writes, self._translator.translate(source, operands)))
        try:
            return self._fork(source, [step], step.writes, self._levels)
        except BranchesDiffer:
            if not self._levels:
                raise
        results = self._fork(source, [step, *reversed(pending)], wanted, self._levels - 1)
        pending.clear()
        return results

    def _fork(
        self, source: Source, steps: Sequence[Step], wanted: Sequence[Slot], levels: int
    ) -> dict[Slot, Value]:
        """Reads `steps`, which begin with an If, once for each value of its condition."""
        call = Call(source, [self._value(slot) for slot in steps[0].reads])
        condition = call[0]
        if condition.type == UNKNOWN:
            raise UnsupportedError("")
        call.require.equal(condition.type.size, 1)
        used = (*(slot for step in steps for slot in step.reads), *wanted)
        known = {slot: self._values[slot] for slot in used if slot in self._values}
        outer = {slot: value for slot, value in known.items() if value is not condition}
        captures = Captures(outer.values())

        def arm(truth: bool) -> Graph | ModelError:
            inputs, inner = captures.enter()
            decided = constant(np.full((1,) * condition.rank, truth))
            block = _Block(dict.fromkeys(known, decided) | dict(zip(outer, inner)), levels, nested=True)
            try:
                with standing_for(inner, captures.outer), one_level_deeper():
                    return block.read(steps, wanted).graph(inputs)
            except Corrupt:
                raise
            except ModelError as error:
                return error

        then, otherwise = with_failures([arm(True), arm(False)])
        results = branch(condition, then, otherwise, captures.operands, source.name)
        self._translator.keep(source, results, call.require.unproved)
        return dict(zip(wanted, results))


def with_failures(arms: Sequence[Graph | ModelError]) -> list[Graph]:
    """A branch that cannot be typed is an error only when it is taken."""
    typed = next((arm for arm in arms if isinstance(arm, Graph)), None)
    if typed is None:
        raise ModelError(f"{arms[0]}, and the other branch fails too")
    inputs, outputs = ([value.type for value in values] for values in (typed.inputs, typed.outputs))
    return [arm if isinstance(arm, Graph) else failing(inputs, outputs, str(arm)) for arm in arms]


def _inlined(source: Source, step: Step, operands: Sequence[Value]) -> list[Step]:
    """The steps that stand for a call of a function, or for an If whose condition is known."""
    if function := source.file.functions.called_by(source.node):
        graph = instantiate(function, source.node)
        opsets = {**source.opsets, **opsets_of(function.opset_import)}
        given = {declared.name: slot for declared, slot in zip(graph.input, step.reads)}
    elif _is_if(source) and (truth := _known_condition(source, operands)) is not None:
        call = Call(source, operands)
        graph, opsets = call.param("then_branch" if truth else "else_branch"), dict(source.opsets)
        call.require.that(len(graph.output) == len(step.writes), "branches with as many outputs as it has")
        given = dict(zip(source.captures, step.reads[1:]))
    else:
        return []
    steps, outputs = plan(graph, opsets, source.file, given)
    return [*steps, replace(step, source=None, reads=outputs)]


def _known_condition(source: Source, operands: Sequence[Value]) -> bool | None:
    condition = next(iter(source.slots(operands)), None)
    return condition.scalar if condition and condition.dtype == BOOL else None


def _is_if(source: Source) -> bool:
    return (source.domain, source.node.op_type) == ("", "If")


def _blamed(obstacle: UnsupportedError, source: Source) -> UnsupportedError:
    obstacle.args = (
        f"inside it, {source.label}: {str(obstacle) or 'an operand is not a tensor of known rank'}",
    )
    return obstacle
