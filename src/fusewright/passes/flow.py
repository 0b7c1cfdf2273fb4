"""How values flow through a graph and those nested in it, as if they were one graph."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

from fusewright.ir import Graph, Node, Op, Value
from fusewright.ir.types import is_float
from fusewright.ops.control import Control, Loop
from fusewright.ops.foreign import Imported
from fusewright.ops.movement import Movement
from fusewright.ops.nesting import stand_in


@dataclass(frozen=True)
class Port:
    """Hands one of its inputs on to its outputs, which lie across the border of a nested graph."""

    op: ClassVar[Op] = Movement()

    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]


type Step = Node | Port


def ports_of(node: Node) -> tuple[list[Port], list[Port]]:
    """Those of a control node's captures, and those of its results. A loop's state begins the second."""
    op = node.op
    assert isinstance(op, Control)
    entries = zip(node.inputs[op.first_capture :], *map(op.captured, op.graphs))
    captures = [Port((outer,), tuple(inner)) for outer, *inner in entries]
    if not isinstance(op, Loop):
        exits = zip(node.outputs, *(graph.outputs for graph in op.graphs))
        return captures, [Port(tuple(inner), (outer,)) for outer, *inner in exits]
    (body,), count = op.graphs, op.state_count
    state = zip(node.inputs[2 : 2 + count], body.outputs[1:], body.inputs[1:], node.outputs)
    results = [Port((first, new), (old, last)) for first, new, old, last in state]
    stacked = zip(body.outputs[1 + count :], node.outputs[count:])
    return captures, [*results, *(Port((row,), (rows,)) for row, rows in stacked)]


def deciders(node: Node) -> list[Value]:
    """The values that choose a control node's branch, or end its loop."""
    if isinstance(node.op, Loop):
        return [*node.inputs[:2], node.op.graphs[0].outputs[0]]
    return node.inputs[:1]


class Flow:
    """Control nodes are replaced by their graphs and ports, and so are imported ones if they are `opened`."""

    def __init__(self, graph: Graph, *, opened: bool = False) -> None:
        self.steps: list[Step] = []
        self.controls: list[Node] = []
        #: The imported node that each step of an opened one is a part of.
        self._owners: dict[Step, Node] = {}
        self._add(graph, opened)
        self.producer = {value: step for step in self.steps for value in step.outputs}
        self.readers: dict[Value, list[Step]] = defaultdict(list)
        for step in self.steps:
            for value in step.inputs:
                self.readers[value].append(step)

    def before(self, values: Iterable[Value], follows: Callable[[Step], Iterable[Value] | None]) -> set[Step]:
        """The steps that lead to `values`. `follows` gives the inputs to go on with, or None to stop."""
        return _walk(values, lambda value: [self.producer[value]] if value in self.producer else [], follows)

    def after(self, values: Iterable[Value], follows: Callable[[Step], Iterable[Value] | None]) -> set[Step]:
        """Like `before`, for the steps that `values` lead to, and their outputs."""
        return _walk(values, self.readers.__getitem__, follows)

    def visible(self, steps: Iterable[Step]) -> set[Step]:
        """`steps`, with an opened node in place of its parts. Those that only count are left out."""
        outer = (step for step in steps if step not in self._owners or _has_floats(step))
        return {self._owners.get(step, step) for step in outer}

    def _add(self, graph: Graph, opened: bool) -> None:
        for node in graph.nodes():
            if isinstance(node.op, Control):
                self.controls.append(node)
                self.steps += [port for ports in ports_of(node) for port in ports]
                for inner in node.op.graphs:
                    self._add(inner, opened)
            elif opened and isinstance(node.op, Imported):
                self._open(node, node.op)
            else:
                self.steps.append(node)

    def _open(self, node: Node, op: Imported) -> None:
        first, operands = len(self.steps), [stand_in(value) for value in node.inputs]
        inner = op.build(operands).graph([])
        self._add(inner, opened=True)
        self.steps += [*_joined(node.inputs, operands), *_joined(inner.outputs, node.outputs)]
        self._owners.update(dict.fromkeys(self.steps[first:], node))


def _has_floats(step: Step) -> bool:
    return any(is_float(value.dtype) for value in (*step.inputs, *step.outputs))


def _joined(sources: Sequence[Value], targets: Sequence[Value]) -> Iterator[Port]:
    return (Port((source,), (target,)) for source, target in zip(sources, targets))


def _walk(
    values: Iterable[Value],
    neighbours: Callable[[Value], Iterable[Step]],
    follows: Callable[[Step], Iterable[Value] | None],
) -> set[Step]:
    found: set[Step] = set()
    pending = list(values)
    while pending:
        for step in neighbours(pending.pop()):
            if step not in found and (further := follows(step)) is not None:
                found.add(step)
                pending += further
    return found
