"""Layer normalization, and its look-alikes."""

import pytest
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses

from fusewright.passes.normalization import fuse_norms
from fusewright.passes.simplify import simplify

X = "float[N,4,4] x"
SPELLED = """
    m = ReduceMean(x, i) c = Sub(x, m)
    p = Pow(c, n) v = ReduceMean(p, j) e = Add(v, epsilon) d = Sqrt(e) y = Div(c, d)
"""
LAST = {"i": [-1], "j": [-1], "n": 2.0, "epsilon": 0.25}
NORM = "t = LayerNormalization(x, w)"
W = noise(4)
MOMENTS = "m = ReduceMean(x, i) c = Sub(x, m) s = Mul(c, c) e = ReduceMean(s, i)"
CORRECTED = f"{MOMENTS} o = ReduceMean(c, j) p = Mul(o, o) q = Sub(e, p) v = Max(q, zero)"
GAIN = "a = Add(v, epsilon) d = Sqrt(a) r = Reciprocal(d) g = Mul(r, w)"
SHIFTED = "t = Mul(x, g) u = Mul(m, g) k = Sub(b, u) y = Add(t, k)"

# fmt: off
CASES = [
    fires("layer_norm", "the last axis", X, SPELLED, "LayerNorm", **LAST),
    fires("layer_norm", "two axes", X, SPELLED, "LayerNorm", **LAST | {"i": [1, 2], "j": [-1, -2]}),
    fires("layer_norm", "a vector", "float[4] x", SPELLED, "LayerNorm", **LAST),
    fires("layer_norm", "a reciprocal", X,
          SPELLED.replace("y = Div(c, d)", "r = Reciprocal(d) y = Mul(r, c)"),
          "LayerNorm", **LAST),
    misses("layer_norm", "an inner axis", X, SPELLED, **LAST | {"i": [1], "j": [1]}),
    misses("layer_norm", "means over different axes", X, SPELLED, **LAST | {"j": [1]}),
    misses("layer_norm", "another exponent", X, SPELLED, **LAST | {"n": 4.0}),
    misses("layer_norm", "an epsilon for each element", X, SPELLED,
           **LAST | {"epsilon": [0.1, 0.2, 0.3, 0.4]}),
    misses("layer_norm", "dropped axes", "float[4,4] x", SPELLED.replace("Mean", "Mean<keepdims=0>"), **LAST),
    misses("layer_norm", "sums", X, SPELLED.replace("Mean", "Sum"), **LAST),
    misses("layer_norm", "swapped operands", X, SPELLED.replace("Sub(x, m)", "Sub(m, x)"), **LAST),
    misses("layer_norm", "a mean that is an output", X, f"{SPELLED} y2 = Identity(m)", **LAST),

    fires("layer_norm_by_gain", "Keras 3's spelling", X, f"{CORRECTED} {GAIN} y = Mul(c, g)", "LayerNorm",
          w=W, **LAST),
    fires("layer_norm_by_gain", "tf.nn's spelling", X, f"{MOMENTS} v = Identity(e) {GAIN} {SHIFTED}",
          "LayerNorm", w=W, b=noise(4, seed=1), **LAST),
    misses("layer_norm_by_gain", "means over different axes", X, f"{CORRECTED} {GAIN} y = Mul(c, g)", w=W,
           **LAST | {"j": [1]}),

    fires("layer_norm_scale", "a vector", X, f"{NORM} y = Mul(g, t)", "LayerNorm", w=W, g=noise(1, 1, 4)),
    misses("layer_norm_scale", "another axis", X, f"{NORM} y = Mul(t, g)", w=W, g=noise(4, 1)),
    misses("layer_norm_scale", "a new axis", X, f"{NORM} y = Mul(t, g)", w=W, g=noise(1, 1, 1, 4)),
    misses("layer_norm_scale", "a norm with a bias", X, "t = LayerNormalization(x, w, w) y = Mul(t, w)", w=W),

    fires("layer_norm_bias", "a vector", X, f"{NORM} y = Add(t, b)", "LayerNorm", w=W, b=noise(1, 4)),
    fires("layer_norm_bias", "the whole layer", X,
          SPELLED.replace("y =", "t =") + "s = Mul(t, w) y = Add(b, s)",
          "LayerNorm", w=W, b=noise(1, 4), **LAST),
    misses("layer_norm_bias", "another axis", X, f"{NORM} y = Add(t, b)", w=W, b=noise(4, 1)),
    misses("layer_norm_bias", "a residual", X, f"{NORM} y = Add(t, x)", w=W),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=str)
def test_fuse_norms(case):
    check(case, simplify, fuse_norms)


def test_every_rule_has_its_cases():
    assert_covered(CASES, fuse_norms)
