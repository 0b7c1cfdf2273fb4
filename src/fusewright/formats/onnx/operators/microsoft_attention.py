"""ONNX Runtime's attention operators, as its CPU kernels compute them."""

from collections.abc import Sequence

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, Results
from fusewright.formats.onnx.operators.attention import rotated
from fusewright.formats.onnx.operators.microsoft import reads_microsoft
from fusewright.formats.onnx.operators.quantization import by_column, integer_product
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import I64
from fusewright.ops.activations import clip
from fusewright.ops.arrays import added, flat, pad_axis, pick, stack, take
from fusewright.ops.attention import (
    as_mask,
    attend,
    causal,
    merge_heads,
    rotate,
    split_heads,
    zero_where_all_hidden,
)
from fusewright.ops.elementwise import cast, equal, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import Split, along, concat, expand, replace_at, reshape, unsqueeze
from fusewright.ops.normalization import widened
from fusewright.ops.sizes import Iota, sizes

_COMMON_ATTRIBUTES = ("num_heads", "scale", "mask_filter_value", "unidirectional")
_DEFAULT_FILTER_VALUE = -10000.0


@reads_microsoft("Attention")
def read_attention(call: Call) -> Results:
    neutral = {"do_rotary": 0, "past_present_share_buffer": 0, "rotary_embedding_dim": 0}
    call.refuse_others(6, *_COMMON_ATTRIBUTES, "qkv_hidden_sizes", **neutral)
    packed = added(matmul(call[0], call[1]), call.optional(2))
    return _self_attention(call, packed, call.optional(4), call.optional(3), call.optional(5))


@reads_microsoft("QAttention")
def read_quantized_attention(call: Call) -> Results:
    call.refuse_others(9, *_COMMON_ATTRIBUTES, do_rotary=0, past_present_share_buffer=0)
    sums = integer_product(call[0], call.optional(6), call[1], call.optional(7))
    packed = cast(sums, call[2].dtype) * (reshape(call[3], ()) * by_column(call[4])) + call[2]
    return _self_attention(call, packed, call.optional(8), call.optional(5), None)


