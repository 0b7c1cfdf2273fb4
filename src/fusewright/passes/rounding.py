"""Spells narrow floats as f32 arithmetic with every result rounded, which any runtime can run."""

from collections.abc import Sequence

from fusewright.ir import DType, Graph, Node, Value, constant
from fusewright.ir.types import F32
from fusewright.ops.control import Control
from fusewright.ops.elementwise import BitCast, Cast, cast
from fusewright.ops.foreign import Opaque
from fusewright.passes.rebuilding import Rebuilder, retyped


def with_explicit_rounding(graph: Graph, dtype: DType) -> Graph:
    """A runtime without `dtype` kernels refuses a node, or runs chains of them without rounding."""
    return _Rounding(dtype).rebuilt(graph)


class _Rounding(Rebuilder):
    def __init__(self, dtype: DType) -> None:
        super().__init__()
        self._dtype = dtype

    def results(self, node: Node) -> Sequence[Value]:
        is_narrow = any(value.dtype == self._dtype for value in node.inputs)
        if not is_narrow or isinstance(node.op, Cast | BitCast | Control | Opaque):
            return super().results(node)
        operands = [self._widened(self.twin(value)) for value in node.inputs]
        results = self.applied(node, retyped(node.op, self._dtype, F32), operands)
        return [cast(new, old.dtype) for new, old in zip(results, node.outputs)]

    def _widened(self, value: Value) -> Value:
        """Weights stay narrow in the file, but a bound or a fill may have to be written as an attribute."""
        if value.dtype != self._dtype:
            return value
        return cast(value, F32) if value.scalar is None else constant(value.data.astype(F32))
