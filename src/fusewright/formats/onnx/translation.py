"""Turns each ONNX node into at most one of ours, so that writing a model never adds nodes to it.

A node that means one operator becomes that operator. One that means several is `Imported`, and one
that cannot be understood is `Opaque`.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Protocol

import onnx

from fusewright.errors import UnsupportedError
from fusewright.formats.damage import distrusting_the_node
from fusewright.formats.onnx import operators
from fusewright.formats.onnx.call import READERS, Call, Source
from fusewright.formats.onnx.opaque import OpaqueNodes
from fusewright.formats.onnx.twins import Twins
from fusewright.formats.onnx.versions import signature
from fusewright.ir import Dim, Node, Requirement, Symbol, TensorType, Value, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ir.node import as_sequence, map_dims
from fusewright.ir.types import UNKNOWN
from fusewright.ops.control import Control
from fusewright.ops.folding import fold, fold_expression
from fusewright.ops.foreign import Imported
from fusewright.ops.nesting import Fragment
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.ops.sizes import Sizes

operators.register()

#: ONNX Runtime's own operators that it files under the standard domain.
_UNOFFICIAL = ("SimplifiedLayerNormalization",)
#: Folded, these would turn quantized weights back into floats, and hide them from integer kernels.
_NEVER_FOLDED = ("QuantizeLinear", "DequantizeLinear")


class Named(Protocol):
    """A node of a file of any format."""

    @property
    def name(self) -> str: ...

    @property
    def label(self) -> str: ...


class Translator:
    """Translates the nodes of one graph, producers first. They may read `arguments`."""

    def __init__(self, arguments: Iterable[Value]) -> None:
        self._made = set(producers(arguments))
        self._definers: list[Node] = []
        self._requirements: dict[Requirement, str] = {}
        self._opaque, self._twins = OpaqueNodes(), Twins()

    def translate(self, source: Source, operands: Sequence[Value]) -> Sequence[Value]:
        """Raises `UnsupportedError` if the node cannot be understood."""
        _check_readable(source, operands)
        call = Call(source, operands)
        results = _read(call)
        nodes = self.new_nodes([*(node.outputs[0] for node in call.definers), *results])
        check_dtypes(nodes)
        may_fold = call.op_type not in _NEVER_FOLDED
        is_pure = may_fold and all(node.op.pure for node in nodes)
        is_whole = may_fold and _can_stand_alone(call, nodes)
        private = set() if is_whole else {symbol for node in nodes for symbol in node.op.defines}
        needs = [
            need
            for need in (*call.require.unproved, *(need for node in nodes for need in node.requirements))
            if private.isdisjoint(dims.symbols_of(need.left) | dims.symbols_of(need.right))
        ]
        if not is_whole:
            types, fresh = _hide(private, [value.type for value in results], source.node.output)
            imported = Node(
                Imported(call.op_type, source, types, fresh, partial(_build, source), is_pure), operands
            )
            results = fold(imported) or imported.outputs
        if nodes and is_pure:
            first = self._twins.first(source, operands, results)
            results = first if private else results
        return self.keep(source, results, needs)

    def opaque(
        self,
        source: Source,
        operands: Sequence[Value],
        declared: Sequence[onnx.TypeProto | None],
        obstacle: UnsupportedError,
    ) -> Sequence[Value]:
        return self.keep(source, self._opaque.make(source, operands, declared, obstacle))

    def keep(
        self, source: Named, results: Sequence[Value], needs: Iterable[Requirement] = ()
    ) -> Sequence[Value]:
        """Records the nodes that `results` add as those of `source`, which also `needs` these to hold."""
        nodes = self.new_nodes(results)
        for requirement in (*needs, *(requirement for node in nodes for requirement in node.requirements)):
            self._requirements.setdefault(requirement, source.label)
        for node in nodes:
            node.name = source.name
            self._made.add(node)
            if node.op.defines:
                self._definers.append(node)
        return results

    def finish(self, outputs: Sequence[Value]) -> Fragment:
        return Fragment(outputs, self._requirements, self._definers)

    def new_nodes(self, values: Sequence[Value]) -> list[Node]:
        return list(upstream(producers(values), skip=self._made.__contains__))


def _check_readable(source: Source, operands: Sequence[Value]) -> None:
    op_type = source.node.op_type
    if (source.domain, op_type) not in READERS:
        raise UnsupportedError("not implemented")
    if not (source.domain or op_type in _UNOFFICIAL or signature(op_type, source.opset)):
        raise UnsupportedError(f"not part of opset {source.opset}")
    if UNKNOWN in (value.type for value in operands):
        raise UnsupportedError("")


def _can_stand_alone(call: Call, nodes: Sequence[Node]) -> bool:
    """Whether writing `nodes` takes no more nodes than the one that they were read from."""
    match [node.op for node in nodes if not isinstance(node.op, Sizes)]:
        case [Control()]:
            return call.op_type == "Loop"
        case [op]:
            return not op.defines
        case others:
            return not others


def check_dtypes(nodes: Iterable[Node]) -> None:
    for node in nodes:
        for value in (*node.inputs, *node.outputs):
            if value.dtype not in PRIMITIVE_DTYPES:
                raise UnsupportedError(f"on {'strings' if value.dtype.hasobject else value.dtype}")


def _read(call: Call) -> Sequence[Value]:
    """One result for each output, up to the last one that the node names."""
    with distrusting_the_node():
        results = as_sequence(READERS[call.source.domain, call.op_type](call))
        folded = [fold_expression(value) for value in results[: call.output_count]]
    if any(call.wants(position) for position in range(len(results), call.output_count)):
        raise UnsupportedError(f"only its first {len(results)} outputs are implemented")
    return folded


def _build(source: Source, operands: Sequence[Value]) -> Fragment:
    call = Call(source, operands)
    results = _read(call)
    return Fragment(results, dict.fromkeys(call.require.unproved, source.label), call.definers)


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
