"""Rare operators that are read as the function by which ONNX defines them."""

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.onnx.declared import declaration
from fusewright.formats.onnx.functions import instantiate, standard_function
from fusewright.formats.onnx.versions import opsets_of
from fusewright.ir.types import UNKNOWN


@reads("Pack", "Unpack")
@reads("FlexAttention", domain="ai.onnx.preview")
def read_by_definition(call: Call) -> Results:
    source = call.source
    types = [declaration(value.type if value else UNKNOWN) for value in call.inputs]
    if (function := standard_function(source.node, source.opset, types)) is None or source.captures:
        raise UnsupportedError("with these operands")
    graph = instantiate(function, source.node)
    arguments = {declared.name: value for declared, value in zip(graph.input, call.operands)}
    return call.adopt(
        source.file.read_nested(graph, {**source.opsets, **opsets_of(function.opset_import)}, arguments)
    )
