"""Runs a graph in NumPy: slow, but the definition of what the graph means."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fusewright.errors import InputError
from fusewright.ir.dims import Substitution, as_number, symbols_of
from fusewright.ir.graph import Graph, producers, upstream
from fusewright.ir.limits import EVALUATION
from fusewright.ir.node import Node, Op, Value, as_sequence, sizes_in
from fusewright.ir.requirements import Requirement
from fusewright.ir.types import Array


def evaluate(graph: Graph, inputs: Mapping[str, Array]) -> dict[str, Array]:
    evaluation = Evaluation({value: np.asarray(inputs[value.name]) for value in graph.inputs})
    evaluation.expect(graph.requirements)
    return dict(zip(graph.output_names, evaluation.run(graph.nodes(), graph.outputs)))


def evaluate_constants(values: Sequence[Value]) -> list[Array]:
    """Values that follow from constants alone."""
    return Evaluation({}).run(upstream(producers(values)), values)


def evaluate_op(op: Op, arrays: Iterable[Array]) -> list[Array]:
    with np.errstate(all="ignore"):  # Overflow and NaN are results here, as they are in a kernel.
        return [np.asarray(result) for result in as_sequence(op.evaluate(*arrays))]


class Evaluation:
    """The arrays and sizes found so far."""

    def __init__(self, arrays: Mapping[Value, Array]) -> None:
        self._arrays = dict(arrays)
        self._sizes = sizes_in((value.type, array) for value, array in arrays.items())
        self._bind = Substitution(self._sizes)
        self._waiting: dict[Requirement, str] = {}

    def expect(self, requirements: Mapping[Requirement, str]) -> None:
        """Checks each requirement as soon as its sizes are known."""
        self._waiting.update(requirements)
        for requirement, origin in list(self._waiting.items()):
            if symbols_of(requirement.left) | symbols_of(requirement.right) <= self._sizes.keys():
                del self._waiting[requirement]
                if not (bound := requirement.map(self._bind)).holds():
                    raise InputError(f"{origin} needs {bound}")

    def run(self, nodes: Iterable[Node], wanted: Sequence[Value]) -> list[Array]:
        for node in nodes:
            if not node.attached:
                self.expect(dict.fromkeys(node.requirements, node.label))
            EVALUATION.spend(sum(map(self._size, node.outputs)))
            results = evaluate_op(node.op.map_dims(self._bind), map(self._array, node.inputs))
            self._arrays.update(zip(node.outputs, results))
            if node.op.defines:
                self._sizes |= node.op.defined_sizes([value.type for value in node.outputs], results)
                self._bind.define(self._sizes)
                self.expect({})
        return [self._array(value) for value in wanted]

    def _size(self, value: Value) -> int:
        """Nothing, where only running its node can tell."""
        size = value.type.size
        return as_number(self._bind(size)) if symbols_of(size) <= self._sizes.keys() else 0

    def _array(self, value: Value) -> Array:
        return self._arrays[value] if value.array is None else value.array
