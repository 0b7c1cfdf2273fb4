"""Activations, in the spellings that exporters use and in look-alikes."""

import math

import numpy as np
import pytest
from passes.cases import assert_covered, check, fires, misses

from fusewright.passes.activations import fuse_activations
from fusewright.passes.simplify import simplify

X = "float[N,7] x"
TWO = f"{X}, float[N,7] z"
GATE = "a = Add(x, three) g = Clip(a, zero, six)"
ERF = "a = Div(x, root) e = Erf(a) g = Add(e, one)"
HALVED = "h = Mul(x, half) y = Mul(h, g)"
TANH = f"u = Mul(s, scale) t = Tanh(u) g = Add(one, t) {HALVED}"
BY_POWER = f"p = Pow(x, n) q = Mul(p, cubic) s = Add(x, q) {TANH}"
TANH_CONSTANTS = {"scale": math.sqrt(2 / math.pi), "cubic": 0.044715, "n": 3.0}
HALVES = "p = Relu(x) n = Neg(x) q = Relu(n) m = Mul(slope, q) y = Add(p, m)"

# fmt: off
CASES = [
    fires("relu6", "a capped ReLU", X, "a = Relu(x) y = Min(six, a)", "Clip"),
    fires("relu6", "any bounds", X, "a = Max(x, two) y = Min(a, half)", "Clip"),
    misses("relu6", "a bound for each element", X, "a = Relu(x) y = Min(a, c)", c=[6.0] * 6 + [1.0]),
    misses("relu6", "a ReLU that is an output", X, "y = Relu(x) y2 = Min(y, six)"),

    fires("hard_sigmoid", "a division", X, f"{GATE} y = Div(g, six)", "HardSigmoid"),
    fires("hard_sigmoid", "a spelled-out ReLU6", X,
          "a = Add(three, x) b = Relu(a) g = Min(b, six) y = Mul(g, c)", "HardSigmoid", c=[1 / 6]),
    misses("hard_sigmoid", "another slope", X, f"{GATE} y = Mul(g, c)", c=0.2),
    misses("hard_sigmoid", "integers", "int32[N,7] x", f"{GATE} y = Div(g, six)",
           zero=np.int32(0), three=np.int32(3), six=np.int32(6)),

    fires("hard_swish_from_gate", "a late division", X, f"{GATE} m = Mul(x, g) y = Div(m, six)", "HardSwish"),
    fires("hard_swish_from_gate", "an early division", X, f"{GATE} m = Div(g, six) y = Mul(m, x)",
          "HardSwish"),
    fires("hard_swish_from_gate", "a HardSigmoid", X, "g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g)",
          "HardSwish"),
    misses("hard_swish_from_gate", "the default slope", X, "g = HardSigmoid(x) y = Mul(x, g)"),
    misses("hard_swish_from_gate", "a gate on another tensor", TWO, f"{GATE} m = Mul(z, g) y = Div(m, six)"),

    fires("silu", "the plain form", X, "g = Sigmoid(x) y = Mul(g, x)", "Swish"),
    fires("silu", "a scaled gate", X, "a = Mul(c, x) g = Sigmoid(a) y = Mul(x, g)", "Swish", c=1.702),
    fires("silu", "an input that is itself scaled", X, "a = Mul(x, two) g = Sigmoid(a) y = Mul(a, g)",
          "Mul Swish"),
    misses("silu", "a gate that is an output", X, "y2 = Sigmoid(x) y = Mul(x, y2)"),
    misses("silu", "a gate with another reader", X, "g = Sigmoid(x) m = Mul(x, g) y = Add(m, g)"),
    misses("silu", "a gate on another tensor", TWO, "g = Sigmoid(z) y = Mul(x, g)"),
    misses("silu", "a scale that adds an axis", X, "a = Mul(c, x) g = Sigmoid(a) y = Mul(x, g)", c=[[[2.0]]]),

    fires("gelu", "a half on the input", X, f"{ERF} {HALVED}", "Gelu", root=math.sqrt(2)),
    fires("gelu", "a half on the product", X, f"{ERF} m = Mul(x, g) y = Mul(m, half)", "Gelu",
          root=math.sqrt(2)),
    fires("gelu", "a half on the gate", X, f"{ERF} m = Div(g, two) y = Mul(x, m)", "Gelu",
          root=[math.sqrt(2)]),
    misses("gelu", "another constant", X, f"{ERF} {HALVED}", root=1.414),
    misses("gelu", "no half", X, f"{ERF} y = Mul(x, g)", root=math.sqrt(2)),

    fires("prelu_from_halves", "a slope", X, HALVES, "PRelu", slope=0.3),
    misses("prelu_from_halves", "a slope that is not stored", X,
           HALVES.replace("Mul(slope, q)", "Mul(x, q)")),
    fires("cancel_negations", "a product", X, "n = Neg(x) p = Mul(n, three) y = Neg(p)", "Mul"),
    misses("cancel_negations", "a sum", X, "n = Neg(x) p = Add(n, three) y = Neg(p)"),

    fires("gelu_tanh", "a power", X, BY_POWER, "Gelu", **TANH_CONSTANTS),
    fires("gelu_tanh", "products", X, f"a = Mul(x, cubic) b = Mul(a, x) q = Mul(x, b) s = Add(q, x) {TANH}",
          "Gelu", **TANH_CONSTANTS),
    fires("gelu_tanh", "a factored cubic", X,
          f"a = Pow(x, two) b = Mul(a, cubic) c = Add(b, one) s = Mul(x, c) {TANH}", "Gelu",
          **TANH_CONSTANTS),
    misses("gelu_tanh", "another exponent", X, BY_POWER, **TANH_CONSTANTS | {"n": 5.0}),
    misses("gelu_tanh", "another coefficient", X, BY_POWER, **TANH_CONSTANTS | {"cubic": 0.0447}),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=str)
def test_fuse_activations(case):
    check(case, simplify, fuse_activations)


def test_every_rule_has_its_cases():
    assert_covered(CASES, fuse_activations)
