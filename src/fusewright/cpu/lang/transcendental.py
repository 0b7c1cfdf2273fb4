"""Exponentials, logarithms and their relatives, as vector code that is accurate to a few last places."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from fusewright.cpu.lang.function import Function
from fusewright.cpu.lang.values import Val, fma, maximum, minimum, select
from fusewright.ir import Array, DType
from fusewright.ir.types import F32, F64, I32, I64

#: ln 2 and π/2 in parts whose sum is far more precise than one number.
_LN2 = {F32: (0.693359375, math.log(2) - 0.693359375), F64: (math.log(2), 2.3190468138462996e-17)}
_HALF_PI = (math.pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33)


def polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    """Coefficients from the constant term up."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def exp(x: Val) -> Val:
    limits, integer = np.finfo(x.dtype), _integer_like(x.dtype)
    ln2 = math.log(2)
    x = minimum(maximum(x, (limits.minexp - limits.nmant - 2) * ln2), (limits.maxexp + 1) * ln2)
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    magic = 1.5 * 2.0**limits.nmant
    shifted = fma(x, 1 / ln2, magic)
    n = shifted - magic
    high, low = _LN2[x.dtype]
    mantissa = polynomial(fma(n, -low, fma(n, -high, x)), _exp_coefficients(x.dtype))
    # 2 ** n is applied in two halves, each of which is a normal number even when the result is not.
    twice_biased = shifted.bits_as(integer) + (
        2 * (limits.maxexp - 1) - int(x.dtype.type(magic).view(integer))
    )
    half = twice_biased >> 1
    first, second = ((part << limits.nmant).bits_as(x.dtype) for part in (half, twice_biased - half))
    return mantissa * first * second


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
    if x.dtype == F32:
        return _saturating(x, math.tanh, 9.1, (4, 4))
    # Lambert's continued fraction near 0, where the exponential would cancel.
    fraction = x.like(19.0)
    for odd in range(17, 0, -2):
        fraction = odd + x * x / fraction
    far = (1 - 2 / (exp(2 * abs(x)) + 1)).intrinsic("copysign", x)
    return select(abs(x) < 0.8, x / fraction, far)


def erf(x: Val) -> Val:
    if x.dtype == F32:
        return _saturating(x, math.erf, 3.93, (5, 5))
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


def _saturating(x: Val, function: Callable[[float], float], limit: float, degrees: tuple[int, int]) -> Val:
    """An odd function that is ±1, in single precision, from `limit` on."""
    numerator, denominator = _rational_fit(function, limit, degrees)
    x = minimum(maximum(x, -limit), limit)
    ratio = x * polynomial(x * x, numerator) / polynomial(x * x, denominator)
    return minimum(maximum(ratio, -1.0), 1.0)  # type: ignore[no-any-return]


@cache
def _rational_fit(
    function: Callable[[float], float], limit: float, degrees: tuple[int, int]
) -> tuple[Sequence[float], Sequence[float]]:
    """P and Q such that x·P(x²)/Q(x²) is close in relative error, by reweighted least squares."""
    u = (1 + np.cos(np.linspace(0, math.pi, 200, endpoint=False))) / 2
    x = limit * np.sqrt(u)
    target = np.array(list(map(function, x))) / x
    target[0] *= 1 + 2e-7  # Just past 1 at the limit, so that the clamp gives exactly 1 there.
    top, bottom = (np.vander(u, degree + 1, increasing=True) for degree in degrees)
    q: Array = np.eye(degrees[1] + 1)[0]
    for _ in range(6):
        weight = 1 / (target * (bottom @ q))
        weight[0] *= 30
        system = np.hstack([top, -target[:, None] * bottom[:, 1:]]) * weight[:, None]
        solution = np.linalg.lstsq(system, target * weight)[0]
        p, q = solution[: degrees[0] + 1], np.r_[1, solution[degrees[0] + 1 :]]
    return tuple([c / limit ** (2 * k) for k, c in enumerate(part)] for part in (p, q))  # type: ignore[return-value]


@cache
def _exp_coefficients(dtype: DType) -> Sequence[float]:
    """For |r| ≤ ln 2 / 2. The first two are exactly 1, so that small arguments lose nothing."""
    tail = Polynomial([1 / math.factorial(k) for k in range(2, 14)])
    if dtype == F32:
        tail = Chebyshev.interpolate(tail, 4, [-0.35, 0.35]).convert(kind=Polynomial)
    return [1, 1, *tail.coef]


def _integer_like(dtype: DType) -> DType:
    return I32 if dtype == F32 else I64
