"""Exponentials, logarithms and their relatives, as vector code that is accurate to a few last places."""

import math
from collections.abc import Sequence
from functools import cache, reduce

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fusewright.cpu.lang.function import Function
from fusewright.cpu.lang.values import Val, fma, maximum, minimum, select
from fusewright.ir import DType
from fusewright.ir.types import F32, F64, I32, I64

#: ln 2 and π/2 in parts whose sum is far more precise than one number.
_LN2 = {F32: (0.693359375, math.log(2) - 0.693359375), F64: (math.log(2), 2.3190468138462996e-17)}
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """Coefficients from the constant term up. Neighbouring terms are paired, which halves the chain of
    dependent instructions; the constant is added last, so that it is rounded only once."""
    constant, *rest = coefficients
    pairs = [
        fma(x, rest[n + 1], rest[n]) if n + 1 < len(rest) else x.like(rest[n]) for n in range(0, len(rest), 2)
    ]
    return fma(reduce(lambda total, pair: fma(total, x * x, pair), reversed(pairs)), x, constant)


def exp(x: Val) -> Val:
    limits, ln2 = np.finfo(x.dtype), math.log(2)
    x = minimum(maximum(x, (limits.minexp - limits.nmant - 2) * ln2), (limits.maxexp + 1) * ln2)
    # 2ⁿ is applied in two halves, each of which is a normal number even when the result is not.
    twice_biased, r = _split(x, 2 * (limits.maxexp - 1))
    half = twice_biased >> 1
    first, second = ((part << limits.nmant).bits_as(x.dtype) for part in (half, twice_biased - half))
    return polynomial(r, [1, *_exp_coefficients(x.dtype)]) * first * second


def normal_exp(x: Val) -> Val:
    """Like `exp`, in two thirds of the instructions, where 0 will do for a subnormal result and infinity
    for one above half the largest number: as it does in `1 + exp(x)`, and in a softmax."""
    limits, ln2 = np.finfo(x.dtype), math.log(2)
    power, r = _power_and_rest(minimum(maximum(x, (limits.minexp - 1) * ln2), limits.maxexp * ln2))
    return polynomial(r, [1, *_exp_coefficients(x.dtype)]) * power


def _one_minus_exp(x: Val) -> Val:
    """For x from -80 to 0. Near 0 nothing cancels, since the power of two is then 1."""
    power, r = _power_and_rest(x)
    return fma(-(power * r), polynomial(r, _exp_coefficients(x.dtype)), 1 - power)


def _power_and_rest(x: Val) -> tuple[Val, Val]:
    limits = np.finfo(x.dtype)
    biased, r = _split(x, limits.maxexp - 1)
    return (biased << limits.nmant).bits_as(x.dtype), r


def _split(x: Val, bias: int) -> tuple[Val, Val]:
    """For x = n · ln 2 + r with a small r: an integer whose low bits are n + `bias`, and r."""
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias
    shifted = fma(x, 1 / math.log(2), magic)
    # In single precision, ln 2 happens to round so well that even the largest n costs only two last places.
    for part in _LN2[F64] if x.dtype == F64 else [math.log(2)]:
        x = fma(shifted - magic, -part, x)
    return shifted.bits_as(_integer_like(x.dtype)), x


def log(x: Val) -> Val:
    limits, integer = np.finfo(x.dtype), _integer_like(x.dtype)
    tiny = x < float(limits.smallest_normal)
    bits = select(tiny, x * 2.0**limits.nmant, x).bits_as(integer)
    exponent = (bits - int(x.dtype.type(math.sqrt(0.5)).view(integer))) >> limits.nmant
    mantissa = (bits - (exponent << limits.nmant)).bits_as(x.dtype)
    n = exponent.astype(I32).astype(x.dtype) - select(tiny, x.like(limits.nmant), 0)
    # ln m = 2 atanh s, and |s| < 0.172 for a mantissa between √½ and √2.
    s = (mantissa - 1) / (mantissa + 1)
    series = s * polynomial(s * s, [2 / (2 * k + 1) for k in range(5 if x.dtype == F32 else 11)])
    high, low = _LN2[x.dtype]
    special = select(x.equals(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), fma(n, high, fma(n, low, series)), special)


def tanh(x: Val) -> Val:
    gap = _one_minus_exp(minimum(abs(x), 20.0) * -2)
    return (gap / (2 - gap)).intrinsic("copysign", x)


def erf(x: Val) -> Val:
    if x.dtype == F32:
        magnitude = minimum(abs(x), _ERF_LIMIT)
        return _one_minus_exp(magnitude * polynomial(magnitude, _erf_coefficients())).intrinsic("copysign", x)
    # A series without cancellation: erf x = 2/√π · exp(-x²) · Σ 2ⁿ x²ⁿ⁺¹ / (2n + 1)!!
    terms = [2 / math.sqrt(math.pi) * 2**n / math.prod(range(1, 2 * n + 2, 2)) for n in range(100)]
    near = x * polynomial(x * x, terms) * exp(-(x * x))
    return select(abs(x) >= 6, x.like(1).intrinsic("copysign", x), near)


