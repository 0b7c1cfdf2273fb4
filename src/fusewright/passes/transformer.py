"""Recognises the parts of a transformer layer by what they compute, whatever the model and the exporter."""

from dataclasses import dataclass

import numpy as np

from fusewright.ir import Dim, Node, Value, constant, dims
from fusewright.ir.types import is_float
from fusewright.ops.activations import reciprocal
from fusewright.ops.elementwise import (
    Cast,
    Elementwise,
    add,
    bit_not,
    div,
    equal,
    exp,
    log,
    mul,
    neg,
    sqrt,
    where,
)
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import (
    Concat,
    Expand,
    Movement,
    Reshape,
    Slice,
    Split,
    Transpose,
    move_axis,
    replace_at,
    reshape,
    with_rank,
)
from fusewright.ops.reduction import Reduce, Softmax
from fusewright.ops.stored import split_bias
from fusewright.ops.transformer import Adjustment, Attention, RmsNorm, Rotary
from fusewright.rewrite import Pass, Proposal, Rewriter, const, number, op, var

fuse_transformer = Pass("fuse_transformer", "Recognises softmax, attention, rotary embeddings and RMS norm.")
share_heads = Pass("share_heads", "Lets the queries of a group read one key and value, not copies of them.")
explain_attention = Pass("explain_attention", "Notes why each softmax of a product was not fused.")
pack_projections = Pass(
    "pack_projections", "Computes projections of one input, such as Q, K and V, as one product."
)

#: Bounds the search from a softmax back to its product.
MAX_ADJUSTMENTS = 8

X = var("x", lambda value: is_float(value.dtype))
ROOT_MEAN_SQUARE = op(sqrt, op(Reduce, X * X, name="mean") + number("epsilon"))


@fuse_transformer.rule(
    (X / ROOT_MEAN_SQUARE | X * (op(reciprocal, ROOT_MEAN_SQUARE) | 1 / ROOT_MEAN_SQUARE)) * const("scale")
)
def rms_norm(root: Value, x: Value, mean: Reduce, epsilon: float, scale: Value) -> Proposal:
    if mean != Reduce((x.rank - 1,), "Mean") or root.shape != x.shape or scale.shape != x.shape[-1:]:
        return None
    return RmsNorm(mean.axes, epsilon)(x, scale)


SWAPPED = op(Concat, op(neg, op(Slice, X, name="second")), op(Slice, X, name="first"), name="joining")


