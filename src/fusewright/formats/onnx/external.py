"""Which other files an ONNX model refers to."""

from collections.abc import Iterator
from typing import Any

import onnx

from fusewright.formats.onnx.files import OWN_BYTES

#: The fields that lead to tensors, in any kind of message.
_PATHS = {
    *("graph", "functions", "node", "attribute", "attribute_proto", "g", "graphs"),
    *("initializer", "t", "tensors"),
    *("sparse_initializer", "sparse_tensor", "sparse_tensors", "values", "indices"),
}


def external_files(model: onnx.ModelProto) -> list[str]:
    """As the model spells them, whether or not a run would reach the tensor."""
    entries = (entry for tensor in _tensors(model) for entry in tensor.external_data)
    return sorted({str(entry.value) for entry in entries if entry.key == "location"} - {OWN_BYTES})


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.name in _PATHS:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(inner)
