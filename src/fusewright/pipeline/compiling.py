"""From a network to the blueprint of an engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from fusewright.cpu.backend import compile_graph
from fusewright.cpu.isa import ISAS, Isa
from fusewright.cpu.precisions import Plan, planned
from fusewright.formats.naming import Original
from fusewright.formats.network import Network
from fusewright.ir import Graph
from fusewright.ops.quantized_products import IntegerProduct
from fusewright.pipeline.caches import grow_in_place
from fusewright.pipeline.declarations import declarations_of
from fusewright.pipeline.sources import Contents
from fusewright.pipeline.specialising import Shapes, Specialiser
from fusewright.pipeline.targets import CPU
from fusewright.pipeline.unsupported import refuse_unsupported, stand_in
from fusewright.progress import stage
from fusewright.runtime.blueprint import Blueprint, Variant
from fusewright.runtime.inputs import check_names
from fusewright.runtime.machine import without_extensions
from fusewright.runtime.precision import PrecisionReport, Sample
from fusewright.runtime.program import Program

#: Chooses precisions for a graph, given the samples that it can run.
type Choose = Callable[[Graph, Isa, Sequence[Sample]], tuple[Plan, PrecisionReport]]


@dataclass(frozen=True)
class Tuning:
    choose: Choose
    samples: Sequence[Sample]


class ParsedModel:
    """What the cache has read of a model, and what is to be made of it."""

    def __init__(
        self, data: bytes | Original, path: Path | None, shapes: Shapes, isa: str, tuning: Tuning | None
    ) -> None:
        self._contents, self._options = Contents(data, path), (shapes, isa, tuning)

    @property
    def external_files(self) -> list[str]:
        return self._contents.external_files

    @cached_property
    @stage("Reading the model")
    def blueprint(self) -> Blueprint:
        return blueprint_of(self._contents.take_network(), *self._options)


def blueprint_of(network: Network, shapes: Shapes, isa: str, tuning: Tuning | None = None) -> Blueprint:
    specialiser, declared = Specialiser(network, shapes), declarations_of(network)
    network = specialiser.network
    if specialiser.decisive:  # What no input can change is reported now, not on first use.
        refuse_unsupported(network.graph, undecided_too=False)

    @stage("Compiling")
    def build(variant: Variant) -> Program:
        graph = specialiser.graph_for(variant.given)
        refuse_unsupported(graph, undecided_too=True)
        rewriter = CPU.rewrite(graph)
        plan, report = ({}, PrecisionReport()) if variant.exact_places else precisions(graph, variant)
        has_dots = plan or any(isinstance(node.op, IntegerProduct) for node in graph.all_nodes())
        graph, growths = grow_in_place(graph, dict(variant.carry))
        program = compile_graph(
            graph,
            ISAS[isa if has_dots else without_extensions(isa)],
            stand_in,
            exact_places=variant.exact_places,
            revise=partial(planned, plan=plan),
        )
        return replace(
            program, rewrites=dict(rewriter.counts), notes=rewriter.notes, growths=growths, precision=report
        )

    def precisions(graph: Graph, variant: Variant) -> tuple[Plan, PrecisionReport]:
        if not tuning:
            return {}, PrecisionReport()
        for sample in tuning.samples:
            check_names(sample, blueprint.inputs, blueprint.optional)
        structure = blueprint.variant(variant.given).key
        return tuning.choose(
            graph, ISAS[isa], [s for s in tuning.samples if blueprint.variant(s).key == structure]
        )

    blueprint = Blueprint(
        network.inputs, network.outputs, frozenset(network.defaults), specialiser.decisive, declared, build
    )
    return blueprint
