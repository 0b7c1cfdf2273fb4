"""`OrtValue`, and the caller's own memory seen as an array.

ONNX takes longer to import than a session takes to start, so only what needs its numbers imports it.
"""

import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt

from fusewright.onnxruntime.errors import InvalidArgument

type Array = npt.NDArray[Any]
#: A NumPy type, or one of `onnx.TensorProto`'s numbers.
type ElementType = npt.DTypeLike | int


class OrtValue:
    """A tensor in main memory, which shares its data with the array that it was made from.

    It may also hold a model's output that is no tensor, to be passed on to another call.
    """

    def __init__(self, content: Any) -> None:
        self.content = content

    @classmethod
    def ortvalue_from_numpy(cls, array: Array, /, device_type: str = "cpu", device_id: int = 0) -> Self:
        check_device(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Reinterprets the bits, as for bfloat16 that is held in uint16."""
        return cls.ortvalue_from_numpy(data.view(_dtype(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        if not isinstance(self.content, np.ndarray):
            raise InvalidArgument(f"this value is a {type(self.content).__name__}, not a tensor")
        return self.content

    def update_inplace(self, data: npt.ArrayLike) -> None:
        array, source = self.numpy(), np.asarray(data)
        if (source.dtype, source.size) != (array.dtype, array.size):
            raise InvalidArgument(
                f"cannot update {array.dtype}{list(array.shape)} from {source.dtype}{list(source.shape)}"
            )
        array[...] = source.reshape(array.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def element_type(self) -> int:
        from onnx import helper

        return int(helper.np_dtype_to_tensor_dtype(self.numpy().dtype))

    def data_type(self) -> str:
        from fusewright.pipeline.declarations import tensor_type_name

        return tensor_type_name(self.element_type())

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self.content, list) and all(isinstance(item, np.ndarray) for item in self.content)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def content_of(value: Any) -> Any:
    """What an `OrtValue` holds. One of ONNX Runtime's own, made before a patch, will do too."""
    return value.content if isinstance(value, OrtValue) else value.numpy()


def array_at(address: int, element_type: ElementType, shape: Sequence[int]) -> Array:
    """A view of memory that the caller owns, and must keep alive."""
    dtype = _dtype(element_type)
    if dtype.hasobject or dtype.kind in "SU":
        raise InvalidArgument("strings cannot be bound by address; pass them to `run`")
    if min(shape, default=0) < 0:
        raise InvalidArgument(f"cannot bind a buffer of shape {list(shape)}: a size is negative")
    if not (size := math.prod(shape) * dtype.itemsize):
        return np.empty(shape, dtype)
    if not address:
        raise InvalidArgument(f"cannot bind a buffer of shape {list(shape)}: its address is null")
    return np.ndarray(shape, dtype, memoryview((ctypes.c_byte * size).from_address(address)))


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise InvalidArgument(f'device {device_type!r} is not available; use "cpu"')


def _dtype(element_type: ElementType) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        return np.dtype(element_type)
    from fusewright.formats.onnx.files import dtype_of

    return dtype_of(element_type)
