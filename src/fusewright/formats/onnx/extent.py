"""Bounds how much reading a model takes, which calls and nested graphs can make exponential in its size."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import onnx

from fusewright.formats.damage import Corrupt
from fusewright.formats.onnx.scopes import nested_graphs
from fusewright.ir.limits import MAX_NESTING, MAX_NODES, Allowance

#: A loop's body is read again when its state changes shape, and so are the loops within that body.
READINGS_PER_NODE = 32
_REMEDY = "no exporter writes such a model, so export or download it again"


def _too_deep() -> Corrupt:
    return Corrupt(f"its graphs are nested more than {MAX_NESTING} deep; {_REMEDY}")


_LEVELS = Allowance(_too_deep)
_READINGS = Allowance(
    lambda: Corrupt(f"its nested graphs take more than {READINGS_PER_NODE} readings of each node; {_REMEDY}")
)


def check_nesting(nodes: Iterable[onnx.NodeProto], depth: int = 0) -> None:
    """Comes before any other walk, since a model that is built in memory can be of any depth."""
    if depth > MAX_NESTING:
        raise _too_deep()
    for node in nodes:
        for graph in nested_graphs(node):
            check_nesting(graph.node, depth + 1)


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Corrupt(f"with its functions inlined it has more than {MAX_NODES:,} nodes; {_REMEDY}")


@contextmanager
def reading_a_graph(model_nodes: int) -> Iterator[None]:
    """Around each graph of a model that has this many nodes."""
    readings = READINGS_PER_NODE * model_nodes
    with _READINGS.granted(readings), _LEVELS.granted(1 + MAX_NESTING), one_level_deeper():
        yield


@contextmanager
def one_level_deeper() -> Iterator[None]:
    """Calls can nest graphs deeper than the file does."""
    _LEVELS.spend(1)
    try:
        yield
    finally:
        _LEVELS.spend(-1)


def excuse_readings(count: int) -> None:
    """For nodes that the file does not hold, such as those by which ONNX defines an operator."""
    _READINGS.spend(-count)


def count_a_reading() -> None:
    _READINGS.spend(1)
