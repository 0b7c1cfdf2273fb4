"""The rarer elementwise functions, as formulas that neither cancel nor overflow before their result does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fusewright.ir import Value
from fusewright.ir.types import F64, is_float
from fusewright.ops.activations import Activation, Formula, expm1, formula, log1p
from fusewright.ops.elementwise import absolute, cast, cos, equal, exp, log, rem, sin, sqrt, where
from fusewright.ops.normalization import widened

#: Beyond this, 1 is lost beside a square even in double precision.
_HUGE = 1e9
_TAN_PI_8 = math.sqrt(2) - 1


def wide_formula(name: str) -> Callable[[Callable[[Value], Value]], Formula]:
    """A formula whose steps would round too often in half precision."""
    return lambda body: Formula(name, lambda x: cast(body(widened(x)), x.dtype))


def is_nan(x: Value) -> Value:
    return ~equal(x, x)


def floor_remainder(a: Value, b: Value) -> Value:
    """The remainder that has the sign of the divisor."""
    remainder = rem(a, b)
    return where(~equal(remainder, 0) & ((remainder < 0) ^ (b < 0)), remainder + b, remainder)


def _odd(x: Value, of_magnitude: Value) -> Value:
    """Extends a function of |x| to an odd one. Zeros keep their sign."""
    return where(x < 0, -of_magnitude, where(equal(x, 0), x, of_magnitude))


@formula("Sign")
def sign(x: Value) -> Value:
    return where(is_nan(x), x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


@wide_formula("Softsign")
def softsign(x: Value) -> Value:
    return x / (1 + absolute(x))


@wide_formula("Tan")
def tan(x: Value) -> Value:
    return sin(x) / cos(x)


@wide_formula("Atan")
def atan(x: Value) -> Value:
    """Reduces the argument to at most tan(π/8), where Taylor's series converges fast."""
    a = absolute(x)
    is_large, is_small = a > 1 / _TAN_PI_8, a <= _TAN_PI_8
    z = where(is_large, -1, where(is_small, a, a - 1)) / where(is_large, a, where(is_small, 1, a + 1))
    square, terms = z * z, math.ceil(math.log(np.finfo(x.dtype).eps, _TAN_PI_8**2))
    highest, *lower = ((-1) ** n / (2 * n + 1) for n in range(terms, 0, -1))
    series = reduce(lambda tail, coefficient: (tail + coefficient) * square, lower, square * highest)
    angle = z + z * series
    return _odd(x, where(is_large, angle + math.pi / 2, where(is_small, angle, angle + math.pi / 4)))


@wide_formula("Asin")
def asin(x: Value) -> Value:
    return atan(x / sqrt((1 - x) * (1 + x)))


@wide_formula("Acos")
def acos(x: Value) -> Value:
    return 2 * atan(sqrt((1 - x) / (1 + x)))


@wide_formula("Sinh")
def sinh(x: Value) -> Value:
    a = absolute(x)
    grown, root = expm1(a), exp(a * 0.5)
    return _odd(x, where(a < 20, (grown + grown / (grown + 1)) * 0.5, root * 0.5 * root))


@wide_formula("Cosh")
def cosh(x: Value) -> Value:
    root = exp(absolute(x) * 0.5)
    half = root * 0.5 * root
    return half + 0.25 / half


@wide_formula("Asinh")
def asinh(x: Value) -> Value:
    a = absolute(x)
    return _odd(x, where(a > _HUGE, log(a) + math.log(2), log1p(a + a * a / (1 + sqrt(1 + a * a)))))


@wide_formula("Acosh")
def acosh(x: Value) -> Value:
    return where(x > _HUGE, log(x) + math.log(2), log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))


@wide_formula("Atanh")
def atanh(x: Value) -> Value:
    a = absolute(x)
    return _odd(x, where(a > 1, math.nan, log1p(2 * a / (1 - a)) * 0.5))


@dataclass(frozen=True)
class Selu(Activation):
    alpha: float
    gamma: float

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        return cast(where(wide < 0, expm1(wide) * self.alpha, wide) * self.gamma, x.dtype)


@dataclass(frozen=True)
class Celu(Activation):
    alpha: float

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        return cast(where(wide < 0, expm1(wide / self.alpha) * self.alpha, wide), x.dtype)


@dataclass(frozen=True)
class ThresholdedRelu(Activation):
    alpha: float

    def decompose(self, x: Value) -> Value:
        return where(x > self.alpha, x, 0)


@dataclass(frozen=True)
class Shrink(Activation):
    bias: float
    lambd: float

    def decompose(self, x: Value) -> Value:
        wide = widened(x) if is_float(x.dtype) else cast(x, F64)
        shrunk = where(wide < -self.lambd, wide + self.bias, where(wide > self.lambd, wide - self.bias, 0))
        return cast(shrunk, x.dtype)


def atan2(y: Value, x: Value) -> Value:
    def is_negative(value: Value) -> Value:
        return (value < 0) | (1 / value < 0)  # Also for -0.

    angle = where(equal(y, 0) & equal(x, 0), 0, atan(y / x))
    return where(is_negative(x), where(is_negative(y), angle - math.pi, angle + math.pi), angle)
