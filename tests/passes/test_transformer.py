"""Attention, rotary embeddings, RMS norms and packed projections."""

import pytest
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses, model_of

import fusewright as fw
from fusewright.passes.decompose import inline_imported
from fusewright.passes.simplify import simplify
from fusewright.passes.transformer import fuse_transformer, pack_projections, share_heads

HEADS = "float[2,4,N,6] q, float[2,4,M,6] k, float[2,4,M,5] v"
MASKED = f"{HEADS}, float[2,1,1,M] mask"
GROUPED = "float[2,4,N,6] q, float[2,2,M,6] a, float[2,2,M,6] b"
SCORES = "t = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, t)"
FINISH = "p = Softmax(z) y = MatMul(p, v)"
ROWS = "float[N,3,8] x"
ROOT = "s = Mul(x, x) m = ReduceMean(s, axes) e = Add(m, half) r = Sqrt(e)"
TABLES = "float[2,N,8] x, float[N,8] cos, float[N,8] sin"
TURN = "n = Neg(b) j = Concat<axis=-1>(n, a) c = Mul(x, cos) s = Mul(j, sin) y = Add(c, s)"
HALVES = {"start": [0], "middle": [4], "end": [99], "last": [-1]}
LAYERS = {"wq": noise(8, 4), "wk": noise(8, 6), "bias": noise(4), "shape": [0, 3, 2, -1]}
PROJECTED = "a = MatMul(x, wq) q = Add(a, bias) k = MatMul(x, wk) y = Reshape(q, shape)"


def repeated(axis):
    spread = "{0}1 = Unsqueeze({1}, axis) {0}2 = Expand({0}1, group) {0} = Reshape({0}2, heads) "
    body = spread.format("k", "a") + spread.format("v", "b") + f"{SCORES} z = Mul(s, c) {FINISH}"
    return body, {"axis": [axis], "group": [1, 2, 2, 1, 1], "heads": [2, 4, -1, 6], "c": 0.05}


SPELLED = "m = ReduceMax(x, axes) d = Sub(x, m) e = Exp(d) t = ReduceSum(e, summed)"

CASES = [
    fires("softmax", "a quotient", ROWS, f"{SPELLED} y = Div(e, t)", "Softmax", axes=[1], summed=[1]),
    fires(
        "softmax",
        "a logarithm",
        ROWS,
        f"{SPELLED} l = Log(t) y = Sub(d, l)",
        "LogSoftmax",
        axes=[2],
        summed=[-1],
    ),
    misses("softmax", "two different axes", ROWS, f"{SPELLED} y = Div(e, t)", axes=[1], summed=[2]),
    fires(
        "attention",
        "a divided and masked product",
        MASKED,
        f"{SCORES} d = Div(s, c) z = Add(mask, d) {FINISH}",
        "Attention",
        c=20.0,
    ),
    fires("attention", "no scale at all", HEADS, f"{SCORES} z = Tanh(s) {FINISH}", "Attention"),
    fires(
        "attention",
        "a scaled query and key",
        HEADS,
        f"t = Transpose<perm=[0,1,3,2]>(k) a = Mul(q, c) b = Mul(t, c) z = MatMul(a, b) {FINISH}",
        "Attention",
        c=0.2,
    ),
    fires(
        "attention",
        "a scale that arrives at run time",
        f"{HEADS}, float c",
        f"{SCORES} w = Sigmoid(s) z = Mul(w, c) {FINISH}",
        "Attention",
    ),
    fires(
        "attention",
        "rows that hide every key",
        f"{HEADS}, float[N,1] mask",
        f"{SCORES} h = Less(mask, zero) d = Mul(s, c) z = Where(h, hidden, d) "
        "p = Softmax(z) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)",
        "Less Attention",
        hidden=-float("inf"),
        c=0.05,
    ),
    misses(
        "attention",
        "a softmax over the queries",
        HEADS,
        f"{SCORES} z = Mul(s, c) p = Softmax<axis=2>(z) y = MatMul(p, v)",
        c=0.05,
    ),
    misses(
        "attention",
        "weights that are an output",
        HEADS,
        f"{SCORES} z = Mul(s, c) y2 = Softmax(z) y = MatMul(y2, v)",
        c=0.05,
    ),
    misses(
        "attention",
        "scores that are an output",
        HEADS,
        f"{SCORES} y2 = Mul(s, c) p = Softmax(y2) y = MatMul(p, v)",
        c=0.05,
    ),
    fires(
        "share_repeated_heads",
        "each head repeated",
        GROUPED,
        repeated(2)[0],
        "Reshape Reshape Reshape Attention Reshape",
        **repeated(2)[1],
    ),
    misses("share_repeated_heads", "all heads tiled", GROUPED, repeated(1)[0], **repeated(1)[1]),
    fires(
        "rms_norm",
        "a division",
        ROWS,
        f"{ROOT} n = Div(x, r) y = Mul(g, n)",
        "RmsNorm",
        axes=[-1],
        g=noise(8),
    ),
    fires(
        "rms_norm",
        "a reciprocal",
        ROWS,
        f"{ROOT} i = Reciprocal(r) n = Mul(x, i) y = Mul(n, g)",
        "RmsNorm",
        axes=[2],
        g=noise(8),
    ),
    misses("rms_norm", "another axis", ROWS, f"{ROOT} n = Div(x, r) y = Mul(g, n)", axes=[1], g=noise(8)),
    fires(
        "rotary",
        "swapped halves",
        TABLES,
        f"a = Slice(x, start, middle, last) b = Slice(x, middle, end, last) {TURN}",
        "Rotary",
        **HALVES,
    ),
    misses(
        "rotary",
        "halves that stay",
        TABLES,
        f"b = Slice(x, start, middle, last) a = Slice(x, middle, end, last) {TURN}",
        **HALVES,
    ),
    fires(
        "pack_sibling_products",
        "one with a bias and one without",
        ROWS,
        f"{PROJECTED} y2 = Transpose(k)",
        "MatMul Add Split Reshape Transpose",
        **LAYERS,
    ),
    misses("pack_sibling_products", "one with an activation", ROWS, f"{PROJECTED} y2 = Relu(k)", **LAYERS),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_rule(case):
    check(case, inline_imported, simplify, fuse_transformer, simplify, share_heads, pack_projections)


def test_every_rule_has_cases():
    assert_covered(CASES, fuse_transformer, share_heads, sweep_rules=["pack_sibling_products"])


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y2 = Softmax(s) y = MatMul(y2, v)", "read by node 'y' (MatMul), the caller"),
        ("y2 = Relu(s) p = Softmax(y2) y = MatMul(p, v)", "its scores, 'y2', are read elsewhere too"),
        ("p = Softmax<axis=1>(s) y = MatMul(p, v)", "not a plain softmax over the last axis"),
        (
            f"h = Cast<to=10>(s) z = Cast<to=1>(h) {FINISH}",
            "(Cast) comes between its product and its softmax",
        ),
    ],
)
def test_an_engine_says_why_attention_was_not_fused(body, reason):
    (note,) = fw.compile(model_of(HEADS, f"{SCORES} {body}")).notes
    assert reason in note


def test_fused_attention_needs_no_note():
    engine = fw.compile(model_of(HEADS, f"{SCORES} z = Neg(s) {FINISH}"))
    assert (engine.notes, [step.kind for step in engine.steps]) == ((), ["attention"])
