"""The functions that Triton has only in libdevice, which its interpreter cannot call."""

import math
from functools import cache

import numpy as np
from numpy.polynomial import Polynomial

from fusewright.cuda.kernels.source import Kernel, spelled
from fusewright.ir import DType
from fusewright.ir.types import F32, F64, I64, is_float

#: Below this, `1 - 2 / (exp(2x) + 1)` would cancel.
_TANH_SERIES_LIMIT = 0.5
_FRACTION_BITS = (1 << 52) - 1


def sqrt(k: Kernel, dtype: DType, x: str) -> str:
    return k.variable(f"tl.sqrt_rn({x})" if dtype == F32 else f"tl.sqrt({x})")


def tanh(k: Kernel, dtype: DType, x: str) -> str:
    square = k.variable(f"{x} * {x}")
    series, *rest = (k.literal(c, dtype) for c in reversed(_tanh_series(8 if dtype == F32 else 17)))
    for coefficient in rest:
        series = k.variable(f"tl.fma({series}, {square}, {coefficient})")
    far = k.variable(f"1.0 - 2.0 / (tl.exp(tl.abs({x}) * 2.0) + 1.0)")
    signed = f"tl.where({x} < 0, 0.0 - {far}, {far})"
    return k.variable(f"tl.where(tl.abs({x}) < {_TANH_SERIES_LIMIT}, {x} * {series}, {signed})")


def round_even(k: Kernel, dtype: DType, x: str) -> str:
    """Adding a number whose last place is 1 rounds the fraction away."""
    magic = k.literal(2.0 ** np.finfo(dtype).nmant, dtype)
    magnitude = k.variable(f"tl.where(tl.abs({x}) < {magic}, (tl.abs({x}) + {magic}) - {magic}, tl.abs({x}))")
    return _with_sign(k, dtype, magnitude, x)


def power(k: Kernel, dtype: DType, base: str, exponent: str) -> str:
    if not is_float(dtype):
        zero, one = k.literal(0, dtype), k.literal(1, dtype)
        positive = _by_squaring(k, dtype, base, f"tl.maximum({exponent}, {zero})")
        unit = f"tl.where(({exponent} & {one}) == 0, {one}, {base})"
        return k.variable(
            f"tl.where({exponent} < 0, tl.where(tl.abs({base}) == 1, {unit}, {zero}), {positive})"
        )
    x, y = (k.variable(f"{operand}.to(tl.float64)") for operand in (base, exponent))
    whole = k.variable(f"tl.floor({y}) == {y}")
    magnitude = k.variable(
        f"tl.where((tl.abs({x}) == 1) | ({y} == 0), 1.0, tl.exp({y} * tl.log(tl.abs({x}))))"
    )
    if dtype == F64:  # With no wider type to round from, integer powers would come out inexact.
        small = k.variable(f"{whole} & ({y} > 0) & ({y} <= 1024)")
        exact = _by_squaring(k, F64, f"tl.abs({x})", f"tl.where({small}, {y}, 0.0).to(tl.int32)")
        magnitude = k.variable(f"tl.where({small}, {exact}, {magnitude})")
    odd = f"{whole} & (tl.floor({y} * 0.5) != {y} * 0.5)"
    signed = f"tl.where({odd}, {_with_sign(k, F64, magnitude, x)}, {magnitude})"
    undefined = f"({x} < 0) & ({x} > {k.literal(-math.inf, F64)}) & ({whole} == 0)"
    return k.variable(f"tl.where({undefined}, {k.literal(math.nan, F64)}, {signed}).to({spelled(dtype)})")


def remainder(k: Kernel, dtype: DType, a: str, b: str) -> str:
    """C's `fmod`, by binary long division. Triton's `%` loses the low bits of a large quotient."""
    divisor = k.variable(f"tl.abs({b}.to(tl.float64))")
    rest = k.variable(f"tl.abs({a}.to(tl.float64))")
    defined = f"({divisor} > 0) & ({rest} < {k.literal(math.inf, F64)})"
    k.line(f"{rest} = tl.where({defined}, {rest}, {k.literal(math.nan, F64)})")
    tiny, huge, one = (k.literal(2.0**power, F64) for power in (-900, 200, 0))

    def bits(x: str) -> str:
        """Of `x`, or of a multiple that is not subnormal."""
        return f"({x} * tl.where({x} < {tiny}, {huge}, {one})).to(tl.int64, bitcast=True)"

    fraction = k.variable(f"{bits(divisor)} & {k.literal(_FRACTION_BITS, I64)}")
    with k.block(f"while tl.max(({rest} >= {divisor}).to(tl.int32)) != 0"):
        joined = f"(({bits(rest)} >> 52 << 52) | {fraction}).to(tl.float64, bitcast=True)"
        step = k.variable(f"{joined} / tl.where({rest} < {tiny}, {huge}, {one})")
        fitting = f"tl.where({step} > {rest}, {step} * 0.5, {step})"
        k.line(f"{rest} = tl.where({rest} >= {divisor}, {rest} - {fitting}, {rest})")
    return _with_sign(k, dtype, f"{rest}.to({spelled(dtype)})", a)


def _by_squaring(k: Kernel, dtype: DType, base: str, exponent: str) -> str:
    square, bits = k.variable(base), k.variable(exponent)
    k.line(f"{square}, {bits} = tl.broadcast({square}, {bits})")
    result = k.variable(f"tl.full({square}.shape, 1, {spelled(dtype)})")
    with k.block(f"while tl.max(({bits} != 0).to(tl.int32)) != 0"):
        k.line(f"{result} = tl.where(({bits} & 1) != 0, {result} * {square}, {result})")
        k.line(f"{square} = {square} * {square}")
        k.line(f"{bits} = {bits} >> 1")
    return result


def _with_sign(k: Kernel, dtype: DType, magnitude: str, source: str) -> str:
    is_negative = f"{source}.to(tl.int{dtype.itemsize * 8}, bitcast=True) < 0"
    return k.variable(f"tl.where({is_negative}, {magnitude} * -1.0, {magnitude})")


@cache
def _tanh_series(terms: int) -> list[float]:
    """Taylor's coefficients of tanh(x) / x in x². Each round of tanh′ = 1 - tanh² makes one more right."""
    series = Polynomial([0.0])
    for _ in range(terms):
        series = (1 - series**2).integ().cutdeg(2 * terms)
    return list(series.coef[1::2])
