import numpy as np
import pytest
from ops.reference import noise
from passes.cases import model_of

from fusewright.formats.onnx.reader import read_onnx
from fusewright.ir import Node
from fusewright.passes.sensitive import Sensitivity
from fusewright.pipeline.targets import CPU

feeding_sizes, positional = Sensitivity.feeding_sizes, Sensitivity.positional
W = noise(8, 8)
BRANCHES = "then_branch = t () => (r) {{ r = {} }}, else_branch = e () => (s) {{ s = {} }}"
DECIDED = "a = MatMul(x, w) m = ReduceMax<keepdims=0>(a) c = Less(m, one)"


def found(analysis, body, inputs="float[N, 8] x", rewritten=False, **constants):
    """The nodes, which are named after their results."""
    graph = read_onnx(model_of(inputs, body, w=W, **constants)).graph
    if rewritten:
        CPU.rewrite(graph)
    return {step.name for step in analysis(Sensitivity(graph)) if isinstance(step, Node)}


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize(
    ("body", "feeds"),
    [
        ("a = MatMul(x, w) c = Less(a, one) y = NonZero(c)", True),
        ("a = MatMul(x, w) m = ReduceMax<keepdims=0>(a) n = Cast<to=7>(m) y = Range(start, n, step)", True),
        ("a = MatMul(x, w) b = Reshape(a, boxes) s = Slice(b, at, to, last) t = Transpose<perm=[0,2,1]>(s)"
         " y = NonMaxSuppression(b, t, three_of, half)", True),
        ("a = MatMul(x, w) y, y2 = TopK(a, three_of)", False),
        ("a = MatMul(x, w) c = Less(k, one) y = Compress<axis=0>(a, c)", False),
        (f"{DECIDED} y = If(c) <{BRANCHES.format('Relu(x)', 'Neg(x)')}>", False),
        (f"{DECIDED} y = If(c) <{BRANCHES.format('Relu(x)', 'Concat<axis=0>(x, x)')}>", True),
        (f"a = MatMul(x, w) y = If(flag) <{BRANCHES.format('NonZero(a)', 'NonZero(x)')}>", True),
        ("y = Loop(, flag, x) <body = b (int64 i, bool go, float[N, 8] h) => (c, a) {"
         " a = MatMul(h, w) m = ReduceMax<keepdims=0>(a) c = Less(m, one) }>", True),
        ("y = Loop(step, flag, x) <body = b (int64 i, bool go, float[N, 8] h) => (go, a) {"
         " a = MatMul(h, w) }>", False),
    ],
)  # fmt: skip
def test_what_feeds_a_size(body, feeds, rewritten):
    constants = {
        "start": 0,
        "step": 1,
        "boxes": [1, -1, 4],
        "at": [0],
        "to": [1],
        "last": [2],
        "three_of": [3],
    }
    inputs = "float[N, 8] x, float[N] k, bool flag"
    assert ("a" in found(feeding_sizes, body, inputs, rewritten, **constants)) == feeds


def test_what_only_takes_a_size_from_data_is_free():
    body = "a = MatMul(x, w) c = Less(k, one) b = Compress<axis=0>(a, c) y = MatMul(b, w)"
    assert found(feeding_sizes, body, "float[N, 8] x, float[N] k") == {"c"}


def test_hazard_35_angles_are_positional_up_to_their_cosine():
    body = "p = Cast<to=1>(ids) a = MatMul(p, rates) c = Cos(a) h = MatMul(x, w) y = Mul(h, c)"
    names = found(positional, body, "float[N, 8] x, int64[N, 1] ids", rates=noise(1, 8))
    assert names == {"p", "a", "c"}


def test_an_angle_may_come_from_a_float_input():
    assert found(positional, "a = Mul(x, six) s = Sin(a) y = MatMul(s, w)") == {"a", "s"}


def test_the_grid_of_a_sampler_is_positional():
    body = "g = Add(flow, half) r = Relu(x) y = GridSample(r, g)"
    assert found(positional, body, "float[1, 2, 4, 4] x, float[1, 4, 4, 2] flow") == {"g", "y"}


def test_hazard_33_a_mask_is_positional_up_to_its_softmax():
    body = "m = Where(seen, zero, low) a = MatMul(x, w) b = Add(a, m) p = Softmax(b) y = MatMul(p, w)"
    names = found(positional, body, "float[N, 8] x, bool[N, 8] seen", low=np.finfo(np.float32).min)
    assert names == {"m", "b", "p"}