def _self_attention(
    call: Call, packed: Value, past: Value | None, padding: Value | None, bias: Value | None
) -> Results:
    """`packed` holds the queries, keys and values side by side."""
    widths = call.param("qkv_hidden_sizes") or [packed.shape[2] // 3] * 3
    query, key, value = (
        split_heads(x, call.param("num_heads")) for x in Split(2, tuple(widths)).outputs(packed)
    )
    earlier = [pick(past, 0, number) for number in (0, 1)] if past else []
    y, *present = _attention(call, query, [key, value], earlier, padding, bias)
    return [y, stack(present, 0)] if call.wants(1) else y


@reads_microsoft("MultiHeadAttention")
def read_multi_head_attention(call: Call) -> Results:
    call.refuse_others(8, *_COMMON_ATTRIBUTES)
    if call[0].rank != 3 or not (call.optional(1) and call.optional(2)):
        raise UnsupportedError("with packed operands")
    operands, heads = [call[0], call[1], call[2]], call.param("num_heads")
    if bias := call.optional(3):
        if call[1].rank != 3:
            raise UnsupportedError("with a bias for keys that are already split into heads")
        parts = Split(0, tuple(x.shape[2] for x in operands)).outputs(bias)
        operands = [x + part for x, part in zip(operands, parts)]
    query, *new = (split_heads(x, heads) if x.rank == 3 else x for x in operands)
    past = [call[6], call[7]] if call.optional(6) else []
    return _attention(call, query, new, past, call.optional(4), call.optional(5))


def _attention(
    call: Call,
    query: Value,
    new: Sequence[Value],
    past: Sequence[Value],
    padding: Value | None,
    bias: Value | None,
) -> list[Value]:
    """The output, then all keys and values. `new` and `past` hold a key and a value."""
    key, value = [concat(parts, 2) for parts in zip(past, new)] or new
    batch, _, queries, _ = query.shape
    keys, dtype = key.shape[2], widened(query).dtype
    masks = [widened(bias)] if bias else []
    if padding:
        hidden = call.param("mask_filter_value", _DEFAULT_FILTER_VALUE)
        masks.append(as_mask(_is_unpadded(call, padding, batch, queries, keys), dtype, hidden))
    if call.param("unidirectional"):
        offset = past[0].shape[2] if past else 0
        is_visible = causal(queries, keys, offset)
        if keys != offset + queries:  # The last query sees every key, however many are new.
            is_visible |= equal(Iota(queries, 0, 2)(), queries - 1)
        masks.append(as_mask(is_visible, dtype))
    attended = attend(query, key, value, added(*masks) if masks else None, call.param("scale") or None)
    return [cast(merge_heads(attended.output), query.dtype), key, value]


def _is_unpadded(call: Call, padding: Value, batch: Dim, queries: Dim, keys: Dim) -> Value:
    """`padding` holds the length of each sequence, or a flag for each key, or for each query and key."""
    shape = {1: (batch,), 2: (batch, keys), 3: (batch, queries, keys)}.get(padding.rank)
    if shape is None or any(map(dims.provably_ne, shape, padding.shape)):
        raise UnsupportedError(f"with a mask of shape {list(padding.shape)}")
    padding = call.shaped(padding, shape)
    if padding.rank == 1:
        return Iota(keys)() < along(cast(padding, I64), 0, 4)
    return unsqueeze(padding, *range(1, 5 - padding.rank)) > 0


@reads_microsoft("RotaryEmbedding")
def read_rotary_embedding(call: Call) -> Value:
    call.refuse_others(4, "interleaved", "num_heads", "rotary_embedding_dim", is_packed_batching=0, scale=1.0)
    x, places = call[0], call[1]
    if places.rank < 2:  # The first position alone.
        places = reshape(places, ()) + Iota(x.shape[-2])()
    heads = call.param("num_heads") or x.shape[-1] // (2 * call[2].shape[1])
    return rotated(call, heads, take(call[2], places), take(call[3], places))


@reads_microsoft("GroupQueryAttention")
def read_group_query_attention(call: Call) -> Results:
    """Each sequence has a length of its own, and its new keys follow its own past in a common buffer."""
    options = (
        "num_heads",
        "kv_num_heads",
        "scale",
        "softcap",
        "local_window_size",
        "do_rotary",
        "rotary_interleaved",
    )
    neutral = {"causal": 1, "qk_output": 0, "smooth_softmax": 0, "sliding_window_cache": 0}
    call.refuse_others(11, *options, **neutral, k_quant_type="NONE", v_quant_type="NONE")
    query, key, value = _grouped_heads(call)
    batch, _, count, _ = query.shape
    (longest,) = call.as_sizes(call[6], "total length")
    call.require.at_least(longest, count)
    lengths = cast(reshape(call[5], (batch, 1)), I64) + 1
    # A first prompt has no past, and may be padded on the right.
    starts = (lengths - count) * dims.is_positive(longest - count)
    if call.param("do_rotary"):
        places = starts + Iota(count)()
        if given := call.optional(9):  # Of a first prompt's, only the very first counts.
            places = where(sizes(longest) > count, given, pick(flat(given), 0, 0) + places)
        cosines, sines = take(call[7], places), take(call[8], places)
        interleaved = bool(call.param("rotary_interleaved"))
        query, key = (rotate(x, cosines, sines, interleaved=interleaved) for x in (query, key))
    capacity = dims.maximum(longest, call[3].shape[2]) if call.optional(3) else longest
    starts, lengths = along(starts, 0, 4), along(lengths, 0, 4)
    key, value = (_appended(call.optional(slot), x, starts, capacity) for slot, x in ((3, key), (4, value)))
    window = call.param("local_window_size", -1)
    if window == 0:
        raise UnsupportedError("with an empty window")
    is_visible = causal(count, capacity, starts, window - 1 if window > 0 else None) & (
        Iota(capacity)() < lengths
    )
    mask = as_mask(is_visible, widened(query).dtype)
    if bias := call.optional(10):
        mask += pad_axis(widened(bias), 3, 0, capacity - bias.shape[3])
    attended = attend(query, key, value, mask, call.param("scale") or None, call.param("softcap", 0.0))
    # The window of a query in the padding may hold nothing but padding.
    y = zero_where_all_hidden(attended.output, mask) if window > 0 else attended.output
    return cast(merge_heads(y), query.dtype), key, value


def _grouped_heads(call: Call) -> Sequence[Value]:
    counts = (call.param("num_heads"), *[call.param("kv_num_heads")] * 2)
    if not call.optional(1):
        return Split(1, counts).outputs(split_heads(call[0], sum(counts)))
    operands = [split_heads(call[position], count) for position, count in enumerate(counts)]
    for x in operands:
        call.require.equal(x.shape[2], operands[0].shape[2])
    return operands


def _appended(past: Value | None, new: Value, starts: Value, capacity: Dim) -> Value:
    """A buffer that holds the past up to each sequence's start, then what is new, then zeros."""
    place, count = Iota(capacity, 2, 4)() - starts, new.shape[2]
    placed = GatherElements(2)(new, expand(clip(place, 0, count - 1), replace_at(new.shape, 2, capacity)))
    buffer = where(place < count, placed, 0)
    return where(place < 0, pad_axis(past, 2, 0, capacity - past.shape[2]) if past else 0, buffer)
