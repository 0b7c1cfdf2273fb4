"""Asks the writer, without writing anything, whether it has a spelling for a node."""

from collections.abc import Hashable

from fusewright.formats.onnx import operators
from fusewright.formats.onnx.dialect import Dialect
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, Written
from fusewright.ir import Node, Value
from fusewright.ops.sizes import Sizes

operators.register()


class _Trial(Emitter):
    def tensor(self, item: Tensor | Value) -> Tensor:
        is_new = isinstance(item, Value) and item.producer and not item.producer.attached
        return super().tensor(item) if is_new else Tensor()

    def is_written(self, node: Node) -> bool:
        return node.attached or super().is_written(node)

    def spell(self, node: Node) -> Written:
        return Tensor() if isinstance(node.op, Sizes) else super().spell(node)

    def spell_in_parts(self, node: Node) -> Written:
        raise NoSpelling


class Spellings:
    def __init__(self, opset: int, dialect: Dialect) -> None:
        self._opset, self._dialect = opset, dialect
        self._known: dict[Hashable, bool] = {}

    def __contains__(self, node: Node) -> bool:
        """False for a node that would have to be decomposed."""
        if node.op.nested:
            return True
        key = node.op, *((value.type, value.array is None) for value in node.inputs)
        if key not in self._known:
            self._known[key] = self._try(node)
        return self._known[key]

    def _try(self, node: Node) -> bool:
        trial = _Trial(self._opset, self._dialect)
        for value in node.inputs:
            trial.declare(value, Tensor())
        try:
            trial.write(node)
        except NoSpelling:
            return False
        return True
