"""Elementwise composites: activations, and other functions that are formulas over the primitives."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fusewright.ir import Value
from fusewright.ops.composite import Composite
from fusewright.ops.elementwise import Elementwise, absolute, erf, exp, log, maximum, minimum, tanh, where


@dataclass(frozen=True)
class Activation(Elementwise, Composite):
    """A composite with the elementwise type rule."""


@dataclass(frozen=True)
class Formula(Activation):
    """An activation without attributes."""

    label: str = field(repr=False)
    body: Callable[..., Value] = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.label

    @property
    def arity(self) -> int:
        return self.body.__code__.co_argcount

    def decompose(self, /, *inputs: Any) -> Value:
        return self.body(*inputs)


def formula(name: str) -> Callable[[Callable[..., Value]], Formula]:
    return lambda body: Formula(name, body)


@formula("Relu")
def relu(x: Value) -> Value:
    return maximum(x, 0)


@formula("Clip")
def clip(x: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(x, low), high)


@formula("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    return where(x < 0, x * slope, x)


@formula("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@formula("Sigmoid")
def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x))


@formula("HardSwish")
def hard_swish(x: Value) -> Value:
    return x * HardSigmoid(1 / 6, 0.5)(x)


@formula("Softplus")
def softplus(x: Value) -> Value:
    return relu(x) + log1p(exp(-absolute(x)))


@formula("Mish")
def mish(x: Value) -> Value:
    return x * tanh(softplus(x))


@formula("Log1p")
def log1p(x: Value) -> Value:
    # The quotient cancels the rounding of 1 + x, which matters only for a small x.
    rounded = (1 + x) - 1
    corrected = log(1 + x) * where(x > 1, 1, x / rounded)
    return where(absolute(rounded) > 0, corrected, x)


@formula("Expm1")
def expm1(x: Value) -> Value:
    half = tanh(x * 0.5)
    return where(absolute(x) < 0.5, 2 * half / (1 - half), exp(x) - 1)


@dataclass(frozen=True)
class LeakyRelu(Activation):
    alpha: float

    def decompose(self, x: Value) -> Value:
        return where(x < 0, x * self.alpha, x)


@dataclass(frozen=True)
class Elu(Activation):
    alpha: float

    def decompose(self, x: Value) -> Value:
        return where(x < 0, expm1(x) * self.alpha, x)


@dataclass(frozen=True)
class HardSigmoid(Activation):
    alpha: float
    beta: float

    def decompose(self, x: Value) -> Value:
        return clip(x * self.alpha + self.beta, 0, 1)


@dataclass(frozen=True)
class Swish(Activation):
    """SiLU, when `alpha` is 1."""

    alpha: float = 1.0

    def decompose(self, x: Value) -> Value:
        return x / (1 + exp(x * -self.alpha))


GELU_TANH_SCALE = math.sqrt(2 / math.pi)
GELU_TANH_CUBIC = 0.044715


@dataclass(frozen=True)
class Gelu(Activation):
    approximate: str = "none"

    def decompose(self, x: Value) -> Value:
        if self.approximate == "none":
            return x * (erf(x * math.sqrt(0.5)) * 0.5 + 0.5)
        # (1 + tanh(u)) / 2 is sigmoid(2u), which takes one exponential and cannot give inf / inf.
        return x / (1 + exp(x * (x * x * (-2 * GELU_TANH_SCALE * GELU_TANH_CUBIC) - 2 * GELU_TANH_SCALE)))
