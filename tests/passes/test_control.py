"""The passes on nested graphs."""

import numpy as np
import pytest
from formats.onnx_support import noise, operators, parse, rewritten, run

from fusewright.errors import InputError
from fusewright.formats.onnx.reader import read_onnx
from fusewright.ops.control import Control
from fusewright.passes.control import hoist_invariants, simplify_control
from fusewright.passes.decompose import decompose, inline_imported
from fusewright.rewrite import Rewriter


def control_node(network):
    (node,) = (node for node in network.graph.nodes() if isinstance(node.op, Control))
    return node


CHOICE = parse("""m (bool c, float[N] x, float[M] z, float[1] k) => (float[?] y) {
    a = If(c) <then_branch = t () => (r) { s = Add(x, z)  keep = Greater(s, k)  r = Compress(s, keep) },
               else_branch = e () => (r) { r = Neg(x) }>
    n = Shape(a)
    ones = ConstantOfShape<value = float[1] {1}>(n)
    y = Add(a, ones)
}""")


def choice_inputs(truth):
    return {"c": np.array(truth), "x": noise(6), "z": noise(6, seed=1), "k": np.zeros(1, np.float32)}


@pytest.mark.parametrize("truth", [True, False])
def test_a_branch_that_is_always_taken_is_inlined(truth):
    network = rewritten(CHOICE, choice_inputs(truth), simplify_control, fixed=["c"])
    assert "If" not in operators(network.graph)
    assert ("Neg" in operators(network.graph)) != truth


def test_an_inlined_branch_brings_its_requirements():
    network = rewritten(CHOICE, choice_inputs(True), inline_imported, simplify_control, fixed=["c"])
    with pytest.raises(InputError, match="sizes 6 and 4"):
        run(network, choice_inputs(True) | {"z": noise(4)})


def test_a_run_time_condition_and_the_values_that_are_read_stay():
    network = rewritten(CHOICE, choice_inputs(True), simplify_control)
    assert [value.name for value in control_node(network).inputs] == ["c", "x", "z", "k"]


@pytest.mark.parametrize("truth", [True, False])
def test_constants_move_into_branches(truth):
    network = rewritten(CHOICE, choice_inputs(truth), simplify_control, fixed=["k"])
    assert [value.name for value in control_node(network).inputs] == ["c", "x", "z"]


def loop(nodes):
    return parse(f"""m (int64 n, float[N] x, float[N] w, int64 at) => (float[?] y) {{
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[?] s) => (bool more, float[?] t) {{
            more = Identity(go)  {nodes}
        }}>
    }}""")


def loop_inputs(count=3, at=1):
    return {"n": np.array(count), "x": noise(4), "w": noise(4, seed=1), "at": np.array(at)}


def in_body(network):
    return operators(control_node(network).op.graphs[0])


def test_a_capture_that_nothing_reads_is_dropped_but_unread_state_is_not():
    network = rewritten(loop("dead = Neg(w)  t = Neg(x)"), loop_inputs(), simplify_control)
    assert [value.name for value in control_node(network).inputs[2:]] == ["x", "x"]


@pytest.mark.parametrize("count", [0, 3])
def test_invariant_work_is_hoisted(count):
    model = loop("a = Exp(w)  b = Mul(a, x)  c = Add(s, b)  t = Sub(c, a)")
    network = rewritten(model, loop_inputs(count), hoist_invariants)
    assert in_body(network) == ["Add", "Sub"]
    assert "w" not in [value.name for value in control_node(network).inputs]


def test_an_invariant_result_is_hoisted():
    assert in_body(rewritten(loop("t = Exp(w)"), loop_inputs(), hoist_invariants)) == []


def test_views_stay_in_the_loop():
    model = loop("""a = Sigmoid(w)  m = Constant<value = int64[1] {1}>()
                    b = Unsqueeze(a, m)  c = Mul(b, s)  t = ReduceSum<keepdims = 0>(c, m)""")
    assert in_body(rewritten(model, loop_inputs(), hoist_invariants)) == ["Reshape", "Mul", "ReduceSum"]


def test_what_may_fail_is_hoisted_only_from_a_loop_that_surely_runs():
    model = loop("a = Gather(w, at)  t = Add(s, a)")
    assert in_body(rewritten(model, loop_inputs(0, at=99), hoist_invariants)) == ["Gather", "Add"]
    assert in_body(rewritten(model, loop_inputs(), hoist_invariants, fixed=["n"])) == ["Add"]


@pytest.mark.parametrize(("divisor", "left"), [("n", ["Div", "Cast", "Add"]), ("two", ["Add"])])
def test_a_division_that_may_be_by_zero_stays_in_a_loop_that_may_not_run(divisor, left):
    model = loop(
        f"two = Constant<value = int64 {{2}}>()  q = Div(at, {divisor})  f = Cast<to = 1>(q)  t = Add(s, f)"
    )
    assert in_body(rewritten(model, loop_inputs(0), hoist_invariants)) == left


def test_what_depends_on_a_changing_size_stays():
    model = loop("size = Shape(s)  f = Cast<to = 1>(size)  e = Sqrt(f)  t = Concat<axis = 0>(s, e)")
    assert in_body(rewritten(model, loop_inputs(), hoist_invariants, fixed=["n"])) == [
        "Sizes",
        "Cast",
        "Sqrt",
        "Concat",
    ]


def test_random_numbers_are_drawn_in_every_iteration():
    network = read_onnx(loop("r = RandomNormalLike(w)  t = Add(s, r)"), values={"n": np.array(3)})
    for each in (decompose, hoist_invariants):
        each.run(Rewriter(network.graph))
    assert "RandomKey" in in_body(network)
