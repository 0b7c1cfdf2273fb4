"""Lets state that only grows, such as the keys and values of a decoder, grow in place."""

from collections.abc import Mapping
from dataclasses import replace

from fusewright.ir import Graph, Value, constant, dims
from fusewright.ops.movement import Concat, expand, narrow, replace_at, reshape
from fusewright.ops.nesting import inlined, stand_in
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.ops.state import Append
from fusewright.runtime.program import Growth


def grow_in_place(graph: Graph, carry: Mapping[str, str]) -> tuple[Graph, dict[str, Growth]]:
    """`carry` names the input that each output becomes. Returns the graph to compile, and what grows.

    Where an output is its input with something appended, the graph gets a third port: a store with
    room to spare. The two old ports keep only their shapes, as tensors with a last axis of size 0.
    """
    inputs = {value.name: value for value in graph.inputs}
    outputs = dict(zip(graph.output_names, graph.outputs))
    copies = {value: stand_in(value) for value in graph.inputs}
    ports = {value.name: copies[value] for value in graph.inputs}
    growths, shapes = {}, {}
    for output, name in carry.items():
        old, new = inputs.get(name), outputs[output]
        if old is None or (axis := growing_axis(old, new)) is None:
            continue
        growths[name] = Growth(axis)
        appends = new.op == Concat(axis) and new.operands[0] is old and new.dtype in PRIMITIVE_DTYPES
        # Without a reader in the graph, nothing would make the append happen.
        if appends and len(new.readers) > 1:
            room = dims.symbol(f"room in {name}")
            store = Value(old.type.with_shape(replace_at(old.shape, axis, room)), f"store of {name}")
            appended = Append(axis, old.shape[axis])(store, *new.operands[1:])
            graph.replace({new: reshape(appended, new.shape)}, name)
            copies[store] = ports[store.name] = stand_in(store)
            copies[old] = narrow(copies[store], axis, 0, old.shape[axis])
            ports[name] = Value(old.type.with_shape((*old.shape, 0)), name)
            shapes[output] = expand(constant(0, new.dtype), (*new.shape, 0))
            growths[name] = Growth(axis, store.name)
    if not shapes:
        return graph, growths
    fragment = inlined(graph, copies)
    results = dict(zip(graph.output_names, fragment.outputs)) | shapes
    return replace(fragment, outputs=list(results.values())).graph(list(ports.values()), results), growths


def growing_axis(old: Value, new: Value) -> int | None:
    """The one axis on which the new size is the old one plus something."""
    for axis, (before, after) in enumerate(zip(old.shape, new.shape)):
        own = dims.symbols_of(before)
        if own and after != before and not own & dims.symbols_of(after - before):
            return axis
    return None
