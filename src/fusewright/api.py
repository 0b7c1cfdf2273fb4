"""What `import fusewright` offers."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fusewright.errors import InputError, UnsupportedError
from fusewright.runtime.blueprint import Blueprint
from fusewright.runtime.cache.blueprints import CachedModel, Parsed
from fusewright.runtime.cache.folder import Folder
from fusewright.runtime.cache.origins import origin_of
from fusewright.runtime.engine import Engine
from fusewright.runtime.interface import TensorSpec
from fusewright.runtime.machine import chosen_isa

__all__ = ["Engine", "Model", "compile", "load"]

if TYPE_CHECKING:
    import onnx

    from fusewright.formats.network import Network
    from fusewright.pipeline.sources import Source


class Model:
    """A model that has been read. Nothing changes it: compiling works on a copy."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self._network.inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._network.outputs

    def operators(self) -> Counter[str]:
        """How many nodes there are of each operator, nested graphs included."""
        return Counter(node.op.name for node in self._network.graph.all_nodes())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes standard ONNX in the source's opset. A failure leaves an existing file as it was."""
        from fusewright.formats.onnx.writer import save_onnx

        save_onnx(self._network, Path(path))

    def to_onnx(self) -> onnx.ModelProto:
        from fusewright.formats.onnx.writer import to_onnx

        return to_onnx(self._network)

    def to_dot(self) -> str:
        """The graph, for Graphviz."""
        from fusewright.ir.printing import to_dot

        return to_dot(self._network.graph)

    def __str__(self) -> str:
        from fusewright.ir.printing import to_text

        return to_text(self._network.graph)


def load(source: Source | Model) -> Model:
    """Reads a model from a path, bytes or an `onnx.ModelProto`."""
    from fusewright.pipeline.sources import read_source

    return source if isinstance(source, Model) else Model(read_source(source))


def compile(
    source: Source | Model,
    *,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "f32",
    shapes: Mapping[str, Sequence[int]] | None = None,
    seed: int | None = None,
) -> Engine:
    """Compiles a model to fused kernels.

    `threads` defaults to the processors that this process may use. `shapes` pins inputs to one shape
    each; without it, dynamic dimensions stay dynamic, and a new size compiles nothing. With a `seed`,
    random operators give the same sequence of draws every time.

    What is compiled from a path or bytes is kept in a cache on disk, which `Engine.cache` reports on.
    """
    if (device, precision) != ("cpu", "f32"):
        raise UnsupportedError(
            f'device={device!r} with precision={precision!r} is not available; use "cpu" and "f32"'
        )
    if seed is not None and not (isinstance(seed, int) and seed >= 0):
        raise InputError(f"seed must be None or a whole number that is not negative, not {seed!r}")
    return Engine(blueprint(source, shapes or {}, chosen_isa()), threads, seed)


def blueprint(source: Source | Model, shapes: Mapping[str, Sequence[int]], isa: str) -> Blueprint:
    """Through the cache, if the source is a path or bytes. Only a miss imports the compiler."""
    folder = Folder.from_environment()
    pinned = {name: tuple(shapes[name]) for name in sorted(shapes)}
    if (origin := origin_of(source, folder)) is None:
        from fusewright.pipeline.compiling import blueprint_of

        return blueprint_of(load(source)._network, pinned, isa)

    def parse(data: bytes) -> Parsed:
        from fusewright.pipeline.compiling import ParsedModel

        return ParsedModel(data, origin.path, pinned, isa)

    return CachedModel(origin, parse, folder, pinned, isa).blueprint()
