"""Reads an ONNX model into a graph. Declared types of inner values are never believed."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import onnx

from fusewright.errors import ModelError, UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx.declared import declared_type
from fusewright.formats.onnx.extent import check_nesting
from fusewright.formats.onnx.graphs import ModelFile
from fusewright.formats.onnx.header import header_of
from fusewright.formats.onnx.scopes import all_nodes, check_names
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.formats.onnx.versions import NEWEST_OPSET, OLDEST_OPSET, opsets_of, signature
from fusewright.ir import Array, Dim, TensorType, Value, constant
from fusewright.ir.types import UNKNOWN
from fusewright.ops.foreign import Opaque


def read_onnx(
    model: onnx.ModelProto,
    path: Path | None = None,
    types: Mapping[str, TensorType] | None = None,
    values: Mapping[str, Array] | None = None,
    *,
    specialise: bool = False,
    own_bytes: bytes = b"",
    weights: Mapping[str, Array] | None = None,
) -> Network:
    """`types` replaces the declared types of some inputs, and `values` makes others constants.

    `specialise` understands an If whose branches differ in rank, at the price of a larger graph.
    `own_bytes` are those that `parse_in_place` was given. `weights` are constants that the model reads
    without holding them.
    """
    check_nesting(node for owner in (model.graph, *model.functions) for node in owner.node)
    check_names(model)
    opsets = opsets_of(model.opset_import)
    if not _is_readable(model, opsets.setdefault("", NEWEST_OPSET)):
        raise UnsupportedError(
            f"it uses opset {opsets['']}, and Fusewright reads {OLDEST_OPSET} to {NEWEST_OPSET}; "
            "export it again, or convert it with onnx.version_converter"
        )
    if not model.graph.output:
        raise ModelError("it has no outputs")
    file = ModelFile(model, path, specialise=specialise, own_bytes=own_bytes)
    declared = {info.name: info.type for info in model.graph.input}
    defaults = file.tensors.of_graph(model.graph, declared.__contains__)
    # Before IR version 4, every weight had to be listed as an input.
    fixed = {**(defaults if model.ir_version < 4 else {}), **(weights or {}), **(values or {})}
    defaults = {name: array for name, array in defaults.items() if name not in fixed}
    labels: dict[str, Dim] = {}
    inputs = {}
    for name in (name for name in declared if name not in fixed):
        input_type = (types or {}).get(name) or declared_type(declared[name], name, labels)
        if input_type == UNKNOWN and name in defaults:
            input_type = constant(defaults[name]).type
        inputs[name] = Value(input_type, name)
    arguments = inputs | {name: constant(array, name=name) for name, array in fixed.items()}
    graph = file.read(model.graph, opsets, arguments).graph(
        list(inputs.values()), [output.name for output in model.graph.output]
    )
    is_incomplete = any(value.type == UNKNOWN for value in graph.inputs) or any(
        isinstance(node.op, Opaque) for node in graph.nodes()
    )
    reread = partial(read_onnx, model, path, specialise=True, own_bytes=own_bytes, weights=weights)
    return Network(graph, header_of(model), defaults, reread if is_incomplete else None)


def read_file(file: OnnxFile) -> Network:
    return read_onnx(file.model, file.path, own_bytes=file.own_bytes)


def _is_readable(model: onnx.ModelProto, opset: int) -> bool:
    """An older opset will do if none of the model's operators has changed since."""
    if opset >= OLDEST_OPSET:
        return opset <= NEWEST_OPSET
    used = {node.op_type for node in all_nodes(model.graph.node)}
    return all(signature(name, opset) == signature(name, OLDEST_OPSET) for name in used)
