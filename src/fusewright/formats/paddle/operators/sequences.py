"""Operators on sequences of different lengths, read as masked ones on padded batches."""

import math

from fusewright.errors import UnsupportedError
from fusewright.formats.paddle.call import Call, reads
from fusewright.formats.paddle.operators.activations import named_activation
from fusewright.formats.paddle.rows import Rows
from fusewright.ir import Value
from fusewright.ops.activations import relu
from fusewright.ops.arrays import added, flat, pad_axis, pick, total
from fusewright.ops.elementwise import cast, log, maximum, sqrt, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import concat, expand, narrow, replace_at, squeeze, unsqueeze
from fusewright.ops.reduction import Reduce, Softmax
from fusewright.ops.sizes import Iota


@reads("sequence_pool", sequences="X")
def read_pool(call: Call) -> Value:
    return _pooled(call, call.x, "AVERAGE")


def _pooled(call: Call, x: Value, default: str) -> Value:
    rows, kind = call.sequences_of(x), call.param("pooltype", default)
    lengths = rows.by_sequence(x.rank)
    match kind:
        case "SUM":
            y = total(rows.padded(x), 1)
        case "AVERAGE":
            y = total(rows.padded(x), 1) / cast(lengths, x.dtype)
        case "SQRT":
            y = total(rows.padded(x), 1) / sqrt(cast(lengths, x.dtype))
        case "MAX":
            y = Reduce((1,), "Max", keepdims=False)(rows.padded(x, -math.inf))
        case "FIRST":
            y = pick(rows.padded(x), 1, 0)
        case "LAST":
            padded = rows.padded(x)
            last = expand(unsqueeze(lengths - 1, 1), replace_at(padded.shape, 1, 1))
            y = squeeze(GatherElements(1)(padded, last), 1)
        case _:
            raise UnsupportedError(f"of the type {kind!r}")
    return where(lengths > 0, y, call.param("pad_value", 0))


@reads("cvm", "X CVM", "Y", rows=True)
def read_cvm(call: Call) -> Value:
    return _with_click_rates(call, call.x)


def _with_click_rates(call: Call, x: Value) -> Value:
    """The first two columns count shows and clicks."""
    features = narrow(x, 1, 2, x.shape[1] - 2)
    if not call.param("use_cvm", True):
        return features
    shows, clicks = (log(narrow(x, 1, column, 1) + 1) for column in (0, 1))
    return concat([shows, clicks - shows, features], 1)


@reads("fusion_seqpool_concat fusion_seqpool_cvm_concat", "X CVM", sequences="X")
def read_pools(call: Call) -> Value:
    parts = [_pooled(call, x, "SUM") for x in call.several("X")]
    if call.kind == "fusion_seqpool_cvm_concat":
        parts = [_with_click_rates(call, part) for part in parts]
    return concat(parts, call.param("axis", 1))


@reads("sequence_conv", "X PaddingData Filter", sequences="X")
def read_conv(call: Call) -> Value:
    if call.param("padding_trainable|paddingTrainable", False):
        raise UnsupportedError("with trained padding")
    return call.as_rows(_convolved(call))


@reads("fusion_seqconv_eltadd_relu", "X Filter Bias", sequences="X")
def read_conv_relu(call: Call) -> Value:
    return call.as_rows(relu(_convolved(call) + flat(call["Bias"])))


def _convolved(call: Call) -> Value:
    """Each step sees a window of its own sequence, with zeros beyond the ends."""
    start, length = call.param("context_start|contextStart", 0), call.param("context_length|contextLength")
    call.require.that(call.param("context_stride|contextStride", 1) == 1, "a stride of 1")
    call.require.equal(length * call.x.shape[1], call["Filter"].shape[0])
    before, after = max(-start, 0), max(start + length - 1, 0)
    padded = pad_axis(call.sequences.padded(call.x), 1, before, after)
    shifted = [narrow(padded, 1, before + start + tap, call.sequences.steps) for tap in range(length)]
    return matmul(concat(shifted, 2), call["Filter"])


@reads("sequence_expand sequence_expand_as", "X Y", sequences="Y")
def read_expand(call: Call) -> Value:
    if call.x in call.rows:
        raise UnsupportedError("repeating whole sequences")
    return call.as_rows(_repeated(call, call.x, call.sequences))


def _repeated(call: Call, x: Value, rows: Rows) -> Value:
    """Each sequence's one row, at all of its steps. If `x` forms sequences, each must have one step."""
    x = call.step.shaped(x, (*rows.lengths.shape, *x.shape[1:]))
    return expand(unsqueeze(x, 1), (x.shape[0], rows.steps, *x.shape[1:]))


@reads("fusion_seqexpand_concat_fc", "X FCWeight FCBias", sequences="X")
def read_expand_concat_fc(call: Call) -> Value:
    first, *others = call.several("X")
    parts = [call.sequences.padded(first), *(_repeated(call, x, call.sequences) for x in others)]
    y = added(matmul(concat(parts, 2), call["FCWeight"]), call.optional("FCBias"))
    return call.as_rows(named_activation(call.param("fc_activation", "identity"))(y))


@reads("sequence_softmax", sequences="X")
def read_softmax(call: Call) -> Value:
    return call.as_rows(Softmax((1,))(call.sequences.padded(call.x, -math.inf)))


@reads("sequence_reverse", "X", "Y", sequences="X")
def read_reverse(call: Call) -> Value:
    rows = call.sequences
    padded = rows.padded(call.x)
    mirrored = maximum(rows.by_sequence(padded.rank) - 1 - Iota(rows.steps, 1, padded.rank)(), 0)
    return call.as_rows(GatherElements(1)(padded, expand(mirrored, padded.shape)))
