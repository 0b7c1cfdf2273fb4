"""Fourier transforms and their windows."""

import math

from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.reading import Undecided
from fusewright.ir import Dim, Value
from fusewright.ir.types import F32, F64
from fusewright.ops.arrays import take
from fusewright.ops.elementwise import cast, cos, scalar
from fusewright.ops.fourier import dft
from fusewright.ops.movement import unsqueeze
from fusewright.ops.sizes import Iota


@reads("DFT")
def read_dft(call: Call) -> Value:
    x, inverse, onesided = call[0], bool(call.param("inverse")), bool(call.param("onesided"))
    axis = call.axis(x.rank, default=-2)
    call.require.that(axis < x.rank - 1, "an axis other than that of the real and imaginary parts")
    natural = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    return dft(x, axis, _length(call, x, "dft_length", natural), inverse=inverse, onesided=onesided)


@reads("STFT")
def read_stft(call: Call) -> Value:
    x, window, (step,) = call[0], call.optional(2), call.sizes("frame_step")
    x = unsqueeze(x, 2) if x.rank == 2 else x
    length = _length(call, x, "frame_length", window.shape[0] if window else x.shape[1])
    call.require.at_least(step, 1)
    call.require.at_least(x.shape[1], length)
    count = (x.shape[1] - length) // step + 1
    frames = take(x, Iota(count, 0, 2)() * step + Iota(length)(), 1)
    if window:
        frames *= unsqueeze(call.shaped(window, (length,)), 1)
    return dft(frames, 2, length, onesided=bool(call.param("onesided")))


def _length(call: Call, signal: Value, name: str, default: Dim) -> int:
    given = call.param(name, default)
    length = given[0] if isinstance(given, list) else given
    if not (isinstance(length, int) and isinstance(signal.shape[-1], int)):
        raise Undecided("input's shape", call[0], shape_only=True)
    call.require.that(length > 0, f"a positive {name}")
    return length


@reads("HannWindow", "HammingWindow", "BlackmanWindow")
def read_window(call: Call) -> Value:
    (size,), dtype = call.sizes("size"), call.dtype("output_datatype", F32)
    call.require.at_least(size, 0)
    period = scalar(size if call.param("periodic") else size - 1, F64)
    angle = cast(Iota(size)(), F64) * math.tau / period
    if call.op_type == "BlackmanWindow":
        return cast(0.42 - 0.5 * cos(angle) + 0.08 * cos(2 * angle), dtype)
    level, swing = 0.5, 0.5
    if call.op_type == "HammingWindow":  # Before these were attributes, they had other values.
        level, swing = call.param("alpha", 25 / 46), call.param("beta", 21 / 46)
    return cast(level - swing * cos(angle), dtype)
