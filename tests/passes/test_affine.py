"""Scales and shifts folded into weights. All sizes are 4 where that could hide a wrong axis."""

import numpy as np
import pytest
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses, model_of

from fusewright.formats.onnx.reader import read_onnx
from fusewright.passes.affine import fold_affine
from fusewright.rewrite import Rewriter

CONV, GEMM, MATMUL = "affine_after_conv", "affine_after_gemm", "affine_after_matmul"
IMAGE, MATRIX, BATCH = "float[N,4,4,4] x", "float[4,4] x", "float[N,4,4] x"
PADDED = "t = Conv<pads=[1,1,1,1]>(x, w)"
NORMED = "y = BatchNormalization<epsilon=0.3>(t, gain, offset, mean, variance)"
STATISTICS = dict(zip(["gain", "offset", "mean", "variance"], np.abs(noise(4, 4))))
KERNEL, SQUARE, VECTOR, CHANNELS = noise(4, 4, 3, 3), noise(4, 4), noise(4), noise(4, 1, 1)

# fmt: off
CASES = [
    fires(CONV, "batch norm", IMAGE, f"{PADDED} {NORMED}", "Conv", w=KERNEL, **STATISTICS),
    fires(CONV, "a depthwise one with a bias", IMAGE, f"t = Conv<group=4>(x, w, b) {NORMED}", "Conv",
          w=noise(4, 1, 3, 3), b=VECTOR, **STATISTICS),
    fires(CONV, "a transposed one", IMAGE, f"t = ConvTranspose(x, w, b) {NORMED}", "ConvTranspose",
          w=KERNEL, b=VECTOR, **STATISTICS),
    fires(CONV, "a grouped transposed one", IMAGE, f"t = ConvTranspose<group=2>(x, w) {NORMED}",
          "ConvTranspose",
          w=noise(4, 2, 2, 2), **STATISTICS),
    fires(CONV, "a chain", IMAGE, f"{PADDED} a = Sub(t, c) b = Div(a, c) d = Add(c, b) y = Mul(two, d)",
          "Conv",
          w=KERNEL, c=CHANNELS),
    fires(CONV, "shared weights", IMAGE, f"{PADDED} {NORMED} u = Conv(x, w) y2 = Mul(u, c) y3 = Conv(x, w)",
          "Conv Conv Conv", w=KERNEL, c=CHANNELS, **STATISTICS),
    misses(CONV, "a vector along the width", IMAGE, f"{PADDED} y = Add(t, c)", w=KERNEL, c=VECTOR),
    misses(CONV, "a vector along the batch", "float[4,4,4,4] x", f"{PADDED} y = Mul(t, c)",
           w=KERNEL, c=noise(4, 1, 1, 1)),
    misses(CONV, "what adds channels", IMAGE, f"{PADDED} y = Mul(t, c)", w=KERNEL[:1], c=CHANNELS),
    misses(CONV, "what adds an axis", IMAGE, f"{PADDED} y = Mul(t, c)", w=KERNEL, c=noise(1, 1, 4, 1, 1)),
    misses(CONV, "a result that is an output", IMAGE, "y = Conv(x, w) y2 = Mul(y, two)", w=KERNEL),
    misses(CONV, "an activation between", IMAGE, f"{PADDED} r = Relu(t) y = Add(r, c)", w=KERNEL, c=CHANNELS),
    misses(CONV, "a shift before the padding", IMAGE, "a = Add(x, c) y = Conv<pads=[1,1,1,1]>(a, w)",
           w=KERNEL, c=CHANNELS),
    misses(CONV, "a division of a constant", IMAGE, "t = Conv(x, w) y = Div(c, t)",
           w=np.eye(4, dtype=np.float32)[..., None, None], c=CHANNELS),
    misses(CONV, "a division by zero", IMAGE, f"{PADDED} y = Div(t, zero)", w=KERNEL),
    misses(CONV, "weights that would overflow", IMAGE, "a = Div(x, c) t = Conv(a, w) y = Mul(t, c)",
           w=KERNEL * 1e25, c=1e20),
    misses(CONV, "a bias from an input", f"{IMAGE}, float[4] b", "t = Conv(x, w, b) y = Mul(t, two)",
           w=KERNEL),

    fires(GEMM, "every attribute", MATRIX,
          f"t = Gemm<alpha=0.5, beta=2.0, transA=1, transB=1>(x, w, b) {NORMED}",
          "Gemm", w=SQUARE, b=VECTOR, **STATISTICS),
    fires(GEMM, "a bias for each row", MATRIX, "t = Gemm(x, w, b) y = Mul(t, c)", "Gemm",
          w=SQUARE, b=noise(4, 1), c=VECTOR),
    fires(GEMM, "an empty product", "float[N,0] x", "t = Gemm(x, w) y = Add(t, c)", "Gemm", w=noise(0, 4),
          c=VECTOR),
    misses(GEMM, "a scale for each row", MATRIX, "t = Gemm(x, w) y = Mul(t, c)", w=SQUARE, c=noise(4, 1)),
    misses(GEMM, "a shift that enlarges", "float[2,3] x", "t = Gemm(x, w) y = Add(t, c)", w=noise(3, 1),
           c=noise(1, 5)),

    fires(MATMUL, "a scale after a bias", BATCH, "t = MatMul(x, w) a = Add(b, t) y = Mul(a, c)", "MatMul Add",
          w=SQUARE, b=VECTOR, c=noise(1, 4)),
    fires(MATMUL, "a vector", "float[4] x", "t = MatMul(x, w) y = Div(t, c)", "MatMul", w=SQUARE, c=VECTOR),
    fires(MATMUL, "batch norm of a matrix", MATRIX, f"t = MatMul(x, w) {NORMED}", "MatMul Add", w=SQUARE,
          **STATISTICS),
    misses(MATMUL, "batch norm of another axis", BATCH, f"t = MatMul(x, w) {NORMED}", w=SQUARE, **STATISTICS),
    misses(MATMUL, "what is folded already", BATCH, "t = MatMul(x, w) y = Add(t, b)", w=SQUARE, b=VECTOR),
    misses(MATMUL, "a bias that enlarges", "float[2,3] x", "t = MatMul(x, w) a = Add(t, b) y = Mul(a, two)",
           w=noise(3, 1), b=noise(5)),
    misses(MATMUL, "weights of rank 1", BATCH, "t = MatMul(x, w) y = Mul(t, w)", w=VECTOR),
    misses(MATMUL, "weights on the left", MATRIX, "t = MatMul(w, x) y = Mul(t, c)", w=SQUARE, c=VECTOR),
    misses(MATMUL, "integers", "int64[4,4] x", "t = MatMul(x, w) y = Div(t, c)", w=SQUARE.astype(np.int64),
           c=3),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=str)
def test_fold_affine(case):
    check(case, fold_affine)


def test_every_rule_has_its_cases():
    assert_covered(CASES, fold_affine)


def test_a_shift_leaves_shared_weights_shared():
    body = f"{PADDED} y = Add(t, c) y2 = Conv(x, w)"
    graph = read_onnx(model_of(IMAGE, body, w=KERNEL, c=CHANNELS)).graph
    fold_affine.run(Rewriter(graph))
    shifted, plain = graph.nodes()
    assert shifted.inputs[1] is plain.inputs[1]
