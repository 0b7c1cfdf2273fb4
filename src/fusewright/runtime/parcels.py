"""A model as the contents of ONNX files, for a machine that has neither its own files nor its framework."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

#: One file, or several by name where one cannot hold the weights.
type Parcel = bytes | dict[str, bytes]

_MODEL = "model.onnx"


def packed(save: Callable[[Path], None]) -> Parcel:
    with tempfile.TemporaryDirectory(prefix="fusewright-") as folder:
        save(Path(folder, _MODEL))
        files = {path.name: path.read_bytes() for path in Path(folder).iterdir()}
    return files if len(files) > 1 else files[_MODEL]


class Unpacked:
    """Files in a temporary folder, which lasts as long as this does in the process that made it."""

    def __init__(self, files: dict[str, bytes]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="fusewright-"))
        weakref.finalize(self, _remove, folder, os.getpid())
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
        self.model = folder / _MODEL


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
