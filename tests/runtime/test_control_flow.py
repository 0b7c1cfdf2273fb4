"""Branches, loops and recurrent layers in generated code, against ONNX Runtime."""

from itertools import product

import numpy as np
import pytest
from engines import normal
from passes.cases import model_of
from runtime.differential import agreeing, named

import fusewright as fw

TRUTHS = (True, False)
#: Larger after smaller, and back, so that memory is both outgrown and reused.
COUNTS = (1, 3, 70, 2)


def choice(condition, then, otherwise, results="r"):
    branches = (f"{name} () => ({results}) {{ {body} }}" for name, body in (("t", then), ("e", otherwise)))
    return "If({}) <then_branch = {}, else_branch = {}>".format(condition, *branches)


def loop(operands, state, results, body, *, until=None, suffix=""):
    """The body sees the iteration as `i`, and as the float `f`, each with the `suffix`."""
    i, go, more = (name + suffix for name in ("i", "go", "more"))
    return f"""Loop({operands}) <body = b (int64 {i}, bool {go}, {state}) => ({more}, {results}) {{
        f{suffix} = Cast<to = 1>({i})  {body}  {more} = {until or f"Identity({go})"} }}>"""


def test_nested_branches_read_values_that_nothing_else_does():
    inner = choice("d", "s = Abs(a)", "s = Concat<axis = 0>(b, a)", "s")
    model = model_of(
        "bool c, bool d, float[N,3] x",
        f"a = Neg(x) b = Exp(x) m = {choice('c', f'r = {inner}', 'r = Identity(b)')} y = Sin(m)",
    )
    agreeing(model, *product(TRUTHS, TRUTHS, (normal(2, 3), normal(0, 3), normal(40, 3))))


def test_branches_write_into_a_concatenation_and_repeat_results():
    branches = choice("c", "r = Exp(x) s = Identity(r)", "r = Identity(x) s = Transpose(x)", "r, s")
    model = model_of(
        "bool c, float[N,N] x", f"e = Cos(x) a, yb = {branches} y = Concat<axis = 1>(e, a, yb, a)"
    )
    agreeing(model, *product(TRUTHS, (normal(3, 3), normal(20, 20), normal(1, 1))))


def test_a_size_that_one_branch_computes_is_computed_again_after_it():
    branches = choice("c", "t = Tile(x, twice) r = ReduceSum(t)", "r = ReduceMax(x)")
    model = model_of(
        "bool c, float[N,M] x", f"a = {branches} u = Tile(x, twice) y = Add(u, a)", twice=np.array([2, 2])
    )
    agreeing(model, (False, normal(2, 3)), (True, normal(4, 5)), (False, normal(3, 1)))


def test_only_the_branch_that_is_taken_must_fit_its_operands():
    model = model_of("bool c, float[N] x, float[M] z", f"y = {choice('c', 'r = Add(x, z)', 'r = Neg(x)')}")
    engine = agreeing(model, (False, normal(2), normal(3)), (True, normal(3), normal(1)))
    with pytest.raises(fw.InputError, match="Add"):
        engine.run(named(model, (True, normal(2), normal(3))))


def test_what_follows_branches_of_different_rank():
    branches = choice("c", "r = Unsqueeze(x, first)", "r = Neg(x)")
    model = model_of("bool c, float[N,3] x", f"a = {branches} y = Flatten<axis = 1>(a)", first=np.array([0]))
    agreeing(model, *product(TRUTHS, [normal(2, 3)]))


def test_state_may_be_a_view_of_other_state():
    body = "p = Transpose(b) q = Slice(a, last, start, first, last) r = Add(a, f)"
    steps = loop('n, "", x, z, x', "float[N,N] a, float[N,N] b, float[N,N] c", "p, q, r", body)
    model = model_of(
        "int64 n, float[N,N] x, float[N,N] z",
        f"ya, yb, yc = {steps}",
        last=np.array([-1]),
        start=np.array([-99]),
        first=np.array([0]),
    )
    agreeing(
        model, *((n, normal(size, size), normal(size, size, seed=1)) for n in range(4) for size in (3, 18))
    )


