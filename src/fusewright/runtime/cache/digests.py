"""Names for contents: those of a model's files, and those of the compiler itself."""

import hashlib
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite

from fusewright.runtime import IMPORTED_NS
from fusewright.runtime.cache.folder import Folder, Unavailable

#: File systems keep times no more coarsely than this. A file that is younger may change and keep its times.
SETTLED_NS = 2 * 10**9
_PACKAGE = Path(__file__).parents[2]
_PIECE = 1 << 20


def digest(value: object) -> str:
    """Of bytes, or of anything whose `repr` says all about it."""
    return _short(hashlib.sha256(value if isinstance(value, bytes) else ascii(value).encode()).hexdigest())


def file_digest(descriptor: int, path: Path, folder: Folder) -> str:
    """The `digest` of the contents, which is remembered for as long as the file stays as it is."""
    now, status = time.time_ns(), os.fstat(descriptor)
    stamp = str(path), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    name = f"digest-{digest(stamp)}"
    with suppress(Unavailable):
        return str(folder.read(name))
    hashed = hashlib.sha256()
    for offset in range(0, status.st_size, _PIECE):  # The position in the file is shared after a fork.
        hashed.update(os.pread(descriptor, _PIECE, offset))
    if now - status.st_ctime_ns > SETTLED_NS:
        with suppress(Unavailable):
            folder.write(name, _short(hashed.hexdigest()))
    return _short(hashed.hexdigest())


@cache
def compiler_digest() -> str:
    sources = {str(path.relative_to(_PACKAGE)): digest(path.read_bytes()) for path in _sources()}
    # A frozen application has no sources to tell its versions apart.
    return digest((llvmlite.__version__, sources or IMPORTED_NS))


def check_compiler_unchanged() -> None:
    """After an edit, this process may hold some modules as they were and others as they are."""
    if any(IMPORTED_NS <= path.stat().st_ctime_ns <= time.time_ns() for path in _sources()):
        raise Unavailable("Fusewright's source has changed since this process imported it")


def _sources() -> list[Path]:
    return sorted(filter(Path.is_file, _PACKAGE.rglob("*.py")))


def _short(hexadecimal: str) -> str:
    return hexadecimal[:32]
