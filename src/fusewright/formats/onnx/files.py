"""ONNX files and the tensors in them."""

import math
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from fusewright.errors import ModelError
from fusewright.formats.damage import Corrupt
from fusewright.formats.naming import STAND_IN_BYTES, refuse_stand_in
from fusewright.formats.paddle.files import looks_like_program
from fusewright.ir import Array, DType

#: Protobuf cannot hold 2 GiB, so a model beyond this keeps its weights in a second file.
MAX_INLINE_BYTES = 1900 << 20
#: Tensors smaller than this stay in the model file, where other tools can read shapes from them.
MIN_EXTERNAL_BYTES = 1024
EXTERNAL_ALIGNMENT = 4096
#: What the sparse tensors of a model may take once their zeros are filled in.
MAX_DENSE_BYTES = 1 << 30
#: The location of data that lies in the bytes that the model was parsed from. No file has this name.
OWN_BYTES = "\0"


def parse(data: bytes) -> onnx.ModelProto:
    model = onnx.ModelProto()
    with suppress(DecodeError):
        model.ParseFromString(data)
        if model.HasField("graph"):
            return model
    refuse_stand_in(data)
    if data[4:8] == b"TFL3":
        raise ModelError("it is a TFLite model; give the path of a file whose name ends in .tflite")
    if looks_like_program(data):
        raise ModelError("it is a Paddle program; give the path of its .json or .pdmodel file, or its folder")
    raise ModelError("it is not an ONNX model, or it is cut short or corrupt; export or download it again")


def dtype_of(element_type: int) -> DType:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type)
    except KeyError:
        raise ModelError(f"{element_type} is not an ONNX element type") from None


class TensorReader:
    """Decodes tensors. External data is mapped, not read, and only from within the model's folder."""

    def __init__(self, model: Path | None, own_bytes: bytes = b"") -> None:
        self._model = model
        self._files: dict[str, mmap.mmap | bytes] = {OWN_BYTES: own_bytes}
        #: Each sparse tensor so far, by its bytes, since a node may be read many times.
        self._dense: dict[bytes, Array] = {}
        self._dense_bytes = 0

    def __call__(self, tensor: TensorProto) -> Array:
        try:
            if min(tensor.dims, default=0) < 0:
                raise ValueError("a dimension is negative")
            if tensor.data_location != TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            return self._external(tensor)
        except (ValueError, TypeError, KeyError, OSError, OverflowError, ModelError) as error:
            raise Corrupt(f"the data of tensor {tensor.name!r} cannot be read: {error}") from None

    def of_graph(self, graph: onnx.GraphProto, is_wanted: Callable[[str], bool]) -> dict[str, Array]:
        """The graph's initializers, by name."""
        dense = {tensor.name: self(tensor) for tensor in graph.initializer if is_wanted(tensor.name)}
        sparse = (tensor for tensor in graph.sparse_initializer if is_wanted(tensor.values.name))
        return dense | {tensor.values.name: self.sparse(tensor) for tensor in sparse}

    def sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        if (key := tensor.SerializeToString()) not in self._dense:
            self._dense[key] = self._densified(tensor)
            self._dense_bytes += self._dense[key].nbytes
        return self._dense[key]

    def _densified(self, tensor: onnx.SparseTensorProto) -> Array:
        values, indices = self(tensor.values), self(tensor.indices)
        try:
            if self._dense_bytes + math.prod(tensor.dims) * values.itemsize > MAX_DENSE_BYTES:
                raise ValueError(
                    f"sparse tensors would expand beyond the limit of {MAX_DENSE_BYTES >> 30} GiB"
                )
            dense = np.zeros(tensor.dims, values.dtype)
            offsets = np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim > 1 else indices
            dense.flat[offsets] = values
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise Corrupt(f"sparse tensor {tensor.values.name!r} cannot be read: {error}") from None
        return dense

    def _external(self, tensor: TensorProto) -> Array:
        fields = {entry.key: entry.value for entry in tensor.external_data}
        data = memoryview(file := self._file(fields["location"]))
        offset = int(fields.get("offset", 0))
        length = int(fields.get("length", len(data) - offset))
        if not 0 <= offset <= offset + length <= len(data):
            raise ValueError(f"it lies beyond the end of {fields['location']!r}")
        data, dtype = data[offset : offset + length], dtype_of(tensor.data_type)
        if _is_packed(dtype):
            return numpy_helper.to_array(
                TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=bytes(data))
            )
        array = np.frombuffer(data, dtype, math.prod(tensor.dims))
        # Once a rewrite has replaced these weights, their pages can go.
        if isinstance(file, mmap.mmap) and length >= mmap.PAGESIZE:
            start = offset - offset % mmap.PAGESIZE
            weakref.finalize(array, file.madvise, mmap.MADV_DONTNEED, start, length)
        return array.reshape(tensor.dims)

    def _file(self, location: str) -> mmap.mmap | bytes:
        if location not in self._files:
            if self._model is None:
                raise ValueError(f"it is stored in {location!r}; load the model by its path")
            # The name must stay inside. A link may lead out, as in the Hugging Face cache, but only to
            # the folder that the model's own file leads to.
            folder = self._model.parent.resolve()
            path = Path(os.path.normpath(folder / location))
            homes = (folder, self._model.resolve().parent)
            if not path.is_relative_to(folder) or not any(map(path.resolve().is_relative_to, homes)):
                raise ValueError(f"{location!r} lies outside the model's folder")
            if not path.is_file():
                raise ValueError(f"its file {location!r} is missing; keep it beside the model")
            with path.open("rb") as file:
                refuse_stand_in(file.read(STAND_IN_BYTES), f"its file {location!r}")
                if sys.platform == "win32":  # It lets nobody replace or delete a file that is mapped.
                    self._files[location] = path.read_bytes()
                else:
                    self._files[location] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return self._files[location]


def _is_packed(dtype: DType) -> bool:
    """Whether several elements share a byte."""
    return dtype.name.removeprefix("u").startswith(("int2", "int4", "float4", "float6"))


def store_inline(tensor: TensorProto, array: Array) -> None:
    tensor.MergeFrom(numpy_helper.from_array(array))


def store_apart(tensor: TensorProto, array: Array) -> bytes | memoryview | None:
    """Returns the raw data, which `tensor` then lacks. It keeps that of a small array, and text."""
    if array.nbytes < MIN_EXTERNAL_BYTES or array.dtype.hasobject:
        store_inline(tensor, array)
        return None
    tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor.dims.extend(array.shape)
    return numpy_helper.from_array(array).raw_data if _is_packed(array.dtype) else _bytes_of(array)


def store_external(tensor: TensorProto, array: Array, file: IO[bytes], location: str) -> None:
    if data := store_apart(tensor, array):
        file.write(bytes(-file.tell() % EXTERNAL_ALIGNMENT))
        point_at(tensor, location, file.tell(), len(data))
        file.write(data)


def point_at(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def _bytes_of(array: Array) -> memoryview:
    """Without a copy, where the elements are in order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
