"""Recognises nodes that compute the same, so that equal sizes that depend on data get one symbol."""

from collections.abc import Hashable, Sequence

from fusewright.formats.onnx.call import Source
from fusewright.ir import Value
from fusewright.ops.folding import SMALL
from fusewright.ops.sizes import Sizes


class Twins:
    """Exporters repeat a NonZero for each use of a mask. No later pass could tell that the sizes agree."""

    def __init__(self) -> None:
        self._first: dict[Hashable, Sequence[Value]] = {}
        self._representative: dict[Value, Value] = {}

    def first(self, source: Source, operands: Sequence[Value], results: Sequence[Value]) -> Sequence[Value]:
        """The results of the first node like this pure one: `results`, unless there was an earlier one."""
        node = source.node
        attributes = (attribute.SerializeToString() for attribute in node.attribute)
        slots = tuple(map(bool, node.input)), tuple(map(bool, node.output))
        key = (source.domain, node.op_type, source.opset, slots, *attributes, *map(self._identity, operands))
        first = self._first.setdefault(key, results)
        self._representative.update(zip(results, first))
        return first

    def _identity(self, value: Value) -> Hashable:
        if value.array is not None and value.array.size <= SMALL and not value.dtype.hasobject:
            return value.type, value.array.tobytes()
        return value.op if isinstance(value.op, Sizes) else self._representative.get(value, value)
