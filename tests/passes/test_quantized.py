"""From Quantize and Dequantize pairs to integer operators."""

import numpy as np
import pytest
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses

from fusewright.ir import Graph, constant
from fusewright.ops.movement import transpose
from fusewright.ops.quantization import dequantize
from fusewright.passes.decompose import inline_imported
from fusewright.passes.layout import channels_last
from fusewright.passes.quantized import fuse_quantized, keep_quantized, narrow_products, unpack_in_kernel
from fusewright.passes.requantization import merge_scales, round_in_place
from fusewright.passes.simplify import simplify, widen_weights
from fusewright.rewrite import Rewriter


def weights(*shape, dtype=np.int8):
    """Of 7 bits, which ONNX Runtime multiplies without saturating."""
    return np.random.default_rng(shape).integers(0 if dtype == np.uint8 else -64, 64, shape).astype(dtype)


def steps(*shape):
    """Powers of two, so that no rounding falls differently in the source and in the result."""
    return (2.0 ** np.random.default_rng(shape).integers(-6, -3, shape)).astype(np.float32)


Q = {"s": 0.125, "z": np.uint8(3), "u": 0.25, "o": np.uint8(0), "minus": -0.125}
ROWS, IMAGE, FLOATS = "uint8[N,16] q", "uint8[N,16,5,5] q", "float[N,16] x"
X = "x = DequantizeLinear(q, s, z)"
W = "v = DequantizeLinear<axis={}>(w, c)".format
MATRIX = Q | {"w": weights(16, 8), "c": steps(8)}
FILTERS = Q | {"w": weights(8, 16, 3, 3), "c": steps(8), "b": noise(8)}
TABLE = {"w": weights(40, 32), "i": [[3, 39], [0, -1]]}
BLOCKS = "v = DequantizeLinear<axis={}, block_size=8>(w, c)".format

