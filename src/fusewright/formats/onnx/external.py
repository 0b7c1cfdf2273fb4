"""The tensors of an ONNX model, and the other files that they refer to."""

from collections.abc import Iterator
from pathlib import Path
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
    entries = (entry for tensor in tensors_in(model) for entry in tensor.external_data)
    return sorted({str(entry.value) for entry in entries if entry.key == "location"} - {OWN_BYTES})


def size_on_disk(model: onnx.ModelProto, path: Path) -> int:
    """Of the file and its external data."""
    parts = {path, *(path.parent / name for name in external_files(model))}
    return sum(part.stat().st_size for part in parts if part.is_file())


def tensors_in(message: Any) -> Iterator[onnx.TensorProto]:
    """All that a model, a graph or a node holds, at any depth."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.name in _PATHS:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(inner)
