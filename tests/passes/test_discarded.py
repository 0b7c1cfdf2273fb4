"""Work that only a slice reads."""

import pytest
from ops.reference import noise
from passes.cases import assert_covered, check, fires, misses, model_of

import fusewright as fw
from fusewright.passes.common import merge_common
from fusewright.passes.discarded import skip_discarded
from fusewright.passes.simplify import simplify
from fusewright.passes.transformer import fuse_transformer

TOKENS = "float[N,M,4] x"
LAST = "y = Slice(z, start, end, axes)"
NUMBERS = {"start": [-1], "end": [2**63 - 1], "axes": [1], "w": noise(4, 4) / 4, "g": noise(4)}
ATTENTION = "t = Transpose<perm=[0,2,1]>(x) s = MatMul(x, t) m = Mul(s, c) p = Softmax(m) a = MatMul(p, x)"

CASES = [
    fires("pick_as_slice", "the last token", TOKENS, "y = Gather<axis=1>(x, i)", "Slice Reshape", i=-1),
    misses("pick_as_slice", "a list of tokens", TOKENS, "y = Gather<axis=1>(x, i)", i=[0, 0]),
    fires(
        "slice_before_rows",
        "a residual block",
        TOKENS,
        f"n = LayerNormalization(x, g) p = MatMul(n, w) z = Add(x, p) {LAST}",
        "Slice LayerNorm MatMul Add",
        **NUMBERS,
    ),
    fires(
        "slice_before_rows",
        "the queries of attention",
        TOKENS,
        f"{ATTENTION} z = Neg(a) {LAST}",
        "Slice Attention Neg",
        **NUMBERS,
        c=0.1,
    ),
    misses(
        "slice_before_rows",
        "rows that another output needs",
        TOKENS,
        f"z = MatMul(x, w) y2 = Neg(z) {LAST}",
        **NUMBERS,
    ),
    misses(
        "slice_before_rows",
        "a normalized axis",
        TOKENS,
        f"z = LayerNormalization(x, g) {LAST}",
        **NUMBERS | {"axes": [2]},
    ),
    misses(
        "slice_before_rows",
        "an operand that may broadcast",
        f"{TOKENS}, float[1,N,4] v",
        f"z = Add(x, v) {LAST}",
        **NUMBERS,
    ),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_rule(case, monkeypatch):
    monkeypatch.setattr("passes.cases.SIZES", ({"N": 1, "M": 5}, {"N": 3, "M": 1}, {"N": 3, "M": 3}))
    check(case, fuse_transformer, simplify, skip_discarded, merge_common)


def test_every_rule_has_cases():
    assert_covered(CASES, skip_discarded)


def test_a_picked_index_is_still_checked():
    engine = fw.compile(model_of(TOKENS, "y = Gather<axis=1>(x, i)", i=2))
    with pytest.raises(fw.InputError, match="'y'"):
        engine.run({"x": noise(1, 2, 4)})
