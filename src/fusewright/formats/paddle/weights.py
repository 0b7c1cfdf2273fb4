"""Reads a `.pdiparams` file: tensors without names, in the order of the names that the program stores."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fusewright.errors import Error, ModelError
from fusewright.formats.damage import has_shape
from fusewright.formats.paddle.messages import SCHEMA
from fusewright.formats.paddle.program import Variable, element_type
from fusewright.ir import Array

#: Every pickle that Paddle writes begins with this, and no tensor does.
PICKLE = b"\x80"


def read_weights(path: Path, variables: Sequence[Variable]) -> dict[str, Array]:
    """Views of the file's bytes. Only their types and the file's length can show that it is the right one."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(
            f"its weights file {path.name} cannot be read ({error.strerror}); "
            "put the file that was exported with it in the same folder"
        ) from None
    if data.startswith(PICKLE):
        raise ModelError(
            f"{path.name} is a training checkpoint under another name; "
            "export an inference model with paddle.jit.save, and use both of its files"
        )
    weights, offset = {}, 0
    for variable in sorted(variables, key=lambda variable: variable.name):
        try:
            array, offset = _tensor(data, offset)
        except (struct.error, ValueError, OverflowError, Error):
            raise _mismatch(path, f"it ends or is damaged where {variable.name!r} should be") from None
        if not _fits(array, variable):
            found, wanted = (f"{each.dtype}{list(each.shape)}" for each in (array, variable))
            raise _mismatch(path, f"it holds {found} where {variable.name!r}, of {wanted}, should be")
        weights[variable.name] = array
    if offset < len(data):
        raise _mismatch(path, f"it holds more than the program's {len(variables)} tensors")
    return weights


def _tensor(data: bytes, offset: int) -> tuple[Array, int]:
    """The tensor that starts at `offset`, and where it ends."""
    version, levels = struct.unpack_from("<IQ", data, offset)
    offset += 12
    for _ in range(levels):
        offset += 8 + struct.unpack_from("<Q", data, offset)[0]
    tensor_version, length = struct.unpack_from("<II", data, offset)
    start = offset + 8 + length
    described = SCHEMA.parse("Tensor", data[offset + 8 : start])
    if version or tensor_version or min(described.shape, default=0) < 0:
        raise ValueError
    array = np.frombuffer(data, element_type(described.dtype), math.prod(described.shape), start)
    # Records are not padded, and NumPy is slow on elements that straddle their natural boundary.
    return np.require(array.reshape(described.shape), requirements="A"), start + array.nbytes


def _fits(array: Array, variable: Variable) -> bool:
    # Quantization tools store integers under a declaration of floats, and the other way round.
    is_quantized = {array.dtype.name, variable.dtype.name} == {"int8", "float32"}
    if array.dtype != variable.dtype and not is_quantized:
        return False
    if array.size == 1 and all(abs(size) == 1 for size in variable.shape):
        return True
    return has_shape(array, variable.shape)


def _mismatch(path: Path, cause: str) -> ModelError:
    return ModelError(
        f"{path.name} does not belong to this program: {cause}; "
        "use the two files of one export, or copy them again"
    )