# fmt: off
KEEPING = [
    fires("quantize_again", "equal parameters", ROWS, f"{X} y = QuantizeLinear(x, s, z)", "", **Q),
    misses("quantize_again", "another scale", ROWS, f"{X} y = QuantizeLinear(x, u, z)", **Q),
    misses("quantize_again", "another zero point", ROWS, f"{X} y = QuantizeLinear(x, s, o)", **Q),
    fires("transpose_integers", "a scale for each column", FLOATS, f"{W(1)} y = Transpose(v)",
          "Dequantize", **MATRIX),
    fires("transpose_integers", "blocks", FLOATS, f"{BLOCKS(0)} y = Transpose(v)", "Dequantize",
          w=weights(16, 8), c=steps(2, 8)),
    misses("transpose_integers", "floats", FLOATS, "y = Transpose(x)"),
    fires("move_integers", "one scale", IMAGE, f"{X} y = Flatten(x)", "Reshape Dequantize", **Q),
    misses("move_integers", "a scale for each channel", IMAGE, "x = DequantizeLinear(q, c) y = Flatten(x)",
           c=steps(16)),
    fires("pool_integers", "a maximum", IMAGE, f"{X} y = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)",
          "MaxPool Dequantize", **Q),
    misses("pool_integers", "a negative scale", IMAGE,
           "x = DequantizeLinear(q, minus, z) y = MaxPool<kernel_shape=[3,3]>(x)", **Q),
    fires("gather_integers", "a scale for each row", "int64[2] j", f"{W(0)} y = Gather(v, j)",
          "Gather Gather Dequantize", w=weights(40, 32), c=steps(40)),
    fires("gather_integers", "blocks within rows", "int64[2,1] j", f"{BLOCKS(1)} y = Gather(v, j)",
          "Gather Gather Dequantize", w=weights(40, 32), c=steps(40, 4)),
    misses("gather_integers", "blocks of rows", FLOATS, f"{BLOCKS(0)} y = Gather(v, i)", c=steps(5, 32),
           **TABLE),
    fires("expose_quantized_gemm", "quantized weights", FLOATS, f"{W(0)} y = Gemm<transB=1>(x, v, b)",
          "Dequantize MatMul Add", w=weights(8, 16), c=steps(8), b=noise(8)),
    misses("expose_quantized_gemm", "float weights", FLOATS, "y = Gemm(x, w)", w=noise(16, 8)),
]
FUSING = [
    fires("matmul_in_integers", "a scale for each column", ROWS, f"{X} {W(1)} y = MatMul(x, v)",
          "Centre Cast MatMul Cast Mul Mul", **MATRIX),
    misses("matmul_in_integers", "data that the model left in float", FLOATS, f"{W(1)} y = MatMul(x, v)",
           **MATRIX),
    misses("matmul_in_integers", "a scale for each step of the sum", ROWS, f"{X} {W(0)} y = MatMul(x, v)",
           **Q, w=weights(16, 16), c=steps(16)),
    misses("matmul_in_integers", "a scale for each feature", ROWS,
           f"x = DequantizeLinear(q, d) {W(1)} y = MatMul(x, v)", **MATRIX, d=steps(16)),
    fires("conv_in_integers", "a bias and padding", IMAGE, f"{X} {W(0)} y = Conv<pads=[1,1,1,1]>(x, v, b)",
          "Centre Cast Conv Cast Reshape Mul Mul Reshape Add", **FILTERS),
    misses("conv_in_integers", "a scale for each input channel", IMAGE, f"{X} {W(1)} y = Conv(x, v)",
           **Q, w=weights(16, 16, 1, 1), c=steps(16)),
    fires("centre_weights", "unsigned weights", ROWS, "y = MatMulInteger(q, w, z, z)", "Centre Cast MatMul",
          **Q, w=weights(16, 30000, dtype=np.uint8)),
    misses("centre_weights", "weights that are an input", f"{ROWS}, uint8[16,8] w",
           "y = MatMulInteger(q, w)"),
]
NARROWING = [
    fires("integer_product", "one zero point", ROWS, "y = MatMulInteger(q, w, z)", "IntegerMatMul", **MATRIX),
    fires("integer_product", "a depthwise convolution", IMAGE, "y = ConvInteger<group=16>(q, w, z)",
          "Centre Transpose Cast Conv Cast Transpose", **Q, w=weights(16, 1, 3, 3, dtype=np.uint8)),
    misses("integer_product", "wide integers", "int32[N,16] x", "y = MatMul(x, w)",
           w=weights(16, 8, dtype=np.int32)),
    fires("expose_integer_phases", "a transposed convolution", IMAGE,
          f"{X} {W(1)} y = ConvTranspose<strides=[2,2]>(x, v)",
          "Transpose Reshape IntegerMatMul Reshape Reshape Cast Mul Transpose",
          **Q, w=weights(16, 8, 2, 2), c=steps(8)),
    misses("expose_integer_phases", "floats", "float[N,16,5,5] x", "y = ConvTranspose(x, w)",
           w=noise(16, 8, 2, 2)),
]
UNPACKING = [
    fires("dequantizing_matmul", "blocks along the sum", FLOATS, f"{BLOCKS(0)} y = MatMul(x, v)",
          "DequantizingMatMul",
          w=weights(16, 8), c=steps(2, 8)),
    misses("dequantizing_matmul", "blocks of columns", FLOATS, f"{BLOCKS(1)} y = MatMul(x, v)",
           w=weights(16, 16), c=steps(16, 2)),
]
SUM = f"{X} t = DequantizeLinear(r, u, o) a = Add(x, t)"
MERGING = [
    fires("relu_by_saturation", "the lowest zero point", FLOATS, "r = Relu(x) y = QuantizeLinear(r, s, o)",
          "Quantize",
          **Q),
    misses("relu_by_saturation", "a zero point of 0 in int8", FLOATS,
           "r = Relu(x) y = QuantizeLinear(r, s, k)",
           **Q, k=np.int8(0)),
    misses("relu_by_saturation", "a negative scale", FLOATS, "r = Relu(x) y = QuantizeLinear(r, minus, o)",
           **Q),
    fires("divide_scales", "a sum of integers", f"{ROWS}, uint8[16] r", f"{SUM} y = QuantizeLinear(a, u, z)",
          "Dequantize Dequantize Add Quantize", **Q),
    misses("divide_scales", "a sum that is read elsewhere", f"{ROWS}, uint8[16] r",
           f"{SUM} y = QuantizeLinear(a, u, z) y2 = Neg(a)", **Q),
    misses("divide_scales", "floats", FLOATS, "y = QuantizeLinear(x, s, z)", **Q),
]
TINY = {"s": 2.0**-7, "z": np.uint8(101), "o": np.uint8(0)}
ROUNDING = [
    fires("round_without_storing", "a pair", FLOATS,
          "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
          "Div Less Where Min Add Sub Mul", **TINY),
    misses("round_without_storing", "another zero point", FLOATS,
           "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, o)", **TINY),
    fires("round_by_addition", "an odd zero point", FLOATS, "y = QuantizeLinear(x, s, z)",
          "Div Round Cast Add Less Where Min Add BitCast Cast", **TINY),
    misses("round_by_addition", "a pair", FLOATS,
           "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", **TINY),
]
# fmt: on
for case in ROUNDING:
    case.model.opset_import[0].version = 26  # The first with BitCast

GROUPS = [
    (KEEPING, [keep_quantized]),
    (FUSING, [fuse_quantized]),
    (NARROWING, [fuse_quantized, widen_weights, simplify, channels_last, narrow_products]),
    (UNPACKING, [unpack_in_kernel]),
    (MERGING, [merge_scales]),
    (ROUNDING, [round_in_place]),
]


@pytest.mark.parametrize(
    ("case", "passes"),
    [pytest.param(case, passes, id=str(case)) for cases, passes in GROUPS for case in cases],
)
def test_rules(case, passes):
    check(case, inline_imported, simplify, *passes, writable=case.rule != "conv_in_integers")


def test_every_rule_has_its_cases():
    for cases, passes in GROUPS:
        assert_covered(cases, passes[-1])


def test_transposed_weights_are_not_copied():
    stored = weights(16, 8)
    graph = Graph([], {"y": transpose(dequantize(constant(stored), steps(8), axis=1), (1, 0))})
    keep_quantized.run(Rewriter(graph))
    turned = graph.outputs[0].operands[0].data
    assert np.array_equal(turned, stored.T)
    assert np.shares_memory(turned, stored)
