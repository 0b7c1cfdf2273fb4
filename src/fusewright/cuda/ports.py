"""Inputs and outputs: NumPy arrays, or tensors that are on the device already and stay there."""

from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import DLDeviceType, from_dlpack

from fusewright.cuda.stages import torch_type
from fusewright.errors import InputError
from fusewright.ops.primitives import PRIMITIVE_DTYPES
from fusewright.runtime.inputs import as_tensor
from fusewright.runtime.interface import TensorSpec

_DLPACK_DEVICES = {"cpu": DLDeviceType.kDLCPU, "cuda": DLDeviceType.kDLCUDA}


def accepted(value: Any, spec: TensorSpec, place: torch.device) -> Any:
    """A tensor on `place`, an array of the declared type, or what only host steps can read."""
    if not spec.is_tensor:
        return value
    if spec.dtype not in PRIMITIVE_DTYPES or not _is_on_device(value, place):
        return as_tensor(value, spec)
    # DLPack has the producer make the current stream wait for the data.
    tensor = value.detach() if isinstance(value, torch.Tensor) else from_dlpack(value)
    if tensor.dtype != torch_type(spec.dtype):
        raise InputError(
            f"input {spec.name!r} is {tensor.dtype}, but the model takes {spec.dtype}; convert it"
        )
    if tensor.device != place:
        raise InputError(f"input {spec.name!r} is on {tensor.device}, but the engine is on {place}; move it")
    return tensor


def _is_on_device(value: Any, place: torch.device) -> bool:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return False
    return bool(value.__dlpack_device__()[0] == _DLPACK_DEVICES[place.type])
