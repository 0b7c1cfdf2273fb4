"""Puts quantize and dequantize pairs around layers, in the form that runtimes fuse into integer kernels.

No operator is removed or moved: a pair follows the clamp behind a layer, and the runtime may drop the clamp
where the pair makes it redundant.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from fusewright.ir import Array, Graph, Node, Value, constant
from fusewright.ir.types import F32, U8
from fusewright.ops.activations import clip, relu
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import add, maximum, mul
from fusewright.ops.indexing import Gather
from fusewright.ops.matmul import Gemm, MatMul
from fusewright.ops.movement import Concat, Movement, Reshape, Transpose
from fusewright.ops.pooling import Pool
from fusewright.ops.quantization import dequantize, quantize
from fusewright.passes import scales
from fusewright.passes.rebuilding import Rebuilder
from fusewright.passes.scales import Grid, Smoothing
from fusewright.passes.selection import EXCLUDED, Selection, gains
from fusewright.passes.sensitive import Sensitivity

Ranges = Mapping[Value, tuple[Array, Array]]

#: A part of a concatenation that spans less than this share of the whole would keep under 3 of its 8 bits.
SMALLEST_SHARE = 1 / 32


def calibrated_values(graph: Graph) -> dict[Value, int | None]:
    """Those whose ranges `Quantization` needs, with the axis if it needs one for each feature."""
    layers = [node for node in graph.nodes() if gains(node) and not _misfit(node)]
    rounded = [value for node in layers for value in _activations(node)]
    whole = dict.fromkeys((*rounded, *(part for value in rounded for part in _joined_parts(value))))
    return whole | {node.inputs[0]: -1 for node in layers if isinstance(node.op, MatMul)}


class Quantization:
    """The analysis of one graph, from which any number of quantized graphs can be had."""

    def __init__(self, graph: Graph, ranges: Ranges, selection: Selection) -> None:
        self._graph, self._selection = graph, selection
        grids = {value: Grid.over(lows.min(), highs.max()) for value, (lows, highs) in ranges.items()}
        self._grids = {value: grid for value, grid in grids.items() if grid}
        self._smoothings = {value: each for value, ends in ranges.items() if (each := Smoothing.over(*ends))}
        self._sensitive = Sensitivity(graph).reasons
        self._outer = set(graph.nodes())
        #: Each layer in order, with why it must stay f32: an empty text for those that may be quantized.
        self.layers = {node: self._obstacle(node) for node in graph.all_nodes() if gains(node)}

    def converted(self, kept: Collection[Node] = ()) -> Graph:
        """An independent graph with the same interface, whose layers are quantized unless `kept`."""
        layers = {node for node, reason in self.layers.items() if not reason and node not in kept}
        products = (node for node in layers if isinstance(node.op, MatMul))
        smoothed = {node: each for node in products if (each := self._smoothings.get(node.inputs[0]))}
        grids = {
            value: self._grids[value] for node in layers - smoothed.keys() for value in _activations(node)
        }
        # A kernel that gives integers needs the pair to be the only reader of its result.
        replaced = {_clamped(node.output) for node in layers if isinstance(node.op, Conv)}
        joiners = set()
        for node in self._graph.nodes():
            if self._joins(node, grids) and node not in self._sensitive:
                joiners.add(node)
                replaced.add(_clamped(node.output))
                if isinstance(node.op, Pool):
                    grids[_clamped(node.output)] = grids[node.inputs[0]]
        return _Conversion(layers, smoothed, joiners, grids, replaced).rebuilt(self._graph)

    def _joins(self, node: Node, rounded: Collection[Value]) -> bool:
        """Whether it lies between pairs that are there anyway, and so can work on the integers."""
        is_maximum = isinstance(node.op, Pool) and node.op.combine == maximum
        if not (is_maximum or node.op in (add, mul) or isinstance(node.op, Concat)):
            return False
        is_enclosed = all(value in rounded for value in (*node.inputs, _clamped(node.output)))
        return is_enclosed and not self._selection.excludes(node) and not _is_captured(node.output)

    def _obstacle(self, node: Node) -> str:
        if reason := self._sensitive.get(node) or (EXCLUDED if self._selection.excludes(node) else ""):
            return reason
        if reason := _misfit(node):
            return reason
        if node not in self._outer:
            return "it is in a nested graph, which is not calibrated"
        if isinstance(node.op, Conv) and _is_captured(node.output):
            return "a nested graph reads its result"
        if not all(value in self._grids for value in _activations(node)):
            return "the samples give it no range"
        return (
            "one scale would span unrelated ranges" if any(map(self._is_uneven, _activations(node))) else ""
        )

    def _is_uneven(self, value: Value) -> bool:
        parts = (self._grids[part] for part in _joined_parts(value) if part in self._grids)
        return any(grid.scale < SMALLEST_SHARE * self._grids[value].scale for grid in parts)


def _misfit(node: Node) -> str:
    """Why runtimes would have no integer kernel for it."""
    match node.op:
        case Gather():
            stored = node.inputs[:1]
        case Conv() | MatMul() | Gemm(alpha=1, beta=1):
            stored = node.inputs[1:]
        case _:
            return "runtimes have no integer kernel for it"
    if any(value.array is None for value in stored):
        return "it has no stored float weights"
    if not all(np.isfinite(value.data).all() for value in stored):
        return "its weights are not finite"
    has_odd_weights = isinstance(node.op, MatMul) and stored[0].rank != 2
    has_odd_bias = any(
        bias.shape[-1:] != node.output.shape[1:2] or bias.data.size != bias.shape[-1] for bias in stored[1:]
    )
    return "runtimes have no integer kernel for its shapes" if has_odd_weights or has_odd_bias else ""


def _activations(layer: Node) -> list[Value]:
    """Those that are rounded. A matrix product's kernel can give floats, and a convolution's cannot."""
    if isinstance(layer.op, Gather):
        return []
    return [layer.inputs[0], *[_clamped(layer.output)] * isinstance(layer.op, Conv)]


def _clamped(value: Value) -> Value:
    """What a clamp makes of `value`, if nothing else reads it."""
    if len(value.uses) == 1 and (reader := value.readers[0]).op in (relu, clip):
        has_stored_bounds = all(bound.array is not None for bound in reader.inputs[1:])
        return reader.output if has_stored_bounds else value
    return value


def _is_captured(result: Value) -> bool:
    """ONNX Runtime carries a pair through moves and pools, and aborts if a nested graph lies behind them."""
    pending, seen = [_clamped(result)], set()
    while pending:
        for reader in pending.pop().readers:
            if reader.op.nested:
                return True
            if reader not in seen and isinstance(reader.op, Movement | Pool):
                seen.add(reader)
                pending += reader.outputs
    return False


def _joined_parts(value: Value) -> Iterator[Value]:
    pending, seen = [value], set()
    while pending:
        if (value := pending.pop()) not in seen and isinstance(value.op, Concat | Reshape | Transpose):
            seen.add(value)
            pending += value.operands
            yield from value.operands if isinstance(value.op, Concat) else ()


class _Conversion(Rebuilder):
    """Layers and joiners read the rounded values. Other nodes do so only for those that are `replaced`."""

    def __init__(
        self,
        layers: set[Node],
        smoothed: Mapping[Node, Smoothing],
        joiners: set[Node],
        grids: Mapping[Value, Grid],
        replaced: set[Value],
    ) -> None:
        super().__init__()
        self._layers, self._smoothed, self._joiners = layers, smoothed, joiners
        self._grids, self._replaced = grids, replaced
        self._pairs: dict[Value, Value] = {}
        self._smoothed_pairs: dict[Value, Value] = {}

    def output(self, graph: Graph, position: int) -> Value:
        return self._operand(graph.outputs[position])

    def results(self, node: Node) -> Sequence[Value]:
        if node not in self._layers:
            read = self._rounded if node in self._joiners else self._operand
            return self.applied(node, node.op, list(map(read, node.inputs)))
        if isinstance(node.op, Gather):
            return [self._looked_up(node, node.op)]
        x, weights = node.inputs[:2]
        if not (smoothing := self._smoothed.get(node)):
            return self.applied(
                node, node.op, [self._rounded(x), *_parameters(node, weights.data, self._grids[x])]
            )
        if x not in self._smoothed_pairs:
            self._smoothed_pairs[x] = _pair(
                self._operand(x) * constant(1 / smoothing.factors), smoothing.grid
            )
        parameters = _parameters(node, weights.data * smoothing.factors[:, None], smoothing.grid)
        return self.applied(node, node.op, [self._smoothed_pairs[x], *parameters])

    def _operand(self, value: Value) -> Value:
        return self._rounded(value) if value in self._replaced else self.twin(value)

    def _rounded(self, value: Value) -> Value:
        if value not in self._pairs:
            self._pairs[value] = _pair(self.twin(value), self._grids[value])
        return self._pairs[value]

    def _looked_up(self, node: Node, op: Gather) -> Value:
        """Only the rows that are read are dequantized, with a scale for each feature."""
        table, indices = node.inputs
        last = table.rank - 1
        rows = table.data.reshape(-1, 1 if op.axis == last else table.data.shape[last])
        steps = scales.weight_scales(rows, 1, scales.FULL_WEIGHTS)
        integers = constant(scales.integer_weights(table.data, steps, last), name=table.name)
        result = dequantize(Node(op, [integers, self.twin(indices)], node.name).output, steps, axis=-1)
        result.name = node.output.name
        return result


def _pair(x: Value, grid: Grid) -> Value:
    return dequantize(quantize(x, grid.scale, grid.zero, U8), grid.scale, grid.zero)


def _parameters(layer: Node, weights: Array, grid: Grid) -> list[Value]:
    """The layer's operands after the first, which lies on `grid`."""
    op, (_, stored, *bias) = layer.op, layer.inputs
    axis = 0 if isinstance(op, Conv) or (isinstance(op, Gemm) and op.transpose_b) else 1
    is_depthwise = isinstance(op, Conv) and op.is_depthwise(stored)
    limit = scales.FULL_WEIGHTS if is_depthwise else scales.PAIRED_WEIGHTS
    steps = scales.weight_scales(
        weights, axis, limit, scales.least_for_bias(bias[0].data.ravel(), grid) if bias else 0
    )
    integers = constant(scales.integer_weights(weights, steps, axis), name=stored.name)
    sums = steps * F32.type(grid.scale)
    return [
        dequantize(integers, steps, axis=axis),
        *(dequantize(constant(scales.integer_bias(b.data.ravel(), sums), name=b.name), sums) for b in bias),
    ]
