"""The rules that serve files: each where it fires, and where it must not."""

import numpy as np
import pytest
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses

from fusewright.passes.activations import factor_gates
from fusewright.passes.affine_forward import affine_as_norm, fold_affine_forward
from fusewright.passes.branches import merge_branches
from fusewright.passes.layout import cancel_transposes
from fusewright.passes.movement import fuse_repeats, merge_movement, split_slices
from fusewright.passes.padding import expand_dilations, fold_padding
from fusewright.passes.products import fuse_gemm, fuse_sequences
from fusewright.passes.simplify import simplify

IMAGE, ROWS, CUBE = "float[N,4,4,4] x", "float[N,4] x", "float[4,4,4] x"
K = {
    "w": noise(4, 4, 3, 3),
    "grouped": noise(6, 2, 1, 1),
    "m": noise(4, 4),
    "tall": noise(8, 4),
    "b": noise(4),
    "c": noise(4, 1, 1),
    "far": 1e4,
    "ring": [0, 0, 1, 1, 0, 0, 1, 1],
    "crop": [0, 0, -1, 0, 0, 0, 0, 0],
    "deep": [0, 1, 0, 0, 0, 0, 0, 0],
    "bottom": -np.inf,
    "wide": [1, 4, 1],
    "square": [4, 4],
    **{f"i{number}": [number] for number in range(5)},
    "back": [-1],
}
LAST = "Transpose<perm=[0,2,3,1]>"
FIRST = "Transpose<perm=[0,3,1,2]>"
REPEATED = (
    "u = Unsqueeze(t, i2) e = Expand(u, thrice) r = Reshape(e, higher) "
    "v = Unsqueeze(r, i3) f = Expand(v, twice) y = Reshape(f, larger)"
)
REPEATS = {"thrice": [3, 1, 1], "higher": [0, 6, 2, 4], "twice": [2, 1], "larger": [0, 6, 4, 4]}
SCALED = "s = Mul(x, c) t = Add(s, c)"
POOL = "kernel_shape=[3,3]"
HEADS = "float[N,2,2,3] x, float[N,2,3,3] u, float[N,{},4,1] v"
FLATTENED = (
    " ".join(f"t{n} = {LAST}({n}) f{n} = Flatten(t{n})" for n in "xuv") + " y = Concat<axis=1>(fx, fu, fv)"
)
TWINS = "float[N,4] x, float[N,4] u"
SHIFTED = "p = Slice(x, i0, i3, i1) q = Slice(x, i1, i4, i1) j = Concat<axis=2>({}) y = MatMul(j, tall)"
RNN = "float[M,N,4] x", "p = MatMul(x, m) {} y = RNN<hidden_size=4>(q, gates, gates)"
GATE = "p = GlobalAveragePool(x) g = {}(p) t = Mul(x, g) y = Add(x, t)"


def branches(last):
    ends = {"x": "Add(cx, one)", "u": last}
    chains = " ".join(
        f"a{n} = Abs({n}) b{n} = Sqrt(a{n}) c{n} = Tanh(b{n}) d{n} = {end}" for n, end in ends.items()
    )
    return f"{chains} y = Concat<axis=1>(dx, du)"


def yes(rule, about, inputs, body, result, **constants):
    return fires(rule, about, inputs, body, result, **K | constants)


def no(rule, about, inputs, body, **constants):
    return misses(rule, about, inputs, body, **K | constants)


