"""Names for contents: those of a model's files, and those of the compiler itself."""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numpy as np

from fusewright.runtime import IMPORTED_NS
from fusewright.runtime.cache.folder import Folder, Unavailable

#: File systems keep times no more coarsely than this. A file that is younger may change and keep its times.
SETTLED_NS = 2 * 10**9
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
        now, file = time.time_ns(), os.fstat(descriptor)
        stamp = str(path), file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns, file.st_ctime_ns
        name = f"digest-{digest(stamp)}"
        with suppress(Unavailable):
            return self._known.get(name) or str(self._folder.read(name))
        hashed = hashlib.sha256()
        for offset in range(0, file.st_size, _PIECE):  # The position in the file is shared after a fork.
            hashed.update(os.pread(descriptor, _PIECE, offset))
        found = _short(hashed.hexdigest())
        if now - file.st_ctime_ns > SETTLED_NS:
            self._known[name] = found
            with suppress(Unavailable):
                self._folder.write(name, found)
        return found


@cache
def compiler_digest() -> str:
    """No other process has the same, if there is no source to tell what this one runs."""
    sources = {str(path.relative_to(_PACKAGE)): digest(path.read_bytes()) for path in _sources()}
    return digest((llvmlite.__version__, sources) if sources and not compiler_is_edited() else IMPORTED_NS)


def compiler_is_edited() -> bool:
    """This process may then hold some modules as they were and others as they are."""
    return any(IMPORTED_NS <= path.stat().st_ctime_ns <= time.time_ns() for path in _sources())


def _sources() -> list[Path]:
    return sorted(filter(Path.is_file, _PACKAGE.rglob("*.py")))


def _short(hexadecimal: str) -> str:
    return hexadecimal[:32]
