"""The discrete Fourier transform, as one matrix product. The last axis holds the real and imaginary parts."""

import math

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.ir import Array, Value, constant
from fusewright.ir.types import F64
from fusewright.ops.arrays import pad_axis
from fusewright.ops.elementwise import cast
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import move_axis, reshape

#: The matrix grows with the square of the length, so a longer transform is better left to an FFT.
MAX_LENGTH = 2048


def dft(x: Value, axis: int, length: int, *, inverse: bool = False, onesided: bool = False) -> Value:
    """`axis` is cut or padded to `length`. One side of the spectrum stands for that of a real signal."""
    if length > MAX_LENGTH:
        raise UnsupportedError(f"with a length above {MAX_LENGTH}")
    half = length // 2 + 1
    given, wanted = (length, length) if not onesided else (half, length) if inverse else (length, half)
    # Double precision keeps the error of long sums below that of an FFT in single precision.
    signal = cast(move_axis(pad_axis(x, axis, 0, given - x.shape[axis]), axis, -2), F64)
    *batch, _, parts = signal.shape
    matrix = _matrix(length, given, wanted, inverse)[:, : 1 if parts == 1 else 2]
    if inverse and onesided:
        has_mirror_image = np.arange(half) * 2 % length != 0
        matrix = matrix[..., :1] * np.where(has_mirror_image, 2, 1).reshape(half, 1, 1, 1)
    rows = given * matrix.shape[1]
    y = matmul(reshape(signal, (*batch, rows)), constant(matrix.reshape(rows, -1)))
    return cast(move_axis(reshape(y, (*batch, *matrix.shape[2:])), -2, axis), x.dtype)


def _matrix(length: int, given: int, wanted: int, inverse: bool) -> Array:
    """As `[input position, input part, output position, output part]`."""
    angles = np.arange(length) * (math.tau / length)
    cosines, sines = np.cos(angles), np.sin(angles if inverse else -angles)
    rotations: Array = np.array([[cosines, sines], [-sines, cosines]]) / (length if inverse else 1)
    return rotations[:, :, np.outer(range(given), range(wanted)) % length].transpose(2, 0, 3, 1)
