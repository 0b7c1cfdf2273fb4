"""The changes to a model's interface that a user can ask for."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace

from fusewright.errors import InputError
from fusewright.formats.network import Network
from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.reader import read_file
from fusewright.formats.onnx.scopes import defined_names
from fusewright.formats.onnx.surgery import OnnxFile, add_outputs, cut, retain_named, stored_inputs
from fusewright.ir import TensorType, Value
from fusewright.ir.types import UNKNOWN
from fusewright.ops.movement import inverse, permute, transpose
from fusewright.ops.nesting import inlined, stand_in
from fusewright.ops.window import to_channels_last


def read_exposing(file: OnnxFile, names: Collection[str]) -> Network:
    """The network, with the tensors of these names as further outputs."""
    if names:
        if unknown := set(names).difference(defined_names(file.model.graph)):
            raise InputError(f"the model's main graph has no tensor {min(unknown)!r}")
        file = file.draft()
        add_outputs(file.model.graph, names)
    return read_file(file)


def cut_between(file: OnnxFile, inputs: Sequence[str], outputs: Sequence[str]) -> OnnxFile:
    """Without `outputs`, the old ones stay."""
    graph = read_exposing(file, [*inputs, *outputs]).graph
    types = {name: declaration(value.type) for name, value in zip(graph.output_names, graph.outputs)}
    if untyped := [name for name in inputs if not types[name].WhichOneof("value")]:
        raise InputError(f"cannot make {untyped[0]!r} an input, since its type is unknown; cut elsewhere")
    file = file.draft()
    ends = {name: types[name] for name in outputs} or {o.name: o.type for o in file.model.graph.output}
    cut(file.model.graph, {name: types[name] for name in inputs}, ends)
    return file


def with_frozen_weights(file: OnnxFile) -> OnnxFile:
    """Without the inputs that have a stored value, which is then a constant."""
    if stored := stored_inputs(file.model):
        file = file.draft()
        retain_named(inputs := file.model.graph.input, {info.name for info in inputs}.difference(stored))
    return file


def with_shapes(file: OnnxFile, shapes: Mapping[str, Sequence[int]]) -> OnnxFile:
    """Declares these shapes, and the sizes that follow from them."""
    network = read_file(file).pinned(shapes)
    graph, file = network.graph, file.draft()
    types = dict(zip(graph.output_names, (value.type for value in graph.outputs)))
    types |= {value.name: value.type for value in graph.inputs}
    types |= {name: TensorType(network.element_types[name], tuple(shape)) for name, shape in shapes.items()}
    for info in (*file.model.graph.input, *file.model.graph.output):
        if (found := types.get(info.name, UNKNOWN)) == UNKNOWN:
            continue
        if len(info.type.tensor_type.shape.dim) != found.rank:
            info.type.CopyFrom(declaration(found))
        for dim, size in zip(info.type.tensor_type.shape.dim, found.shape):
            if isinstance(size, int):
                dim.dim_value = size
    del file.model.graph.value_info[:]
    return file


def with_channels_last(network: Network, names: Collection[str]) -> Network:
    graph = network.graph
    ports = {value.name: value for value in graph.inputs} | dict(zip(graph.output_names, graph.outputs))
    for name in names:
        if name not in ports or ports[name].rank < 3 or name in network.defaults:
            able = [name for name, value in ports.items() if value.rank > 2 and name not in network.defaults]
            raise InputError(
                f"cannot make {name!r} channels-last; the inputs and outputs with channels are {able}"
            )
    inputs, copies = [], {}
    for value in graph.inputs:
        order = to_channels_last(value.rank) if value.name in names else tuple(range(value.rank))
        inputs.append(Value(value.type.with_shape(permute(value.shape, order)), value.name))
        copies[value] = transpose(inputs[-1], inverse(order))
    fragment = inlined(graph, copies)
    outputs = [
        transpose(value, to_channels_last(value.rank)) if name in names else value
        for name, value in zip(graph.output_names, fragment.outputs)
    ]
    header = deepcopy(network.header)
    for info in (*header.graph.input, *header.graph.output):
        if info.name in names and (declared := info.type.tensor_type.shape.dim):
            declared.append(declared.pop(1))
    turned = replace(fragment, outputs=outputs).graph(inputs, graph.output_names)
    return replace(network, graph=turned, header=header, reread=None)


def with_outputs(network: Network, count: int) -> Network:
    """Keeps the first `count` outputs. The tensors of the others take their names."""
    graph = network.graph
    for name, value in list(zip(graph.output_names, graph.outputs))[count:]:
        value.name = name if value.producer or value.array is not None else value.name
    fragment = inlined(graph, copies := {value: stand_in(value) for value in graph.inputs})
    shortened = replace(fragment, outputs=fragment.outputs[:count]).graph(
        [copies[value] for value in graph.inputs], graph.output_names[:count]
    )
    return replace(network, graph=shortened, reread=None)
