"""Finds the inputs that decide a model's structure, and reads the model anew once they are known."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fusewright.formats.network import Network
from fusewright.ir import Graph, TensorType, Value, constant, dims
from fusewright.ir.graph import producers, upstream
from fusewright.ir.types import UNKNOWN
from fusewright.ops.folding import SMALL
from fusewright.ops.foreign import Opaque
from fusewright.runtime.inputs import as_tensor
from fusewright.runtime.interface import TensorSpec

Shapes = Mapping[str, Sequence[int]]


class Specialiser:
    def __init__(self, network: Network, shapes: Shapes) -> None:
        self._source, self._shapes = network, shapes
        pinned = {
            v.name: TensorType(self._dtype(v), tuple(shapes[v.name])) for v in self._inputs(network, shapes)
        }
        #: The model as far as it can be understood without seeing any input.
        self.network = self._read(pinned, {})
        #: What about each input decides the structure: "ndim", "shape" or "value".
        self.decisive = self._decisive_inputs()

    def graph_for(self, given: Mapping[str, Any]) -> Graph:
        """A graph of its own. An input with a stored value is that constant, unless it is given."""
        network = self.network
        if self.decisive:
            types, values = {}, {}
            for value in network.graph.inputs:
                if trait := self.decisive.get(value.name):
                    data = given[value.name] if value.name in given else network.defaults[value.name]
                    array = as_tensor(data, TensorSpec(value.name, self._dtype(value), ()))
                    if value.type != UNKNOWN:
                        network.pinned({value.name: array.shape})
                    labels = tuple(dims.symbol(f"{value.name}[{axis}]") for axis in range(array.ndim))
                    types[value.name] = TensorType(array.dtype, labels if trait == "ndim" else array.shape)
                    values.update({value.name: array.copy()} if trait == "value" else {})
                elif value.name in self._shapes:
                    types[value.name] = value.type
            network = self._read(types, values)
        stored = network.defaults.keys() - given.keys()
        return network.graph.copy(
            fixed={v: constant(network.defaults[v.name]) for v in network.graph.inputs if v.name in stored}
        )

    @staticmethod
    def _inputs(network: Network, shapes: Shapes) -> list[Value]:
        return [value for value in network.graph.inputs if value.name in shapes]

    def _read(self, types: Mapping[str, TensorType], values: Mapping[str, Any]) -> Network:
        pinned = self._source.pinned(self._shapes) if self._shapes else self._source
        return pinned.reread(types, values) if pinned.reread else pinned

    def _dtype(self, value: Value) -> np.dtype[Any]:
        return self._source.element_types.get(value.name, value.dtype)

    def _decisive_inputs(self) -> dict[str, str]:
        graph = self.network.graph
        tensors = [value for value in graph.inputs if value.name in self._source.element_types]
        decisive = {value.name: "ndim" for value in tensors if value.type == UNKNOWN}
        by_shape = {
            value.name: "shape"
            for value in tensors
            if value.type.static_shape is None or value.type == UNKNOWN
        }
        by_value: dict[str, str] = {}
        for node in graph.nodes():
            if not isinstance(op := node.op, Opaque):
                continue
            causes = [node.inputs[position] for position in op.undecided]
            behind = list(upstream(producers(causes)))
            leaves = {
                v
                for v in (*causes, *(v for n in behind for v in n.inputs))
                if not v.producer and v.array is None
            }
            if all(n.op.pure for n in behind) and all(v in tensors and _may_be_parameter(v) for v in leaves):
                by_value |= dict.fromkeys(sorted(value.name for value in leaves), "value")
                decisive |= by_shape if op.awaits_shapes or any(n.op.mentions for n in behind) else {}
        return decisive | by_value


def _may_be_parameter(value: Value) -> bool:
    return value.rank <= 1 and (not isinstance(size := value.type.size, int) or size <= SMALL)
