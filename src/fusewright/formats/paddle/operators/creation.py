"""Operators that make a tensor from attributes or sizes."""

import numpy as np

from fusewright.formats.paddle.call import Call, Results, cast_array, reads
from fusewright.ir import Value, constant, dims
from fusewright.ir.types import F32, F64, I32, I64
from fusewright.ops.arrays import flat, full
from fusewright.ops.elementwise import cast, equal, maximum, where
from fusewright.ops.movement import along, expand, replace_at, reshape, unsqueeze
from fusewright.ops.reduction import Fold
from fusewright.ops.sizes import Iota, sizes


@reads("full fill_constant full_with_tensor", "ValueTensor|value ShapeTensor|ShapeTensorList|shape")
def read_full(call: Call) -> Value:
    return expand(_fill(call), call.sizes("shape", ()))


def _fill(call: Call) -> Value:
    """2.x spells the number as text too, because its attribute has only single precision."""
    dtype = call.dtype(F32)
    if (text := call.param("str_value", "")) and not call.optional("value"):
        return constant(cast_array(int(text) if text.lstrip("-").isdigit() else float(text), dtype))
    return call.scalar("value", dtype, 0)


@reads("full_batch_size_like fill_constant_batch_size_like", "Input")
def read_full_like_batch(call: Call) -> Value:
    size = call.x.shape[call.param("input_dim_idx", 0)]
    return expand(_fill(call), replace_at(call.sizes("shape"), call.param("output_dim_idx", 0), size))


@reads(
    "full_like fill_any_like fill_zeros_like zeros_like ones_like empty_like fill fill_any",
    "X value",
    rows=True,
)
def read_full_like(call: Call) -> Value:
    fill = call.scalar("value", call.dtype(call.x.dtype), int(call.kind == "ones_like"))
    return expand(fill, call.x.shape)


@reads("empty zeros ones", "ShapeTensor|ShapeTensorList|shape")
def read_empty(call: Call) -> Value:
    return full(tuple(call.sizes("shape")), int(call.kind == "ones"), call.dtype(F32))


@reads("full_int_array", "", "out")
def read_integers(call: Call) -> Value:
    return constant(call.integers("value"), call.dtype(I64))


@reads("assign_value", "")
def read_values(call: Call) -> Value:
    return constant(cast_array(call.listed_numbers(), call.dtype()).reshape(call.integers("shape")))


@reads("arange range range_v2", "Start End Step")
def read_range(call: Call) -> Value:
    dtype = call.dtype(call.x.dtype)
    return call.step.onnx("Range", *(call.scalar(name, dtype) for name in ("Start", "End", "Step")))


@reads("linspace", "Start Stop Num")
def read_linspace(call: Call) -> Value:
    dtype, (count,) = call.dtype(F32), call.sizes("Num")
    start, stop = (cast(call.scalar(name, dtype), F64) for name in ("Start", "Stop"))
    position, step = cast(Iota(count)(), F64), (stop - start) / dims.maximum(count - 1, 1)
    from_start = position < dims.maximum(count // 2, 1)
    return cast(where(from_start, start + step * position, stop - step * (count - 1 - position)), dtype)


@reads("eye", "num_rows num_columns")
def read_eye(call: Call) -> Value:
    (rows,), (columns,) = call.sizes("num_rows"), call.sizes("num_columns", -1)
    return cast(equal(Iota(rows, 0, 2)(), Iota(rows if columns == -1 else columns, 1, 2)()), call.dtype(F32))


@reads("meshgrid")
def read_meshgrid(call: Call) -> Results:
    vectors = call.several("X")
    shape = [vector.type.size for vector in vectors]
    return [expand(along(vector, axis, len(shape)), shape) for axis, vector in enumerate(vectors)]


@reads("shape shape64", "Input")
def read_shape(call: Call) -> Value:
    (item,) = call.items("Input")
    shape = call.x.shape if isinstance(item, Value) else (call.tensor_list("Input").length,)
    return sizes(np.array(shape, object), I64 if call.kind == "shape64" else I32)


@reads("numel size", "Input")
def read_size(call: Call) -> Value:
    return sizes(call.x.type.size)


@reads("is_empty")
def read_is_empty(call: Call) -> Value:
    return equal(sizes(call.x.type.size), 0)


@reads("one_hot one_hot_v2", "X depth_tensor|depth", rows=True)
def read_one_hot(call: Call) -> Value:
    x, (depth,) = cast(call.x, I64), call.sizes("depth")
    return cast(equal(unsqueeze(x, -1), Iota(depth)()), F32)


@reads("sequence_mask", "X MaxLenTensor|maxlen", "Y")
def read_sequence_mask(call: Call) -> Value:
    lengths, (size,) = cast(call.x, I64), call.sizes("maxlen")
    if isinstance(size, int) and size < 0:
        size = call.step.count(maximum(reshape(Fold((0,), maximum)(flat(lengths)), ()), 0))
    return cast(Iota(size)() < unsqueeze(lengths, -1), call.dtype(name="out_dtype"))
