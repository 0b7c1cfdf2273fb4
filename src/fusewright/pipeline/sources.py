"""Reads whatever names a model."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import onnx

from fusewright.errors import InputError, ModelError, UnsupportedError
from fusewright.formats.network import Network
from fusewright.formats.onnx import files
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.surgery import OnnxFile

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def read_source(source: Source) -> Network:
    file = open_source(source)
    with reading(file.path):
        return read_onnx(file.model, file.path)


def open_source(source: Source) -> OnnxFile:
    if isinstance(source, onnx.ModelProto):
        return OnnxFile(source)
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
        raise InputError(
            f"a model is a path, bytes, an onnx.ModelProto or a Model, not {type(source).__name__}"
        )
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    with reading(path):
        return OnnxFile(files.parse(_read(path) if path else bytes(source)), path)  # type: ignore[arg-type]


@contextmanager
def reading(path: Path | None) -> Iterator[None]:
    """Names the file in the errors that are about it."""
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"cannot read {path or 'the model'}: {error}") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"{getattr(error, 'strerror', error)}; give the path of an ONNX file") from None
