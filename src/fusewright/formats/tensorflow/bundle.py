"""The weights of a SavedModel: a sorted table that says where each tensor lies in the data files."""

import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from fusewright.errors import ModelError
from fusewright.formats.damage import damaged
from fusewright.formats.protobuf import read_varint
from fusewright.formats.tensorflow.messages import SCHEMA, dtype_of, shape_of
from fusewright.ir import Array

_FOOTER_SIZE = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
REMEDY = "restore the folder `variables` that was saved with this saved_model.pb"


class Bundle:
    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        index = self._file("index")
        try:
            self._entries = dict(_table(index.read_bytes()))
            self._shards = SCHEMA.parse("BundleHeader", self._entries[b""]).shards
        except (LookupError, ValueError, OverflowError, struct.error):
            raise damaged(f"{index.name} is no index of weights") from None

    def __getitem__(self, key: bytes) -> Array:
        name = key.decode(errors="replace")
        if key not in self._entries:
            raise ModelError(f"its weights lack {name!r}, so they belong to another model; {REMEDY}")
        entry = SCHEMA.parse("BundleEntry", self._entries[key])
        path = self._file(f"data-{entry.shard:05}-of-{self._shards:05}")
        if not 0 <= entry.offset <= entry.offset + entry.size <= path.stat().st_size:
            raise ModelError(
                f"{path.name} ends before {name!r}, so it is cut short or another model's; {REMEDY}"
            )
        with path.open("rb") as file:
            file.seek(entry.offset)
            data = file.read(entry.size)
        if _checksum(data) != entry.checksum:
            raise ModelError(
                f"{name!r} fails its checksum, so {path.name} is damaged or another model's; {REMEDY}"
            )
        return np.frombuffer(data, dtype_of(entry.dtype)).reshape(shape_of(entry.shape) or [])

    def _file(self, suffix: str) -> Path:
        path = self._prefix.with_suffix(f".{suffix}")
        if not path.is_file():
            raise ModelError(f"its weights file {path.parent.name}/{path.name} is missing; {REMEDY}")
        return path


def _checksum(data: bytes) -> int:
    """A CRC, rotated and shifted as TensorFlow stores it."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The entries of a LevelDB table. Its footer locates the metadata, then a block that locates the rest."""
    if not data.endswith(_MAGIC):
        raise ValueError
    start, size = _varints(data[-_FOOTER_SIZE:], 0, 4)[2:4]
    for _, place in _block(data, start, size):
        start, size, _ = _varints(place, 0, 2)
        yield from _block(data, start, size)


def _block(data: bytes, start: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    """Each key is stored as what it adds to a prefix of the one before."""
    end = start + size
    restarts, compression, checksum = struct.unpack_from("<IBI", data, end - 4)
    if compression or checksum != _checksum(data[start : end + 1]):
        raise ValueError
    key = b""
    while start < end - 4 * (restarts + 1):
        shared, added, length, start = _varints(data, start, 3)
        key = key[:shared] + data[start : start + added]
        start += added + length
        yield key, data[start - length : start]


def _varints(data: bytes, start: int, count: int) -> list[int]:
    """`count` numbers, and then where they end."""
    numbers = []
    for _ in range(count):
        number, start = read_varint(data, start)
        numbers.append(number)
    return [*numbers, start]
