"""Attention and rotary embeddings, in the one spelling that fusion looks for."""

from dataclasses import dataclass

import numpy as np

from fusewright.ir import Dim, DType, Value, constant
from fusewright.ops.arrays import chunks, stack
from fusewright.ops.elementwise import cast, equal, maximum, scalar, sqrt, tanh, where
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import (
    Span,
    concat,
    expand,
    move_axis,
    narrow,
    reshape,
    sliced,
    unsqueeze,
    with_rank,
)
from fusewright.ops.normalization import widened
from fusewright.ops.reduction import Fold, Softmax
from fusewright.ops.sizes import Iota


@dataclass(frozen=True)
class Attended:
    """The stages of attention, each as `[batch, heads, queries, …]` in at least single precision."""

    #: Scaled and capped.
    scores: Value
    masked: Value
    weights: Value
    output: Value


def attend(
    query: Value, key: Value, value: Value, mask: Value | None, scale: float | None, softcap: float = 0.0
) -> Attended:
    """Operands are `[batch, heads, positions, width]`. Adjacent query heads may share a key and a value.

    `mask` is added to the scores. Without a `scale`, it is one over the root of the width.
    """
    query, key, value = map(widened, (query, key, value))
    batch, heads, count, width = query.shape
    mask = mask and cast(mask, query.dtype)
    if (shared := key.shape[1]) != heads:
        query, key, value = _grouped(query, heads, shared), unsqueeze(key, 2), unsqueeze(value, 2)
        mask = mask and _grouped(with_rank(mask, 4), heads, shared)
    scores = matmul(query, move_axis(key, -1, -2)) * (
        inverse_root(width, query.dtype) if scale is None else scale
    )
    if softcap > 0:
        scores = tanh(scores / softcap) * softcap
    masked = scores + mask if mask else scores
    weights = Softmax((masked.rank - 1,))(masked)
    stages = (scores, masked, weights, matmul(weights, value))
    return Attended(*(reshape(stage, (batch, heads, count, stage.shape[-1])) for stage in stages))


def inverse_root(size: Dim, dtype: DType) -> Value:
    return constant(size**-0.5, dtype) if isinstance(size, int) else 1 / sqrt(scalar(size, dtype))


def _grouped(x: Value, heads: Dim, shared: Dim) -> Value:
    batch, own, *rest = x.shape
    if own == 1:
        return unsqueeze(x, 1)
    return reshape(expand(x, (batch, heads, *rest)), (batch, shared, heads // shared, *rest))


def as_mask(is_visible: Value, dtype: DType, hidden: float = -np.inf) -> Value:
    """What to add to the scores."""
    return where(is_visible, constant(0, dtype), hidden)


def zero_where_all_hidden(x: Value, mask: Value) -> Value:
    """`x`, with zeros for the queries that `mask` leaves no key for."""
    return where(equal(Fold((mask.rank - 1,), maximum)(mask), -np.inf), 0, x)


def causal(queries: Dim, keys: Dim, offset: Value | Dim, reach: int | None = None) -> Value:
    """Whether each key is at most `reach` before each query, and not after it. Queries start at `offset`."""
    is_visible = Iota(keys, 1, 2)() <= Iota(queries, 0, 2)() + offset
    return is_visible if reach is None else is_visible & ~causal(queries, keys, offset - (reach + 1))


def split_heads(x: Value, heads: Dim) -> Value:
    """`[batch, positions, heads · width]` as `[batch, heads, positions, width]`."""
    batch, count, hidden = x.shape
    return move_axis(reshape(x, (batch, count, heads, hidden // heads)), 2, 1)


def merge_heads(x: Value) -> Value:
    batch, heads, count, width = x.shape
    return reshape(move_axis(x, 1, 2), (batch, count, heads * width))


def rotate(x: Value, cosines: Value, sines: Value, *, interleaved: bool) -> Value:
    """Turns pairs of the leading features of each head by angles that are `[batch, positions, pairs]`."""
    width, turned = x.shape[-1], 2 * cosines.shape[-1]
    cosines, sines = (unsqueeze(widened(table), -3) for table in (cosines, sines))
    head = widened(narrow(x, -1, 0, turned))
    a, b = (
        (sliced(head, {-1: Span(first, None, 2)}) for first in (0, 1)) if interleaved else chunks(head, -1, 2)
    )
    pair = [a * cosines - b * sines, a * sines + b * cosines]
    head = cast(reshape(stack(pair, -1), head.shape) if interleaved else concat(pair, -1), x.dtype)
    return head if turned == width else concat([head, narrow(x, -1, turned, width - turned)], -1)
