"""The operand types of a contraction: how numbers become narrow, and how their sums become results."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fusewright.cpu.isa import Dot, Isa
from fusewright.cpu.kernels.kernel import Kernel
from fusewright.cpu.lang import Val, fma, maximum, minimum
from fusewright.cpu.lang.dot import as_bfloat
from fusewright.ir import Array, DType, dims
from fusewright.ir.types import BF16, F32, I8, I16, I32, value_range
from fusewright.lowering.region import Contraction, IntegerContraction
from fusewright.lowering.weights import batch_axes
from fusewright.ops.quantization import ROUNDER

I16_MAX = 32767
#: A column or a range below this cannot be scaled up within f32.
TINY = 1e-30
#: Data beyond this many times its calibrated range is not clipped: the run is repeated in f32.
OUTLIER = 2
#: The steps above the lowest byte at which a zero point still means that large bytes are rare.
LOW_ZERO = 32


@dataclass(frozen=True)
class Rounding:
    """A precision below f32 for one layer."""

    precision: str
    #: Whether it applies to the operands of Winograd's products.
    winograd: bool = False
    #: For int8, the range of the data.
    low: float = 0
    high: float = 0

    @property
    def label(self) -> str:
        return f"{self.precision} winograd" if self.winograd else self.precision


@dataclass(frozen=True, eq=False)
class RoundedContraction(Contraction):
    """Of floats, which the kernel rounds as it reads them."""

    rounding: Rounding

    @property
    def precision(self) -> str:
        return self.rounding.label


@dataclass(frozen=True)
class Weights:
    #: As `[..., step, column]`, in the narrowest type that holds them.
    numbers: Array
    #: What the sums of each column are to be multiplied by, as `[..., 1, column]`.
    scales: Array | None = None


class Narrowing:
    def __init__(self, k: Kernel, dot: Dot) -> None:
        self.k, self.dot = k, dot
        #: What is stored for 0. Each sum then has this many times the total of its column too much.
        self.offset: Val | int = 0

    @property
    def padding(self) -> Val | float:
        """The element of the data that stands for 0."""
        return 0

    def weights(self, matrix: Array) -> Weights:
        raise NotImplementedError

    def data(self, x: Val, factor: Val | None) -> Val:
        """What to store for `x`. `factor` is that of its row."""
        raise NotImplementedError

    def check_data(self) -> None:
        """Follows each round of `data`."""


class Bfloat(Narrowing):
    def weights(self, matrix: Array) -> Weights:
        return Weights(matrix.astype(BF16))

    def data(self, x: Val, factor: Val | None) -> Val:
        return as_bfloat(self.dot, x)


class ScaledShort(Narrowing):
    """Each row and each column is scaled to a norm, and the product of the two norms fits 32 bits.

    By Cauchy-Schwarz then so does every sum, and whatever wraps around on the way cancels. The data's norm
    is one that a single element can have, which spares the search for its largest.
    """

    def weights(self, matrix: Array) -> Weights:
        rounding = math.sqrt(matrix.shape[-2]) / 2
        norm = (1 << 31) / (I16_MAX + rounding) - rounding - 1
        peaks = _peaks(matrix)
        unit = matrix * (1 / peaks)
        factors = np.minimum(
            norm / np.sqrt(np.maximum(np.einsum("...kn,...kn->...n", unit, unit), 1)), I16_MAX
        )
        unit *= factors[..., None, :]
        return Weights(np.rint(unit, out=unit).astype(I16), peaks / factors[..., None, :])

    def row_scales(self, squares: Val, depth: int) -> tuple[Val, Val]:
        """The factors for rows with these sums of squares, and their inverses."""
        self.k.repeat_exactly_if((~(squares < np.inf)).any())
        # Summing the squares has rounded them, and lost those that are subnormal.
        step = (squares + depth * float(np.finfo(F32).tiny)).intrinsic("sqrt") * (1.001 / I16_MAX)
        return 1 / step, step

    def data(self, x: Val, factor: Val | None) -> Val:
        assert factor is not None
        return _low_bits(fma(x, factor, ROUNDER), self.dot.data)


class Exact(Narrowing):
    """Bytes less their zero point. An instruction for bytes takes them as they are, with its own sign, and
    the zero point is made up for afterwards."""

    def __init__(self, k: Kernel, dot: Dot, core: IntegerContraction) -> None:
        super().__init__(k, dot)
        self._zero = k.base(core.zero).load_invariant()
        if dot.data.itemsize > 1:
            return
        if core.zero.buffer.is_constant:
            self.offset = _zero_step(core) + int(value_range(dot.data)[0])
        else:
            self.offset = self.data(self._zero, None).astype(I32)

    @property
    def padding(self) -> Val:
        return self._zero

    def weights(self, matrix: Array) -> Weights:
        return Weights(matrix)

    def data(self, x: Val, factor: Val | None) -> Val:
        if self.dot.data.itemsize > 1:
            return x.astype(self.dot.data) - self._zero.astype(self.dot.data)
        return x if x.dtype == self.dot.data else (x ^ 0x80).bits_as(self.dot.data)


class Calibrated(Narrowing):
    """The data's range is cut into 255 steps, and each column's into 254."""

    def __init__(self, k: Kernel, dot: Dot, rounding: Rounding) -> None:
        super().__init__(k, dot)
        low, high = min(rounding.low, 0), max(rounding.high, 0)
        self._step = max((high - low) / 255, TINY)
        self._zero = round(-low / self._step)
        self.offset: int = self._zero + int(value_range(dot.data)[0]) if dot.data.itemsize == 1 else 0
        self._peak = k.variable(k.constant(0, I32, k.isa.lanes(F32)))

    def weights(self, matrix: Array) -> Weights:
        steps = _peaks(matrix) / 127
        return Weights(np.rint(matrix / steps).astype(I8), steps * F32.type(self._step))

    @cached_property
    def _constants(self) -> list[Val]:
        numbers = 1 / self._step, self._zero - 128, ROUNDER + 128 - self._zero + self.offset
        return [self.k.number(float(number), F32) for number in numbers]

    def data(self, x: Val, factor: Val | None) -> Val:
        inverse, middle, rounder = self._constants
        steps, width = fma(x, inverse, middle), self._peak.value.lanes
        # As integers, magnitudes keep their order, and NaN lies above them all.
        sizes = abs(steps).bits_as(I32).spread(max(steps.lanes, width))
        for first in range(0, sizes.lanes, width):
            self._peak.value = maximum(
                self._peak.value, sizes.shuffle(sizes, list(range(first, first + width)))
            )
        return _low_bits(minimum(maximum(steps, -128.0), 127.0) + rounder, self.dot.data)

    def check_data(self) -> None:
        self.k.repeat_exactly_if((~(self._peak.value.bits_as(F32) <= OUTLIER * 128.0)).any())


def rescaled(sums: Val, *scales: Val | None) -> Val:
    """Times the scale of their row and those of their columns, where these have any."""
    for scale in scales:
        if scale is not None:
            sums = sums.astype(F32) * scale
    return sums


def dot_for(isa: Isa, core: Contraction) -> Dot | None:
    """None for a core that multiplies the elements as they are."""
    if not isinstance(core, IntegerContraction | RoundedContraction):
        return None
    precision = core.rounding.precision if isinstance(core, RoundedContraction) else "int8"
    if core.weights.buffer.dtype == I16:
        return isa.dot("i16")
    if precision != "int8" or "int8" in isa.dots or "pairs" not in isa.dots:
        return isa.dot(precision)
    if has_small_weights(core):
        has_even_steps = dims.mod(core.depth, 2 * isa.dots["pairs"].count) == 0
        return isa.dots[
            "quads" if "quads" in isa.dots and has_even_steps and not batch_axes(core) else "pairs"
        ]
    return isa.dot("pairs" if _has_small_data(core) else precision)


def has_small_weights(core: Contraction) -> bool:
    """Whether two products of them and any bytes fit 16 bits."""
    weights = core.weights.buffer
    return weights.dtype == I8 and weights.peak <= 64


def _has_small_data(core: Contraction) -> bool:
    """Whether 0 lies near the bottom of the range, and with it most of the data."""
    if isinstance(core, RoundedContraction):
        return -core.rounding.low * 255 <= (core.rounding.high - core.rounding.low) * LOW_ZERO
    assert isinstance(core, IntegerContraction)
    return core.zero.buffer.is_constant and _zero_step(core) <= LOW_ZERO


def _zero_step(core: IntegerContraction) -> int:
    """How far a constant zero point lies above the lowest byte."""
    return int(core.zero.constant.item() - value_range(core.zero.buffer.dtype)[0])


def narrowing_for(k: Kernel, core: Contraction) -> Narrowing | None:
    if (dot := dot_for(k.isa, core)) is None:
        return None
    if isinstance(core, IntegerContraction):
        return Exact(k, dot, core)
    assert isinstance(core, RoundedContraction)
    if core.rounding.precision == "int8":
        return Calibrated(k, dot, core.rounding)
    return ScaledShort(k, dot) if core.rounding.precision == "i16" else Bfloat(k, dot)


def _peaks(matrix: Array) -> Array:
    """The largest magnitude in each column. That of a column too small to scale counts as 1."""
    peaks = np.maximum(matrix.max(-2, keepdims=True), -matrix.min(-2, keepdims=True))
    return np.asarray(np.where(peaks < TINY, F32.type(1), peaks))


def _low_bits(rounded: Val, dtype: DType) -> Val:
    """The integer that `ROUNDER` was added to."""
    return rounded.bits_as(I32).astype(I16 if dtype.itemsize > 1 else dtype).astype(dtype)
