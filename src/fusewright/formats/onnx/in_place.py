"""Parses and serializes a model around its large weights. Protobuf would copy each of them several times."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass

import onnx
from onnx import GraphProto, ModelProto, TensorProto

from fusewright.formats.onnx import files
from fusewright.formats.protobuf import read_varint

#: A smaller tensor is copied.
MIN_BYTES = 1 << 18
#: Where fields are smaller than this on average, protobuf reads the whole: stepping over them is slow.
_BYTES_PER_FIELD = 4096
_VARINT, _DELIMITED = 0, 2
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)

type Piece = bytes | memoryview


@dataclass(frozen=True)
class _Field:
    number: int
    whole: slice
    #: None for an integer.
    payload: slice | None


def parse_in_place(data: bytes) -> onnx.ModelProto:
    """The large float weights become external data at `files.OWN_BYTES`, which stands for `data`."""
    places: list[slice | None] = []

    def without_data(tensor: slice) -> bytes:
        if _length(tensor) < MIN_BYTES:
            places.append(None)
            return data[tensor]
        fields = _fields(data, tensor)
        raw = [f for f in fields if f.number == TensorProto.RAW_DATA_FIELD_NUMBER and f.payload]
        places.append(raw[-1].payload if raw else None)
        return b"".join(data[field.whole] for field in fields if field not in raw)

    def without_weights(graph: slice) -> bytes:
        return _rewritten(data, graph, GraphProto.INITIALIZER_FIELD_NUMBER, without_data)

    try:
        outline = _rewritten(data, slice(0, len(data)), ModelProto.GRAPH_FIELD_NUMBER, without_weights)
    except ValueError:
        return files.parse(data)
    model = files.parse(outline)
    inputs = {info.name for info in model.graph.input}
    for tensor, place in zip(model.graph.initializer, places, strict=True):
        if place and tensor.name not in inputs and _is_plain(tensor, _length(place)):
            files.point_at(tensor, files.OWN_BYTES, place.start, _length(place))
        elif place:
            tensor.raw_data = data[place]
    return model


def serialized_around(model: onnx.ModelProto, raw_data: Mapping[str, Piece]) -> list[Piece]:
    """The pieces of a file, in which these initializers of the main graph have the data that they lack."""
    outline = deepcopy(model)
    outline.graph.ClearField("initializer")
    graph: list[Piece] = [outline.graph.SerializeToString()]
    for tensor in model.graph.initializer:
        pieces: list[Piece] = [tensor.SerializeToString()]
        if tensor.name in raw_data:
            pieces += _delimited(TensorProto.RAW_DATA_FIELD_NUMBER, [raw_data[tensor.name]])
        graph += _delimited(GraphProto.INITIALIZER_FIELD_NUMBER, pieces)
    outline.ClearField("graph")
    return [outline.SerializeToString(), *_delimited(ModelProto.GRAPH_FIELD_NUMBER, graph)]


def _is_plain(tensor: TensorProto, length: int) -> bool:
    is_elsewhere = tensor.data_location == TensorProto.EXTERNAL or tensor.external_data
    if is_elsewhere or tensor.HasField("segment") or tensor.data_type not in _FLOATS:
        return False
    return bool(0 < length == math.prod(tensor.dims) * files.dtype_of(tensor.data_type).itemsize)


def _rewritten(data: bytes, message: slice, number: int, rewrite: Callable[[slice], bytes]) -> bytes:
    """With `rewrite` applied to each message in the field `number`."""
    parts: list[Piece] = []
    for field in _fields(data, message):
        if field.number == number and field.payload:
            parts += _delimited(number, [rewrite(field.payload)])
        else:
            parts.append(data[field.whole])
    return b"".join(parts)


def _fields(data: bytes, message: slice) -> list[_Field]:
    """Raises ValueError where protobuf should read the whole: it is faster, or it will name the fault."""
    fields: list[_Field] = []
    start, most = message.start, _length(message) // _BYTES_PER_FIELD
    while start < message.stop:
        tag, end = read_varint(data, start)
        value, end = read_varint(data, end)
        payload = slice(end, end := end + value) if tag & 7 == _DELIMITED else None
        if tag & 7 not in (_VARINT, _DELIMITED) or end > message.stop or len(fields) == most:
            raise ValueError("not a few large fields")
        fields.append(_Field(tag >> 3, slice(start, end), payload))
        start = end
    return fields


def _delimited(number: int, payload: Sequence[Piece]) -> list[Piece]:
    return [_encoded(number << 3 | _DELIMITED), _encoded(sum(map(len, payload))), *payload]


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded(value >> 7)


def _length(part: slice) -> int:
    return int(part.stop - part.start)
