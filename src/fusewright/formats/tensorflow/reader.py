"""Reads a frozen graph or a SavedModel. Neither needs TensorFlow, and nothing in the file is run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.building import Builder
from fusewright.formats.damage import distrusting_the_file
from fusewright.formats.network import Network
from fusewright.formats.refusals import at_input
from fusewright.formats.tensorflow import oracle
from fusewright.formats.tensorflow.files import SAVED_MODEL, VARIABLES, model_files
from fusewright.formats.tensorflow.frames import structure
from fusewright.formats.tensorflow.graphs import Function, Operation, Port, library_of, nodes_of, port_of
from fusewright.formats.tensorflow.lists import Item, values_of
from fusewright.formats.tensorflow.messages import SCHEMA, dtype_of, shape_of
from fusewright.formats.tensorflow.translation import Translation
from fusewright.formats.tensorflow.variables import changed_variables, stored_values
from fusewright.formats.unfolding import within_limits
from fusewright.ir import Array, Value
from fusewright.ir.types import UNKNOWN


def read(path: Path) -> Network:
    if not (files := model_files(path)):
        raise ModelError("it is neither a SavedModel nor a frozen graph; give the path of one")
    data = files[0].read_bytes()
    with distrusting_the_file(), within_limits():
        if files[0].name == SAVED_MODEL:
            return _read_saved(SCHEMA.parse("SavedModel", data), files[0].parent)
        return _read_frozen(SCHEMA.parse("Graph", data))


def _read_frozen(graph: Any) -> Network:
    def stored(variable: Operation) -> Array:
        raise ModelError(
            f"the graph is not frozen, so it lacks the value of {variable.name!r}; give the SavedModel, "
            "or freeze the graph with `convert_variables_to_constants`"
        )

    builder, nodes, ends = Builder("tensorflow"), nodes_of(graph.node), oracle.output_nodes(graph.node)
    translation, running = Translation(library_of(graph), stored, {}), nodes.behind(end.name for end in ends)
    translation.refuse_unknown(builder, running)
    placeholders = {node.name for node in running if node.kind == "Placeholder"}
    given = {}
    for node in (node for node in graph.node if node.name in placeholders):
        declared = {entry.key: entry.value for entry in node.attr}
        shape = shape_of(declared["shape"].shape) if "shape" in declared else None
        given[Port(node.name)] = _input(builder, node.name, declared["dtype"].dtype, shape)
    structure(nodes)
    made = translation.results(builder, nodes, given, (end.name for end in ends))
    named = (zip(oracle.output_names(end, len(made[end.name])), made[end.name]) for end in ends)
    return _network(builder, {name: item for pairs in named for name, item in pairs})


def _read_saved(model: Any, folder: Path) -> Network:
    meta = oracle.serving_graph(model.meta_graphs, (graph.info.tags for graph in model.meta_graphs))
    signature = _signature({entry.key: entry.value for entry in meta.signatures})
    inputs, outputs = (
        {e.key: e.value for e in sorted(side, key=lambda e: e.key)}
        for side in (signature.inputs, signature.outputs)
    )
    if composite := [name for name, info in (inputs | outputs).items() if not info.name]:
        raise UnsupportedError(f"its tensor {composite[0]!r} is sparse or ragged; export it with dense ones")
    builder, nodes, library = Builder("tensorflow"), nodes_of(meta.graph.node), library_of(meta.graph)
    serving = Function(nodes, *([port_of(info.name) for info in side.values()] for side in (inputs, outputs)))
    running = nodes.behind(port.node for port in serving.results)
    changed = changed_variables(running, nodes, library)
    stored = stored_values(nodes, library, meta.saver.restore_op, folder / VARIABLES)
    translation = Translation(library, stored, changed)
    translation.refuse_unknown(builder, running)
    operands = [_input(builder, name, info.dtype, shape_of(info.shape)) for name, info in inputs.items()]
    structure(nodes)
    results = translation.call(serving, builder, operands)
    for assignment in changed if any(value.type == UNKNOWN for value in values_of(results)) else ():
        builder.refuse(assignment.name, assignment.kind)
    return _network(builder, dict(zip(outputs, results)))


def _signature(signatures: Mapping[str, Any]) -> Any:
    names = oracle.serving_signatures(signatures)
    if len(names) != 1:
        found = f"the signatures {', '.join(names)}" if names else "no signature"
        raise ModelError(
            f"it has {found}, and none called serving_default; save it with "
            "`tf.saved_model.save(model, folder, signatures=function)`, or with `model.export` in Keras"
        )
    return signatures[names[0]]


def _input(builder: Builder, name: str, code: int, shape: list[int] | None) -> Value:
    if shape is None:
        raise UnsupportedError(
            f"its input {name!r} has no declared rank; export it with a shape, in which any size may be None"
        )
    with at_input(name):
        return builder.input(name, dtype_of(code), shape)


def _network(builder: Builder, outputs: Mapping[str, Item]) -> Network:
    tensors = {name: item for name, item in outputs.items() if isinstance(item, Value)}
    for name in outputs.keys() - tensors.keys():
        builder.refuse(name, "output", "as a tensor list")
    return builder.network(tensors)
