"""The graph: whatever its outputs depend on, with use-def links kept up to date."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from fusewright.ir.dims import Dim, Symbol, symbols_of
from fusewright.ir.node import Node, Op, Value, map_dims
from fusewright.ir.requirements import Require, Requirement, blaming
from fusewright.ir.types import TensorType


@dataclass(frozen=True)
class Return(Op):
    """Reads a graph's outputs, so that being an output is a use like any other."""

    def infer(self, require: Require, /, *inputs: TensorType) -> Sequence[TensorType]:
        return ()


class Graph:
    """A function from named inputs to named outputs, in single-assignment form.

    There is no list of nodes to keep in order, and no dead code: a node leaves the graph together
    with its last reader. A node that defines a size is read by every node that mentions the size;
    where no value leads to it, it is passed in `definers`.
    """

    def __init__(
        self,
        inputs: Sequence[Value],
        outputs: Mapping[str, Value],
        requirements: Mapping[Requirement, str] | None = None,
        definers: Iterable[Node] = (),
    ) -> None:
        self.inputs = tuple(inputs)
        self.output_names = tuple(outputs)
        #: Each unproved requirement, with the node that first made it. It outlives that node,
        #: because rewrites have relied on it.
        self.requirements = dict(requirements or {})
        self.definitions: dict[Symbol, Node] = {}
        self._ordered: list[Node] | None = None
        self._return = Node(Return(), list(outputs.values()))
        self._attach([*definers, self._return])

    @property
    def outputs(self) -> Sequence[Value]:
        return self._return.inputs

    def nodes(self) -> list[Node]:
        """Every node, each after those that it reads."""
        if self._ordered is None:
            self._ordered = self._sorted()
        return list(self._ordered)

    def _sorted(self) -> list[Node]:
        if not self.definitions:
            return list(upstream([self._return]))[:-1]
        checked = [symbol for r in self.requirements for symbol in symbols_of(r.left) | symbols_of(r.right)]
        roots = [self._return, *self._definers(sorted(checked, key=hash))]
        ordered = upstream(
            roots, reads=lambda node: self._definers(node.op.mentions) + producers(node.inputs)
        )
        return [node for node in ordered if node is not self._return]

    def all_nodes(self) -> Iterator[Node]:
        """Like `nodes`, with those of nested graphs too."""
        for node in self.nodes():
            yield node
            for inner in node.op.nested:
                yield from inner.all_nodes()

    def replace(self, replacements: Mapping[Value, Value], name: str = "") -> list[Node]:
        """Points the readers of each key at its value, and returns the nodes that this adds.

        A replacement may itself read the value that it replaces. New nodes are called `name`, and new
        values take over the names of the old.
        """
        self._ordered = None
        moves = [(use, old, new) for old, new in replacements.items() for use in old.uses if old is not new]
        added = self._attach(producers(replacements.values()), name)
        for (reader, position), old, new in moves:
            del old.uses[reader, position]
            reader.inputs[position] = new
            new.uses[reader, position] = None
            new.name = new.name or old.name
        self._detach_unread(producers([*replacements, *replacements.values()]))
        return [node for node in added if node.attached]

    def copy(
        self, change: Callable[[Dim], Dim] = lambda dim: dim, fixed: Mapping[Value, Value] | None = None
    ) -> Graph:
        """An independent graph that shares the memory of the constants.

        `change` applies to every dimension, and the inputs in `fixed` become those constants.
        """
        copies = dict(fixed or {})

        def copy_of(value: Value) -> Value:
            if value not in copies:
                copies[value] = Value(map_dims(value.type, change), value.name, array=value.array)
            return copies[value]

        inputs = [copy_of(value) for value in self.inputs if value not in copies]
        requirements: dict[Requirement, str] = {}
        for requirement, origin in self.requirements.items():
            with blaming(origin):
                if not (changed := requirement.map(change)).check():
                    requirements.setdefault(changed, origin)
        twins = []
        for node in self.nodes():
            with blaming(node.label):
                twins.append(Node(node.op.map_dims(change), [copy_of(v) for v in node.inputs], node.name))
            for old, new in zip(node.outputs, twins[-1].outputs):
                new.name, copies[old] = old.name, new
        outputs = dict(zip(self.output_names, map(copy_of, self.outputs)))
        return Graph(inputs, outputs, requirements, (twin for twin in twins if twin.op.defines))

    def _definers(self, symbols: Iterable[Symbol]) -> list[Node]:
        return [self.definitions[symbol] for symbol in symbols if symbol in self.definitions]

    def _attach(self, roots: Iterable[Node], name: str = "") -> list[Node]:
        added = list(upstream(roots, skip=lambda node: node.attached))
        # Those that are carried come first: they say in the source's terms what the others follow from.
        for node in added:
            for requirement, origin in node.origins.items():
                self.requirements.setdefault(requirement, origin)
        for node in added:
            node.attached, node.name = True, node.name or name
            for position, value in enumerate(node.inputs):
                value.uses[node, position] = None
            for requirement in node.requirements:
                self.requirements.setdefault(requirement, node.label)
            self.definitions.update(dict.fromkeys(node.op.defines, node))
        return added

    def _detach_unread(self, pending: list[Node]) -> None:
        while pending:
            node = pending.pop()
            if not node.attached or any(value.uses for value in node.outputs):
                continue
            if node in self._definers(node.op.defines):
                continue
            node.attached = False
            for position, value in enumerate(node.inputs):
                del value.uses[node, position]
            pending += producers(node.inputs)
            # A node and its results form a cycle, which must not keep large constants alive.
            node.inputs = []


def producers(values: Iterable[Value]) -> list[Node]:
    return [value.producer for value in values if value.producer]


def upstream(
    roots: Iterable[Node],
    skip: Callable[[Node], bool] = lambda node: False,
    reads: Callable[[Node], Iterable[Node]] = lambda node: producers(node.inputs),
) -> Iterator[Node]:
    """`roots` and all that they depend on, producers first, without passing through skipped nodes."""
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, unvisited = stack[-1]
        for producer in unvisited:
            if producer not in seen and not skip(producer):
                seen.add(producer)
                stack.append((producer, iter(reads(producer))))
                break
        else:
            stack.pop()
            if node:
                yield node