def sin(x: Val) -> Val:
    return _sine(x, 0)


def cos(x: Val) -> Val:
    return _sine(x, 1)


def power(f: Function, base: Val, exponent: Val) -> Val:
    if not base.is_float:
        positive = _by_squaring(f, base, maximum(exponent, 0))
        unit = select((exponent & 1).equals(0), 1, base)
        return select(exponent < 0, select(abs(base).equals(1), unit, 0), positive)
    x, y = base.astype(F64), exponent.astype(F64)
    whole = y.intrinsic("trunc").equals(y)
    magnitude = select(abs(x).equals(1) | y.equals(0), 1, exp(y * log(abs(x))))
    if base.dtype == F64:  # With no wider type to round from, integer powers would come out inexact.
        small = whole & (abs(y) <= 1024) & (y > 0)
        magnitude = select(small, _by_squaring(f, abs(x), select(small, y, 0).astype(I32)), magnitude)
    odd = whole & (y * 0.5).intrinsic("trunc").differs(y * 0.5)
    signed = select(odd, magnitude.intrinsic("copysign", x), magnitude)
    return select((x < 0) & (x > -math.inf) & ~whole, math.nan, signed).astype(base.dtype)


def remainder(f: Function, a: Val, b: Val) -> Val:
    """C's `fmod`. Each step is exact, and takes off as many bits of the quotient as a double has."""
    if not a.is_float:
        return select(b.equals(0), 0, a - a.quotient(b) * b)
    divisor = abs(b.astype(F64))
    rest = f.variable(abs(a.astype(F64)).spread(max(a.lanes, b.lanes)))
    with f.repeat() as steps:
        r = rest.value
        steps.leave_if(~(large := abs(r) >= divisor).any())
        step = divisor
        for _ in range(2):  # A multiple of the divisor serves where the quotient would overflow.
            step = select(abs(r) / step > 2.0**1000, step * 2.0**700, step)
        rest.value = select(large, fma(-(r / step).intrinsic("trunc"), step, r), r)
    r = select(divisor.differs(divisor), divisor, rest.value)
    return select(r < 0, r + divisor, r).astype(a.dtype).intrinsic("copysign", a)


def _by_squaring(f: Function, base: Val, exponent: Val) -> Val:
    lanes = max(base.lanes, exponent.lanes)
    result, square, bits = (f.variable(value.spread(lanes)) for value in (base.like(1), base, exponent))
    with f.repeat() as steps:
        steps.leave_if(~bits.value.differs(0).any())
        result.value = select((bits.value & 1).differs(0), result.value * square.value, result.value)
        square.value *= square.value
        bits.value >>= 1
    return result.value


def _sine(x: Val, quarter_turns: int) -> Val:
    """The argument is reduced in double precision, which is enough up to about 10¹⁵."""
    wide = x.astype(F64)
    magic = 1.5 * 2.0**52
    shifted = fma(wide, 2 / math.pi, magic)
    for part in _HALF_PI:
        wide = fma(shifted - magic, -part, wide)
    r = minimum(maximum(wide, -1.0), 1.0).astype(x.dtype)
    quadrant = shifted.bits_as(I64).astype(I32) + quarter_turns
    terms = range(6 if x.dtype == F32 else 10)
    even, odd = (
        polynomial(r * r, [(-1) ** k / math.factorial(2 * k + first) for k in terms]) for first in (0, 1)
    )
    value = select((quadrant & 1).equals(0), r * odd, even)
    return select((quadrant & 2).equals(0), value, -value)


@cache
def _exp_coefficients(dtype: DType) -> Sequence[float]:
    """Of (exp r - 1) / r, for |r| ≤ ln 2 / 2. The first is exactly 1, for the sake of small r."""
    tail = Polynomial([1 / math.factorial(k) for k in range(2, 14)])
    if dtype == F32:
        tail = Chebyshev.interpolate(tail, 4, [-0.35, 0.35]).convert(kind=Polynomial)
    return [1, *tail.coef]


#: From here on, erf rounds to 1 in single precision.
_ERF_LIMIT = 4.0


@cache
def _erf_coefficients() -> Sequence[float]:
    """Of ln(1 - erf x) / x, fitted most closely where an error in it shows most in erf."""
    x = np.linspace(1e-3, _ERF_LIMIT, 400)
    rest = np.array(list(map(math.erfc, x)))
    fit = Chebyshev.fit(x, np.log(rest) / x, 8, w=x * rest / (1 - rest))
    return list(fit.convert(kind=Polynomial).coef)


def _integer_like(dtype: DType) -> DType:
    return I32 if dtype == F32 else I64
