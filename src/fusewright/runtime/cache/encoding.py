"""The contents of a cache file: plain data as JSON, then its arrays. Decoding runs nothing that it reads."""

import dataclasses
import hashlib
import importlib
import json
import os
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import numpy.typing as npt

from fusewright.runtime import declarations, interface, precision, program
from fusewright.runtime.pages import allocate_pages, map_in_huge_pages

Bytes = npt.NDArray[np.uint8]

_RECORDS = {
    name: record
    for module in (declarations, interface, precision, program)
    for name, record in vars(module).items()
    if isinstance(record, type) and dataclasses.is_dataclass(record)
}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, frozenset)}
#: Arrays are read and checked in pieces that stay in the processor's cache.
_PIECE = 256 << 10
_ALIGNMENT = 4096


class Damaged(Exception):
    """The file does not hold what was written to it."""


def encode(value: object) -> list[memoryview]:
    """The parts of the file. Raises `TypeError` for anything that is not plain data."""
    arrays: list[Bytes] = []
    text = json.dumps(_tagged(value, arrays)).encode()
    sums = [[array.size, sum(_checksum(array, start) for start in _starts(array))] for array in arrays]
    head = b"%b\n%b\n" % (json.dumps(sums).encode(), text)
    parts = [memoryview(_seal(head) + head), *(array.data for array in arrays)]
    return [each for part in parts for each in (part, memoryview(bytes(-part.nbytes % _ALIGNMENT)))][:-1]


def decode(file: IO[bytes]) -> Any:
    seal, sums, text = (file.readline() for _ in range(3))
    if seal != _seal(sums + text):
        raise Damaged
    arrays = [_load_array(file, size, checksum) for size, checksum in json.loads(sums)]
    return json.loads(text, object_hook=lambda tagged: _untagged(tagged, arrays))


def _tagged(value: Any, arrays: list[Bytes]) -> Any:
    """Every JSON object has one key, which names the type that its value stands for."""
    kind = type(value).__name__
    match value:
        case None | str() | int() | float():
            return value
        case list():
            return [_tagged(item, arrays) for item in value]
        case tuple() | frozenset():
            return {kind: _tagged(list(value), arrays)}
        case Mapping():
            return {"dict": _tagged(list(map(list, value.items())), arrays)}
        case np.dtype():
            return {"dtype": value.str if value.type.__module__ == "numpy" else value.name}
        case bytes():
            return {"bytes": _tagged(np.frombuffer(value, np.uint8), arrays)}
        case np.ndarray() if not value.dtype.hasobject:
            arrays.append(value.ravel().view(np.uint8))
            return {"array": [len(arrays) - 1, _tagged(value.dtype, arrays), value.shape]}
        case _ if _RECORDS.get(kind) is type(value):
            return {kind: [_tagged(getattr(value, f.name), arrays) for f in dataclasses.fields(value)]}
    raise TypeError(f"a {kind} is not plain data")


def _untagged(tagged: dict[str, Any], arrays: list[Bytes]) -> Any:
    ((kind, content),) = tagged.items()
    match kind:
        case "dict":
            return dict(content)
        case "dtype" if content.isidentifier():
            return np.dtype(getattr(importlib.import_module("ml_dtypes"), content))
        case "dtype":
            return np.dtype(content)
        case "bytes":
            return content.tobytes()
        case "array":
            number, dtype, shape = content
            return arrays[number].view(dtype).reshape(shape)
    return _COLLECTIONS[kind](content) if kind in _COLLECTIONS else _RECORDS[kind](*content)


def _load_array(file: Any, size: int, checksum: int) -> Bytes:
    """Mapping is many times faster than reading, but weights in small pages slow inference by up to 2%."""
    offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
    mapped = map_in_huge_pages(file, offset, size)
    array = allocate_pages(size) if mapped is None else mapped
    for start in _starts(array):
        if mapped is None and file.readinto(piece := array[start : start + _PIECE]) != piece.size:
            raise Damaged
        checksum -= _checksum(array, start)
    if checksum:
        raise Damaged
    file.seek(offset + size)
    return array


def _starts(array: Bytes) -> range:
    return range(0, array.size, _PIECE)


def _checksum(array: Bytes, start: int) -> int:
    """Of one piece. It finds accidents at the speed of memory, where a hash would triple the time to load."""
    piece = array[start : start + _PIECE]
    whole = piece.size // 8 * 8
    return (int(piece[:whole].view(np.uint64).sum()) + int.from_bytes(piece[whole:].tobytes())) * (start + 1)


def _seal(head: bytes) -> bytes:
    return hashlib.sha256(head).hexdigest().encode() + b"\n"
