"""From a network to the blueprint of an engine."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.isa import ISAS
from fusewright.formats.network import Network
from fusewright.formats.onnx.external import external_files
from fusewright.formats.onnx.in_place import parse_in_place
from fusewright.formats.onnx.reader import read_onnx
from fusewright.pipeline.caches import grow_in_place
from fusewright.pipeline.sources import reading
from fusewright.pipeline.specialising import Shapes, Specialiser
from fusewright.pipeline.targets import CPU
from fusewright.pipeline.unsupported import refuse_unsupported, stand_in
from fusewright.runtime.blueprint import Blueprint, Variant
from fusewright.runtime.program import Program


class ParsedModel:
    """The bytes of a model, understood no further than the cache asks."""

    def __init__(self, data: bytes, path: Path | None, shapes: Shapes, isa: str) -> None:
        self._data, self._path, self._shapes, self._isa = data, path, shapes, isa
        with reading(path):
            self._model = parse_in_place(data)

    @property
    def external_files(self) -> list[str]:
        return external_files(self._model)

    @cached_property
    def blueprint(self) -> Blueprint:
        with reading(self._path):
            network = read_onnx(self._model, self._path, own_bytes=self._data)
        self._model, self._data = onnx.ModelProto(), b""  # The graph holds what it needs of them.
        return blueprint_of(network, self._shapes, self._isa)


def blueprint_of(network: Network, shapes: Shapes, isa: str) -> Blueprint:
    specialiser = Specialiser(network, shapes)
    network = specialiser.network
    if specialiser.decisive:  # What no input can change is reported now, not on first use.
        refuse_unsupported(network.graph, undecided_too=False)

    def build(variant: Variant) -> Program:
        graph = specialiser.graph_for(variant.given)
        refuse_unsupported(graph, undecided_too=True)
        rewriter = CPU.rewrite(graph)
        graph, growths = grow_in_place(graph, dict(variant.carry))
        program = compile_graph(graph, ISAS[isa], stand_in, exact_places=variant.exact_places)
        return replace(program, rewrites=dict(rewriter.counts), notes=rewriter.notes, growths=growths)

    return Blueprint(
        network.inputs, network.outputs, frozenset(network.defaults), specialiser.decisive, build
    )
