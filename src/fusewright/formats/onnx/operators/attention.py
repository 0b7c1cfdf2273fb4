"""Attention, and the other layers of sequence models that ONNX has an operator for."""

import numpy as np

from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.formats.reading import Undecided
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import BOOL, F32, F64, is_float
from fusewright.ops.activations import Swish
from fusewright.ops.arrays import added, full, pad_axis, take
from fusewright.ops.attention import (
    as_mask,
    attend,
    causal,
    inverse_root,
    merge_heads,
    rotate,
    split_heads,
    zero_where_all_hidden,
)
from fusewright.ops.control import scan
from fusewright.ops.convolution import Conv
from fusewright.ops.elementwise import cast, exp
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import along, concat, expand, move_axis, narrow, replace_at, reshape, unsqueeze
from fusewright.ops.nesting import Fragment
from fusewright.ops.normalization import widened
from fusewright.ops.sizes import Iota
from fusewright.ops.window import Slide


@reads("Attention")
def read_attention(call: Call) -> Results:
    query, key, value = call[0], call[1], call[2]
    dtype, is_packed = query.dtype, query.rank == 3
    if is_packed:
        query = split_heads(query, call.param("q_num_heads"))
        key, value = (split_heads(x, call.param("kv_num_heads")) for x in (key, value))
    offset: Dim | Value = 0
    if call.optional(4) or call.optional(5):
        key, value, offset = concat([call[4], key], 2), concat([call[5], value], 2), call[4].shape[2]
    queries, keys = query.shape[2], key.shape[2]
    masks = [_given_mask(call[3], keys)] if call.optional(3) else []
    if lengths := call.optional(6):
        masks.append(Iota(keys)() < along(lengths, 0, 4))
        offset = along(lengths, 0, 4) - queries
    before, after = (call.param(f"{side}_window_size", -1) for side in ("left", "right"))
    may_hide_all = bool(masks) or before >= 0
    after = 0 if call.param("is_causal") else after
    if after >= 0:
        masks.append(causal(queries, keys, offset + after if after else offset))
    if before >= 0:
        masks.append(~causal(queries, keys, offset - (before + 1)))
    precision = F64 if F64 in (dtype, call.dtype("softmax_precision", dtype)) else F32
    terms = [as_mask(term, precision) if term.dtype == BOOL else cast(term, precision) for term in masks]
    mask = added(*terms) if terms else None
    q, k, v = (cast(x, precision) for x in (query, key, value))
    attended = attend(q, k, v, mask, call.param("scale"), call.param("softcap"))
    weights, y = attended.weights, attended.output
    if mask and may_hide_all:
        weights, y = zero_where_all_hidden(weights, mask), zero_where_all_hidden(y, mask)
    stage = (attended.scores, attended.scores, attended.masked, weights)[call.param("qk_matmul_output_mode")]
    return cast(merge_heads(y) if is_packed else y, dtype), key, value, cast(stage, dtype)


def _given_mask(mask: Value, keys: Dim) -> Value:
    """A mask that is too short hides the remaining keys."""
    mask = mask if mask.dtype == BOOL or is_float(mask.dtype) else cast(mask, F32)
    missing = dims.maximum(keys - mask.shape[-1], 0)
    padded = pad_axis(mask, -1, 0, missing, False if mask.dtype == BOOL else -np.inf)
    return reshape(padded, (*mask.shape[:-1], keys))


@reads("RotaryEmbedding")
def read_rotary_embedding(call: Call) -> Value:
    tables = (take(table, call[3]) if call.optional(3) else table for table in (call[1], call[2]))
    return rotated(call, call.param("num_heads"), *tables)


def rotated(call: Call, heads: Dim, cosines: Value, sines: Value) -> Value:
    """The first input, whose `heads` are packed if it has rank 3, turned as the attributes say."""
    x = split_heads(call[0], heads) if call[0].rank == 3 else call[0]
    turned = call.param("rotary_embedding_dim") or x.shape[-1]
    call.require.equal(turned, 2 * cosines.shape[-1])
    call.require.at_least(x.shape[-1], turned)
    y = rotate(x, cosines, sines, interleaved=bool(call.param("interleaved")))
    return merge_heads(y) if call[0].rank == 3 else y


