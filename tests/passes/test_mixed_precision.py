import itertools
from dataclasses import replace

import numpy as np
import onnx
import pytest
from ir.building import assert_consistent
from ops.reference import noise
from passes.cases import model_of

import fusewright as fw
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.writer import to_onnx
from fusewright.ir.evaluate import evaluate
from fusewright.ir.types import BF16, F16, F32
from fusewright.ops.elementwise import Cast
from fusewright.ops.transformer import Attention
from fusewright.passes.cuts import smallest_side
from fusewright.passes.mixed_precision import MixedPrecision
from fusewright.passes.selection import Selection
from fusewright.pipeline.targets import CPU
from fusewright.verify.compare import output_error

W = noise(8, 8) / 3
X = {"x": noise(5, 8, seed=1)}
LOWEST = np.finfo(np.float32).min
#: A few roundings to each type.
TOLERANCES = {F16: 3e-3, BF16: 3e-2}
both_types = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


def converted(body, inputs="float[N, 8] x", feed=X, dtype=F16, rewritten=False, selection=None, **constants):
    """The narrow graph, which computes what the wide one does when every node rounds."""
    network = read_onnx(model_of(inputs, body, **{"w": W, **constants}))
    if rewritten:
        CPU.rewrite(network.graph)
    graph = MixedPrecision(network.graph, dtype, selection).converted()
    assert_consistent(graph)
    assert [value.type for value in graph.inputs] == [value.type for value in network.graph.inputs]
    assert output_error(evaluate(graph, feed), evaluate(network.graph, feed)) <= TOLERANCES[dtype]
    if dtype == F16 and not rewritten:
        del network.header.graph.output[:]  # They are declared without types.
        onnx.checker.check_model(to_onnx(replace(network, graph=graph)), full_check=True)
    return graph


def narrow_nodes(graph):
    nodes = (node for node in graph.all_nodes() if not isinstance(node.op, Cast))
    return {node.name for node in nodes if node.outputs[0].dtype in TOLERANCES}


def casts(graph):
    return sum(isinstance(node.op, Cast) for node in graph.all_nodes())


@both_types
def test_a_chain_has_a_cast_at_each_end(dtype):
    body = "a = MatMul(x, w) r = Relu(a) b = MatMul(r, w) s = Add(b, a) y = MatMul(s, w)"
    graph = converted(body, dtype=dtype)
    assert (narrow_nodes(graph), casts(graph)) == ({"a", "r", "b", "s", "y"}, 2)
    assert len({node.inputs[1] for node in graph.nodes() if node.op.name == "MatMul"}) == 1


def test_casts_go_where_the_fewest_values_cross():
    body = "a = MatMul(x, w) p = Relu(a) q = Tanh(a) y1 = Neg(p) y2 = Neg(q) b = MatMul(x, w) s = Add(a, b)"
    graph = converted(body + " t = MatMul(s, w) u = MatMul(b, w) y3 = Concat<axis=0>(t, u)")
    assert (narrow_nodes(graph), casts(graph)) == ({"a", "b", "s", "t", "u", "y3"}, 3)


@pytest.mark.parametrize("seed", range(40))
def test_the_cut_is_the_cheapest_and_then_the_smallest(seed):
    random = np.random.default_rng(seed)
    groups = [set(random.choice(9, random.integers(2, 4)).tolist()) for _ in range(12)]
    choices = itertools.chain.from_iterable(itertools.combinations(range(4, 9), n) for n in range(6))
    best = min(({0, 1, *each} for each in choices), key=lambda s: sum(bool(g & s and g - s) for g in groups))
    assert smallest_side(groups, [0, 1], [2, 3]) == best


@pytest.mark.parametrize(
    ("selection", "narrow"),
    [
        (Selection(deny=["b"]), {"a", "y"}),
        (Selection(deny=["Relu"]), {"a", "b", "y"}),
        (Selection(allow=["Gemm"]), {"y"}),
        (Selection(allow=["MatMul"]), {"a", "r", "b"}),
        (Selection(allow=["MatMul"], deny=["MatMul"]), set()),
    ],
)
def test_lists_choose_by_operator_or_node(selection, narrow):
    graph = converted("a = MatMul(x, w) r = Relu(a) b = MatMul(r, w) y = Gemm(b, w)", selection=selection)
    assert narrow_nodes(graph) == narrow


def test_kept_layers_and_reasons():
    body = "a = MatMul(x, w) b = MatMul(a, w) y = MatMul(b, huge) c = MatMul(x, w) y2 = NonZero(c)"
    graph = read_onnx(model_of("float[N, 8] x", body, w=W, huge=W * 1e6)).graph
    mixed = MixedPrecision(graph, F16)
    reasons = {node.name: reason for node, reason in mixed.layers.items()}
    assert reasons == {"a": "", "b": "", "y": "its numbers may not fit float16", "c": "it decides a size"}
    assert narrow_nodes(mixed.converted([node for node in mixed.layers if node.name == "a"])) == {"b"}
    assert casts(mixed.converted(mixed.layers)) == 0
    with pytest.raises(fw.Error, match=r"'Matmul' is no node .*: MatMul, NonZero"):
        Selection(deny=["Matmul"]).check(graph)


