"""Names for contents: those of a model's files, and those of the compiler itself."""

import hashlib
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np

from fusewright.runtime import IMPORTED_NS
from fusewright.runtime.cache.files import Stamp, read_at, stamp_of
from fusewright.runtime.cache.folder import Folder, Unavailable

_PACKAGE = Path(__file__).parents[2]
_PIECE = 1 << 20


def digest(value: object) -> str:
    """Of bytes, or of anything whose `repr` says all about it."""
    return _short(hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest())


def array_digests(arrays: Mapping[str, np.ndarray]) -> list[object]:
    contents = {name: x.tolist() if x.dtype.hasobject else x.tobytes() for name, x in arrays.items()}
    return [
        (name, arrays[name].dtype, arrays[name].shape, digest(contents[name]))
        for name in sorted(arrays, key=str)
    ]


class FileDigests:
    """Remembers each for as long as the file stays as it is: in the folder, and here in case that fails."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._known: dict[str, str] = {}

    def __call__(self, descriptor: int, path: Path) -> str:
        stamp = stamp_of(descriptor)
        name, is_settled = f"digest-{digest((str(path), stamp))}", stamp.is_settled
        with suppress(Unavailable):
            return self._known.get(name) or str(self._folder.read(name))
        hashed = hashlib.sha256()
        for offset in range(0, stamp.size, _PIECE):
            hashed.update(read_at(descriptor, _PIECE, offset))
        found = _short(hashed.hexdigest())
        if is_settled:
            self._known[name] = found
            with suppress(Unavailable):
                self._folder.write(name, found)
        return found


@cache
def compiler_digest(folder: Folder) -> str:
    """No other process has the same, if there is no source to tell what this one runs."""
    sources = _source_digest(folder)
    return digest((sys.platform, llvmlite.__version__, sources) if sources else IMPORTED_NS)


def compiler_is_edited() -> bool:
    """This process may then hold some modules as they were and others as they are."""
    return _any_edited(_source_stamps())


def _source_digest(folder: Folder) -> str | None:
    """The folder remembers it as it does a model's, so that a warm start opens none of the files."""
    stamps = _source_stamps()
    if not stamps or _any_edited(stamps):
        return None
    name = f"digest-{digest((str(_PACKAGE), list(stamps), list(map(tuple, stamps.values()))))}"
    with suppress(Unavailable):
        return str(folder.read(name))
    is_settled = all(stamp.is_settled for stamp in stamps.values())
    found = digest({source: digest((_PACKAGE / source).read_bytes()) for source in stamps})
    if _source_stamps() != stamps:
        return None
    if is_settled:
        with suppress(Unavailable):
            folder.write(name, found)
    return found


def _any_edited(stamps: Mapping[str, Stamp]) -> bool:
    now = time.time_ns()
    return any(IMPORTED_NS <= stamp.changed_ns <= now for stamp in stamps.values())


def _source_stamps(inner: str = "") -> dict[str, Stamp]:
    """By the path within the package, in order. `Path.rglob` would list each folder twice."""
    stamps = {}
    with suppress(OSError):  # There is no folder if the package is in an archive.
        for entry in sorted(os.scandir(_PACKAGE / inner), key=lambda entry: entry.name):
            if entry.name.endswith(".py") and entry.is_file():
                stamps[inner + entry.name] = stamp_of(entry.path)
            elif entry.name != "__pycache__" and entry.is_dir():
                stamps |= _source_stamps(f"{inner}{entry.name}/")
    return stamps


def _short(hexadecimal: str) -> str:
    return hexadecimal[:32]