@fuse_transformer.rule(X * var("cosines") + SWAPPED * var("sines"))
def rotary(x: Value, cosines: Value, sines: Value, first: Slice, second: Slice, joining: Concat) -> Proposal:
    width = x.shape[-1]
    if (
        joining.axis != x.rank - 1
        or dims.mod(width, 2) != 0
        or not cosines.shape[-1:] == sines.shape[-1:] == (width,)
    ):
        return None
    for slicing, start in ((first, 0), (second, width // 2)):
        wanted = [*((0, size, 1) for size in x.shape[:-1]), (start, width // 2, 1)]
        if [(*span.resolve(size), span.step) for span, size in zip(slicing.spans, x.shape)] != wanted:
            return None
    return Rotary()(x, cosines, sines)


SHIFTED = X - op(Reduce, X, name="peak")
TOTAL = op(Reduce, op(exp, SHIFTED), name="total")


@fuse_transformer.rule(op(exp, SHIFTED) / TOTAL | SHIFTED - op(log, TOTAL))
def softmax(node: Node, x: Value, peak: Reduce, total: Reduce) -> Proposal:
    if not peak.axes or (peak, total) != (Reduce(peak.axes, "Max"), Reduce(peak.axes, "Sum")):
        return None
    return Softmax(peak.axes, logarithm=node.op != div)(x)


@dataclass(frozen=True)
class Obstacle:
    reason: str


@dataclass(frozen=True)
class Scores:
    """A product, and what is done to it."""

    product: Node
    adjustments: tuple[Adjustment, ...] = ()
    operands: tuple[Value, ...] = ()


def _trace_scores(value: Value, depth: int = MAX_ADJUSTMENTS) -> Scores | Obstacle | None:
    """None if no product of two run-time tensors leads here."""
    node = value.producer
    found: Scores | Obstacle | None = None
    if node and node.op == matmul and all(operand.array is None for operand in node.inputs):
        found = Scores(node) if min(operand.rank for operand in node.inputs) > 1 else None
    elif node and depth and isinstance(node.op, Elementwise | Movement):
        traced = [(_trace_scores(v, depth - 1), n) for n, v in enumerate(node.inputs[:3]) if v.rank > 1]
        found, position = next((pair for pair in traced if pair[0]), (None, 0))
        if isinstance(found, Scores):
            found = _adjust(found, node, position)
    if isinstance(found, Scores) and len(value.uses) > 1:
        return Obstacle(f"its scores, {value.name!r}, are read elsewhere too")
    return found


def _adjust(scores: Scores, node: Node, position: int) -> Scores | Obstacle:
    source, result = node.inputs[position], node.outputs[0]
    if not isinstance(node.op, Elementwise) or isinstance(node.op, Cast) or result.dtype != source.dtype:
        return Obstacle(f"{node.label} comes between its product and its softmax")
    if result.rank != source.rank or any(a == 1 != b for a, b in zip(source.shape[-2:], result.shape[-2:])):
        return Obstacle(f"{node.label} enlarges its scores")
    adjustment = Adjustment(node.op, position, len(node.inputs))
    return Scores(
        scores.product, (*scores.adjustments, adjustment), scores.operands + replace_at(node.inputs, position)
    )


WEIGHTS = op(Softmax, var("scores"), name="weighing")
WITHOUT_NAN = op(where, op(bit_not, op(equal, WEIGHTS, WEIGHTS)), 0, WEIGHTS) | op(
    where, op(equal, WEIGHTS, WEIGHTS), WEIGHTS, 0
)


@fuse_transformer.rule(op(matmul, WEIGHTS | WITHOUT_NAN.named("cleaned"), var("value")))
def attention(scores: Value, weighing: Softmax, value: Value, cleaned: Value | None = None) -> Proposal:
    found = _trace_scores(scores)
    if not isinstance(found, Scores) or weighing != Softmax((scores.rank - 1,)) or value.rank < 2:
        return None
    (query, a), (key, b) = (_unscaled(operand) for operand in found.product.inputs)
    scaling = [constant(a * b, scores.dtype)] * (a * b != 1)
    fused = Attention((Adjustment(mul),) * len(scaling) + found.adjustments, zeroes_nan=cleaned is not None)
    return fused(query, move_axis(key, -1, -2), value, *scaling, *found.operands)


def _unscaled(x: Value) -> tuple[Value, float]:
    """Exporters scale the query, the key or both. In half precision that guards against overflow."""
    if x.op in (mul, div) and len(x.uses) == 1 and x.dtype.itemsize >= 4:
        for tensor, factor in [x.operands, x.operands[::-1]][: 2 if x.op == mul else 1]:
            if factor.scalar is not None and tensor.shape == x.shape and 1e-3 <= abs(factor.scalar) <= 1e3:
                return tensor, factor.scalar if x.op == mul else 1 / factor.scalar
    return x, 1.0


@share_heads.rule(op(Attention, name="fused"))
def share_repeated_heads(node: Node, root: Value, fused: Attention) -> Proposal:
    """Grouped-query attention copies each key and value for its group of queries. Broadcasting serves."""
    query, key, value, *operands = node.inputs
    (keys, key_group), (values, value_group) = _before_repeating(key), _before_repeating(value)
    if keys is None or values is None or key_group != value_group or keys.shape[1] != values.shape[1]:
        return None
    if root.rank != 4 or any(v.shape[-3:-2] not in ((), (1,), key.shape[1:2]) for v in (query, *operands)):
        return None

    def grouped(x: Value) -> Value:
        x = with_rank(x, 4) if x.rank > 2 else x
        heads = (1, 1) if x.shape[1:2] == (1,) else (keys.shape[1], key_group)
        return reshape(x, replace_at(x.shape, 1, *heads)) if x.rank > 2 else x

    return reshape(fused(grouped(query), keys, values, *map(grouped, operands)), root.shape)


def _before_repeating(x: Value) -> tuple[Value | None, Dim]:
    """For `[batch, heads · group, …]` made from `[batch, heads, 1, …]`: that, and the size of a group."""
    if isinstance(x.op, Reshape) and isinstance((spread := x.operands[0]).op, Expand) and spread.rank == 5:
        source, (batch, heads, group, *rest) = spread.operands[0], spread.shape
        if source.shape == (batch, heads, 1, *rest) and x.shape == (batch, heads * group, *rest):
            return source, group
    return None, 1


@explain_attention.sweep
def note_unfused_attention(rewriter: Rewriter) -> None:
    for node in rewriter.graph.nodes():
        if isinstance(node.op, Softmax) and (found := _trace_scores(node.inputs[0])):
            if isinstance(found, Obstacle):
                reason = found.reason
            elif node.op != Softmax((node.output.rank - 1,)):
                reason = "it is not a plain softmax over the last axis"
            else:
                readers = ", ".join(
                    reader.label if reader.outputs else "the caller" for reader in node.output.readers
                )
                reason = f"its weights must go to one product alone, but are read by {readers}"
            rewriter.notes.append(f"{node.label} is not fused as attention: {reason}")


@dataclass(frozen=True)
class Projection:
    last: Node
    weights: Value
    bias: Value | None


@pack_projections.sweep
def pack_sibling_products(rewriter: Rewriter) -> None:
    inputs = dict.fromkeys(node.inputs[0] for node in rewriter.graph.nodes() if node.op == matmul)
    for x in inputs:
        siblings = [found for reader in x.readers if (found := _projection(reader, x))]
        if len(siblings) < 2 or x.rank < 2:
            continue
        widths = [sibling.weights.shape[1] for sibling in siblings]
        packed = matmul(x, constant(np.concatenate([sibling.weights.data for sibling in siblings], axis=1)))
        if any(sibling.bias for sibling in siblings):
            biases = (s.bias.data if s.bias else np.zeros(s.weights.data.shape[1], x.dtype) for s in siblings)
            packed += constant(np.concatenate(list(biases)))
        for sibling, part in zip(siblings, Split(x.rank - 1, tuple(widths)).outputs(packed)):
            rewriter.edit("pack_sibling_products", sibling.last, part)


def _projection(node: Node, x: Value) -> Projection | None:
    """A product with stored weights that is only rearranged next, and so has no epilogue to lose."""
    if node.op != matmul or node.inputs[0] is not x:
        return None
    weights, bias, readers = node.inputs[1], None, node.output.readers
    if weights.array is None or weights.rank != 2 or len(weights.uses) > 1:
        return None
    if len(readers) == 1 and readers[0].op == add:
        unbiased, row = split_bias(readers[0].output)
        if unbiased is node.output:
            node, bias = readers[0], row
    rearranged = all(isinstance(reader.op, Reshape | Transpose | Attention) for reader in node.output.readers)
    return Projection(node, weights, bias) if rearranged else None
