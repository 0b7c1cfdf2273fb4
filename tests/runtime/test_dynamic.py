"""What only a run decides: sizes, structure, broadcasts, draws and carried state. Against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx
import pytest
from engines import assert_same, normal
from passes.cases import model_of
from runtime.differential import agreeing, named

import fusewright as fw
from fusewright.verify.oracle import Oracle

MATRICES = [normal(3, 5), normal(1, 1), normal(40, 19), normal(2, 2)]
FIRST, SECOND, LAST = np.array([0]), np.array([1]), np.array([-1])


def with_defaults(model, **defaults):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in defaults.items())
    return model


def test_the_data_decides_how_much_is_selected():
    model = model_of(
        "float[N,M] x",
        """above = Greater(x, half) ywhere = NonZero(above) places = Transpose(ywhere)
        picked = GatherND(x, places) e = Exp(picked) y = Concat<axis = 0>(e, picked) ysum = ReduceSum(e)
        peaks = ReduceMax<keepdims = 0>(x, second) high = Greater(peaks, one)
        yrows = Compress<axis = 0>(x, high)""",
        second=SECOND,
    )
    agreeing(model, *([x] for x in (*MATRICES, -np.abs(normal(4, 4)))))


def test_top_k_of_a_given_count_keeps_ties_in_order():
    model = model_of("float[N,M] x, int64[1] k", "v, yi = TopK(x, k) y = Softmax(v)")
    engine = agreeing(model, *product([np.round(normal(3, 20))], ([1], [20], [0], [7])))
    for wrong in (21, -1):
        with pytest.raises(fw.InputError, match="node 'v'"):
            engine.run(named(model, (normal(3, 20), [wrong])))


@pytest.mark.parametrize(("name", "dtype"), [("int64", np.int64), ("float", np.float32)])
def test_a_range_from_inputs(name, dtype):
    model = model_of(f"{name} a, {name} b, {name} step", "r = Range(a, b, step) y = Mul(r, r)")
    engine = agreeing(model, *map(dtype, [(0, 5, 1), (9, -40, -3), (3, 3, 1), (5, 0, 2), (-7, 8, 4)]))
    for wrong in ((0, 5, 0), (0, 2**62, 1)):
        with pytest.raises(fw.InputError):
            engine.run(named(model, dtype(wrong)))


def test_boxes_that_survive_suppression_feed_kernels():
    model = model_of(
        "float[1,N,4] boxes, float[1,2,N] scores, int64[1] most",
        """y = NonMaxSuppression(boxes, scores, most, half, zero) which = Gather<axis = 1>(y, third)
        kept = Gather<axis = 1>(boxes, which) ykept = Mul(kept, two)""",
        third=np.array(2),
    )
    runs = ((normal(1, n, 4), normal(1, 2, n), [most]) for n in (1, 30) for most in (0, 3, 99))
    agreeing(model, *runs, (normal(1, 5, 4), -np.abs(normal(1, 2, 5)), [9]))


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("t = Transpose(x) r = Reshape(t, p)", [(0, -1), (-1, 2), (1, 24)], [(5, 5), (-1, -1), (-2, -12)]),
        ("s = ReduceSum(x) r = Expand(s, p)", [(2, 3), (0, 1), (1, 40)], [(-1, 3), (2**40, 2**40)]),
        ("r = Tile(x, p)", [(2, 3), (0, 1), (1, 1)], [(-1, 1), (2**62, 4)]),
        ("r = ConstantOfShape(p)", [(2, 3), (0, 4)], [(-2, -3), (2**32, 2**32)]),
        ("r = Pad(x, p, one, last)", [(1, 2), (-2, 3), (0, -6)], [(-4, -4), (2**62, 2**62)]),
        ('r = Pad<mode = "reflect">(x, p, "", last)', [(1, 2), (5, 0)], [(-4, -4)]),
        ('r = Resize(x, "", "", p)', [(2, 3), (9, 20)], [(-1, 3)]),
        ("r, other = Split<axis = 1>(x, p)", [(2, 4), (0, 6), (6, 0)], [(2, 5), (-1, 7), (7, -1)]),
        (
            "a, b = Split<num_outputs = 2>(p) r = Slice(x, a, b, last)",
            [(1, -1), (4, 2), (-(2**63), 2**63 - 1)],
            [],
        ),
        (
            "a, b = Split<num_outputs = 2>(p) r = Slice(x, a, b, last, last)",
            [(-1, -(2**63)), (99, 2), (1, 4)],
            [],
        ),
    ],
)
def test_sizes_that_arrive_as_values(body, good, bad):
    model, x = model_of("float[N,M] x, int64[2] p", f"{body} y = Cos(r)", last=LAST), normal(4, 6)
    engine = agreeing(model, *product([x], good))
    for sizes in bad:
        with pytest.raises(fw.InputError):
            engine.run(named(model, (x, sizes)))


@pytest.mark.parametrize(
    "body",
    [
        "s = Add(a, b) m = ReduceMean(s, second) y = Sub(s, m)",
        "m = ReduceSum(a, second) e = Sub(a, m) y = Mul(e, b)",
        "m = ReduceSum(a, first) n = ReduceSum(b, first) y = Add(m, n)",
        "p = Softmax(a) s = Add(p, b) y = ReduceL2(s, second)",
        "t = Transpose(a) p = MatMul(a, t) q = MatMul(p, a) y = Add(q, b)",
        "s = Shape(b) e = Expand(a, s) t = Transpose(e) y = Flatten<axis = 0>(t)",
    ],
)
def test_fused_operands_broadcast_or_not_as_each_run_decides(body):
    shapes = [(3, 20), (1, 20), (3, 1), (1, 1)]
    model = model_of("float[A,B] a, float[C,D] b", body, first=FIRST, second=SECOND)
    agreeing(model, *((normal(*a), normal(*b, seed=1)) for a, b in product(shapes, shapes)))


def test_a_size_that_is_nested_as_deeply_as_the_graph_is_long():
    crops = " ".join(f"a{n + 1} = Slice(a{n}, second, last, first)" for n in range(120))
    model = model_of("float[N] a0", f"{crops} y = Neg(a120)", first=FIRST, second=SECOND, last=LAST)
    agreeing(model, [normal(300)], [normal(7)])


def test_an_input_decides_the_axes():
    model = model_of("float[N,M] x, int64[K] axes", "s = ReduceSum<keepdims = 0>(x, axes) y = Exp(s)")
    engine = agreeing(model, *product(MATRICES[:2], ([0], [-1], [0, 1])))
    for wrong in ([2], [[0]], "a", [0.5]):
        with pytest.raises(fw.Error):
            engine.run({"x": MATRICES[0], "axes": wrong})


def test_an_input_of_unknown_rank():
    model = model_of("float[] x", "p = Softmax(x) y = Transpose(p)")
    engine = agreeing(model, *([normal(*shape)] for shape in ((3,), (2, 3, 4), (4, 1, 2), (2, 5))))
    for wrong in ({}, {"x": None}, {"x": [[1], [2, 3]]}, {"x": np.float32(1)}):
        with pytest.raises(fw.Error):
            engine.run(wrong)


def test_sequences_come_between_kernels():
    model = model_of(
        "float[N,M] x, int64 n",
        """e = Exp(x) t = Transpose(e) parts = SplitToSequence(t) part = SequenceAt(parts, n)
        y = Mul(part, two) ycount = SequenceLength(parts)""",
    )
    engine = agreeing(model, *product(MATRICES, (0, -1)), hosted=True)
    with pytest.raises(fw.InputError, match="SequenceAt"):
        engine.run(named(model, (MATRICES[0], 9)))


def test_strings_come_between_kernels():
    model = model_of(
        "string[N] words, float[N] x",
        """above = Greater(x, zero) y = Compress(words, above) numbers = Cast<to = 1>(y)
        ysines = Sin(numbers) yboth = Concat<axis = 0>(words, y)""",
    )
    words = np.array(["1", "2.5", "-3"], object)
    agreeing(model, (words, np.float32([1, -1, 1])), (words[:1], np.float32([-1])), hosted=True)


DRAWS = model_of(
    "float[N] x",
    """a = RandomUniformLike(x) b = RandomUniformLike(x) y = Sub(a, b)
    ylast, yrows = Loop(count, "", x) <body = b (int64 i, bool go, float[N] s) => (more, t, row) {
        more = Identity(go) row = RandomNormalLike(x) t = Add(s, row) }>""",
    count=np.array(3),
)


def test_each_node_iteration_and_call_draws_anew():
    engine, inputs = fw.compile(DRAWS), {"x": np.zeros(20_000, np.float32)}
    runs = [engine.run(inputs) for _ in range(2)]
    draws = np.concatenate([[run["y"] * 6**0.5, *run["yrows"]] for run in runs])
    np.testing.assert_allclose(draws @ draws.T / draws.shape[1], np.eye(len(draws)), atol=0.07)
    np.testing.assert_allclose(runs[0]["ylast"], runs[0]["yrows"].sum(0), atol=1e-5)


def test_a_seed_repeats_the_draws_on_any_number_of_threads():
    engines = (fw.compile(DRAWS, seed=seed, threads=threads) for seed, threads in ((1, 1), (1, 2), (2, 2)))
    a, b, c = ([e.run({"x": normal(50_000)})["y"] for _ in range(2)] for e in engines)
    np.testing.assert_array_equal(a, b)
    assert not np.array_equal(a[0], a[1])
    assert not np.array_equal(a, c)


def test_the_programs_of_one_seeded_engine_do_not_repeat_each_others_draws():
    engine = fw.compile(model_of("float[] x", "y = RandomUniformLike(x)"), seed=1)
    assert not np.array_equal(engine.run({"x": normal(9)})["y"], engine.run({"x": normal(1, 9)})["y"][0])


@pytest.mark.parametrize("seed", [-1, "a", 0.5])
def test_a_wrong_seed(seed):
    with pytest.raises(fw.InputError, match="seed"):
        fw.compile(DRAWS, seed=seed)


APPENDS = "ystate = Concat<axis = 0>(state, x) y = ReduceSum(ystate, first)"


def assert_streams(model, state, calls):
    """`state` is what the stream must start from, whether or not the first of the `calls` gives it."""
    stream, oracle = fw.compile(model).stream({"ystate": "state"}), Oracle(model.SerializeToString())
    for inputs in calls:
        want = oracle.run({"state": state, **inputs})
        state = want.pop("ystate")
        assert_same(stream.run(inputs), want)
        assert_same(stream.state, {"state": state})


@pytest.mark.parametrize(
    "body",
    [
        APPENDS,
        f"{APPENDS} yold = Neg(state) yall = Identity(ystate)",
        "ystate = Concat<axis = 0>(x, state) y = Neg(ystate)",
        "ystate = Concat<axis = 0>(state, x, x) y = Concat<axis = 1>(ystate, ystate)",
        "s = ReduceSum(state, first) e = Sin(s) ystate = Concat<axis = 0>(state, x, e) y = Neg(ystate)",
    ],
)
def test_a_stream_gives_what_separate_calls_do(body):
    model = model_of("float[N,3] x, float[P,3] state", body, first=FIRST)
    assert_streams(model, normal(0, 3), [{"x": normal(n, 3)} for n in (2, 0, 300, 1)])


def test_a_stream_starts_from_a_stored_state():
    model = model_of("float[N,3] x, float[P,3] state", APPENDS, first=FIRST)
    assert_streams(with_defaults(model, state=normal(4, 3)), normal(4, 3), [{"x": normal(2, 3)}] * 3)


def test_a_stream_keeps_its_state_when_an_input_changes_the_structure():
    body = "ystate = Concat<axis = 0>(state, x) y = ReduceSum(ystate, axes)"
    model = model_of("float[N,3] x, float[P,3] state, int64[1] axes", body)
    assert_streams(model, normal(0, 3), [{"x": normal(2, 3), "axes": axes} for axes in (FIRST, LAST, FIRST)])


@pytest.mark.parametrize("body", [APPENDS, "ystate = Add(state, x) y = Neg(ystate)"])
def test_state_of_unknown_rank_must_be_given_once(body):
    model, x = model_of("float[N,3] x, float[] state", body, first=FIRST), normal(2, 3)
    assert_streams(model, x, [{"x": x, "state": x}, {"x": x}, {"x": x}])
    with pytest.raises(fw.InputError, match="first call"):
        fw.compile(model).stream({"ystate": "state"}).run({"x": x})


def test_state_may_decide_the_structure():
    model = model_of(
        "float[2,3] x, int64[1] state", "y = ReduceSum(x, state) ystate = Sub(second, state)", second=SECOND
    )
    assert_streams(model, FIRST, [{"x": normal(2, 3)}] * 3)


@pytest.mark.parametrize("name", ["float16", "double"])
def test_attention_in_other_types(name):
    dtype = np.dtype(name)
    model = model_of(
        f"{name}[B,2,S,8] q, {name}[B,2,T,8] k, {name}[C,1,S,T] mask",
        """t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) m = Add(s, mask)
        p = Softmax(m) y = MatMul(p, k)""",
    )
    runs = (
        (
            normal(2, 2, s, 8, dtype=dtype) / 2,
            normal(2, 2, t, 8, dtype=dtype),
            np.where(normal(c, 1, s, t) > 1, -1e4, 0).astype(dtype),
        )
        for s, t, c in ((5, 70, 2), (1, 9, 1), (33, 300, 1))
    )
    assert "Attention" in agreeing(model, *runs).steps[-1].operators


def test_a_norm_in_half_precision_neither_overflows_nor_loses_its_epsilon():
    model = model_of(
        "float16[N,4] x", "y = LayerNormalization<epsilon = 1e-12>(x, scale)", scale=np.ones(4, np.float16)
    )
    agreeing(model, [np.float16([[300, -300, 1, 2], [5, 5, 5, 5]])])


def test_declared_shapes_size_no_buffer():
    model = model_of("float[None] a, float[None] b", "c = Concat<axis = 0>(a, b) y = Exp(c)")
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("c", onnx.TensorProto.FLOAT, [2]))
    a, b = normal(300), normal(5)
    assert_same(fw.compile(model).run({"a": a, "b": b}), {"y": np.exp(np.concatenate([a, b]))})


def test_winograd_with_epilogues_writes_into_a_concatenation():
    model = model_of(
        "float[N,32,H,W] x, float[M,32,1,1] gate",
        """a = Conv<pads = [1, 1, 1, 1]>(x, w, b) s = Add(a, x) r = Relu(s)
        c = Conv<pads = [1, 1, 1, 1]>(r, w) g = Mul(c, gate) y = Concat<axis = 1>(g, r)""",
        w=normal(32, 32, 3, 3) / 17,
        b=normal(32),
    )
    sizes = ((2, 13, 18, 2), (3, 1, 1, 1), (1, 30, 5, 1))
    engine = agreeing(model, *((normal(n, 32, h, w), normal(m, 32, 1, 1)) for n, h, w, m in sizes))
    assert any("winograd" in step.kind for step in engine.steps)


#: Graphs that rewrites are known to get wrong. Each takes `x` of shape [N, 4] and `image` of [N, 4, 4, 4].
TRAPS = {
    "a swallowed intermediate": "yt = Sigmoid(x) y = Mul(x, yt)",
    "a shared weight": """a = Conv(image, w) ya = BatchNormalization(a, v, v, v, positive)
        b = Conv(image, w) yb = BatchNormalization(b, positive, v, v, positive)""",
    "one value under several names": "ya = Relu(x) yb = Identity(ya) yc = Identity(x) yd = Identity(v)",
    "absent operands": 'ya = Clip(x, "", half) yb, ymask = Dropout(x)',
    "integer division": """s = Mul(x, six) n = Cast<to = 7>(s) ya = Div(n, divisor) yb = Mul(ya, divisor)
        yc = Mod(n, divisor) h = Add(n, huge) yd = Div(h, divisor)""",
    "a neutral operand that broadcasts": "y = Add(x, zeros)",
    "an identity that is almost true": "i = Div(x, zero) ya = Mul(i, zero) yb = Sub(i, i)",
    "a chain of casts": "n = Cast<to = 6>(x) ya = Cast<to = 9>(n) yb = Cast<to = 1>(n)",
    "a reshape that copies a size": "a = Reshape(x, pairs) y = Reshape(a, keep)",
    "a reversal": "y = Slice(x, last, start, last, last)",
    "an empty reduction": "e = Slice(x, last, last, last) s = ReduceSum(e, last) y = Add(s, one)",
    "padding before pools": """a = Abs(image) n = Neg(a) p = Pad(n, border)
        ya = MaxPool<kernel_shape = [2, 2]>(p)
        yb = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(p)""",
    "a norm after a transposed convolution": """c = ConvTranspose(image, w, v)
        y = BatchNormalization(c, v, v, v, positive)""",
    "an operand that is no bias": "c = Conv(image, w) a = Add(c, v) r = Relu(a) y = Add(r, image)",
    "a bias that enlarges a product": "c = Unsqueeze(v, last) p = MatMul(x, c) y = Add(p, v)",
    "a transpose of batch axes": "t = Transpose<perm = [0, 2, 1, 3]>(image) y = MatMul(t, image)",
    "a norm over another axis": """m = ReduceMean(image, second) d = Sub(image, m) s = Mul(d, d)
        a = ReduceMean(s, second) e = Add(a, half) r = Sqrt(e) n = Div(d, r) y = Mul(n, v)""",
    "a look-alike of GELU": "d = Div(x, two) e = Erf(d) a = Add(e, one) m = Mul(x, a) y = Mul(m, half)",
    "attention over another axis": "s = MatMul(image, image) p = Softmax<axis = 2>(s) y = MatMul(p, image)",
    "attention with hidden rows": """s = MatMul(image, image) m = Add(s, hidden) p = Softmax(m)
        y = MatMul(p, image)""",
    "an axis between convolutions": "a = Conv(image, w) p = Softmax<axis = 2>(a) y = Conv(p, w)",
    "saturating products": """a = Abs(x) s = Add(a, bright) q = QuantizeLinear(s, one)
        y = MatMulInteger(q, largest)""",
    "a requantization": """a = QuantizeLinear(x, half) b = DequantizeLinear(a, half)
        c = QuantizeLinear(b, three) y = DequantizeLinear(c, three)""",
}
TRAP_CONSTANTS = {
    "w": normal(4, 4, 1, 1),
    "v": normal(4),
    "positive": np.abs(normal(4, seed=1)) + 1,
    "divisor": np.array(-4),
    "huge": np.array(2**53 + 1),
    "zeros": np.zeros((2, 1, 4), np.float32),
    "pairs": np.array([-1, 2]),
    "keep": np.array([0, -1]),
    "second": SECOND,
    "last": LAST,
    "start": np.array([-99]),
    "border": np.array([0, 0, 1, 1] * 2),
    "hidden": np.float32([[0], [-np.inf], [np.finfo(np.float32).min], [0]]),
    "bright": np.float32(250),
    "largest": np.full((4, 17), 255, np.uint8),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_known_traps_of_rewriting(trap):
    model = model_of("float[N,4] x, float[N,4,4,4] image", TRAPS[trap], **TRAP_CONSTANTS)
    agreeing(model, *((normal(n, 4), normal(n, 4, 4, 4)) for n in (4, 1, 3)))
