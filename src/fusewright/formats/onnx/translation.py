"""Turns each ONNX node into at most one of ours, so that writing a model never adds nodes to it.

A node that means one operator becomes that operator. One that means several is `Imported`, and one
that cannot be understood is `Opaque`.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import onnx

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx import operators
from fusewright.formats.onnx.call import READERS, Call, Source, Undecided
from fusewright.formats.onnx.declared import declared_type
from fusewright.formats.onnx.versions import signature
from fusewright.ir import Dim, Graph, Node, Requirement, Symbol, TensorType, Value, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ir.node import as_sequence, map_dims
from fusewright.ir.requirements import Unmet, blaming
from fusewright.ir.types import UNKNOWN
from fusewright.ops.folding import fold, fold_expression
from fusewright.ops.foreign import Imported, Opaque
from fusewright.ops.sizes import Sizes

operators.register()


class Translator:
    """Translates the nodes of one graph, producers first."""

    def __init__(self, declared: Mapping[str, onnx.TypeProto]) -> None:
        self._declared = declared
        self._made: set[Node] = set()
        self._definers: list[Node] = []
        self._requirements: dict[Requirement, str] = {}

    def translate(self, source: Source, operands: Sequence[Value]) -> Sequence[Value]:
        name = source.node.name or next(iter(source.node.output), "")
        label = f"node {name!r} ({source.node.op_type})"
        with blaming(label):
            try:
                results = self._understand(source, operands, label)
            except UnsupportedError as obstacle:
                results = self._opaque(source, operands, obstacle)
        for node in self._new_nodes(results):
            node.name = name
            self._made.add(node)
            self._requirements.update((r, label) for r in node.requirements if r not in self._requirements)
            if node.op.defines:
                self._definers.append(node)
        for value, output in zip(results, source.node.output):
            value.name = value.name or output
        return results

    def finish(self, inputs: Sequence[Value], outputs: Mapping[str, Value]) -> Graph:
        return Graph(inputs, outputs, self._requirements, self._definers)

    def _understand(self, source: Source, operands: Sequence[Value], label: str) -> Sequence[Value]:
        if (source.domain, source.node.op_type) not in READERS:
            raise UnsupportedError("not implemented")
        if not source.domain and not signature(source.node.op_type, source.opset):
            raise UnsupportedError(f"not part of opset {source.opset}")
        if UNKNOWN in (value.type for value in operands):
            raise UnsupportedError("")
        call = Call(source, operands)
        results = [fold_expression(value) for value in _read(call)]
        nodes = self._new_nodes([*call.sizes_read, *results])
        private = {symbol for node in nodes for symbol in node.op.defines}
        for requirement in (*call.require.unproved, *(r for node in nodes for r in node.requirements)):
            if not private & (dims.symbols_of(requirement.left) | dims.symbols_of(requirement.right)):
                self._requirements.setdefault(requirement, label)
        if not private and sum(not isinstance(node.op, Sizes) for node in nodes) <= 1:
            return results
        types, fresh = _hide(private, [value.type for value in results], source.node.output)
        pure = all(node.op.pure for node in nodes)
        imported = Node(
            Imported(source.node.op_type, source, types, fresh, partial(_build, source), pure), operands
        )
        return fold(imported) or imported.outputs

    def _opaque(
        self, source: Source, operands: Sequence[Value], obstacle: UnsupportedError
    ) -> Sequence[Value]:
        fresh: list[Symbol] = []
        types = []
        for name in source.node.output:
            labels: dict[str, Dim] = {}
            types.append(declared_type(self._declared.get(name, onnx.TypeProto()), name, labels))
            fresh += [symbol for size in labels.values() for symbol in dims.symbols_of(size)]
        cause = obstacle.value if isinstance(obstacle, Undecided) else None
        undecided = tuple(position for position, value in enumerate(operands) if value is cause)
        label = f"{source.domain}.{source.node.op_type}".lstrip(".")
        return Opaque(label, source, tuple(types), tuple(fresh), str(obstacle), undecided).outputs(*operands)

    def _new_nodes(self, values: Sequence[Value]) -> list[Node]:
        return list(upstream(producers(values), skip=self._made.__contains__))


def _read(call: Call) -> Sequence[Value]:
    """One result for each output, up to the last one that the node names."""
    try:
        results = as_sequence(READERS[call.source.domain, call.op_type](call))
    except (IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError) as error:
        raise Unmet(f"has operands or attributes that do not fit together ({error})") from error
    if any(call.wants(position) for position in range(len(results), call.output_count)):
        raise UnsupportedError(f"only its first {len(results)} outputs are implemented")
    return results[: call.output_count]


def _build(source: Source, operands: Sequence[Value]) -> tuple[Sequence[Value], Sequence[Value]]:
    call = Call(source, operands)
    results = [fold_expression(value) for value in _read(call)]
    if call.require.unproved and results[0].producer and not results[0].producer.attached:
        results[0].producer.requirements += tuple(call.require.unproved)
    return results, call.sizes_read


def _hide(
    private: set[Symbol], types: Sequence[TensorType], names: Sequence[str]
) -> tuple[tuple[TensorType, ...], tuple[Symbol, ...]]:
    """Gives a symbol of its own to each size that depends on what only the node's inside can see."""
    fresh: dict[Dim, Symbol] = {}

    def hidden(dim: Dim) -> Dim:
        if not private & dims.symbols_of(dim):
            return dim
        return dims.of_atom(fresh.setdefault(dim, Symbol(f"{names[0]}[{len(fresh)}]")))

    return map_dims(tuple(types), hidden), tuple(fresh.values())
