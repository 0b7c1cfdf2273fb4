"""Attention, rotary embeddings and residual norms as single operators of a file."""

import numpy as np
import pytest
from ops.reference import noise
from optimize.layers import CONSTANTS, PADDING_MASK, attention, layer_norm
from optimize.support import op_types, optimized
from passes.cases import model_of

TOKENS = "float[N,M,8] x"
GUARDED = "raw = Softmax<axis=-1>(masked) nan = IsNaN(raw) weights = Where(nan, zero, raw)"
ROTARY = """
    a = Slice(x, i0, i2, last) b = Slice(x, i2, i4, last) n = Neg(b) swapped = Concat<axis=3>(n, a)
    both = Concat<axis=1>(angles, {}) cosines = Cos(both) sines = Sin(both)
    p = Mul(x, cosines) q = Mul(swapped, sines) y = Add(p, q)
"""


def at_23(inputs, body, feeds=None, **constants):
    return op_types(optimized(model_of(inputs, body, **CONSTANTS, **constants), feeds, opset=23))


def test_a_row_that_is_all_padding_keeps_its_uniform_weights():
    feed = {"x": noise(2, 3, 8), "flags": np.float32([[1, 1, 0], [0, 0, 0]])}
    body = attention("x", "y", masking=PADDING_MASK)
    assert "Attention" in at_23(f"{TOKENS}, float[N,M] flags", body, [feed])


@pytest.mark.parametrize("guarded", [False, True])
def test_a_mask_that_may_be_infinite_is_fused_only_where_nan_becomes_zero(guarded):
    body = attention("x", "y", masking="masked = Add(scaled, mask)")
    body = body.replace("weights = Softmax<axis=-1>(masked)", GUARDED) if guarded else body
    feed = {"x": noise(1, 2, 8), "mask": np.float32([[0, -np.inf], [-np.inf, -np.inf]])}
    assert ("Attention" in at_23(f"{TOKENS}, float[M,M] mask", body, [feed])) == guarded


def test_attention_without_a_scale_keeps_none():
    assert "Attention" in at_23(TOKENS, attention("x", "y").replace("Div(scores, three)", "Identity(scores)"))


@pytest.mark.parametrize("change", [("axis=-1", "axis=2"), ("Div(scores, three)", "Tanh(scores)")])
def test_look_alikes_of_attention_stay(change):
    assert "Attention" not in at_23(TOKENS, attention("x", "y").replace(*change))


def test_a_query_without_a_batch_axis_stays():
    body = "s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)"
    assert at_23("float[1,1,8] q, float[1,1,8,5] k, float[1,1,5,8] v", body) == "MatMul MatMul Softmax"


def test_heads_that_are_merged_in_another_order_stay_outside():
    body = attention("x", "y").replace("back = Transpose<perm=[0,2,1,3]>", "back = Transpose<perm=[0,2,3,1]>")
    assert at_23(TOKENS, body).count("Transpose") == 4


@pytest.mark.parametrize(("second_half", "fused"), [("angles", True), ("others", False)])
def test_rotary_tables_must_have_equal_halves(second_half, fused):
    inputs = "float[N,2,M,4] x, float[M,2] angles, float[M,2] others"
    assert ("RotaryEmbedding" in at_23(inputs, ROTARY.format(second_half), i0=[0], i2=[2], i4=[4])) == fused


def test_rms_normalization():
    body = "p = Pow(x, two) m = ReduceMean(p, last) e = Add(m, epsilon) r = Sqrt(e) n = Div(x, r)"
    assert at_23(TOKENS, f"{body} y = Mul(n, gain)") == "RMSNormalization"


@pytest.mark.parametrize(("residual", "fused"), [("N,M,8", True), ("N,1,8", False)])
def test_a_residual_must_not_broadcast(residual, fused):
    model = model_of(
        f"{TOKENS}, float[{residual}] r", f"s = Add(x, r) {layer_norm('s', 'o')} y = Abs(o)", **CONSTANTS
    )
    assert (
        "SkipLayerNormalization"
        in op_types(optimized(model, target="onnxruntime", add=["fuse_residual_norms"]))
    ) == fused


def test_onnxruntime_has_attention_in_every_opset():
    model = model_of(f"{TOKENS}, float[N,M] flags", attention("x", "y", masking=PADDING_MASK), **CONSTANTS)
    assert "MultiHeadAttention" in op_types(optimized(model, target="onnxruntime"))
