"""A TensorFlow graph and its functions, as plain data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from fusewright.formats.damage import damaged
from fusewright.formats.tensorflow.messages import Attributes
from fusewright.formats.unfolding import check_nesting

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("While", "StatelessWhile")

_NORM_RESULTS = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")
#: Within a function, a node's results go by name. Other operators have one name for all of theirs.
_RESULT_NAMES: Mapping[str, Sequence[str]] = {
    "CombinedNonMaxSuppression": ("nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"),
    "NonMaxSuppressionV4": ("selected_indices", "valid_outputs"),
    "NonMaxSuppressionV5": ("selected_indices", "selected_scores", "valid_outputs"),
    "Merge": ("output", "value_index"),
    "Switch": ("output_false", "output_true"),
    "TensorArrayV3": ("handle", "flow"),
    "TopKV2": ("values", "indices"),
    "Unique": ("y", "idx"),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _NORM_RESULTS),
}


class Port(NamedTuple):
    """One result of a node."""

    node: str
    number: int = 0


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    kind: str
    inputs: Sequence[Port] = ()
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: The nodes that must run first, although they pass no data.
    controls: Sequence[str] = ()

    @property
    def sources(self) -> list[str]:
        return [*(port.node for port in self.inputs), *self.controls]


class Nodes(dict[str, Operation]):
    def __missing__(self, name: str) -> Operation:
        raise damaged(f"a node reads {name!r}, which the graph does not have")

    def behind(self, names: Iterable[str]) -> list[Operation]:
        """These nodes and all that run before them, through data or control, in any order."""
        return [self[name] for name in reached(names, lambda name: self[name].sources)]


@dataclass(frozen=True, eq=False)
class Function:
    """What `nodes` compute at `results`, given the values at `arguments`."""

    nodes: Nodes
    arguments: Sequence[Port]
    results: Sequence[Port]


class Library(dict[str, Function]):
    def __missing__(self, name: str) -> Function:
        raise damaged(f"a node calls {name!r}, which the graph does not have")

    def called_by(self, operations: list[Operation]) -> list[Operation]:
        """All nodes of the functions that these call at any depth: TensorFlow may run unread ones too."""
        names = in_order(_callees(operations), lambda name: _callees(self[name].nodes.values()))
        bodies: dict[str | None, list[Operation]] = {name: list(self[name].nodes.values()) for name in names}
        bodies[None] = operations
        check_nesting(None, lambda name: len(bodies[name]), lambda name: _callees(bodies[name]))
        return [operation for name in names for operation in bodies[name]]


def _callees(callers: Iterable[Operation]) -> list[str]:
    return [
        name
        for each in callers
        if isinstance(each.attributes, Attributes)
        for name in each.attributes.functions * (2 if each.kind in LOOPS else 1)
    ]


def port_of(text: str, kinds: Mapping[str, str] | None = None) -> Port:
    """From "node", "node:number" or, with the `kinds` of a function's nodes, "node:result:number"."""
    name, *rest = text.split(":")
    if rest and not rest[-1].isdecimal():
        raise damaged(f"{text!r} is no name of a tensor")
    names = _RESULT_NAMES.get((kinds or {}).get(name, ""), ())
    if len(rest) == 2 and rest[0] in names:
        return Port(name, names.index(rest[0]))
    return Port(name, int(rest[-1]) if rest else 0)


def nodes_of(messages: Sequence[Any]) -> Nodes:
    kinds, nodes = {node.name: node.op for node in messages}, Nodes()
    for node in messages:
        inputs = [port_of(text, kinds) for text in node.input if not text.startswith("^")]
        controls = [text[1:] for text in node.input if text.startswith("^")]
        nodes[node.name] = Operation(node.name, node.op, inputs, Attributes(node), controls)
    return nodes


def library_of(graph: Any) -> Library:
    library = Library()
    for function in graph.library.functions:
        nodes, signature = nodes_of(function.node), function.signature
        nodes.update((each.name, Operation(each.name, "Placeholder")) for each in signature.inputs)
        kinds = {name: node.kind for name, node in nodes.items()}
        results = {entry.key: port_of(entry.value, kinds) for entry in function.results}
        library[signature.name] = Function(
            nodes,
            [Port(each.name) for each in signature.inputs],
            [results[each.name] for each in signature.outputs],
        )
    return library


def reached[T: Hashable](starts: Iterable[T], sources: Callable[[T], Iterable[T]]) -> dict[T, list[T]]:
    """The sources of `starts`, of their sources, and so on."""
    found: dict[T, list[T]] = {}
    pending = list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found[item] = list(sources(item))
            pending += found[item]
    return found


def in_order[T: Hashable](starts: Iterable[T], sources: Callable[[T], Iterable[T]]) -> list[T]:
    """All that is `reached`, each after its sources."""
    try:
        return list(TopologicalSorter(reached(starts, sources)).static_order())
    except CycleError as cycle:
        raise damaged(f"{cycle.args[1][0]!r} depends on itself") from None
