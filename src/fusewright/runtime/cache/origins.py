"""Where a model can be read again, long after its engine was made."""

import os
import weakref
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from fusewright.runtime.cache.digests import FileDigests, digest
from fusewright.runtime.cache.files import CAN_HOLD_OPEN, read_at
from fusewright.runtime.cache.folder import Folder


@runtime_checkable
class Stored(Protocol):
    """A model that its reader takes by the paths of its files."""

    @property
    def files(self) -> Sequence[Path]: ...


class ModelBytes:
    path = None

    def __init__(self, data: bytes) -> None:
        self._data, self._digest = data, digest(data)

    def read(self) -> bytes:
        return self._data

    def digests(self, external_files: Iterable[str]) -> list[str]:
        return [self._digest]


class ModelFile:
    """It is found by name, like its external data."""

    def __init__(self, path: Path, digest_of: FileDigests) -> None:
        self.path, self._digest_of = path.absolute(), digest_of

    def read(self) -> bytes:
        return self.path.read_bytes()

    def digests(self, external_files: Iterable[str]) -> list[str]:
        """That of this file, then those of the others, as they are now."""
        return [self._own_digest(), *map(self._external_digest, external_files)]

    def _own_digest(self) -> str:
        return _current_digest(self.path, self._digest_of)

    def _external_digest(self, location: str) -> str:
        """A file that is missing or out of bounds has none. The model's reader reports it."""
        home = self.path.parent.resolve()
        path = Path(os.path.normpath(home / location))
        return _current_digest(path, self._digest_of) if path.is_relative_to(home) else ""


class HeldModelFile(ModelFile):
    """It is held open, so that an engine outlives a file that is deleted or replaced."""

    def __init__(self, path: Path, digest_of: FileDigests) -> None:
        super().__init__(path, digest_of)
        self._descriptor = os.open(path, os.O_RDONLY)
        # Not at exit, when a handler or a daemon thread may still need the file.
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def read(self) -> bytes:
        return read_at(self._descriptor, os.fstat(self._descriptor).st_size, 0)

    def _own_digest(self) -> str:
        return self._digest_of(self._descriptor, self.path)


class ModelFiles:
    """All of them are found by name, so an engine that must compile again needs them where they were."""

    def __init__(self, model: Stored, digest_of: FileDigests) -> None:
        self.path, self._model, self._digest_of = model.files[0], model, digest_of

    def read(self) -> Any:
        return self._model

    def digests(self, external_files: Iterable[str]) -> list[str]:
        return [digest([(file.suffix, _current_digest(file, self._digest_of)) for file in self._model.files])]


type Origin = ModelBytes | ModelFile | ModelFiles


def origin_of(source: object, folder: Folder) -> Origin | None:
    """None for a model in memory, and for a path that the model's reader must deal with, such as a pipe's."""
    if isinstance(source, bytes | bytearray | memoryview):
        return ModelBytes(bytes(source))
    if isinstance(source, str | os.PathLike) and _is_readable(Path(source)):
        return (HeldModelFile if CAN_HOLD_OPEN else ModelFile)(Path(source), FileDigests(folder))
    return ModelFiles(source, FileDigests(folder)) if isinstance(source, Stored) and source.files else None


def _current_digest(path: Path, digest_of: FileDigests) -> str:
    if not _is_readable(path):
        return ""
    with path.open("rb", buffering=0) as file:
        return digest_of(file.fileno(), path.absolute())


def _is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)  # noqa: PTH113