@reads("CausalConvWithState")
def read_causal_conv(call: Call) -> Results:
    x, weights, activation = call[0], call[1], call.param("activation")
    batch, channels, length = x.shape
    if (kernel := weights.type.static_shape) is None:
        raise Undecided("weights' shape", weights, shape_only=True)
    call.require.that(activation in ("none", "silu", "swish"), f"a known activation, not {activation!r}")
    slide = Slide(kernel[2], dilation=call.param("dilation", 1))
    shape = (batch, channels, slide.extent - 1)
    history = concat([call.shaped(call[3], shape) if call.optional(3) else full(shape, 0, x.dtype), x], 2)
    # A convolution needs one whole window, which an empty input does not complete.
    padded = pad_axis(history, 2, 0, 1 - dims.is_positive(length))
    y = Conv((slide,), False, kernel[0])(padded, *filter(None, (weights, call.optional(2))))
    y = narrow(y, 2, 0, length)
    if activation != "none":
        y = cast(Swish()(widened(y)), x.dtype)
    return y, narrow(history, 2, length, shape[2])


@reads("LinearAttention")
def read_linear_attention(call: Call) -> Results:
    """The state of each head is a `[key width, value width]` matrix, which a loop over the tokens updates."""
    rule, key_heads = call.param("update_rule"), call.param("kv_num_heads")
    heads = call.param("v_num_heads") or key_heads
    is_gated, is_delta = rule in ("gated", "gated_delta"), rule in ("delta", "gated_delta")
    call.require.that(is_gated or is_delta or rule == "linear", f"a known update rule, not {rule!r}")
    query, key = (
        _per_head(call[n], count, heads) for n, count in enumerate((call.param("q_num_heads"), key_heads))
    )
    value = _per_head(call[2], heads, heads)
    count, batch, _, _, width = key.shape
    shape = (batch, heads, width, value.shape[-1])
    past = call.shaped(call[3], shape) if call.optional(3) else full(shape, 0, call[0].dtype)
    sequences = {"query": query, "key": key, "value": value}
    if is_gated:
        sequences["decay"] = exp(move_axis(_per_head(call[4], heads, heads), -1, -2))
    if is_delta:
        sequences["rate"] = unsqueeze(move_axis(cast(call[5], F32), 1, 0), -1, -2)

    def step(iteration: Value, before: list[Value], captures: list[Value]) -> Fragment:
        (state,), now = before, {name: take(rows, iteration) for name, rows in zip(sequences, captures)}
        state = state * now["decay"] if is_gated else state
        update = now["rate"] * (now["value"] - matmul(now["key"], state)) if is_delta else now["value"]
        state = reshape(state + move_axis(now["key"], -1, -2) * update, shape)
        return Fragment([state, matmul(now["query"], state), *([state] if call.wants(2) else [])])

    state, rows, *states = scan(count, [cast(past, F32)], list(sequences.values()), step, call.source.name)
    y = reshape(move_axis(rows, 0, 1), (batch, count, dims.product(rows.shape[2:])))
    y = cast(y * (call.param("scale") or inverse_root(width, F32)), call[0].dtype)
    return [y, *(cast(x, past.dtype) for x in (state, *(move_axis(x, 0, 1) for x in states)))]


def _per_head(x: Value, own: int, heads: int) -> Value:
    """`x`, which packs `own` heads, as `[tokens, batch, heads, own heads for each of those, width]`."""
    batch, count, hidden = x.shape
    width = hidden // own
    rows = reshape(move_axis(cast(x, F32), 1, 0), (count, batch, own, 1, width))
    rows = expand(rows, replace_at(rows.shape, 3, max(heads // own, 1)))
    return reshape(rows, (count, batch, heads, max(own // heads, 1), width))
