"""Attention as PyTorch computes it. Its exporter forgets grouped heads, and rows that a mask hides wholly."""

from collections.abc import Callable
from typing import Any

import torch
from onnxscript import opset18
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention

_ATEN = torch.ops.aten
#: Its annotations do not allow the Python numbers that it takes.
op: Any = opset18


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    result = aten_scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    )
    if attn_mask is None:
        return result
    if attn_mask.dtype.is_floating_point():
        is_hidden = op.Equal(op.ReduceMax(attn_mask, [-1]), op.CastLike(-torch.inf, attn_mask))
    else:
        is_hidden = op.Equal(op.ReduceMax(op.CastLike(attn_mask, 0.0), [-1]), 0.0)
    return op.Where(is_hidden, op.CastLike(0.0, result), result)


def _flash_attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """Its second result serves only gradients."""
    is_grouped = query.shape[1] != key.shape[1]
    result = _attention(query, key, value, attn_mask, dropout_p, is_causal, scale, is_grouped)
    return result, op.Constant(value_float=0.0)


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    _ATEN.scaled_dot_product_attention.default: _attention,
    _ATEN._scaled_dot_product_flash_attention_for_cpu.default: _flash_attention,
}
