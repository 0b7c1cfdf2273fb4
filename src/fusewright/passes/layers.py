"""Gathers attention, and a norm with its residual, into the operators that a runtime has for them."""

from dataclasses import replace

import numpy as np

from fusewright.ir import Node, Value
from fusewright.ir.graph import producers, upstream
from fusewright.ir.types import F32, is_float
from fusewright.ops.elementwise import Cast, Elementwise, Where, add, div, mul, neg, sub
from fusewright.ops.indexing import Gather
from fusewright.ops.layers import MultiHeadAttention, ResidualNorm, RotaryEmbedding
from fusewright.ops.movement import (
    Concat,
    Expand,
    Movement,
    Reshape,
    Slice,
    Span,
    Transpose,
    expand,
    narrow,
    reshape,
    squeeze,
    with_rank,
)
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.stored import is_stored_row, split_bias
from fusewright.ops.transformer import Adjustment, Attention, Rotary
from fusewright.rewrite import Pass, Proposal, Rewriter, op

fuse_layers = Pass(
    "fuse_layers", "Gives attention and rotary embeddings the form of ONNX's operators, heads included."
)
fuse_residual_norms = Pass(
    "fuse_residual_norms", "Makes one operator of a bias, a residual and a layer norm."
)

SWAP_HEADS = Transpose((0, 2, 1, 3))


def as_multi_head(node: Node) -> Value | None:
    """An `Attention` whose scores are only scaled and then masked by addition, as the operator for that."""
    fused = node.op
    assert isinstance(fused, Attention)
    query, key, value, *operands = node.inputs
    scale, mask = 1.0, None
    for adjustment, others in fused.with_operands(operands):
        factor = others[0].scalar if others else None
        if mask:
            return None
        if factor and (adjustment.op == mul or adjustment == Adjustment(div)):
            scale *= factor if adjustment.op == mul else 1 / factor
        elif adjustment.op == add:
            (mask,) = others
        else:
            return None
    shape = node.output.shape
    if not query.rank == key.rank == value.rank == len(shape) == 4 or query.dtype != F32 or scale <= 0:
        return None
    if not query.shape[:2] == key.shape[:2] == shape[:2] or key.shape[:3] != value.shape[:3]:
        return None
    if not mask:
        return MultiHeadAttention(scale)(query, key, value)
    if not fused.zeroes_nan and _may_hide_a_row(mask):
        return None  # The model gives NaN there, and the operator zeros.
    # ONNX Runtime takes the lowest number for -inf. In the model, a row of it weighs all keys alike.
    mask = with_rank(mask * np.nextafter(np.float32(1), np.float32(0)).item(), 4)
    return MultiHeadAttention(scale)(
        query, key, value, expand(mask, (*mask.shape[:2], shape[2], key.shape[2]))
    )


def _may_hide_a_row(mask: Value) -> bool:
    """Whether a row may be all -inf: not if the mask is made from flags and finite numbers."""
    if mask.array is not None:
        return bool(np.isinf(np.atleast_1d(mask.array)).all(-1).any())
    floats = upstream(producers([mask]), skip=lambda node: not is_float(node.outputs[0].dtype))
    for node in floats:
        if not isinstance(node.op, Movement | Cast | Where) and node.op not in (add, sub, mul, neg):
            return True
        leaves = (value for value in node.inputs if is_float(value.dtype) and not value.producer)
        if any(leaf.array is None or not np.isfinite(leaf.array).all() for leaf in leaves):
            return True
    return mask.producer is None


@fuse_layers.rule(op(Attention))
def multi_head_attention(node: Node) -> Proposal:
    return as_multi_head(node)


@fuse_layers.rule(op(Reshape, op(SWAP_HEADS, op(MultiHeadAttention, name="layer").named("attended"))))
def attention_on_packed_heads(root: Value, attended: Value, layer: MultiHeadAttention) -> Proposal:
    batch, heads, count, width = attended.shape
    split, masks = attended.operands[:3], attended.operands[3:]
    if not isinstance(heads, int) or root.shape != (batch, count, heads * width):
        return None
    if not all(x.op == SWAP_HEADS for x in split):
        return None
    packed = (reshape(x.operands[0], (batch, x.shape[2], heads * x.shape[3])) for x in split)
    return replace(layer, heads=heads)(*packed, *masks)


def as_rotary_embedding(node: Node) -> Value | None:
    """A `Rotary` that turns both members of each pair by one angle, as the operator for that."""
    x, *tables = node.inputs
    if x.rank != 4 or x.dtype != F32 or node.output.shape != x.shape or not isinstance(x.shape[3], int):
        return None
    if not all(_has_equal_halves(table) and with_rank(table, 4).shape[1] == 1 for table in tables):
        return None
    shape = (x.shape[0], x.shape[2], x.shape[3] // 2)
    halves = (squeeze(with_rank(narrow(table, -1, 0, shape[2]), 4), 1) for table in tables)
    return RotaryEmbedding()(x, *(expand(half, shape) for half in halves))


def _has_equal_halves(table: Value, depth: int = 8) -> bool:
    """Along the last axis. Exporters write `cos(concat(angles, angles))`, or store that."""
    if table.array is not None:
        half = table.array.shape[-1] // 2 if table.rank else 0
        return not half or np.array_equal(table.array[..., :half], table.array[..., half:])
    if table.op == Concat(table.rank - 1):
        return len(table.operands) == 2 and table.operands[0] is table.operands[1]
    match table.op:
        case Elementwise():
            sources = table.operands
        case Reshape() | Expand() if table.operands[0].shape[-1:] == table.shape[-1:]:
            sources = table.operands
        case Gather(axis=axis) if axis < table.operands[0].rank - 1:
            sources = table.operands[:1]
        case Slice(spans=spans) if spans[-1] == Span():
            sources = table.operands
        case _:
            return False
    return depth > 0 and all(_has_equal_halves(source, depth - 1) for source in sources)


@fuse_layers.rule(op(Rotary))
def rotary_embedding(node: Node) -> Proposal:
    return as_rotary_embedding(node)


@fuse_residual_norms.sweep
def residual_norm(rewriter: Rewriter) -> None:
    """A sweep, since the sum may have other readers, who are given the second result."""
    for node in rewriter.graph.nodes():
        if results := _residual_norm(node):
            total = node.inputs[0].producer
            if rewriter.edit("residual_norm", node, results[0]) is not None and total and results[1:]:
                rewriter.edit("residual_norm", total, results[1])


def _residual_norm(node: Node) -> tuple[Value, ...]:
    if not (
        node.attached and isinstance(node.op, LayerNorm) and node.op.axes == (2,) and len(node.inputs) == 3
    ):
        return ()
    total, *parameters = node.inputs
    if total.op != add or total.rank != 3 or total.dtype != F32:
        return ()
    if any(x.shape != total.shape for x in total.operands):
        return ()
    if not all(is_stored_row(parameter, total) for parameter in parameters):
        return ()
    fused = ResidualNorm(node.op.epsilon, gives_sum=len(total.uses) > 1)
    for x, residual in (total.operands, total.operands[::-1]):
        unbiased, bias = split_bias(x)
        # ONNX Runtime adds the bias of a quantized product within that product's own kernel.
        if bias and len(x.uses) == 1 and unbiased.op != mul:
            return fused.outputs(unbiased, residual, *parameters, bias)
    return fused.outputs(*total.operands, *parameters)
