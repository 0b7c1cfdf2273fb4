"""Reads whatever names a model."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx

from fusewright.errors import InputError, ModelError
from fusewright.formats.naming import Original, identified, reading, unreadable
from fusewright.formats.network import Network
from fusewright.formats.onnx import files
from fusewright.formats.onnx.external import external_files
from fusewright.formats.onnx.in_place import parse_in_place
from fusewright.formats.onnx.reader import read_file, read_onnx
from fusewright.formats.onnx.surgery import OnnxFile
from fusewright.formats.onnx.writer import Draft

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module

type OnnxInMemory = bytes | bytearray | memoryview | onnx.ModelProto
type Source = str | os.PathLike[str] | OnnxInMemory | ExportedProgram | Module | Original

__all__ = ["Contents", "Source", "open_source", "read_source", "reading"]


def read_source(source: Source) -> Network:
    if isinstance(source := identified(source), Original):
        return _read_original(source)
    file = open_source(source)
    with reading(file.path):
        return read_file(file)


def open_source(source: "Source | Network") -> OnnxFile:
    """A model of another format is translated, node for node."""
    match identified(source):
        case Original() as original:
            return _written(_read_original(original))
        case Network() as network:
            return _written(network)
        case onnx.ModelProto() as model:
            return OnnxFile(model)
        case Path() as path:
            with reading(path):
                return OnnxFile(parse_in_place(data := _read(path)), path, own_bytes=data)
        case bytes() | bytearray() | memoryview() as data:
            with reading(None):
                return OnnxFile(files.parse(bytes(data)))
    raise InputError(
        "a model is a path, bytes, an onnx.ModelProto, a PyTorch module or program, or a Model, "
        f"not {type(source).__name__}"
    )


class Contents:
    """What a cache's origin holds, understood no further than is asked."""

    def __init__(self, data: bytes | Original, path: Path | None) -> None:
        self._data, self._path = data, path
        with reading(path):
            self._model = onnx.ModelProto() if isinstance(data, Original) else parse_in_place(data)

    @property
    def external_files(self) -> list[str]:
        return external_files(self._model)

    def take_network(self) -> Network:
        """Only once, since the graph then holds all that is needed of the file."""
        model, data, self._model, self._data = self._model, self._data, onnx.ModelProto(), b""
        if isinstance(data, Original):
            return _read_original(data)
        with reading(self._path):
            return read_onnx(model, self._path, own_bytes=data)


def _read_original(original: Original) -> Network:
    with reading(original.path):
        try:
            network: Network = original.format.module("reader").read(original.source)
        except OSError as error:
            raise ModelError(f"{error}; check the model's files") from None
    return replace(network, original=original)


def _written(network: Network) -> OnnxFile:
    if (draft := Draft.of(network)).fits_one_file:
        return OnnxFile(draft.inline(), original=network.original)
    folder = tempfile.TemporaryDirectory(prefix="fusewright-")
    draft.save(path := Path(folder.name, "model.onnx"))
    return OnnxFile(draft.model, path, original=network.original, home=folder)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise unreadable(error) from None
