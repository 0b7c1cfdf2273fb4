"""The ways to narrow the layers of a file, what each layer has to gain, and what became of it."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from typing import Protocol

from fusewright.formats.network import Network
from fusewright.formats.onnx.trial import Spellings
from fusewright.formats.onnx.versions import signature
from fusewright.ir import Array, DType, Graph, Node, Value, dims
from fusewright.lowering.estimate import estimator
from fusewright.ops.convolution import Convolution
from fusewright.ops.foreign import Imported
from fusewright.ops.indexing import Gather
from fusewright.ops.movement import Movement
from fusewright.ops.normalization import GroupNorm, InstanceNorm
from fusewright.ops.quantization import Dequantize
from fusewright.ops.reduction import Softmax
from fusewright.passes.decompose import Decomposition
from fusewright.passes.mixed_precision import MixedPrecision
from fusewright.passes.quantizing import Quantization, calibrated_values
from fusewright.passes.selection import Selection, gains
from fusewright.rewrite import Rewriter
from fusewright.runtime.precision import LayerChoice
from fusewright.tune.search import Outcome

#: ONNX does not say in which type these sum.
_MAY_SUM_NARROW = (Softmax, InstanceNorm, GroupNorm)
#: Older ones have no loop without a state, and the oldest have no Constant for its condition.
_OPSET_WITH_FULL_LOOPS = 11


class Narrowing(Protocol):
    #: Each layer, with why it must stay f32, if it must.
    layers: dict[Node, str]

    def converted(self, kept: Collection[Node] = ()) -> Graph: ...


def with_open_scans(network: Network) -> Network:
    """With a loop in place of each Scan, if that lays open any layers and the file may hold it."""
    if network.opset < _OPSET_WITH_FULL_LOOPS or network.dialect.allowed is not None:
        return network
    rewriter = Rewriter(network.graph.copy())
    Decomposition(allow=["Scan"]).run(rewriter)
    before, after = (sum(map(gains, graph.all_nodes())) for graph in (network.graph, rewriter.graph))
    return replace(network, graph=rewriter.graph) if after > before else network


def mixed_file(network: Network, dtype: DType, selection: Selection) -> Narrowing:
    spellings = Spellings(network.opset, network.dialect)

    def supports(node: Node) -> bool:
        if isinstance(node.op, Imported):
            spelling = signature(node.op.name, network.opset)
            return bool(spelling and spelling.accepts(0, dtype))
        return not isinstance(node.op, _MAY_SUM_NARROW) and node in spellings

    mixed = MixedPrecision(network.graph, dtype, selection, supports)
    # A cast would come between the layer and the pairs that make it an integer kernel.
    quantized = [node for node in mixed.layers if _is_dequantized(node.inputs[0])]
    mixed.layers.update(dict.fromkeys(quantized, "it is quantized already"))
    return mixed


def _is_dequantized(value: Value) -> bool:
    while isinstance(value.op, Movement) and value.operands:
        value = value.operands[0]
    op = value.op
    return isinstance(op, Dequantize) or (isinstance(op, Imported) and op.name == "DequantizeLinear")


def quantized_file(
    network: Network, selection: Selection, samples: Sequence[Mapping[str, Array]]
) -> Narrowing:
    from fusewright.tune.calibration import ranges  # It loads the CPU back end, which only int8 needs.

    values = calibrated_values(network.graph)
    return Quantization(network.graph, ranges(network.graph, values, samples, network.defaults), selection)


def gains_of(graph: Graph, layers: Collection[Node]) -> dict[Node, float]:
    """A layer's share of the multiplications, plus its share of the weights."""
    estimate = estimator(graph)
    work = {node: estimate(node.outputs[0].type.size * _terms(node)) for node in layers}
    stored = {node: sum(x.data.size for x in node.inputs if x.array is not None) for node in layers}
    all_work, all_stored = (max(sum(each.values()), 1) for each in (work, stored))
    return {node: max(work[node], 1) / all_work + stored[node] / all_stored for node in layers}


def layer_choices(reasons: Mapping[Node, str], outcome: Outcome[Node], precision: str) -> list[LayerChoice]:
    """What became of each layer. `reasons` tells why it was not searched, and is empty if it was."""

    def choice(node: Node, reason: str) -> LayerChoice:
        error = outcome.sensitivity.get((node, precision))
        error = error if error is not None and math.isfinite(error) else None  # JSON has no infinity.
        if node in outcome.plan:
            return LayerChoice(node.name, precision, error=error)
        return LayerChoice(node.name, "f32", reason or "it would exceed the tolerance", error)

    return list(starmap(choice, reasons.items()))


def _terms(node: Node) -> dims.Dim:
    """About how many products each result sums."""
    if isinstance(node.op, Convolution):
        return dims.product(node.inputs[1].shape[1:])
    return 1 if isinstance(node.op, Gather) else dims.product(node.inputs[0].shape[-1:])
