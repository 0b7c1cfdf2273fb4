"""The scales and zero points of 8-bit files: unsigned activations, and signed weights about zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fusewright.ir import Array
from fusewright.ir.types import F32, I32

U8_STEPS = 255
FULL_WEIGHTS = 127
#: x86 without VNNI sums each pair of products in 16 bits, which 2 · 255 · 127 would overflow.
PAIRED_WEIGHTS = 63
#: Half of int32 is left for the products.
LARGEST_BIAS = 2.0**30
#: The product of two scales must still be a normal number.
SMALLEST_SCALE = 1e-15
#: Smoothing must make the grid this many times finer, which gains one bit.
WORTHWHILE_GAIN = 2


@dataclass(frozen=True)
class Grid:
    """The 256 numbers that an activation is rounded to. Zero is one, so that padding is exact."""

    scale: float
    zero: int

    @classmethod
    def over(cls, low: float, high: float) -> Self | None:
        """None for a range that is not finite, or so small that it tells nothing about other inputs."""
        if not (np.isfinite(low) and np.isfinite(high)):
            return None
        low, high = float(low), float(high)
        scale = float(np.float32((max(high, 0) - min(low, 0)) / U8_STEPS))
        return cls(scale, round(-min(low, 0) / scale)) if scale >= SMALLEST_SCALE else None


@dataclass(frozen=True)
class Smoothing:
    """Divides a product's few huge features by what their weights are multiplied by, to make its grid finer.

    Transformers have such features. The root shares their excess evenly between the two operands.
    """

    factors: Array
    grid: Grid

    @classmethod
    def over(cls, lows: Array, highs: Array) -> Self | None:
        """From the range of each feature. None if it would not repay the division."""
        peaks = np.maximum(highs, -lows)
        if not (plain := Grid.over(lows.min(), highs.max())) or not (usual := np.median(peaks)) > 0:
            return None
        factors = np.sqrt(np.maximum(peaks / usual, 1), dtype=F32)
        grid = Grid.over((lows / factors).min(), (highs / factors).max())
        return cls(factors, grid) if grid and grid.scale * WORTHWHILE_GAIN <= plain.scale else None


def weight_scales(weights: Array, axis: int, limit: int, least: Array | float = 0.0) -> Array:
    """One for each position along `axis`, and never less than `least`."""
    others = tuple(each for each in range(weights.ndim) if each != axis)
    peaks = np.abs(weights).max(others, initial=0)
    return np.asarray(np.maximum(peaks / limit, np.maximum(least, SMALLEST_SCALE)), F32)


def least_for_bias(bias: Array, grid: Grid) -> Array:
    """The weight scales from which on the bias fits its integers."""
    return np.abs(bias) / (grid.scale * LARGEST_BIAS)


def integer_weights(weights: Array, scales: Array, axis: int) -> Array:
    spread = scales.reshape(-1, *[1] * (weights.ndim - 1 - axis))
    return np.asarray(np.rint(weights / spread), np.int8)


def integer_bias(bias: Array, scales: Array) -> Array:
    return np.asarray(np.rint(bias / scales.astype(np.float64)), I32)
