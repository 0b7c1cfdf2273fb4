"""Between tensors and arrays, without copying."""

import ml_dtypes
import numpy as np
import torch

from fusewright.ir import Array

_BF16 = np.dtype(ml_dtypes.bfloat16)


def as_array(tensor: torch.Tensor) -> Array:
    """Through DLPack, since `Tensor.numpy` would forbid resizing the tensor for good."""
    # A view may negate lazily, which DLPack cannot say.
    plain, is_bf16 = tensor.detach().resolve_neg(), tensor.dtype is torch.bfloat16
    array: Array = np.from_dlpack(plain.view(torch.int16) if is_bf16 else plain)
    return array.view(_BF16) if is_bf16 else array


def as_tensor(array: Array) -> torch.Tensor:
    if array.dtype == _BF16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