# fmt: off
CASES = {
    merge_movement: [
        yes("transpose_of_units", "a unit axis", "float[2,1,3] x", "y = Transpose<perm=[1,0,2]>(x)",
            "Reshape"),
        no("transpose_of_units", "real axes", "float[2,1,2] x", "y = Transpose<perm=[2,1,0]>(x)"),
        yes("transpose_of_units", "a dynamic size behind a reshape", ROWS,
            "u = Unsqueeze(x, middle) y = Transpose<perm=[0,3,1,2]>(u)", "Reshape", middle=[1, 2]),
        yes("reshape_after_units", "pooled channels", "float[N,4,1,1] x", f"a = {LAST}(x) y = Flatten(a)",
            "Reshape"),
        no("reshape_after_units", "an image", IMAGE, f"a = {LAST}(x) y = Flatten(a)"),
        yes("transpose_into_weights", "flattened features", "float[N,2,3,4] x",
            f"a = {LAST}(x) f = Flatten(a) y = MatMul(f, dense)", "Reshape MatMul", dense=noise(24, 5)),
        no("transpose_into_weights", "a moved batch", "float[2,2,2] x",
           "a = Transpose<perm=[1,0,2]>(x) f = Flatten(a) y = MatMul(f, m)"),
        yes("transposes_around_units", "a squeeze", "float[1,N,4,4] x",
            "a = Transpose<perm=[0,2,1,3]>(x) s = Squeeze(a, i0) y = Transpose<perm=[0,2,1]>(s)",
                "Transpose Reshape"),
        no("transposes_around_units", "a shuffle", "float[2,8] x",
            "a = Transpose(x) s = Reshape(a, square) y = Transpose(s)"),
        yes("merge_slices", "two axes", CUBE, "a = Slice(x, i1, i3, i0) y = Slice(a, i3, i0, i1, back)",
            "Slice"),
        yes("merge_slices", "one axis", "float[9] x",
            "a = Slice(x, i1, back, i0, i2) y = Slice(a, i1, back, i0)", "Slice"),
        no("merge_slices", "a reversal", CUBE, "a = Slice(x, i3, i0, i0, back) y = Slice(a, i1, i3, i0)"),
        no("merge_slices", "a dynamic axis", ROWS, "a = Slice(x, i1, i4, i0) y = Slice(a, i0, back, i0)"),
        yes("slice_as_gather", "a squeezed row", CUBE, "a = Slice(x, back, i4, i1) y = Squeeze(a, i1)",
            "Gather"),
        no("slice_as_gather", "another reshape", CUBE, "a = Slice(x, i1, i2, i1) y = Reshape(a, back)"),
        yes("merge_concats", "one axis", TWINS, "a = Concat<axis=1>(x, u) y = Concat<axis=-1>(u, a)",
            "Concat"),
        no("merge_concats", "two axes", CUBE, "a = Concat<axis=0>(x, x) y = Concat<axis=1>(a, a)"),
        yes("concat_of_split", "the same order", ROWS,
            "p, q = Split<axis=1, num_outputs=2>(x) y = Concat<axis=1>(p, q)", ""),
        no("concat_of_split", "a swap", ROWS,
            "p, q = Split<axis=1, num_outputs=2>(x) y = Concat<axis=1>(q, p)"),
        yes("reshape_of_filled", "one number", ROWS, "s = Shape(x) e = Expand(two, s) y = Unsqueeze(e, i0)",
            "Expand"),
        no("reshape_of_filled", "a row", ROWS, "s = Shape(x) e = Expand(b, s) y = Unsqueeze(e, i2)"),
        yes("broadcast_instead_of_expand", "a full operand", ROWS,
            "s = Shape(x) e = Expand(b, s) y = Mul(x, e)", "Mul"),
        no("broadcast_instead_of_expand", "PRelu", "float[N,1] x", "e = Expand(x, i4) y = PRelu(e, b)"),
        no("broadcast_instead_of_expand", "a thin one", "float[N,1,4] x",
            "e = Expand(x, wide) y = Mul(e, x)"),
    ],
    split_slices: [
        yes("slices_as_split", "a tiling", ROWS, "y = Slice(x, i1, i4, i1) y2 = Slice(x, i0, i1, i1)",
            "Split"),
        no("slices_as_split", "an overlap", ROWS, "y = Slice(x, i1, i3, i1) y2 = Slice(x, i0, i2, i1)"),
    ],
    cancel_transposes: [
        yes("turn_region", "axes and constants", IMAGE,
            f"a = {LAST}(x) s = Mul(a, b) r = ReduceMax(s, i1) y = Transpose<perm=[0,3,1,2]>(r)",
                "Mul ReduceMax"),
        yes("turn_region", "a mean that drops its axes", IMAGE,
            f"a = {LAST}(x) y = ReduceMean<keepdims=0>(a, space)", "ReduceMean", space=[1, 2]),
        yes("turn_region", "indices along an axis", IMAGE,
            f"a = {LAST}(x) g = Gather<axis=1>(a, picked) y = {FIRST}(g)", "Gather", picked=[3, 0, 0]),
        yes("turn_region", "quantization by channel", IMAGE,
            f"a = {LAST}(x) q = QuantizeLinear<axis=3>(a, steps) d = DequantizeLinear<axis=3>(q, steps) "
            f"y = {FIRST}(d)", "Quantize Dequantize", steps=[0.1, 0.2, 0.3, 0.4]),
        yes("turn_region", "what parts a window from its padding and activation", IMAGE,
            f"p = Pad(x, ring) a = {FIRST}(p) k = MaxPool<{POOL}>(a) t = {LAST}(k) y = Relu(t)",
            "Transpose Pad MaxPool Relu Transpose"),
        no("turn_region", "an inner softmax, for no fewer transposes", IMAGE,
           f"k = Conv(x, w) t = {LAST}(k) s = Softmax(t) y = MatMul(s, m)"),
        yes("transpose_without_units", "sequences as images of one row", "float[N,4,1,5] x",
            f"k = Conv(x, line) t = {LAST}(k) s = Squeeze(t, i1) r = Relu(s) u = Unsqueeze(r, i1) "
            f"a = {FIRST}(u) y = Conv(a, line)", "Conv Reshape Relu Reshape Conv", line=noise(4, 4, 1, 2)),
        no("transpose_without_units", "a flattened image", IMAGE,
           f"k = Conv(x, w) t = {LAST}(k) y = Flatten(t)"),
        no("turn_region", "a lone transpose", IMAGE, f"a = {LAST}(x) y = Exp(a)"),
        no("turn_region", "a shuffle", CUBE, "a = Transpose(x) s = Flatten(a) y = Transpose(s)"),
    ],
    fuse_repeats: [
        yes("repeat_as_resize", "rows and columns", IMAGE, f"k = Conv(x, w) t = {LAST}(k) {REPEATED}",
            "Conv Transpose Resize", **REPEATS),
        no("repeat_as_resize", "what no window gives", "float[N,2,2,4] t", REPEATED, **REPEATS),
    ],
    fold_padding: [
        yes("merge_pads", "one fill", IMAGE, "a = Pad(x, ring) y = Pad(a, deep)", "Pad"),
        no("merge_pads", "two fills", IMAGE, "a = Pad(x, ring, one) y = Pad(a, deep)"),
        no("merge_pads", "a crop", IMAGE, "a = Pad(x, crop) y = Pad(a, ring)"),
        yes("pad_into_window", "a convolution", IMAGE, "a = Pad(x, ring) y = Conv<pads=[1,0,0,1]>(a, w)",
            "Conv"),
        yes("pad_into_window", "an average", IMAGE, f"a = Pad(x, ring) y = AveragePool<{POOL}>(a)",
            "AveragePool"),
        yes("pad_into_window", "-inf before a maximum", IMAGE,
            f"a = Pad(x, ring, bottom) y = MaxPool<{POOL}>(a)", "MaxPool"),
        no("pad_into_window", "zeros before a maximum", IMAGE, f"a = Pad(x, ring) y = MaxPool<{POOL}>(a)"),
        yes("pad_into_window", "zeros around what is not negative", IMAGE,
            f"r = Relu(x) a = Pad(r, ring) y = MaxPool<{POOL}>(a)", "Relu MaxPool"),
        no("pad_into_window", "zeros around a clip that may be negative", IMAGE,
           f"r = Clip(x, low, six) a = Pad(r, ring) y = MaxPool<{POOL}>(a)", low=-1.0),
        no("pad_into_window", "an average of the data alone", IMAGE,
            f"a = Pad(x, ring) y = AveragePool<{POOL}, pads=[1,1,1,1]>(a)"),
        no("pad_into_window", "ceil mode", IMAGE,
            f"a = Pad(x, ring) y = AveragePool<{POOL}, strides=[2,2], ceil_mode=1>(a)"),
        no("pad_into_window", "a reflection", IMAGE, 'a = Pad<mode="reflect">(x, ring) y = Conv(a, w)'),
        no("pad_into_window", "a crop", IMAGE, "a = Pad(x, crop) y = Conv(a, w)"),
        no("pad_into_window", "channels", "float[N,3,4,4] x", "a = Pad(x, deep) y = Conv(a, w)"),
        no("pad_into_window", "SAME", IMAGE, 'a = Pad(x, ring) y = Conv<auto_pad="SAME_UPPER">(a, w)'),
    ],
    expand_dilations: [
        yes("expand_dilation", "2", IMAGE, "y = Conv<dilations=[2,2], pads=[2,2,2,2]>(x, w, b)", "Conv"),
        no("expand_dilation", "8", IMAGE, "y = Conv<dilations=[8,8], pads=[8,8,8,8]>(x, w)"),
    ],
    fuse_gemm: [
        yes("product_and_bias", "a row", ROWS, "t = MatMul(x, m) y = Add(b, t)", "Gemm"),
        no("product_and_bias", "a bias that enlarges", ROWS, "t = MatMul(x, m) y = Add(t, b)", m=noise(4, 1)),
        no("product_and_bias", "rank 3", CUBE, "t = MatMul(x, m) y = Add(t, b)"),
        yes("transposed_operand", "a swap", TWINS, "t = Transpose(u) y = MatMul(x, t)", "Gemm"),
        no("transposed_operand", "batch axes", CUBE, "t = Transpose<perm=[1,0,2]>(x) y = MatMul(x, t)"),
    ],
    fuse_sequences: [
        yes("product_over_repeated_parts", "a row per sequence", "float[N,4,4] x, float[N,1,4] u",
            "e = Expand(u, wide) j = Concat<axis=2>(e, x) y = MatMul(j, tall)", "MatMul MatMul Add"),
        no("product_over_repeated_parts", "repeated features", "float[N,4] x, float[N,1] u",
           "e = Expand(u, i4) j = Concat<axis=1>(e, x) y = MatMul(j, tall)"),
        yes("product_over_shifted_parts", "a window", "float[N,4,4] x", SHIFTED.format("p, q"),
            "Transpose Conv Transpose"),
        no("product_over_shifted_parts", "another order", "float[N,4,4] x", SHIFTED.format("q, p")),
        yes("projection_into_recurrent", "a product", RNN[0], RNN[1].format("q = Identity(p)"), "RNN",
            gates=noise(1, 4, 4) / 30),
        no("projection_into_recurrent", "a bias that widens the product", "float[M,N,1] x",
            "p = MatMul(x, m) q = Add(p, b) y = RNN<hidden_size=4>(q, gates, gates, biases)",
            m=noise(1, 1), gates=noise(1, 4, 4) / 30, biases=noise(1, 8)),
        no("projection_into_recurrent", "a bias with nowhere to go", RNN[0], RNN[1].format("q = Add(p, b)"),
            gates=noise(1, 4, 4) / 30),
    ],
    merge_branches: [
        yes("transpose_flatten_concat", "equal depths", HEADS.format(2), FLATTENED,
            "Reshape Reshape Reshape Concat Transpose Reshape"),
        no("transpose_flatten_concat", "different depths", HEADS.format(3), FLATTENED),
        yes("batch_equal_branches", "one function", TWINS, branches("Add(cu, one)"),
            "Concat Reshape Abs Sqrt Tanh Add Reshape"),
        no("batch_equal_branches", "another constant", TWINS, branches("Add(cu, two)")),
        no("batch_equal_branches", "functions of scalars", "float x, float u",
            branches("Add(cu, b)").replace("one", "b").replace("axis=1", "axis=0")),
    ],
    fold_affine_forward: [
        yes("affine_before_conv", "groups", IMAGE, f"{SCALED} y = Conv<group=2>(t, grouped)", "Conv",
            c=noise(4, 1, 1) / 3),
        yes("affine_before_conv", "the scale alone before padding", IMAGE,
            f"{SCALED} y = Conv<pads=[1,1,1,1]>(t, w)", "Add Conv"),
        no("affine_before_conv", "a shift before padding", IMAGE,
            "t = Add(x, one) y = Conv<pads=[1,1,1,1]>(t, w)"),
        no("affine_before_conv", "a large shift", IMAGE, "t = Sub(x, far) y = Conv(t, w)"),
        no("affine_before_conv", "a scale along the width", IMAGE, "t = Mul(x, b) y = Conv(t, w)"),
        yes("affine_before_product", "a scale", CUBE, "t = Mul(x, b) y = MatMul(t, m)", "MatMul"),
        yes("affine_before_product", "a shift before Gemm", ROWS,
            "t = Add(x, one) y = Gemm<transB=1, alpha=2.0>(t, tall)", "Gemm Add"),
        no("affine_before_product", "a scale of rows", CUBE, "t = Mul(x, c) y = MatMul(t, m)"),
        no("affine_before_product", "a time step that its scale spreads out", "float[1] x",
            "t = Mul(x, rates) y = MatMul(t, m)", rates=noise(1, 4)),
        no("affine_before_product", "a large shift", ROWS, "t = Add(x, far) y = Gemm(t, m)"),
        yes("affine_through_views", "a transpose", IMAGE, f"t = Conv(x, w) a = {LAST}(t) y = Mul(a, b)",
            "Conv Mul Transpose"),
        no("affine_through_views", "a spatial axis", IMAGE,
            f"t = Conv<pads=[1,1,1,1]>(x, w) a = {LAST}(t) y = Mul(a, c)"),
        yes("scale_through_product", "a query", CUBE, "q = MatMul(x, m) s = MatMul(q, x) y = Div(s, three)",
            "MatMul Div MatMul"),
        no("scale_through_product", "no weights", CUBE, "s = MatMul(x, x) y = Div(s, three)"),
    ],
    affine_as_norm: [
        yes("scale_and_shift", "channels", IMAGE, "s = Mul(x, c) y = Add(s, one)", "BatchNorm"),
        no("scale_and_shift", "the width", IMAGE, "s = Mul(x, b) y = Add(s, one)"),
    ],
    factor_gates: [
        yes("gated_residual", "a gate per channel", IMAGE, GATE.format("Sigmoid"),
            "ReduceMean Sigmoid Add Mul"),
        no("gated_residual", "a factor that may be -1", IMAGE, GATE.format("Tanh")),
    ],
}
# fmt: on


@pytest.mark.parametrize(
    ("subject", "case"), [(p, c) for p in CASES for c in CASES[p]], ids=lambda x: getattr(x, "name", str(x))
)
def test_rule(subject, case):
    check(case, simplify, subject, simplify)


def test_an_average_that_overhangs_its_padding_keeps_its_divisor():
    body = "a = Pad(x, ring) y = AveragePool<kernel_shape=[7,7], strides=[7,7], count_include_pad=1>(a)"
    case = yes("pad_into_window", "an overhanging window", IMAGE, body, "AveragePool")
    case.model.opset_import[0].version = 13  # Later ones count the padding, not the window.
    check(case, fold_padding)


def test_every_rule_has_its_cases():
    for subject, cases in CASES.items():
        assert_covered(cases, subject, sweep_rules=[sweep.__name__ for sweep in subject.sweeps])
