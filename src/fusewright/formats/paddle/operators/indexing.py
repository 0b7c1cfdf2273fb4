"""Gathering, scattering and selecting."""

from fusewright.errors import UnsupportedError
from fusewright.formats.idioms import true_coordinates
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.ir import Value, dims
from fusewright.ir.types import BOOL, I64
from fusewright.ops.arrays import flat, full, stack, take
from fusewright.ops.elementwise import add, cast, equal, maximum, minimum, mul, where
from fusewright.ops.indexing import GatherElements
from fusewright.ops.movement import along, expand, reshape, squeeze, unsqueeze
from fusewright.ops.sequential import Scatter

_COMBINE = {"assign": None, "add": add, "mul": mul, "multiply": mul, "amax": maximum, "amin": minimum}


@reads("gather index_select", "X Index Axis|axis|dim")
def read_gather(call: Call) -> Value:
    return take(call.x, _index_vector(call["Index"]), call.axis(call.x.rank, default=0))


def _index_vector(indices: Value) -> Value:
    """A column of indices counts as a vector."""
    return squeeze(indices, 1) if indices.rank == 2 else indices


@reads("lookup_table", "W Ids", rows=True)
@reads("embedding lookup_table_v2", "Ids W", rows=True)
def read_embedding(call: Call) -> Value:
    ids = squeeze(call["Ids"], -1) if call.kind == "lookup_table" else call["Ids"]
    vectors = take(call["W"], ids)
    if (padding := call.param("padding_idx", -1)) == -1:
        return vectors
    return where(unsqueeze(equal(ids, padding), -1), 0, vectors)


@reads("gather_nd", "X Index")
def read_gather_nd(call: Call) -> Value:
    return call.step.onnx("GatherND", call.x, cast(call["Index"], I64))


@reads("take_along_axis index_sample", "Input|X Index", "Result|Out")
def read_take_along_axis(call: Call) -> Value:
    return GatherElements(call.axis(call.x.rank, "axis|Axis", 1))(call.x, call["Index"])


@reads("put_along_axis", "Input Index Value", "Result")
def read_put_along_axis(call: Call) -> Value:
    how, indices = call.param("reduce|Reduce"), call["Index"]
    if how not in _COMBINE or not call.param("include_self|Include_self", True):
        raise UnsupportedError(f"with the reduction {how!r}, or without include_self")
    scatter = Scatter(call.axis(call.x.rank, "axis|Axis"), _COMBINE[how])
    return scatter(call.x, indices, expand(call["Value"], indices.shape))


@reads("scatter", "X Ids Updates")
def read_scatter(call: Call) -> Value:
    x, ids = call.x, flat(call["Ids"])
    updates = reshape(call["Updates"], (*ids.shape, *x.shape[1:]))
    places = expand(along(ids, 0, x.rank), updates.shape)
    if call.param("overwrite", True):
        return Scatter(0)(x, places, updates)
    return Scatter(0, add)(Scatter(0)(x, places, full(updates.shape, 0, x.dtype)), places, updates)


@reads("scatter_nd_add", "X Index Updates")
def read_scatter_nd_add(call: Call) -> Value:
    return call.step.onnx("ScatterND", call.x, cast(call["Index"], I64), call["Updates"], reduction="add")


@reads("index_put", "x indices value", "out")
def read_index_put(call: Call) -> Value:
    x, indices = call.x, call.several("indices")
    if any(index.dtype == BOOL for index in indices):
        if len(indices) > 1:
            raise UnsupportedError("with a mask among several indices")
        tuples = true_coordinates(call.step, indices[0])
    else:
        shape = call.require.broadcast(*(index.shape for index in indices))
        tuples = stack([expand(cast(index, I64), shape) for index in indices], -1)
    values = expand(call["value"], (*tuples.shape[:-1], *x.shape[dims.as_number(tuples.shape[-1]) :]))
    return call.step.onnx(
        "ScatterND", x, tuples, values, reduction="add" if call.param("accumulate") else None
    )


@reads("nonzero where_index", "Condition")
def read_nonzero(call: Call) -> Value:
    return true_coordinates(call.step, call.x)


@reads("masked_select", "X Mask", "Y")
def read_masked_select(call: Call) -> Value:
    shape = call.require.broadcast(call.x.shape, call["Mask"].shape)
    return call.step.onnx(
        "Compress", *(flat(expand(value, shape)) for value in (call.x, call["Mask"])), axis=0
    )


@reads("unique", "X", "Out Indices Index Counts")
def read_unique(call: Call) -> Results:
    axis = next(iter(call.axes(call.x.rank, default=())), None)
    is_sorted = call.param("is_sorted", False)
    values, *integers = call.step.onnx_many(4, "Unique", call.x, axis=axis, sorted=is_sorted)
    return [values, *(cast(value, call.dtype(I64)) for value in integers)]
