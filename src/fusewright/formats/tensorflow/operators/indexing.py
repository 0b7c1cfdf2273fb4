"""Gathering, scattering and selecting."""

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.idioms import true_coordinates
from fusewright.formats.tensorflow.operators.call import Call, means
from fusewright.formats.unfolding import parts
from fusewright.ir import Value, dims
from fusewright.ir.types import I32, I64
from fusewright.ops.arrays import full, positions, take
from fusewright.ops.elementwise import cast, equal, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import expand, inverse, narrow, reshape, transpose, unsqueeze
from fusewright.ops.reduction import FOLDS, identity
from fusewright.ops.sizes import Iota, contents, sizes


@means("Gather", "GatherV2", "ResourceGather")
def gather(call: Call) -> Value:
    x, indices = call[0], call[1]
    batch = call.get("batch_dims", 0)
    batch += indices.rank * (batch < 0)
    axis = call.axis(2, x.rank) if call.kind == "GatherV2" else batch
    if not batch:
        return take(x, indices, axis)
    indices = call.step.shaped(indices, (*x.shape[:batch], *indices.shape[batch:]))
    count, others = dims.product(indices.shape[batch:]), (x.shape[:axis], x.shape[axis + 1 :])
    lined_up = reshape(indices, (*x.shape[:batch], *[1] * (axis - batch), count, *[1] * len(others[1])))
    picked = GatherElements(axis)(x, expand(lined_up, (*others[0], count, *others[1])))
    return reshape(picked, (*others[0], *indices.shape[batch:], *others[1]))


@means("GatherNd", "ResourceGatherNd")
def gather_nd(call: Call) -> Value:
    return call.step.onnx("GatherND", call[0], cast(call[1], I64))


_SCATTERS = {
    "TensorScatterUpdate": "none",
    "TensorScatterAdd": "add",
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
}


@means(*_SCATTERS)
def tensor_scatter(call: Call) -> Value:
    return call.step.onnx("ScatterND", call[0], cast(call[1], I64), call[2], reduction=_SCATTERS[call.kind])


@means("ScatterNd")
def scatter_nd(call: Call) -> Value:
    return call.as_kind("TensorScatterAdd", full(tuple(call.sizes(2)), 0, call[1].dtype), call[0], call[1])


@means(*(f"UnsortedSegment{kind}" for kind in FOLDS))
def reduce_segments(call: Call) -> Value:
    """Rows with a negative segment go to a spare one, which is dropped."""
    x, segments, (count,), kind = call[0], call[1], call.sizes(2), call.kind.removeprefix("UnsortedSegment")
    if (
        contents(x) is not None
        and segments.array is not None
        and (kind, x.rank, x.dtype.kind) == ("Prod", 1, "i")
    ):
        # This is how TFLite multiplies sizes, which must stay sizes.
        factors = list(zip(call.sizes(0), call.sizes(1), strict=True))
        groups = range(parts(dims.as_number(count)))
        return sizes(
            [dims.product(size for size, its in factors if its == group) for group in groups], x.dtype
        )
    empty = identity(FOLDS[kind], x.dtype)
    blank = full(
        (count + 1, *x.shape[segments.rank :]), np.nan_to_num(np.array(empty, x.dtype)).item(), x.dtype
    )
    places = unsqueeze(cast(where(segments < 0, count, segments), I64), -1)
    return narrow(
        call.step.onnx("ScatterND", blank, places, x, reduction=FOLDS[kind].name.lower()), 0, 0, count
    )


@means("Where")
def find_true(call: Call) -> Value:
    if not call[0].rank:
        raise UnsupportedError("on a scalar")
    return true_coordinates(call.step, call[0])


@means("TopKV2")
def top_k(call: Call) -> list[Value]:
    values, indices = call.step.onnx_many(2, "TopK", call[0], reshape(cast(call[1], I64), (1,)))
    return [values, cast(indices, call.get("index_type", I32))]


@means("Unique")
def unique(call: Call) -> list[Value]:
    x = cast(call[0], I64) if call[0].dtype == I32 else call[0]  # ONNX Runtime has no kernel for int32.
    values, _, which = call.step.onnx_many(3, "Unique", x, sorted=0)
    return [cast(values, call[0].dtype), cast(which, call.get("out_idx", I32))]


@means("OneHot")
def one_hot(call: Call) -> Value:
    """Unlike in ONNX, a negative index is hot nowhere."""
    axis = call.step.normalized(call.get("axis", -1), call[0].rank + 1)
    indices, (depth,) = unsqueeze(cast(call[0], I64), axis), call.sizes(1)
    return where(equal(indices, Iota(depth, axis, indices.rank)()), call[2], call[3])


@means("ReverseSequence")
def reverse_sequence(call: Call) -> Value:
    x, axes = call[0], (call.get("batch_dim", 0), call.attributes["seq_dim"])
    order = (*axes, *(axis for axis in range(x.rank) if axis not in axes))
    y = call.step.onnx("ReverseSequence", transpose(x, order), cast(call[1], I64), batch_axis=0, time_axis=1)
    return transpose(y, inverse(order))


@means("MatrixBandPart")
def band_part(call: Call) -> Value:
    """A negative bound keeps the whole triangle."""
    x, below, above = call[0], cast(call[1], I64), cast(call[2], I64)
    distance = positions(x, -1) - positions(x, -2)
    return where(((below < 0) | (-distance <= below)) & ((above < 0) | (distance <= above)), x, 0)