def test_state_may_grow_shrink_and_trade_shapes():
    body = "g = Add(x, f) p = Concat<axis = 1>(a, g) q = Slice(c, second, end) r = Transpose(b)"
    steps = loop('n, "", x, z, z', "float[?,?] a, float[?,?] b, float[?,?] c", "p, q, r", body)
    model = model_of(
        "int64 n, float[N,2] x, float[K,L] z",
        f"a2, yb, yc = {steps} ya = Softmax(a2)",
        second=np.array([1]),
        end=np.array([999]),
    )
    agreeing(model, *((n, normal(3, 2), normal(5, 7)) for n in (0, *COUNTS)))


def test_rows_are_stacked_until_the_data_says_stop():
    body = "t = Add(s, x) row = Mul(t, f) total = ReduceSum<keepdims = 0>(t)"
    steps = loop('"", c, x', "float[N] s", "t, row, total", body, until="Less(total, bound)")
    model = model_of(
        "bool c, float bound, float[N] x", f"y, rows, ytotals = {steps} yrows = Concat<axis = 1>(rows, rows)"
    )
    agreeing(model, *((True, np.float32(n * 50), np.ones(50, np.float32)) for n in COUNTS))


@pytest.mark.parametrize(("limit", "truth"), [(0, True), (-2, True), (5, False)])
def test_a_loop_that_never_runs_keeps_its_state_and_cannot_fail(limit, truth):
    steps = loop("n, c, x", "float[2] s", "t, row", "g = Gather(x, index) t = Add(s, g) row = Neg(t)")
    model = model_of("int64 n, bool c, float[2] x, int64 index", f"y, yrows = {steps}")
    engine = agreeing(model, (3, True, normal(2), 1))
    outputs = engine.run(named(model, (limit, truth, normal(2), 9)))
    np.testing.assert_array_equal(outputs["y"], normal(2))
    assert outputs["yrows"].shape == (0, 2)


def test_loops_and_branches_nest():
    branches = choice("odd", "r = Add(u, e)", "h = Sin(u) r = Sub(h, f)")
    inner_body = f"m = Mod(i2, pair) odd = Cast<to = 9>(m) v = {branches} row = Add(v, f2)"
    inner = loop('count, "", s', "float[N] u", "v, row", inner_body, suffix="2")
    body = f"""count = Add(i, pair) w, rows = {inner} mean = ReduceMean<keepdims = 0>(rows, first)
        t = Tanh(w) out = Add(mean, e)"""
    outer = loop('n, "", x', "float[N] s", "t, out", body)
    model = model_of(
        "int64 n, float[N] x", f"e = Cos(x) y, youts = {outer}", pair=np.array(2), first=np.array([0])
    )
    agreeing(model, *product((1, 6, 2), (normal(3), normal(40))))


def test_a_size_that_the_data_decides_may_change_with_each_iteration():
    body = """above = Greater(x, f) kept = Compress(x, above) t = Concat<axis = 0>(s, kept)
        found = NonZero(above) count = Size(found)"""
    steps = loop('n, "", x', "float[?] s", "t, count", body)
    agreeing(model_of("int64 n, float[N] x", f"y, ycounts = {steps}"), *product(COUNTS, [normal(30) * 3]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t = Identity(s) above = Greater(x, f) row = Compress(x, above)", "Loop"),
        ("t = Identity(s) row = Gather(x, i)", "out of range"),
    ],
)
def test_a_failure_in_a_later_iteration_is_an_error_and_the_next_run_works(body, message):
    steps = loop('n, "", x', "float[N] s", "t, row", body)
    model, x = model_of("int64 n, float[N] x", f"y, yrows = {steps}"), np.float32([1.5, 9])
    engine = agreeing(model, (2, x))
    with pytest.raises(fw.InputError, match=message):
        engine.run(named(model, (9, x)))
    assert len(engine.run(named(model, (2, x)))["yrows"]) == 2


