"""Constant folding and clean-up."""

import numpy as np
import pytest
from ir.building import graph_of, operators
from onnx import TensorProto
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses, model_of

from fusewright.formats.onnx.reader import read_onnx
from fusewright.ir import constant
from fusewright.ops.indexing import Gather
from fusewright.ops.random import uniform
from fusewright.passes.decompose import inline_imported
from fusewright.passes.simplify import fold_views, simplify, widen_weights
from fusewright.rewrite import Rewriter

X = "float[N,3] x"
TABLE = noise(600, 512)
TIED = "float[N,512] x, int64[N] i", "t = Transpose(w) y = MatMul(x, t) y2 = Gather(w, i)"


def casts(*types):
    """A chain of casts from `x` to `y`."""
    names = ["x", *(f"t{number}" for number in range(1, len(types))), "y"]
    return " ".join(
        f"{new} = Cast<to={getattr(TensorProto, to)}>({old})" for old, new, to in zip(names, names[1:], types)
    )


# fmt: off
MASKED = "b = Less(x, one) m = Cast<to=1>(b) t = Mul(x, m) y = Mul(t, m)"
COUNTING = """
    y = Loop(limit, , zero) <body = step (int64 i, bool go, float s) => (bool on, float next) {
        on = Identity(go) next = Add(s, one) }>
"""
DEQUANTIZED = "float[N,16] x", "t = Cast<to=1>(w) y = MatMul(x, t)"
BYTES = noise(16, 16, dtype=np.int8)
CASES = [
    fires("mask_twice", "flags", X, MASKED, "Less Cast Mul"),
    misses("mask_twice", "numbers", X, "m = Abs(x) t = Mul(x, m) y = Mul(t, m)"),
    fires("nan_test", "IsNaN", X, "t = Sqrt(x) y = IsNaN(t)", "Sqrt Equal Not"),
    misses("nan_test", "IsInf", X, "y = IsInf(x)"),
    misses("fold_constants", "quantized weights", *DEQUANTIZED, w=BYTES),
    # The reader folds small tensors itself, so these are large.
    fires("fold_constants", "a formula", X, "a = Exp(w) b = Mul(a, w) y = Add(x, b)", "Add",
          w=noise(100, 1, 3)),
    fires("fold_constants", "a whole output", X, "y = Mul(two, w)", "", w=noise(100)),
    fires("fold_constants", "integers by their own rules", X, "y = Div(a, b) y2 = Mod(a, b)", "",
          a=[-7, 7, 2**53 + 1] * 30, b=[2, -2, 1] * 30),
    fires("fold_constants", "an empty reduction", X, "y = ReduceSum(w, i)", "", w=noise(100, 0), i=[1]),
    fires("fold_constants", "large weights with one reader", "float[N,512] x",
          "t = Transpose(w) y = MatMul(x, t)", "MatMul", w=TABLE),
    misses("fold_constants", "what would inflate the model", X, "y = Expand(two, s)", s=[600, 512]),
    misses("fold_constants", "large weights with another reader", *TIED, w=TABLE),

    fires("squeeze_scalar", "one element", X, "y = Mul(x, c)", "Mul", c=[[2.0]]),
    misses("squeeze_scalar", "what adds an axis", X, "y = Mul(x, c)", c=[[[2.0]]]),

    fires("add_zero", "either order", X, "a = Add(c, x) y = Sub(a, zero)", "", c=[0.0] * 3),
    fires("add_zero", "one of two outputs of one value", X, "y = Relu(x) y2 = Add(y, zero)", "Relu"),
    misses("add_zero", "a broadcast", "float[3] x", "y = Add(x, c)", c=[[0.0] * 3] * 2),
    misses("add_zero", "a size that might be 1", "float[N] x", "y = Add(x, c)", c=[0.0] * 3),
    misses("add_zero", "an epsilon", X, "y = Add(x, c)", c=1e-30),
    misses("add_zero", "a negation", X, "y = Sub(zero, x)"),

    fires("multiply_by_one", "each operator", X, "a = Mul(one, x) b = Div(a, one) y = Pow(b, one)", ""),
    misses("multiply_by_one", "a change of rank", "float x", "y = Mul(x, c)", c=[1.0]),
    misses("multiply_by_one", "nearly one", X, "y = Mul(x, c)", c=1 + 2.0**-23),
    misses("multiply_by_one", "a reciprocal", X, "y = Div(one, x)"),
    misses("multiply_by_one", "integers that round", "int64[N,3] x", "a = Div(x, c) y = Mul(a, c)", c=4),
    misses("multiply_by_one", "what turns infinity to NaN", X,
           "a = Div(x, zero) y = Mul(a, zero) y2 = Sub(a, a)"),

    fires("keep_type", "one part", X, "a = Concat<axis=0>(x) y = Split<num_outputs=1>(a)", ""),
    misses("keep_type", "a new shape", "float[2,3] x", "y = Reshape(x, s)", s=[3, 2]),
    misses("keep_type", "a size that might be 1", "float[N] x", "y = Expand(x, s)", s=[3]),

    fires("slice_everything", "clamped bounds", X, "y = Slice(x, a, b, i)", "", a=[-9], b=[9], i=[-1]),
    misses("slice_everything", "a reversal", X, "y = Slice(x, a, b, i, a)", a=[-1], b=[-9], i=[1]),
    misses("slice_everything", "an axis that might be longer", X, "y = Slice(x, a, b)", a=[0], b=[2]),
    misses("slice_everything", "two slices of an axis", X, "t = Slice(x, a, b, a) y = Slice(t, a, b, a)",
           a=[1], b=[9]),

    fires("pad_nothing", "no amounts", X, 'y = Pad<mode="edge">(x, p)', "", p=[0, 0, 0, 0]),
    misses("pad_nothing", "a shift", X, "y = Pad(x, p)", p=[0, 1, 0, -1]),

    fires("resize_nothing", "scales of 1", X, "y = Resize(x, , s)", "", s=[1.0, 1.0]),
    misses("resize_nothing", "a real scale", X, "y = Resize(x, , s)", s=[1.0, 2.0]),

    fires("drop_empty_parts", "an empty part", f"{X}, float[N,0] e", "y = Concat<axis=1>(e, x, e)", ""),
    misses("drop_empty_parts", "a part that might be empty", f"{X}, float[N,M] e",
           "y = Concat<axis=1>(e, x)"),
    misses("drop_empty_parts", "a part that is empty along another axis", "float[0,2] x, float[0,1] e",
           "y = Concat<axis=1>(e, x)"),

    fires("merge_reshapes", "a zero that copies", "float[2,6] x", "a = Reshape(x, s) y = Reshape(a, t)",
          "Reshape", s=[3, 4], t=[0, -1, 2]),
    fires("merge_reshapes", "a zero that is zero", "float[N,0] x",
          "a = Reshape<allowzero=1>(x, s) y = Reshape<allowzero=1>(a, t)", "Reshape", s=[0, 4], t=[2, 0, 3]),
    fires("merge_reshapes", "negative axes", "float[1,N,1,1] x", "a = Squeeze(x, i) y = Squeeze(a, i)",
          "Reshape", i=[-1]),
    fires("merge_reshapes", "a shared first step", X, "y = Unsqueeze(x, i) y2 = Squeeze(y, i)", "Reshape",
          i=[0]),
    misses("merge_reshapes", "a transpose between", "float[2,6] x",
           "a = Reshape(x, s) b = Transpose(a) y = Reshape(b, s)", s=[3, 4]),

    fires("transpose_matrices_in_place", "the keys of attention", "float[2,3,4,5] x",
          "a = Reshape(x, s) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, t)", "Transpose",
          s=[6, 4, 5], t=[2, 3, 5, 4]),
    misses("transpose_matrices_in_place", "other matrices", "float[2,3,4,5] x",
           "a = Reshape(x, s) b = Transpose<perm=[0,2,1]>(a) y = Reshape(b, t)", s=[6, 5, 4], t=[2, 3, 5, 4]),

    fires("merge_transposes", "orders that do not commute", "float[3,3,3] x",
          "a = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(a)", "Transpose"),
    fires("merge_transposes", "two reversals", "float[N,3,M] x", "a = Transpose(x) y = Transpose(a)", ""),
    misses("merge_transposes", "a softmax between", "float[3,3] x",
           "a = Transpose(x) b = Softmax(a) y = Transpose(b)"),

    fires("merge_casts", "a wider float", X, casts("DOUBLE", "FLOAT"), ""),
    fires("merge_casts", "a wider integer", "int8[N,3] x", casts("INT64", "FLOAT"), "Cast"),
    misses("merge_casts", "a truncation", X, casts("INT32", "BOOL")),
    misses("merge_casts", "a round trip through an integer", X, casts("INT64", "FLOAT")),
    misses("merge_casts", "a narrower float", X, casts("FLOAT16", "DOUBLE")),
    misses("merge_casts", "a lost sign", "int8[N,3] x", casts("UINT8", "INT32")),
    misses("merge_casts", "a float that rounds", "int64[N,3] x", casts("DOUBLE", "INT64")),

    fires("square", "the exponent 2", X, "y = Pow(x, c)", "Mul", c=[2]),
    misses("square", "the exponent 3", X, "y = Pow(x, three)"),
    misses("square", "the base 2", X, "y = Pow(two, x)"),
]

