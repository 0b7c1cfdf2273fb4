"""The tensors of a TFLite file: their types, their stored contents and their quantization."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tflite

from fusewright.errors import UnsupportedError
from fusewright.formats.unfolding import count_implied
from fusewright.ir import Array, DType, Value
from fusewright.ir.types import BF16, I8, is_integer
from fusewright.ops.quantization import dequantize, quantize


def names_in(enumeration: type) -> Mapping[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


_TYPE_NAMES = names_in(tflite.TensorType)
_INDEX_VECTORS = names_in(tflite.SparseIndexVector)


def dtype_of(tensor: Any) -> DType:
    """Four-bit integers are widened as they are read."""
    name = _TYPE_NAMES.get(tensor.Type(), f"element type {tensor.Type()}").lower()
    if not name.startswith(("float", "bfloat", "int", "uint", "bool")):
        raise UnsupportedError(f"on {name}")
    return {"int4": I8, "bfloat16": BF16}.get(name) or np.dtype(name)


def vector(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(position) for position in range(getattr(table, f"{field}Length")())]


def union(table: Any, kind: str) -> Any:
    """A member of a union, as the class `kind` of the schema."""
    member = getattr(tflite, kind)()
    member.Init(table.Bytes, table.Pos)
    return member


def stored(tensor: Any, buffer: Any, file: bytes) -> Array | None:
    """What a constant holds, in the file's own memory where that is possible."""
    shape, dtype = vector(tensor, "Shape"), dtype_of(tensor)
    if sparsity := tensor.Sparsity():
        count_implied(shape)
    data: Array
    if buffer.Offset() > 1:  # Files above 2 GB keep their weights behind the FlatBuffer.
        data = np.frombuffer(file, np.uint8, buffer.Size(), buffer.Offset())
    elif buffer.DataLength():
        data = buffer.DataAsNumpy()
    else:
        return np.zeros(shape, dtype) if 0 in shape or sparsity else None
    if tensor.Type() == tflite.TensorType.INT4:
        data = (np.stack([data << 4, data], 1).view(np.int8) >> 4).ravel()[: math.prod(shape)]
    elements = np.require(data.view(dtype), requirements="A")
    return _densified(elements, shape, sparsity, 2 * len(file)) if sparsity else elements.reshape(shape)


def _densified(elements: Array, shape: list[int], sparsity: Any, most: int) -> Array:
    """Each level of the layout walks an axis or a block's axis, and lists either all or some positions.

    Each position needs an element or a segment in the file, so `most` bounds their number.
    """
    order, levels = vector(sparsity, "TraversalOrder"), vector(sparsity, "DimMetadata")
    walked: list[Array] = []
    count = 1
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            if max(count, 1) * level.DenseSize() > most:
                raise ValueError("a sparse tensor has more positions than the file has room for")
            children, positions = level.DenseSize(), np.tile(np.arange(level.DenseSize()), count)
        else:
            children, positions = np.diff(_indices(level, "ArraySegments")), _indices(level, "ArrayIndices")
            if children.sum() != len(positions):
                raise ValueError("the segments of a sparse tensor do not match its indices")
        walked, count = [*(np.repeat(each, children) for each in walked), positions], len(positions)
    coordinates = dict(zip(order, walked, strict=True))
    for inner, axis in enumerate(vector(sparsity, "BlockMap"), start=len(shape)):
        coordinates[axis] = coordinates[axis] * levels[order.index(inner)].DenseSize() + coordinates[inner]
    dense = np.zeros(shape, elements.dtype)
    dense[tuple(coordinates[axis] for axis in range(len(shape)))] = elements
    return dense


def _indices(level: Any, field: str) -> Array:
    indices = union(getattr(level, field)(), _INDEX_VECTORS[getattr(level, f"{field}Type")()])
    return np.array(indices.ValuesAsNumpy() if indices.ValuesLength() else [], np.int64)


def scaling_of(tensor: Any) -> dict[str, Any] | None:
    """The arguments of `quantize` and `dequantize`, if the tensor's integers stand for real numbers."""
    if not (parameters := tensor.Quantization()) or not is_integer(dtype_of(tensor)):
        return None
    if parameters.DetailsType():
        raise UnsupportedError("with blockwise or custom quantization")
    if not parameters.ScaleLength():
        return None
    scale, zero = parameters.ScaleAsNumpy(), vector(parameters, "ZeroPoint") or [0]
    # Some converters give a bias the axis of its weights.
    axis = parameters.QuantizedDimension() if tensor.ShapeLength() > 1 else 0
    return {"scale": scale, "zero": np.broadcast_to(zero, scale.shape), "axis": axis}


def as_real(x: Value, tensor: Any) -> Value:
    """What the contents `x` of a tensor stand for."""
    return dequantize(x, **scaling) if (scaling := scaling_of(tensor)) else x


def as_held(x: Value, tensor: Any) -> Value:
    """The contents with which a tensor stands for `x`."""
    return quantize(x, to=dtype_of(tensor), **scaling) if (scaling := scaling_of(tensor)) else x
