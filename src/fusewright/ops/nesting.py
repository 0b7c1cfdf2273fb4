"""Moving computations into and out of nested graphs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from fusewright.ir import Expr, Graph, Node, Requirement, Symbol, TensorType, Value
from fusewright.ops.movement import Reshape, reshape
from fusewright.ops.sizes import NameSizes, Sizes, contents


@dataclass(frozen=True)
class Fragment:
    """Values that no graph holds yet, with what they rely on besides the nodes that they depend on."""

    outputs: Sequence[Value]
    requirements: Mapping[Requirement, str] = field(default_factory=dict)
    #: The nodes that define sizes, each after those that it needs.
    definers: Sequence[Node] = ()

    def graph(self, inputs: Sequence[Value], names: Iterable[str] | None = None) -> Graph:
        names = names or (f"result{number}" for number in range(len(self.outputs)))
        return Graph(inputs, dict(zip(names, self.outputs)), self.requirements, self.definers)


class Captures:
    """The outer values that nested graphs read. Constants and `Sizes` are copied in, not passed."""

    def __init__(self, outer: Iterable[Value]) -> None:
        self.outer = list(outer)
        self.operands = [value for value in dict.fromkeys(self.outer) if contents(value) is None]

    def enter(self) -> tuple[list[Value], list[Value]]:
        """The inputs of one nested graph, and what stands for each outer value in it."""
        inner = {value: stand_in(value) for value in self.outer}
        return [inner[value] for value in self.operands], [inner[value] for value in self.outer]


def stand_in(value: Value) -> Value:
    """A value for another graph: equal to `value` if its contents are known, else an input of its type."""
    return value.op() if isinstance(value.op, Sizes) else Value(value.type, value.name, array=value.array)


def replay(nodes: Iterable[Node], copies: dict[Value, Value]) -> list[Node]:
    """Copies of `nodes`, which read what `copies` maps their operands to. It gains their results."""
    twins = []
    for node in nodes:
        twins.append(Node(node.op, [copy_of(value, copies) for value in node.inputs], node.name))
        twins[-1].requirements = tuple(dict.fromkeys((*twins[-1].requirements, *node.requirements)))
        for old, new in zip(node.outputs, twins[-1].outputs):
            new.name, copies[old] = old.name, new
    return twins


def copy_of(value: Value, copies: dict[Value, Value]) -> Value:
    if value not in copies:
        copies[value] = stand_in(value)
    return copies[value]


def inlined(graph: Graph, copies: dict[Value, Value]) -> Fragment:
    """What `graph` computes once the values in `copies`, its inputs among them, are replaced."""
    twins = replay((node for node in graph.nodes() if node.outputs[0] not in copies), copies)
    outputs = [copy_of(value, copies) for value in graph.outputs]
    return Fragment(outputs, graph.requirements, [twin for twin in twins if twin.op.defines])


def presented(fragment: Fragment, results: Sequence[TensorType], fresh: Sequence[Symbol]) -> list[Value]:
    """The outputs of `fragment`, fit to replace a node of these `results` that defines the sizes `fresh`."""
    anchors = [node.outputs[0] for node in fragment.definers]
    unnamed, values = list(fresh), []
    for value, result in zip(fragment.outputs, results):
        atoms = {dim.atom for dim in result.shape if isinstance(dim, Expr)}
        new = tuple(symbol for symbol in unnamed if symbol in atoms)
        unnamed = [symbol for symbol in unnamed if symbol not in atoms]
        is_renamed = new or anchors
        values.append(
            NameSizes(new, result.shape)(*anchors, value) if is_renamed else reshape(value, result.shape)
        )
    return _requiring(values, fragment.requirements)


def _requiring(values: list[Value], requirements: Mapping[Requirement, str]) -> list[Value]:
    """`values`, through new nodes that bring `requirements` to the graph that they join."""
    if not requirements:
        return values
    carriers = [Node(Reshape(value.shape), [value]) for value in values]
    for carrier in carriers:
        carrier.requirements += tuple(requirements)
        carrier.origins = requirements
    return [carrier.output for carrier in carriers]