def test_scan_follows_its_axes_and_directions():
    model = model_of(
        "float[N] s, float[N,T] x, float[T,N] z",
        """ylast, y = Scan(s, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
        scan_input_directions = [1, 0], scan_output_axes = [1], scan_output_directions = [1],
        body = b (float[N] old, float[N] a, float[N] b) => (new, row) {
            p = Mul(old, a)  q = Add(p, b)  new = Tanh(q)  row = Identity(old) }>""",
    )
    agreeing(model, *((normal(n), normal(n, t), normal(t, n, seed=1)) for n in (2, 19) for t in COUNTS))


def test_a_sequence_may_be_the_state_of_a_loop():
    steps = loop('n, "", empty', "seq(float[N]) s", "t", "g = Mul(e, f) t = SequenceInsert(s, g)")
    model = model_of(
        "int64 n, float[N] x",
        f"""e = Exp(x) empty = SequenceEmpty<dtype = 1>() all = {steps}
        joined = ConcatFromSequence<axis = 0>(all) y = Sin(joined)""",
    )
    agreeing(model, *product((1, 4), [normal(3)]), hosted=True)


@pytest.mark.parametrize(
    "detour",
    [
        "text = Cast<to = 8>(whole) r = Cast<to = 7>(text)",
        "both = SequenceConstruct(whole, whole) r = ConcatFromSequence<axis = 0>(both)",
    ],
)
def test_a_nested_graph_may_need_the_host(detour):
    branches = choice("c", detour, "r = Neg(whole)")
    steps = loop('n, "", x', "int64[N] s", "t, row", f"whole = Add(s, i) row = {branches} t = Add(s, s)")
    model = model_of("int64 n, bool c, int64[N] x", f"y, rows = {steps} yrows = Abs(rows)")
    engine = agreeing(model, *product((1, 3), TRUTHS, [[4, -5]]), hosted=True)
    assert engine.run(named(model, (0, True, [4, -5])))["yrows"].size == 0


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("cell", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_recurrent_layers_with_lengths_and_initial_states(cell, gates, direction):
    ways, hidden = 1 + (direction == "bidirectional"), 19
    shapes = {"w": (gates * hidden, 5), "r": (gates * hidden, hidden), "b": (2 * gates * hidden,)}
    shapes |= {"p": (3 * hidden,)} if cell == "LSTM" else {}
    results, rest = ("y, yh, yc", ", h, p") if cell == "LSTM" else ("y, yh", "")
    option = ", linear_before_reset = 1" if (cell, direction) == ("GRU", "reverse") else ""
    model = model_of(
        f"float[T,B,5] x, int32[B] lengths, float[{ways},B,{hidden}] h",
        f"""{results} = {cell}<hidden_size = {hidden}, direction = "{direction}"{option}>
            (x, w, r, b, lengths, h{rest})""",
        **{name: normal(ways, *shape) * 0.3 for name, shape in shapes.items()},
    )
    batches = ([1], [6, 2, 4], [3, 3])
    agreeing(
        model, *((normal(max(b), len(b), 5), np.int32(b), normal(ways, len(b), hidden)) for b in batches)
    )


@pytest.mark.parametrize("length", [-1, 4])
def test_a_length_outside_the_sequence_is_an_error(length):
    model = model_of(
        "float[T,B,5] x, int32[B] lengths",
        'y = RNN<hidden_size = 3>(x, w, r, "", lengths)',
        w=normal(1, 3, 5),
        r=normal(1, 3, 3),
    )
    engine = agreeing(model, (normal(3, 2, 5), np.int32([0, 3])))
    with pytest.raises(fw.InputError, match="out of range"):
        engine.run(named(model, (normal(3, 2, 5), np.int32([2, length]))))
