"""Walks a TensorFlow graph into a builder. Calls are inlined, and control inputs are dropped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.building import Builder, Step
from fusewright.formats.tensorflow.frames import DATAFLOW
from fusewright.formats.tensorflow.graphs import (
    CALLS,
    LOOPS,
    Function,
    Library,
    Nodes,
    Operation,
    Port,
    in_order,
)
from fusewright.formats.tensorflow.lists import LIST_MEANINGS, Item, values_of
from fusewright.formats.tensorflow.loops import while_loop
from fusewright.formats.tensorflow.operators import MEANINGS, Call
from fusewright.formats.tensorflow.variables import VARIABLES, identity_of
from fusewright.ir import Array, Value, constant
from fusewright.ir.node import as_sequence
from fusewright.ir.types import BOOL, UNKNOWN
from fusewright.ops.elementwise import cast

#: These give their operands. A variable is its stored value.
_PASSING = (
    *("Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics"),
    *("EnsureShape", "PlaceholderWithDefault", "ReadVariableOp", "GuaranteeConst"),
)
_BRANCHES = ("If", "StatelessIf")
#: These have no effect on a model that is given valid inputs, as long as no output reads them.
_IGNORED = (
    *("NoOp", "Assert", "DisableCopyOnRead"),
    *("StatelessRandomGetKeyCounter", "StatelessRandomNormalV2", "StatelessRandomUniformV2"),
)
_KNOWN = {
    *(*MEANINGS, *LIST_MEANINGS, *_PASSING, *CALLS, *LOOPS, *_BRANCHES, *DATAFLOW, *_IGNORED, *VARIABLES),
    *("Const", "Placeholder"),
}


class Translation:
    def __init__(
        self, library: Library, stored: Callable[[Operation], Array], changed: Mapping[Operation, str]
    ) -> None:
        """`stored` gives the value of a variable. One that is `changed` has none, nor have its readers."""
        self._library, self._stored, self._changed = library, stored, changed

    def refuse_unknown(self, builder: Builder, operations: list[Operation]) -> None:
        """Notes each unknown node, even if only a control input or a call would make TensorFlow run it."""
        for operation in operations + self._library.called_by(operations):
            if operation.kind not in _KNOWN and operation not in self._changed:
                builder.refuse(operation.name, operation.kind)

    def results(
        self, builder: Builder, nodes: Nodes, given: Mapping[Port, Item], wanted: Iterable[str]
    ) -> dict[str, Sequence[Item]]:
        """Those of the `wanted` nodes, and of all that they read."""
        made: dict[str, Sequence[Item]] = {}
        for name in in_order(wanted, lambda name: (p.node for p in nodes[name].inputs if p not in given)):
            operands = [item_at(builder, nodes, port, given, made) for port in nodes[name].inputs]
            made[name] = self._read(builder, nodes[name], operands)
        return made

    def call(self, function: Function | str, builder: Builder, operands: Sequence[Item]) -> list[Item]:
        if isinstance(function, str):
            function = self._library[function]
        given = dict(zip(function.arguments, operands, strict=True))
        made = self.results(
            builder, function.nodes, given, (p.node for p in function.results if p not in given)
        )
        return [item_at(builder, function.nodes, port, given, made) for port in function.results]

    def _read(self, builder: Builder, node: Operation, operands: list[Item]) -> Sequence[Item]:
        if node.kind in _PASSING:
            return operands
        if node.kind in VARIABLES and identity_of(node) in self._changed.values():
            return [Value(UNKNOWN)]
        if node.kind in CALLS:
            return self.call(node.attributes["f"], builder, operands)
        if node.kind == "Placeholder":
            raise ModelError(
                f"its outputs depend on the placeholder {node.name!r}, which is none of its inputs; "
                "export it with that input in its signature"
            )
        results: list[Item] = []

        def meaning(step: Step) -> list[Value]:
            results.extend(as_sequence(self._meaning(step, builder, node, operands)))
            return [result for result in results if isinstance(result, Value)]

        values = builder.read(node.name, node.kind, values_of(operands), [node.name], meaning)
        if any(value.type == UNKNOWN for value in values):
            return values
        folded = iter(values)
        return [next(folded) if isinstance(result, Value) else result for result in results]

    def _meaning(
        self, step: Step, builder: Builder, node: Operation, operands: list[Any]
    ) -> Item | Sequence[Item]:
        kind, attributes = node.kind, node.attributes
        if kind == "Const":
            return constant(attributes["value"])
        if kind in VARIABLES:
            return constant(self._stored(node))
        if kind in LIST_MEANINGS:
            return LIST_MEANINGS[kind](step, attributes, *operands)
        if kind in LOOPS:
            condition, body = (partial(self.call, attributes[name]) for name in ("cond", "body"))
            return while_loop(step, builder, operands, condition, body)
        _only_tensors(operands)
        if kind in _BRANCHES:
            then, otherwise = (
                partial(self._arm, attributes[name]) for name in ("then_branch", "else_branch")
            )
            return step.branch(cast(operands[0], BOOL), operands[1:], then, otherwise)
        if kind not in MEANINGS:
            raise UnsupportedError("")
        return MEANINGS[kind](Call(step, kind, operands, attributes))

    def _arm(self, function: Function | str, builder: Builder, operands: Sequence[Value]) -> list[Value]:
        return _only_tensors(self.call(function, builder, operands))


def item_at(
    builder: Builder, nodes: Nodes, port: Port, given: Mapping[Port, Item], made: Mapping[str, Sequence[Item]]
) -> Item:
    if port in given:
        return given[port]
    if port.number < len(results := made[port.node]):
        return results[port.number]
    if all(value.type != UNKNOWN for value in values_of(results)):
        builder.refuse(port.node, nodes[port.node].kind, f"with a reader of result {port.number}")
    return Value(UNKNOWN)


def _only_tensors(items: Sequence[Item]) -> list[Value]:
    tensors = [item for item in items if isinstance(item, Value)]
    if len(tensors) < len(items):
        raise UnsupportedError("on a tensor list")
    return tensors
