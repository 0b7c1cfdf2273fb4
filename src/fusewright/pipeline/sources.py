"""Reads whatever names a model."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx

from fusewright.errors import Error, InputError, ModelError
from fusewright.formats.network import Network
from fusewright.formats.onnx import files
from fusewright.formats.onnx.reader import read_onnx

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


def read_source(source: Source) -> Network:
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
        raise InputError(
            f"a model is a path, bytes, an onnx.ModelProto or a Model, not {type(source).__name__}"
        )
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    try:
        if isinstance(source, onnx.ModelProto):
            return read_onnx(source)
        return read_onnx(files.parse(_read(path) if path else bytes(source)), path)  # type: ignore[arg-type]
    except Error as error:
        raise type(error)(f"cannot read {path or 'the model'}: {error}") from None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise ModelError(f"{getattr(error, 'strerror', error)}; give the path of an ONNX file") from None
