"""Computes a graph's layers in f16 or bf16, and whatever lies between them where that saves casts.

Every step is of one of three kinds. Layers are narrow. What `passes.sensitive` finds is f32, and so are the
interface, the state of loops, and operators that are not known to take any float. The rest go either way,
as a minimum cut decides: each value that is needed in both types costs one cast.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache

from fusewright.ir import Array, DType, Graph, Node, Op, TensorType, Value, constant
from fusewright.ir.types import F32
from fusewright.ops.control import Control, Loop, fails
from fusewright.ops.elementwise import BitCast, Cast, Elementwise
from fusewright.ops.foreign import Imported
from fusewright.ops.layers import MultiHeadAttention, RotaryEmbedding
from fusewright.ops.matmul import MatMul
from fusewright.ops.movement import Movement, Split
from fusewright.ops.normalization import BatchNorm
from fusewright.ops.padding import Padding
from fusewright.ops.pooling import Pooling
from fusewright.ops.quantized_products import DequantizingMatMul
from fusewright.ops.reduction import ArgExtreme, Fold, Reduce, Softmax
from fusewright.ops.resize import Resize
from fusewright.ops.sequential import ArgSort, Scatter
from fusewright.ops.sizes import NameSizes
from fusewright.ops.transformer import Adjustment, Attention, Rotary
from fusewright.passes.cuts import smallest_side
from fusewright.passes.flow import Flow, Port, Step, ports_of
from fusewright.passes.rebuilding import Rebuilder, retyped
from fusewright.passes.selection import EXCLUDED, RECURRENT, Selection, gains
from fusewright.passes.sensitive import ATTENDED, NORMS, Sensitivity

#: Norms, softmax and means are among them, since they sum in f32 whatever their operands are.
_FOR_ANY_FLOAT = (
    *(Elementwise, Movement, Split, Padding, Resize, Pooling, Scatter, NameSizes, MatMul),
    *(Fold, Reduce, ArgExtreme, ArgSort, Softmax, BatchNorm, *NORMS, Rotary, RotaryEmbedding),
)
#: The source's operators whose floats all have one type, which no attribute states.
_IMPORTED_FOR_ANY_FLOAT = (
    *("DepthToSpace", "SpaceToDepth", "Tile", "Trilu", "GatherND", "ScatterND", "ScatterElements"),
    *("Sum", "Max", "Min", "Mean", "MaxPool", "Pad", "Slice", "Split", "Expand", "Reshape"),
)


class MixedPrecision:
    """The analysis of one graph, from which any number of converted graphs can be had.

    `supports` is the target's veto on a narrow node, and so on its promise to sum in f32.
    """

    def __init__(
        self,
        graph: Graph,
        dtype: DType,
        selection: Selection | None = None,
        supports: Callable[[Node], bool] = lambda node: True,
    ) -> None:
        self._graph, self._dtype, self._flow = graph, dtype, Flow(graph)
        self._selection, self._supports = selection or Selection(), supports
        self._rounded = cache(lambda value: value.data.astype(dtype))
        sensitivity = Sensitivity(graph)
        self._reasons: dict[Step, str] = {
            **dict.fromkeys(sensitivity.out_of_range(dtype), f"its numbers may not fit {dtype}"),
            **sensitivity.reasons,
        }
        self._reasons.update((port, "") for node in self._flow.controls for port in _fixed_ports(node))
        nodes = [step for step in self._flow.steps if isinstance(step, Node)]
        for node in nodes:
            if node not in self._reasons and (reason := self._obstacle(node)):
                self._reasons[node] = reason
        #: Each layer in order, with why it must stay f32: an empty text for those that may be narrow.
        self.layers = {node: self._reasons.get(node, "") for node in nodes if gains(node)}

    def converted(self, kept: Collection[Node] = ()) -> Graph:
        """An independent graph with the same interface, whose layers are narrow unless `kept`."""
        wide: set[Step | None] = {None, *self._reasons, *kept}
        layers: dict[Step | None, None] = {node: None for node in self.layers if node not in wide}
        narrow = smallest_side(self._groups(), layers, wide)
        return _Conversion(self._flow, narrow, self._dtype, self._rounded).rebuilt(self._graph)

    def _obstacle(self, node: Node) -> str:
        if self._selection.excludes(node):
            return EXCLUDED
        if isinstance(node.op, MultiHeadAttention) and len(node.inputs) > ATTENDED:
            return "its mask needs f32"
        if node.op.name in RECURRENT:
            return "rounding would add up in its state"
        if not _takes_any_float(node):
            return "its types are fixed"
        operands = [
            self._stand_in(value) if _follows(node, position) else Value(value.type, array=value.array)
            for position, value in enumerate(node.inputs)
        ]
        narrow = Node(_narrowed(node.op, self._dtype), operands)
        if any(value.dtype == F32 for value in narrow.outputs):
            return "its types are fixed"
        return "" if self._supports(narrow) else f"the target lacks it in {self._dtype}"

    def _stand_in(self, value: Value) -> Value:
        is_stored = value.array is not None
        return constant(self._rounded(value)) if is_stored else Value(TensorType(self._dtype, value.shape))

    def _groups(self) -> Iterator[list[Step | None]]:
        """For each computed f32 value, the steps that hold it. None stands for whatever needs it in f32."""
        flow, results = self._flow, set(self._graph.outputs)
        for value in dict.fromkeys((*flow.producer, *flow.readers)):
            if value.dtype == F32 and value.array is None:
                readers = (
                    step if _follows(step, position) else None
                    for step in flow.readers.get(value, ())
                    for position, operand in enumerate(step.inputs)
                    if operand is value
                )
                yield [flow.producer.get(value), *readers, *[None] * (value in results)]


def _takes_any_float(node: Node) -> bool:
    if isinstance(node.op, Imported) and node.op.name in _IMPORTED_FOR_ANY_FLOAT:
        return True
    return gains(node) or (isinstance(node.op, _FOR_ANY_FLOAT) and not isinstance(node.op, BitCast))


def _follows(step: Step, position: int) -> bool:
    """Whether this operand is narrow if the step is."""
    following = {Attention: ATTENDED, DequantizingMatMul: 1}.get(type(step.op), len(step.inputs))
    return step.inputs[position].dtype == F32 and position < following


def _narrowed(op: Op, dtype: DType) -> Op:
    if isinstance(op, Attention):
        return replace(op, adjustments=(Adjustment(Cast(F32), arity=1), *op.adjustments))
    return retyped(op, F32, dtype)


def _fixed_ports(node: Node) -> list[Port]:
    """Rounding a loop's state would add up over its rounds."""
    results = ports_of(node)[1]
    if isinstance(node.op, Loop):
        return results[: node.op.state_count]
    return results if any(map(fails, node.op.nested)) else []


