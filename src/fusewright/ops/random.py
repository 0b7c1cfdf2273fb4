"""Randomness. Only the key is drawn; numbers are a hash of the key and their position."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.ir import Array, Op, Require, Shape, TensorType, Value, constant, dims
from fusewright.ir.types import F32
from fusewright.ops.elementwise import cast, cos, log, shift_right, sqrt
from fusewright.ops.sizes import Iota

U64 = np.dtype(np.uint64)
#: The constants of SplitMix64 (Steele, Lea and Flood, 2014).
GOLDEN_GAMMA = 0x9E3779B97F4A7C15
MIX = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_FRACTION_BITS = 24


@dataclass(frozen=True)
class RandomKey(Op):
    """A new unsigned 64-bit scalar each time that it runs."""

    @property
    def pure(self) -> bool:
        return False

    def infer(self, require: Require, /, *_: TensorType) -> TensorType:
        return TensorType(U64, ())

    def evaluate(self, /, *_: Any) -> Array:
        return np.asarray(np.random.default_rng().integers(1 << 64, dtype=U64))


def uniform(shape: Shape) -> Value:
    """Float32 numbers in [0, 1)."""
    return _fraction(_bits(shape), 64 - _FRACTION_BITS)


def normal(shape: Shape) -> Value:
    """Float32 numbers of mean 0 and variance 1, by the Box-Muller transform."""
    bits = _bits(shape)
    radius = sqrt(log(1 - _fraction(bits, 64 - _FRACTION_BITS)) * -2)
    return radius * cos(_fraction(bits, 0) * math.tau)


def _bits(shape: Shape) -> Value:
    position = constant(0, np.int64)
    for axis, size in enumerate(shape):
        position += Iota(size, axis, len(shape))() * dims.product(shape[axis + 1 :])
    state = RandomKey()() + cast(position, U64) * GOLDEN_GAMMA
    for shift, multiplier in MIX:
        state = (state ^ shift_right(state, shift)) * multiplier
    return state ^ shift_right(state, 31)


def _fraction(bits: Value, lowest: int) -> Value:
    field = shift_right(bits, lowest) & ((1 << _FRACTION_BITS) - 1)
    return cast(cast(field, np.dtype(np.int32)), F32) * 2.0**-_FRACTION_BITS
