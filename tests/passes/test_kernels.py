"""The forms that fused kernels are best at."""

import pytest
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses

from fusewright.passes.kernels import expose_epilogues, keep_attention, pad_thin_inputs
from fusewright.passes.layout import channels_last
from fusewright.passes.transformer import fuse_transformer

PADDED = "y = Conv<pads=[1,1,1,1]>(x, w)"
GROUPED = "y = Conv<group=3>(x, w)"
ROWS = "float[N,6] x"
SPLIT = "p = MatMul(x, w) r = Reshape(p, shape)"
LAYER = {"w": noise(6, 8), "shape": [0, 2, 4]}

GATED = "c = Conv(x, w) p = GlobalMaxPool(c)"

CASES = [
    fires(
        "single_filter",
        "many channels",
        "float[N,9,5] x",
        "y = Conv(x, w)",
        "Transpose Reshape Conv Fold Transpose",
        w=noise(1, 9, 3),
    ),
    misses("single_filter", "two filters", "float[N,9,5] x", "y = Conv(x, w)", w=noise(2, 9, 3)),
    fires(
        "extend_concat",
        "a dense block",
        f"{ROWS}, float[N,2] z",
        "y = Concat<axis=1>(x, z) y2 = Concat<axis=1>(x, z, x)",
        "Concat Concat",
    ),
    misses(
        "extend_concat",
        "another order",
        f"{ROWS}, float[N,2] z",
        "y = Concat<axis=1>(x, z) y2 = Concat<axis=1>(x, x, z)",
    ),
    fires(
        "pool_rows_first",
        "a gate",
        "float[N,4,M,5] x",
        f"{GATED} y = Mul(c, p)",
        "Transpose Conv Fold Fold Mul Transpose",
        w=noise(4, 4, 1, 1),
    ),
    misses(
        "pool_rows_first", "a small image", "float[1,4,5,5] x", f"{GATED} y = Mul(c, p)", w=noise(4, 4, 1, 1)
    ),
    fires("decompose_but_attention", "an activation", ROWS, "y = Relu(x)", "Max"),
    misses(
        "decompose_but_attention",
        "attention",
        ROWS,
        "t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
    ),
    fires(
        "pad_before_thin_conv",
        "three channels",
        "float[N,3,M,5] x",
        PADDED,
        "Pad Transpose Conv Transpose",
        w=noise(4, 3, 3, 3),
    ),
    misses("pad_before_thin_conv", "many channels", "float[N,9,M,5] x", PADDED, w=noise(4, 9, 3, 3)),
    misses(
        "pad_before_thin_conv",
        "a depthwise convolution",
        "float[N,3,M,5] x",
        "y = Conv<pads=[1,1,1,1], group=3>(x, w)",
        w=noise(3, 1, 3, 3),
    ),
    fires(
        "bias_as_addition",
        "a bias",
        "float[N,4,4,4] x",
        "y = Conv(x, w, b)",
        "Transpose Conv Add Transpose",
        w=noise(4, 4, 1, 1),
        b=noise(4),
    ),
    misses("bias_as_addition", "no bias", "float[N,4,4,4] x", "y = Conv(x, w)", w=noise(4, 4, 1, 1)),
    fires(
        "repeat_depthwise_input",
        "two filters a channel",
        "float[N,3,4,5] x",
        GROUPED,
        "Transpose Reshape Expand Reshape Conv Transpose",
        w=noise(6, 1, 2, 2),
    ),
    misses(
        "repeat_depthwise_input", "two channels a group", "float[N,6,4,5] x", GROUPED, w=noise(6, 2, 2, 2)
    ),
    fires("single_column", "a vector", ROWS, "y = MatMul(x, w)", "Mul Fold Reshape", w=noise(6)),
    fires(
        "single_column",
        "a batch of columns",
        f"{ROWS}, float[2,6,1] z",
        "y = MatMul(x, z)",
        "Reshape Mul Fold",
    ),
    misses("single_column", "a width that may be 1", f"{ROWS}, float[6,M] z", "y = MatMul(x, z)"),
    fires(
        "elementwise_before_reshape",
        "an activation",
        ROWS,
        f"{SPLIT} y = Relu(r)",
        "MatMul Max Reshape",
        **LAYER,
    ),
    fires(
        "elementwise_before_reshape",
        "a residual",
        f"{ROWS}, float[N,2,4] z",
        f"{SPLIT} y = Sub(z, r)",
        "Reshape MatMul Sub Reshape",
        **LAYER,
    ),
    fires(
        "elementwise_before_reshape",
        "a bias along the last axis",
        ROWS,
        f"{SPLIT} y = Add(r, b)",
        "MatMul Expand Reshape Add Reshape",
        **LAYER,
        b=noise(4),
    ),
    misses(
        "elementwise_before_reshape",
        "a sum of two products",
        f"{ROWS}, float[N,2,6] z",
        f"{SPLIT} q = MatMul(z, v) y = Add(r, q)",
        **LAYER,
        v=noise(6, 4),
    ),
    misses(
        "elementwise_before_reshape",
        "a bias along another axis",
        ROWS,
        f"{SPLIT} y = Add(r, b)",
        **LAYER,
        b=noise(2, 1),
    ),
    misses(
        "elementwise_before_reshape",
        "a reshape that is an output",
        ROWS,
        "p = MatMul(x, w) y = Reshape(p, shape) y2 = Relu(y)",
        **LAYER,
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_rule(case):
    check(case, pad_thin_inputs, channels_last, fuse_transformer, keep_attention, expose_epilogues)


def test_every_rule_has_cases():
    assert_covered(CASES, pad_thin_inputs, keep_attention, expose_epilogues)
