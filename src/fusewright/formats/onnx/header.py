"""A model without its nodes and weights: versions, metadata and the declared interface."""

from collections.abc import Container, Mapping

import onnx
from onnx import helper

from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.versions import opset_imports, opsets_of
from fusewright.ir import Dim, Graph

type Message = onnx.ModelProto | onnx.GraphProto

_CONTENTS = ("node", "initializer", "sparse_initializer", "value_info", "quantization_annotation")


def new_header(name: str, opset: int, graph: Graph, labels: Mapping[str, Dim]) -> onnx.ModelProto:
    """For a graph that was not read from ONNX."""
    imports = opset_imports({"": opset})
    header = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(imports), opset_import=imports, producer_name="fusewright"
    )
    header.graph.name = name
    # Other sizes get no label, since a runtime takes equal labels for equal sizes.
    label_of = {size: label for label, size in labels.items()}.get
    for value in graph.inputs:
        header.graph.input.add(name=value.name, type=declaration(value.type, label_of))
    for output, value in zip(graph.output_names, graph.outputs):
        header.graph.output.add(name=output, type=declaration(value.type, label_of))
    return header


def header_of(model: onnx.ModelProto) -> onnx.ModelProto:
    header = onnx.ModelProto()
    _copy_fields(model, header, left_out=("graph", "training_info"))
    _copy_fields(model.graph, header.graph, left_out=_CONTENTS)
    # The nodes of functions are inlined, and bring their domains along.
    inner = opsets_of(entry for function in model.functions for entry in function.opset_import)
    outer = opsets_of(model.opset_import)
    header.opset_import.extend(opset_imports({name: inner[name] for name in inner if name not in outer}))
    return header


def _copy_fields(source: Message, target: Message, left_out: Container[str]) -> None:
    for field, value in source.ListFields():
        if field.name in left_out:
            continue
        if field.message_type:
            getattr(target, field.name).extend(value)
        else:  # Protobuf hands out text that is not UTF-8 as bytes, and does not take those back.
            setattr(target, field.name, value.decode(errors="replace") if isinstance(value, bytes) else value)
