"""A bounded folder of entries that any number of processes share, without locks.

An entry appears by renaming, so it is whole or absent. Nothing that goes wrong here is worse than a miss.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from fusewright.errors import InputError
from fusewright.runtime.cache.encoding import Damaged, decode, encode
from fusewright.runtime.cache.files import others_can_write

DEFAULT_MEGABYTES = 4000
#: Only files that end so are ever removed, since the folder may hold others.
ENTRY, DRAFT = ".fwcache", ".fwdraft"
#: A draft of this age in seconds was left by a process that has died.
ABANDONED = 3600
_BLOCK = 4096


class Unavailable(Exception):
    """An entry cannot be read or written. The message says why."""


class Absent(Unavailable):
    """Nobody has written the entry."""


@dataclass(frozen=True)
class Folder:
    path: Path
    max_bytes: int
    #: Entries are machine code, so unless the user has named the folder, nobody else may have written them.
    is_named: bool

    @classmethod
    def from_environment(cls) -> Self:
        named = os.environ.get("FUSEWRIGHT_CACHE_DIR")
        megabytes = os.environ.get("FUSEWRIGHT_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise InputError(f"FUSEWRIGHT_CACHE_MB must be a whole number, not {megabytes!r}")
        path = Path(os.path.expanduser(named or _default_path()))  # noqa: PTH111
        return cls(path.absolute(), int(megabytes) * 10**6, is_named=bool(named))

    def read(self, name: str) -> Any:
        path = self.path / (name + ENTRY)
        try:
            self._check_usable()
            with path.open("rb") as file:
                self._check_private(os.fstat(file.fileno()), path)
                value = decode(file)
        except FileNotFoundError:
            raise Absent from None
        except OSError as error:
            raise Unavailable(f"cannot read {self.path}: {error.strerror}") from None
        except Damaged:
            raise Unavailable("the entry is damaged") from None
        with suppress(OSError):
            os.utime(path)  # The entries used least recently are removed first.
        return value

    def write(self, name: str, value: object) -> None:
        try:
            parts = encode(value)
        except TypeError as error:
            raise Unavailable(str(error)) from None
        size = sum(part.nbytes for part in parts)
        if size > self.max_bytes:
            raise Unavailable(f"it takes {size / 1e6:,.1f} MB, which is more than FUSEWRIGHT_CACHE_MB")
        draft = self.path / (os.urandom(16).hex() + DRAFT)
        mode = 0o644 if self.is_named else 0o600
        try:
            self.path.mkdir(0o755 if self.is_named else 0o700, parents=True, exist_ok=True)
            self._check_usable()
            self._shrink_to(self.max_bytes - size)
            with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
                file.writelines(parts)
            draft.replace(self.path / (name + ENTRY))
        except OSError as error:
            raise Unavailable(f"cannot write to {self.path}: {error.strerror}") from None
        finally:
            with suppress(OSError):
                draft.unlink()

    def names(self) -> list[str]:
        return [path.stem for path in self._files() if path.suffix == ENTRY]

    def _files(self) -> list[Path]:
        try:
            return [path for path in self.path.iterdir() if path.suffix in (ENTRY, DRAFT)]
        except OSError:
            return []

    def _shrink_to(self, room: int) -> None:
        files = []
        for path in self._files():
            with suppress(FileNotFoundError):
                files.append((path.lstat(), path))
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            room -= max(status.st_size, _BLOCK) * (path.suffix == ENTRY)
            if room < 0 if path.suffix == ENTRY else time.time() - status.st_mtime > ABANDONED:
                with suppress(OSError):
                    path.unlink()

    def _check_usable(self) -> None:
        if not self.max_bytes:
            raise Unavailable("FUSEWRIGHT_CACHE_MB is 0")
        self._check_private(self.path.stat(), self.path)

    def _check_private(self, status: os.stat_result, path: Path) -> None:
        if not self.is_named and others_can_write(status):
            raise Unavailable(f"other users can write to {path}; name it in FUSEWRIGHT_CACHE_DIR to trust it")


def _default_path() -> str:
    import platformdirs  # With what it imports, it would be a quarter of a warm start's modules.

    return platformdirs.user_cache_dir("fusewright", appauthor=False)