class _Conversion(Rebuilder):
    def __init__(
        self, flow: Flow, narrow: Collection[Step | None], dtype: DType, rounded: Callable[[Value], Array]
    ) -> None:
        super().__init__()
        self._flow, self._narrow, self._dtype, self._rounded = flow, narrow, dtype, rounded
        self._casts: dict[Value, Value] = {}
        #: Whether each output of a nested graph is narrow.
        self._exits: dict[tuple[Graph, int], bool] = {}

    def input(self, value: Value) -> Value:
        return Value(self._type(value), value.name)

    def output(self, graph: Graph, position: int) -> Value:
        return self._operand(graph.outputs[position], self._exits.get((graph, position), False))

    def results(self, node: Node) -> Sequence[Value]:
        if isinstance(node.op, Control):
            return self._control(node, node.op)
        is_narrow = node in self._narrow
        operands = [self._operand(x, is_narrow and _follows(node, at)) for at, x in enumerate(node.inputs)]
        op = _narrowed(node.op, self._dtype) if is_narrow else node.op
        return operands if operands and op == Cast(operands[0].dtype) else self.applied(node, op, operands)

    def _control(self, node: Node, op: Control) -> Sequence[Value]:
        captures, results = ([port in self._narrow for port in ports] for ports in ports_of(node))
        for graph in op.graphs:
            first = len(graph.outputs) - len(results)
            self._exits.update(((graph, at), is_narrow) for at, is_narrow in enumerate(results, first))
        operands = list(map(self._operand, node.inputs, [False] * op.first_capture + captures))
        return self.applied(node, replace(op, results=tuple(map(self._type, node.outputs))), operands)

    def _type(self, value: Value) -> TensorType:
        is_narrow = value.dtype == F32 and self._flow.producer.get(value) in self._narrow
        return TensorType(self._dtype, value.shape) if is_narrow else value.type

    def _operand(self, value: Value, is_narrow: bool) -> Value:
        twin, dtype = self.twin(value), self._dtype if is_narrow else F32
        if value.dtype != F32 or twin.dtype == dtype:
            return twin
        if twin not in self._casts:
            if value.array is not None:
                self._casts[twin] = constant(self._rounded(value), name=value.name)
            else:
                name = f"{value.name} as {dtype}".strip().replace(" ", "_")
                self._casts[twin] = Node(Cast(dtype), [twin], name).output
                self._casts[twin].name = name
        return self._casts[twin]
