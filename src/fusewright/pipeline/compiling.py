"""From a network to the blueprint of an engine."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.isa import ISAS
from fusewright.formats.naming import Original
from fusewright.formats.network import Network
from fusewright.pipeline.caches import grow_in_place
from fusewright.pipeline.sources import Contents
from fusewright.pipeline.specialising import Shapes, Specialiser
from fusewright.pipeline.targets import CPU
from fusewright.pipeline.unsupported import refuse_unsupported, stand_in
from fusewright.runtime.blueprint import Blueprint, Variant
from fusewright.runtime.program import Program


class ParsedModel:
    """What the cache has read of a model, and what is to be made of it."""

    def __init__(self, data: bytes | Original, path: Path | None, shapes: Shapes, isa: str) -> None:
        self._contents, self._shapes, self._isa = Contents(data, path), shapes, isa

    @property
    def external_files(self) -> list[str]:
        return self._contents.external_files

    @cached_property
    def blueprint(self) -> Blueprint:
        return blueprint_of(self._contents.take_network(), self._shapes, self._isa)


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
