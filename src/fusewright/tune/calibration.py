"""Measures the range of values in a graph. Each is reduced as soon as it is made, so none is kept."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx

from fusewright.formats.network import Network
from fusewright.ir import Array, Graph, Value
from fusewright.ops.nesting import inlined, stand_in
from fusewright.ops.reduction import Reduce
from fusewright.pipeline.compiling import blueprint_of
from fusewright.runtime.engine import Engine
from fusewright.runtime.machine import chosen_isa

type Range = tuple[Array, Array]


def ranges(
    graph: Graph,
    values: Mapping[Value, int | None],
    samples: Iterable[Mapping[str, Array]],
    defaults: Mapping[str, Array] | None = None,
) -> dict[Value, Range]:
    """The lowest and the highest element of each value over the samples. The graph is left as it is.

    `values` gives an axis of fixed size, for vectors with a number for each channel, or None for scalars.
    Values of nested graphs are left out. A NaN makes both ends NaN, and with no element they are +inf and
    -inf. `defaults` are the stored values of inputs that a sample may lack.
    """
    made = (*graph.inputs, *(value for node in graph.nodes() for value in node.outputs))
    watched = {value: values[value] for value in made if value in values}
    if not watched:
        return {}
    network = Network(_probe(graph, watched), onnx.ModelProto(), defaults or {})
    engine = Engine(blueprint_of(network, {}, chosen_isa()))
    found: dict[Value, Range] = {}
    for sample in samples:
        ends = list(engine.run(sample).values())
        for value, low, high in zip(watched, ends[::2], ends[1::2]):
            lowest, highest = found.get(value, (low, high))
            found[value] = np.minimum(lowest, low), np.maximum(highest, high)
    return found


def _probe(graph: Graph, watched: Mapping[Value, int | None]) -> Graph:
    """Nodes run in the order in which outputs need them, so the outputs are in the order of the graph."""
    copies = {value: stand_in(value) for value in graph.inputs}
    copied = inlined(graph, copies)
    ends = []
    for value, axis in watched.items():
        others = tuple(each for each in range(value.rank) if axis is None or each != axis % value.rank)
        ends += [Reduce(others, kind, keepdims=False)(copies[value]) for kind in ("Min", "Max")]
    inputs = [copies[value] for value in graph.inputs]
    return replace(copied, outputs=ends).graph(inputs)
