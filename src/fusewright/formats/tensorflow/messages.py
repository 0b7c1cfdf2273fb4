"""The parts of TensorFlow's protocol buffers that a model needs, and their contents as Python values."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.protobuf import Schema
from fusewright.formats.unfolding import count_implied
from fusewright.ir import Array, DType

SCHEMA = Schema(
    "tensorflow",
    SavedModel={"meta_graphs": (2, "MetaGraph*")},
    MetaGraph={
        "info": (1, "MetaInfo"), "graph": (2, "Graph"), "saver": (3, "Saver"),
        "signatures": (5, "NamedSignature*"),
    },
    MetaInfo={"tags": (4, "string*")},
    Saver={"filename": (1, "string"), "restore_op": (3, "string")},
    NamedSignature={"key": (1, "string"), "value": (2, "Signature")},
    Signature={"inputs": (1, "NamedTensorInfo*"), "outputs": (2, "NamedTensorInfo*")},
    NamedTensorInfo={"key": (1, "string"), "value": (2, "TensorInfo")},
    TensorInfo={"name": (1, "string"), "dtype": (2, "int32"), "shape": (3, "Shape")},
    Graph={"node": (1, "Node*"), "library": (2, "Library")},
    Library={"functions": (1, "Function*")},
    Function={"signature": (1, "Prototype"), "node": (3, "Node*"), "results": (4, "NamedText*")},
    Prototype={"name": (1, "string"), "inputs": (2, "Name*"), "outputs": (3, "Name*")},
    Name={"name": (1, "string")},
    NamedText={"key": (1, "string"), "value": (2, "string")},
    Node={"name": (1, "string"), "op": (2, "string"), "input": (3, "string*"), "attr": (5, "NamedValue*")},
    NamedValue={"key": (1, "string"), "value": (2, "Attribute")},
    Attribute={
        "list": (1, "List"), "text": (2, "bytes"), "integer": (3, "int64"), "real": (4, "float"),
        "flag": (5, "bool"), "dtype": (6, "int32"), "shape": (7, "Shape"), "tensor": (8, "Tensor"),
        "function": (10, "Name"),
    },
    List={"text": (2, "bytes*"), "integer": (3, "int64*"), "real": (4, "float*"), "function": (9, "Name*")},
    Shape={"dims": (2, "Dimension*"), "unknown_rank": (3, "bool")},
    Dimension={"size": (1, "int64")},
    Tensor={
        "dtype": (1, "int32"), "shape": (2, "Shape"), "content": (4, "bytes"), "floats": (5, "float*"),
        "doubles": (6, "double*"), "ints": (7, "int32*"), "texts": (8, "bytes*"), "longs": (10, "int64*"),
        "flags": (11, "bool*"), "halves": (13, "int32*"), "uints": (16, "uint32*"), "ulongs": (17, "uint64*"),
    },
    BundleHeader={"shards": (1, "int32")},
    BundleEntry={
        "dtype": (1, "int32"), "shape": (2, "Shape"), "shard": (3, "int32"), "offset": (4, "int64"),
        "size": (5, "int64"), "checksum": (6, "fixed32"),
    },
)  # fmt: skip

#: Each element type by its code, with the field of a tensor that lists such elements.
_DTYPES: Mapping[int, tuple[type[np.generic], str]] = {
    1: (np.float32, "floats"), 2: (np.float64, "doubles"), 3: (np.int32, "ints"), 4: (np.uint8, "ints"),
    5: (np.int16, "ints"), 6: (np.int8, "ints"), 9: (np.int64, "longs"), 10: (np.bool_, "flags"),
    14: (ml_dtypes.bfloat16, "halves"), 17: (np.uint16, "ints"), 19: (np.float16, "halves"),
    22: (np.uint32, "uints"), 23: (np.uint64, "ulongs"),
}  # fmt: skip
_OTHER_TYPES = {7: "strings", 8: "complex numbers", 18: "complex numbers", 20: "resources", 21: "variants"}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        raise UnsupportedError(f"on {_OTHER_TYPES.get(code, f'the element type {code}')}")
    return np.dtype(_DTYPES[code][0])


def shape_of(shape: Any) -> list[int] | None:
    """A dynamic size is -1. None if even the rank is unknown."""
    return None if shape.unknown_rank else [dim.size for dim in shape.dims]


def array_of(tensor: Any) -> Array:
    dtype, shape = dtype_of(tensor.dtype), shape_of(tensor.shape) or []
    if content := tensor.content:
        return np.frombuffer(content, dtype).reshape(shape)
    listed = getattr(tensor, _DTYPES[tensor.dtype][1])
    is_bits = _DTYPES[tensor.dtype][1] == "halves"
    elements = np.array(listed or [0], np.uint16 if is_bits else dtype).view(dtype)
    count_implied(shape, len(elements))
    if len(elements) == 1:
        return np.broadcast_to(elements[0], shape)
    # The last element that is listed stands for all the rest.
    return np.pad(elements, (0, math.prod(shape) - len(elements)), "edge").reshape(shape)


class Attributes(Mapping[str, Any]):
    """Those of a node, decoded when they are asked for. A function is given by its name."""

    def __init__(self, node: Any) -> None:
        self.messages = {entry.key: entry.value for entry in node.attr}

    def __getitem__(self, name: str) -> Any:
        ((field, value),) = self.messages[name].ListFields()
        if field.name == "list":
            return [_decoded(inner.name, item) for inner, items in value.ListFields() for item in items]
        return _decoded(field.name, value)

    def __iter__(self) -> Iterator[str]:
        return iter(self.messages)

    def __len__(self) -> int:
        return len(self.messages)

    @property
    def functions(self) -> list[str]:
        """The names of all that the node refers to."""
        referred = (
            each for value in self.messages.values() for each in (value.function, *value.list.function)
        )
        return [function.name for function in referred if function.name]


def _decoded(kind: str, value: Any) -> Any:
    match kind:
        case "text":
            return value.decode(errors="replace")
        case "dtype":
            return dtype_of(value)
        case "shape":
            return shape_of(value)
        case "tensor":
            return array_of(value)
        case "function":
            return value.name
    return value
