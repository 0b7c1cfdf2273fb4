"""Brings convolutions and products into the forms that fused kernels are best at."""

from dataclasses import replace

from fusewright.ir import Node, Require, Value, constant, dims
from fusewright.ir.types import working_type
from fusewright.ops.composite import Composite, Kept
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import Elementwise, add, cast
from fusewright.ops.matmul import MatMul, matmul
from fusewright.ops.movement import Concat, Reshape, expand, reshape, unsqueeze
from fusewright.ops.padding import Pad
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.ops.reduction import Fold
from fusewright.ops.transformer import Attention
from fusewright.rewrite import Pass, Proposal, op, var

pad_thin_inputs = Pass("pad_thin_inputs", "Pads the input of a convolution over few channels beforehand.")
keep_attention = Pass(
    "keep_attention", "Lowers every composite to primitives, but for attention and quantized products."
)
expose_epilogues = Pass(
    "expose_epilogues",
    "Puts biases, residuals and activations directly behind the product that they can fuse with.",
)

X, W = var("x"), var("weights")

#: Up to this many channels, testing each tap for padding costs more than the tap's arithmetic.
FEW_CHANNELS = 8
#: The elements that one thread reduces faster than two could share them.
SMALL_IMAGE = 1 << 13


@keep_attention.rule(op(Composite, name="composite"))
def decompose_but_attention(node: Node, composite: Composite) -> Proposal:
    is_fused = isinstance(composite, Attention) and node.output.dtype in PRIMITIVE_DTYPES
    return None if is_fused or isinstance(composite, Kept) else composite.decompose(*node.inputs)


@pad_thin_inputs.rule(op(Conv, name="conv"))
def pad_before_thin_conv(node: Node, conv: Conv) -> Proposal:
    x, weights, *bias = node.inputs
    if conv.filters_each_channel(weights) or not dims.provably_le(weights.shape[1], FEW_CHANNELS):
        return None
    amounts = [
        slide.padding(size) for slide, size in zip(conv.slides, conv.split_shape(Require(), x.type)[2])
    ]
    before, after = (conv.join_shape(0, 0, side) for side in zip(*amounts))
    if set(before + after) == {0}:
        return None
    unpadded = replace(conv, slides=tuple(replace(slide, pads=(0, 0)) for slide in conv.slides))
    return reshape(unpadded(Pad(before, after)(x, constant(0, x.dtype)), weights, *bias), node.output.shape)


@expose_epilogues.rule(op(Conv, X, W, var("bias"), name="conv"))
def bias_as_addition(conv: Conv, x: Value, weights: Value, bias: Value) -> Proposal:
    return conv(x, weights) + bias if conv.channels_last else None


@expose_epilogues.rule(op(Conv, X, W, name="conv"))
def repeat_depthwise_input(conv: Conv, x: Value, weights: Value) -> Proposal:
    """Several filters for each channel are one filter for each of several copies of it."""
    filters = weights.shape[0]
    if not conv.channels_last or not conv.filters_each_channel(weights) or not isinstance(filters, int):
        return None
    if not conv.groups < filters < conv.groups * FEW_CHANNELS:
        return None
    copies = expand(unsqueeze(x, -1), (*x.shape, filters // conv.groups))
    return replace(conv, groups=filters)(reshape(copies, (*x.shape[:-1], filters)), weights)


@expose_epilogues.rule(op(Conv, X, W, name="conv"))
def single_filter(conv: Conv, x: Value, weights: Value) -> Proposal:
    """One filter would fill one lane. As a filter for each channel and a sum, it fills them all."""
    channels = weights.shape[1]
    if (
        not conv.channels_last
        or weights.shape[0] != 1
        or not isinstance(channels, int)
        or channels < FEW_CHANNELS
    ):
        return None
    if working_type(x.dtype) != x.dtype:
        return None
    each = replace(conv, groups=channels)(x, reshape(weights, (channels, 1, *weights.shape[2:])))
    return Fold((x.rank - 1,), add)(each)


@expose_epilogues.rule(op(Fold, X, name="fold"))
def pool_rows_first(x: Value, fold: Fold) -> Proposal:
    """Pooling a whole image splits by channel, so each thread would fetch rows that another has written."""
    if x.rank != 4 or fold.axes != (1, 2) or 1 in x.shape[1:] or dims.provably_le(x.type.size, SMALL_IMAGE):
        return None
    return (
        replace(fold, axes=(1,))(replace(fold, axes=(2,))(x))
        if _ends_epilogue(x) and len(x.uses) > 1
        else None
    )


@expose_epilogues.rule(op(Concat, name="joining"))
def extend_concat(node: Node, joining: Concat) -> Proposal:
    """A dense block joins all features so far at each layer. Nested, they are one buffer that grows."""
    starts = (
        other
        for other in node.inputs[0].readers
        if other.op == joining and len(other.inputs) < len(node.inputs)
    )
    prefixes = [other for other in starts if other.inputs == node.inputs[: len(other.inputs)]]
    longest = max(prefixes, key=lambda other: len(other.inputs), default=None)
    return joining(longest.output, *node.inputs[len(longest.inputs) :]) if longest else None


@expose_epilogues.rule(op(matmul, X, W))
def single_column(root: Value, x: Value, weights: Value) -> Proposal:
    """With one column to a product, the lanes are better spent along the sum."""
    if weights.rank > 1 and weights.shape[-1] != 1:
        return None
    if weights.rank > 1:
        weights = reshape(weights, (*weights.shape[:-2], 1, weights.shape[-2]))
    wide = working_type(x.dtype)
    products = cast(x, wide) * cast(weights, wide)
    return reshape(cast(Fold((products.rank - 1,), add)(products), x.dtype), root.shape)


@expose_epilogues.rule(op(Elementwise))
def elementwise_before_reshape(node: Node, root: Value) -> Proposal:
    """Carries a reshape past the arithmetic that follows a product, so that it does not come between them."""
    for reshaped in node.inputs:
        if not isinstance(reshaped.op, Reshape) or reshaped.shape != root.shape or len(reshaped.readers) > 1:
            continue
        (source,) = reshaped.operands
        # Where another operand ends an epilogue too, the arithmetic has a place already.
        rivals = (value for value in node.inputs if value.shape == root.shape and _ends_epilogue(value))
        if len(source.uses) == 1 and _ends_epilogue(source) and not any(rivals):
            operands = [
                source if value is reshaped else _before_reshape(value, root, source) for value in node.inputs
            ]
            if all(operands):
                return reshape(node.op(*filter(None, operands)), root.shape)
    return None


def _ends_epilogue(value: Value, depth: int = 8) -> bool:
    if isinstance(value.op, Conv | MatMul | Attention | Kept):
        return True
    sources = (operand for operand in value.operands if operand.shape == value.shape)
    return (
        depth > 0 and isinstance(value.op, Elementwise) and any(_ends_epilogue(s, depth - 1) for s in sources)
    )


def _before_reshape(operand: Value, result: Value, source: Value) -> Value | None:
    """The operand, as it lines up with `source`: where that takes no copy, or a small one of a constant."""
    if operand.type.size == 1:
        return reshape(operand, ())
    if operand.shape == result.shape:
        return reshape(operand, source.shape)
    if operand.type.size != result.shape[-1] or operand.shape[-1] != result.shape[-1] or not source.rank:
        return None
    repeats = dims.exact_quotient(source.shape[-1], result.shape[-1])
    if repeats == 1 or (isinstance(repeats, int) and operand.array is not None):
        return reshape(
            expand(reshape(operand, result.shape[-1:]), (repeats, result.shape[-1])), source.shape[-1:]
        )
    return None
