"""Writes a file so that a failure loses nothing."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fusewright.errors import InputError

_DRAFTS = ".fusewright-draft-"


@contextmanager
def staging(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` once the block succeeds, so that a failure loses nothing.

    Files that are written beside the draft go along, ahead of it.
    """
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot write {path}: it is not a regular file")
        _remove_abandoned_drafts(path.parent)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=_DRAFTS) as folder:
            draft = Path(folder, path.name)
            yield draft
            parts = sorted(Path(folder).iterdir(), key=draft.__eq__)
            if len(parts) > 1:  # A kill between the renames would leave the old model with the new weights.
                path.unlink(missing_ok=True)
            for finished in parts:
                finished.replace(path.with_name(finished.name))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _remove_abandoned_drafts(home: Path) -> None:
    """Those of killed processes. No work takes so long that its draft lies untouched for a day."""
    for folder in home.glob(f"{_DRAFTS}*"):
        with suppress(OSError):
            if time.time() - max(path.lstat().st_mtime for path in (folder, *folder.iterdir())) > 24 * 3600:
                shutil.rmtree(folder)
