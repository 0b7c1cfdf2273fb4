"""The precision of an engine on a GPU. "auto" puts as many layers in f16 as the tolerance allows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fusewright.cuda.program import CudaProgram
from fusewright.errors import InputError
from fusewright.formats.network import Network
from fusewright.ir import Graph, Node
from fusewright.ops.control import If
from fusewright.pipeline.cuda import CudaBlueprint, Draft, current_device
from fusewright.pipeline.specialising import Shapes
from fusewright.runtime.blueprint import Variant
from fusewright.runtime.inputs import check_names
from fusewright.runtime.precision import PrecisionReport, PrecisionRequest
from fusewright.tune.file_layers import gains_of, layer_choices
from fusewright.tune.samples import error_of, output_parts, saturation
from fusewright.tune.search import Option, search

#: As fast as bf16 on a GPU, and eight times as precise.
_SEARCHED = "f16"


def cuda_blueprint(network: Network, shapes: Shapes, request: PrecisionRequest) -> CudaBlueprint:
    blueprint = CudaBlueprint.of(network, shapes, current_device(), partial(_compiled, request))
    for sample in request.samples:
        check_names(sample, blueprint.inputs, blueprint.optional)
    return blueprint


def _compiled(
    request: PrecisionRequest, graph: Graph, blueprint: CudaBlueprint, variant: Variant
) -> CudaProgram:
    isa = blueprint.device.isa
    if request.name != "auto":
        return Draft(graph, request.name).program(isa)
    draft, report = Draft(graph, _SEARCHED), PrecisionReport(request.name, request.tolerance)
    structure = blueprint.variant(variant.given).key
    samples = [sample for sample in request.samples if blueprint.variant(sample).key == structure]

    def outputs(plan: Mapping[Node, str], numbers: Sequence[int]) -> list[dict[str, np.ndarray]]:
        random, results = np.random.default_rng(), []
        executable = blueprint.executable(draft.program(isa, plan.keys()), random, is_timed=False)
        for number in numbers:
            # On one sample, every plan draws the same random numbers.
            random.bit_generator.state = np.random.default_rng(number).bit_generator.state
            results.append(executable.run(samples[number]))
        return results

    wanted = outputs({}, range(len(samples)))
    if refusal := saturation(wanted) if samples else "no sample has inputs of this structure":
        return replace(draft.program(isa, ()), precision=replace(report, refusal=refusal))

    def errors(plan: Mapping[Node, str], numbers: Sequence[int]) -> list[float]:
        try:
            return [error_of(got, wanted[n], parts) for n, got in zip(numbers, outputs(plan, numbers))]
        except InputError:  # Rounding has led to an index or a size that the model refuses.
            return [np.inf] * len(numbers)

    parts, branched = output_parts(draft.graph), _within_branches(draft.graph)
    reasons = {
        node: reason or "the samples may miss its branch" * (node in branched)
        for node, reason in draft.layers.items()
    }
    gains = gains_of(draft.graph, [node for node, reason in reasons.items() if not reason])
    options = [Option(node, _SEARCHED, gain) for node, gain in gains.items()]
    outcome = search(options, errors, len(samples), request.tolerance or 0.0)
    layers = layer_choices(reasons, outcome, _SEARCHED)
    refusal = "" if outcome.plan else f"no layer can be {_SEARCHED} within the tolerance"
    report = replace(report, error=outcome.error, layers=layers, refusal=refusal)
    return replace(draft.program(isa, outcome.plan.keys()), precision=report)


def _within_branches(graph: Graph) -> set[Node]:
    branches = (branch for node in graph.all_nodes() if isinstance(node.op, If) for branch in node.op.graphs)
    return {node for branch in branches for node in branch.all_nodes()}
