"""Short ways to make and look at graphs in tests."""

import numpy as np

from fusewright.ir import Graph, TensorType, Value


def tensor(name, *shape, dtype=np.float32):
    return Value(TensorType(np.dtype(dtype), shape), name)


def graph_of(inputs, *outputs):
    return Graph(inputs, {f"y{number}": value for number, value in enumerate(outputs)})


def operators(graph):
    """The names of the operators in order, as one string."""
    return " ".join(node.op.name for node in graph.nodes())


def assert_consistent(graph):
    """Every node follows its producers, and the uses of each value are exactly its readers."""
    defined, reads = set(graph.inputs), {value: set() for value in (*graph.inputs, *graph.outputs)}
    for node in graph.nodes():
        assert node.attached
        for position, value in enumerate(node.inputs):
            assert value in defined or value.array is not None
            reads.setdefault(value, set()).add((node, position))
        defined.update(node.outputs)
    for value, expected in reads.items():
        assert expected <= value.uses.keys()
        assert len(value.uses) == len(expected) + graph.outputs.count(value)