VIEW_CASES = [
    fires("fold_view", "shared weights", *TIED, "MatMul Gather", w=TABLE),
    misses("fold_view", "an input", X, "y = Transpose(x)"),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=str)
def test_simplify(case):
    check(case, simplify)


@pytest.mark.parametrize("case", VIEW_CASES, ids=str)
def test_fold_views(case):
    check(case, fold_views)


WIDENING_CASES = [
    fires("widen_quantized", "bytes", *DEQUANTIZED, "MatMul", w=BYTES),
    misses("widen_quantized", "half precision", *DEQUANTIZED, w=BYTES.astype(np.float16)),
    fires("dequantize_weights", "stored bytes", X, "y = DequantizeLinear(w, half)", "", w=BYTES),
    misses("dequantize_weights", "an input", "int8[N] x", "y = DequantizeLinear(x, half)"),
]


@pytest.mark.parametrize("case", WIDENING_CASES, ids=str)
def test_widen_weights(case):
    check(case, inline_imported, widen_weights)


def test_every_rule_has_its_cases():
    assert_covered(WIDENING_CASES, widen_weights)
    assert_covered(CASES, simplify)
    assert_covered(VIEW_CASES, fold_views)


def simplified(graph):
    simplify.run(Rewriter(graph))
    return graph


@pytest.mark.parametrize(("limit", "left"), [(5, ""), (10**12, "Loop")])
def test_only_a_short_loop_of_constants_is_folded(limit, left):
    model = model_of(X, COUNTING, limit=np.int64(limit))
    assert operators(simplified(read_onnx(model).graph)) == left


def test_random_numbers_are_not_folded():
    assert "RandomKey" in operators(simplified(graph_of([], uniform((4,)))))


def test_an_index_out_of_range_is_left_for_the_run():
    assert operators(simplified(graph_of([], Gather(0)(constant([1, 2]), constant(2))))) == "Gather"


def test_a_comparison_of_sizes_is_folded_only_if_proved():
    model = model_of("float[N] x", "s = Shape(x) y = Equal(s, k) y2 = Less(s, j)", k=[1], j=[0])
    undecided, decided = simplified(read_onnx(model).graph).outputs
    assert (undecided.array, decided.scalar) == (None, False)


def test_dropping_a_part_keeps_the_sizes_that_it_fixed():
    model = model_of("float[N,3] x, float[4,0] e", "y = Concat<axis=1>(x, e)")
    assert simplified(read_onnx(model).graph).outputs[0].shape == (4, 3)
