"""Operators that Dynamo leaves whole, and that the ONNX exporter lacks or gets wrong."""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch.nn import functional

_ATEN = torch.ops.aten
_KEY_PADDING = 1


def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The fast path of `nn.MultiheadAttention`. A mask hides wherever it is not zero."""
    q, k, v = (
        torch.unflatten(functional.linear(x, weight, bias), -1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3))
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill(
            (mask[:, None, None] if mask_type == _KEY_PADDING else mask).bool(), -torch.inf
        )
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(x: Tensor, width: int, heads: int, *parameters: Any) -> Tensor:
    """The fast path of `nn.TransformerEncoderLayer`."""
    use_gelu, norm_first, epsilon = parameters[4:7]
    norms, widening, narrowing = parameters[7:11], parameters[11:13], parameters[13:15]
    mask, mask_type, *_ = *parameters[15:], None, None
    attention: tuple[Any, ...] = (width, heads, *parameters[:4], mask, False, False, mask_type)

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, *attention)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if use_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *widening)), *narrowing)

    for block, (scale, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, shift, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, shift, epsilon)
    return x


DECOMPOSITIONS = {
    # The exporter reads a batch norm in training as one in evaluation.
    **get_decompositions([_ATEN._native_batch_norm_legit_functional]),
    _ATEN._native_multi_head_attention.default: _multi_head_attention,
    _ATEN._transformer_encoder_layer_fwd.default: _encoder_layer,
}
