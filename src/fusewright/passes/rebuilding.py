"""Makes a changed twin of a graph. Unlike a rewrite, it may change types, and it leaves the graph alone."""

from collections.abc import Sequence
from dataclasses import replace

from fusewright.ir import DType, Graph, Node, Op, TensorType, Value
from fusewright.ir.graph import producers, upstream
from fusewright.ops.control import Control
from fusewright.ops.elementwise import Cast
from fusewright.ops.foreign import Foreign
from fusewright.ops.nesting import copy_of


class Rebuilder:
    """As it stands, it makes a plain copy. Subclasses change what becomes of nodes, inputs and outputs."""

    def __init__(self) -> None:
        self._twins: dict[Value, Value] = {}

    def twin(self, value: Value) -> Value:
        return copy_of(value, self._twins)

    def input(self, value: Value) -> Value:
        return Value(value.type, value.name)

    def output(self, graph: Graph, position: int) -> Value:
        return self.twin(graph.outputs[position])

    def results(self, node: Node) -> Sequence[Value]:
        return self.applied(node, node.op, [self.twin(value) for value in node.inputs])

    def applied(self, node: Node, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        """The results of a node that is named like `node`. Its nested graphs are rebuilt too."""
        if isinstance(op, Control):
            op = replace(op, graphs=tuple(map(self.rebuilt, op.graphs)))
        results = Node(op, operands, node.name).outputs
        for old, new in zip(node.outputs, results):
            new.name = old.name
        return results

    def rebuilt(self, graph: Graph) -> Graph:
        outer, self._twins = self._twins, {value: self.input(value) for value in graph.inputs}
        for node in graph.nodes():
            self._twins.update(zip(node.outputs, self.results(node), strict=True))
        outputs = {name: self.output(graph, position) for position, name in enumerate(graph.output_names)}
        defined = (self._twins[node.outputs[0]] for node in graph.nodes() if node.op.defines)
        definers = [node for node in upstream(producers(defined)) if node.op.defines]
        inputs, self._twins = [self._twins[value] for value in graph.inputs], outer
        return Graph(inputs, outputs, graph.requirements, definers)


def retyped(op: Op, old: DType, new: DType) -> Op:
    """The operator with results of type `new` in place of `old`, where its attributes state that."""
    if isinstance(op, Cast) and op.to == old:
        return Cast(new)
    if isinstance(op, Foreign):
        results = (TensorType(new, each.shape) if each.dtype == old else each for each in op.results)
        return replace(op, results=tuple(results))
    return op