MASKS = {
    "from integers": ("int64[N, N] m", "f = Cast<to=1>(m) h = Sub(one, f) k = Mul(h, low) t = Add(s, k)"),
    "added twice": ("bool[N, N] m", "k = Where(m, zero, half_low) u = Add(s, k) t = Add(u, k)"),
    "filled in": ("bool[N, N] m", "t = Where(m, s, low)"),
    "mild": ("bool[N, N] m", "k = Where(m, zero, mild) t = Add(s, k)"),
    "given": ("float[N, N] m", "t = Add(s, m)"),
}


@both_types
@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("kind", MASKS)
def test_hazard_33_a_fully_masked_row_means_what_it_did(kind, rewritten, dtype):
    declared, masking = MASKS[kind]
    body = f"q = MatMul(x, w) xt = Transpose(x) s = MatMul(q, xt) {masking} p = Softmax(t) y = MatMul(p, x)"
    seen = np.tri(5, k=-1, dtype=bool)
    mask = {"from integers": seen.astype(np.int64), "given": np.where(seen, 0, LOWEST)}.get(kind, seen)
    numbers = {"low": LOWEST, "half_low": LOWEST / 2, "mild": -1e4}
    graph = converted(body, f"float[N, 8] x, {declared}", X | {"m": mask}, dtype, rewritten, **numbers)
    products = [node for node in graph.nodes() if node.op.name == "MatMul" or isinstance(node.op, Attention)]
    assert {node.output.dtype for node in products} == {dtype}


@pytest.mark.parametrize("rewritten", [False, True])
@pytest.mark.parametrize("square", ["Mul(d, d)", "Pow(d, two)"])
def test_hazard_34_squares_sums_and_epsilon_stay_wide(square, rewritten):
    body = f"""a = MatMul(x, eye) m = ReduceMean(a, last) d = Sub(a, m) s = {square} v = ReduceMean(s, last)
        e = Add(v, tiny) r = Sqrt(e) n = Div(d, r) y = MatMul(n, w)"""
    x = np.float32([[400, 1, 2, 3, -1, 0, 1, 2], [2] * 8])
    constants = {"eye": np.eye(8, dtype=np.float32), "last": [-1], "tiny": 1e-12}
    assert {"a", "y"} <= narrow_nodes(converted(body, feed={"x": x}, rewritten=rewritten, **constants))


def test_hazard_34_a_small_floor_under_a_divisor_stays():
    body = "a = MatMul(x, w) m = Abs(a) f = Max(m, tiny) n = Div(a, f) y = MatMul(n, w)"
    graph = converted(body, feed={"x": np.zeros((2, 8), np.float32)}, tiny=1e-12)
    assert narrow_nodes(graph) == {"a", "y"}


@both_types
def test_hazard_35_angles_of_late_positions(dtype):
    body = """p = Cast<to=1>(ids) a = MatMul(p, rates) c = Cos(a) h = MatMul(x, w) r = Mul(h, c)
        y = MatMul(r, w)"""
    feed = X | {"ids": np.arange(70001, 70006).reshape(5, 1)}
    graph = converted(body, "float[N, 8] x, int64[N, 1] ids", feed, dtype, rates=noise(1, 8))
    assert narrow_nodes(graph) == {"h", "r", "y"}


@both_types
def test_hazard_35_a_size_scaled_in_floats(dtype):
    body = """s = Shape(x) f = Cast<to=1>(s) m = Mul(f, factors) g = Floor(m) n = Cast<to=7>(g)
        a = MatMul(x, w) r = Resize(a, , , n) y = MatMul(r, w)"""
    feed = {"x": noise(2051, 8)}
    assert {"a", "y"} <= narrow_nodes(converted(body, feed=feed, dtype=dtype, factors=[1.5, 1.0]))


def test_hazard_36_casts_and_scales_get_the_right_types():
    body = """f = Cast<to=1>(flags) a = MatMul(x, w) m = Mul(a, f) r = Resize(m, , scales) t = Tile(r, twice)
        y = MatMul(t, w)"""
    feed = X | {"flags": X["x"] > 0}
    graph = converted(body, "float[5, 8] x, bool[5, 8] flags", feed, scales=[2.0, 1.0], twice=[2, 1])
    assert (narrow_nodes(graph), casts(graph)) == ({"a", "m", "r", "t", "y"}, 3)


@pytest.mark.parametrize("flag", [True, False])
def test_hazard_36_branches_are_converted_with_their_borders(flag):
    body = """a = MatMul(x, w) b = If(flag) <then_branch = t () => (r) { r = MatMul(a, w) },
        else_branch = e () => (s) { s = Relu(a) }> y = MatMul(b, w)"""
    graph = converted(body, "float[N, 8] x, bool flag", X | {"flag": np.array(flag)})
    assert (narrow_nodes(graph), casts(graph)) == ({"a", "b", "r", "s", "y"}, 2)


def test_hazard_36_a_loop_is_converted_around_its_state():
    body = """a = MatMul(x, w) y, rows = Loop(count, , x) <body = b (int64 i, bool go, float[N, 8] h) =>
        (go, next, p) { p = MatMul(h, w) next = Add(p, a) }> y2 = MatMul(rows, w)"""
    graph = converted(body, count=3)
    (loop,) = (node for node in graph.nodes() if node.op.nested)
    assert [value.dtype for value in loop.outputs] == [F32, F16]
    assert {"a", "p", "y2"} <= narrow_nodes(graph)


def test_a_table_is_stored_narrow():
    feed = {"ids": np.arange(5)}
    graph = converted("y = Gather(table, ids)", "int64[N] ids", feed, table=noise(4096, 8))
    assert graph.nodes()[0].inputs[0].data.dtype == F16
