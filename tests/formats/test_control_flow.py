"""If, Loop, Scan and functions: read, run, rewritten and written."""

import numpy as np
import onnx
import pytest
from formats.onnx_support import (
    assert_agrees,
    node_count,
    noise,
    opaque_nodes,
    operators,
    oracle,
    parse,
    run,
    specialised,
)
from onnx import numpy_helper

from fusewright.errors import InputError, ModelError
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.writer import to_onnx
from fusewright.verify.oracle import OracleError


def both_ways(**inputs):
    return [{**inputs, "c": np.array(truth)} for truth in (True, False)]


def only_node(network):
    (node,) = network.graph.nodes()
    return node


def test_a_value_that_only_nested_graphs_read_stays_alive():
    model = parse("""m (bool c, float[N] x) => (float[N] y) {
        a = Neg(x)
        y = If(c) <then_branch = t () => (float[N] r) {
            r = If(c) <then_branch = tt () => (float[N] s) { s = Abs(a) },
                       else_branch = te () => (float[N] s) { s = Exp(a) }>
        }, else_branch = e () => (float[N] r) { r = Identity(a) }>
    }""")
    assert_agrees(model, *both_ways(x=noise(3)))
    # Within a branch the condition is known.
    assert operators(read_onnx(model).graph) == ["Neg", "If", "Abs"]


def test_weights_and_sizes_are_copied_into_branches_but_written_once():
    model = parse("""m (bool c, float[N, 20] x) => (float[N, 20] y) {
        n = Shape(x)
        y = If(c) <then_branch = t () => (float[N, 20] r) { r = MatMul(x, w) },
                   else_branch = e () => (float[N, 20] r) {
                       p = MatMul(x, w)  z = ConstantOfShape(n)  r = Max(p, z)
                   }>
    }""")
    model.graph.initializer.append(numpy_helper.from_array(noise(20, 20), "w"))
    network = read_onnx(model)
    assert [value.name for value in only_node(network).inputs] == ["c", "x"]
    assert [tensor.dims for tensor in to_onnx(network).graph.initializer].count([20, 20]) == 1
    assert_agrees(model, *both_ways(x=noise(2, 20)))


def test_a_known_condition_reads_one_branch_whose_names_stay_its_own():
    model = parse("""m (float[2] x) => (float[2] y) <float[2] w = {1, 2}, bool c = {1}> {
        a = If(c) <then_branch = t () => (float[2] r) <float[2] w = {10, 20}> { r = Add(x, w) },
                   else_branch = e () => (float[2] r) { r = vendor.Unknown(x) }>
        y = Mul(a, w)
    }""")
    network = read_onnx(model)
    assert operators(network.graph) == ["Add", "Mul"]
    assert oracle(to_onnx(network), {"x": np.ones(2, np.float32)})["y"].tolist() == [11, 42]


def test_branches_may_differ_in_size_and_repeat_results():
    model = parse("""m (bool c, float[N] x) => (float[M] y, float[K] z) {
        a, z = If(c) <then_branch = t () => (r, s) { r = Concat<axis = 0>(x, x)  s = Identity(r) },
                      else_branch = e () => (r, s) { r = Constant<value = float[1] {7}>()  s = Identity(x) }>
        n = Shape(a)
        ones = ConstantOfShape<value = float[1] {1}>(n)
        y = Add(a, ones)
    }""")
    assert_agrees(model, *both_ways(x=noise(3)))


SQUEEZE_IF_ONE = """
    one = Constant<value = int64[1] {1}>()
    shape = Shape(x)
    size = Gather(shape, one)
    is_one = Equal(size, one)
    a = If(is_one) <then_branch = t () => (r) { r = Squeeze(x, one) },
                    else_branch = e () => (r) { r = Identity(x) }>
"""


@pytest.mark.parametrize("is_nested", [False, True])
def test_what_follows_branches_of_different_rank_is_specialised(is_nested):
    nested = f"""b = If(c) <then_branch = o () => (a) {{ {SQUEEZE_IF_ONE} }},
                            else_branch = p () => (n) {{ n = Neg(x) }}>"""
    choice = nested if is_nested else f"{SQUEEZE_IF_ONE} b = Identity(a)"
    model = parse(f"m (bool c, float[N, T] x) => (float[1, M] y) {{ {choice}  y = Flatten<axis = 0>(b) }}")
    first = read_onnx(model)
    assert node_count(to_onnx(first)) <= node_count(model)
    network = first.reread({}, {})
    assert not opaque_nodes(network)
    for inputs in (*both_ways(x=noise(3, 1)), *both_ways(x=noise(3, 2))):
        np.testing.assert_array_equal(run(network, inputs)["y"], oracle(model, inputs)["y"])
        np.testing.assert_array_equal(oracle(to_onnx(network), inputs)["y"], oracle(model, inputs)["y"])


def test_a_branch_that_cannot_be_typed_fails_only_when_taken():
    model = parse(f"m (float[N, T] x) => (float[N] y) {{ {SQUEEZE_IF_ONE}  y = Transpose<perm = [0]>(a) }}")
    network = read_onnx(model).reread({}, {})
    good, bad = {"x": noise(3, 1)}, {"x": noise(3, 2)}
    for outputs in (run(network, good), oracle(to_onnx(network), good)):
        np.testing.assert_array_equal(outputs["y"], good["x"][:, 0])
    with pytest.raises(InputError, match="Transpose"):
        run(network, bad)
    with pytest.raises(OracleError, match="permutation of 2 axes"):
        oracle(to_onnx(network), bad)


def test_results_of_different_rank_are_decided_by_the_input_shape():
    model = parse(f"m (float[N, T] x) => (a) {{ {SQUEEZE_IF_ONE} }}")
    assert opaque_nodes(read_onnx(model).reread({}, {}))
    assert_agrees(model, {"x": noise(3, 1)}, {"x": noise(3, 2)})


def test_an_input_that_decides_axes_in_a_branch_is_found():
    model = parse("""m (bool c, float[2, 3] x, int64[1] axes) => (float[?, ?] y) {
        y = If(c) <then_branch = t () => (r) { r = ReduceSum(x, axes) },
                   else_branch = e () => (r) { r = Neg(x) }>
    }""")
    node = only_node(read_onnx(model))
    assert [node.inputs[position].name for position in node.op.undecided] == ["axes"]
    assert_agrees(model, *both_ways(x=noise(2, 3), axes=np.array([1])))


def counting(limit, condition, proceed):
    return parse(f"""m (int64 n, bool c, float[N] x) => (float[N] y, float[T, N] rows) {{
        y, rows = Loop({limit}, {condition}, x)
        <body = b (int64 i, bool go, float[N] s) => (bool more, float[N] t, float[N] row) {{
            three = Constant<value = int64 {{3}}>()
            more = {proceed}
            t = Add(s, x)
            f = Cast<to = 1>(i)
            row = Mul(t, f)
        }}>
    }}""")


@pytest.mark.parametrize(
    ("limit", "condition", "proceed"),
    [
        ("n", '""', "Identity(go)"),
        ("n", "c", "Identity(go)"),
        ("n", "c", "Less(i, three)"),
        ('""', "c", "Less(i, three)"),
    ],
)
def test_a_loop_ends_by_its_limit_or_its_condition(limit, condition, proceed):
    model = counting(limit, condition, proceed)
    assert_agrees(model, *({"n": np.array(n), "c": np.array(True), "x": noise(2)} for n in (1, 3, 9)))
    assert node_count(to_onnx(read_onnx(model))) <= node_count(model)


@pytest.mark.parametrize(("limit", "truth"), [(0, True), (-2, True), (5, False)])
def test_a_loop_may_never_run(limit, truth):
    inputs = {"n": np.array(limit), "c": np.array(truth), "x": noise(2)}
    outputs = run(read_onnx(counting("n", "c", "Identity(go)")), inputs)
    np.testing.assert_array_equal(outputs["y"], inputs["x"])
    assert outputs["rows"].shape == (0, 2)


def test_a_certain_trip_count_is_the_size_of_the_stacked_results():
    network = read_onnx(counting("n", '""', "Identity(go)"), values={"n": np.array(4)})
    assert network.graph.outputs[1].shape[0] == 4
    assert not only_node(network).op.fresh


def test_the_state_of_a_loop_may_grow():
    model = parse("""m (int64 n, float[1] x) => (float[M] y) {
        y = Loop(n, "", x) <body = b (int64[1] i, bool go, float[?] s) => (bool more, float[?] t) {
            more = Constant<value = bool {1}>()
            f = Cast<to = 1>(i)
            t = Concat<axis = 0>(s, f)
        }>
    }""")
    assert_agrees(model, *({"n": np.array(n), "x": noise(1)} for n in (0, 4)))


def test_scan_follows_its_axes_and_directions():
    model = parse("""m (float[2] s, float[2, T] x, float[T, 2] z, float[2] k)
        => (float[2] last, float[2, T] y) {
        last, y = Scan(s, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = [1, 0], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[2] old, float[2] a, float[2] b) => (float[2] new, float[2] row) {
                p = Mul(old, a)  new = Add(p, b)  row = Mul(new, k)
            }>
    }""")
    assert_agrees(model, {"s": noise(2), "x": noise(2, 5), "z": noise(5, 2), "k": noise(2, seed=1)})


FUNCTIONS = """
<domain: "local", opset_import: ["": 18]>
Leaky <slope: float = 0.5> (x, high) => (y) { t = LeakyRelu<alpha: float = @slope>(x)  y = Clip(t, "", high) }
<domain: "local", opset_import: ["": 18, "local": 1]>
Twice <gain> (x) => (t, y) { t = local.Leaky<slope: float = @gain>(x)  y = local.Leaky(t) }
"""


def test_functions_are_inlined_with_their_attributes_and_optional_inputs():
    model = parse(
        """m (float[N] x, float top) => (float[N] y) {
        first, t = local.Twice<gain = 0.1>(x)
        u = local.Leaky(t, top)
        y = Add(first, u)
    }"""
        + FUNCTIONS
    )
    x = np.array([-80, 1, 9], np.float32)
    network = read_onnx(model)
    written, inputs = to_onnx(network), {"x": x, "top": np.array(2, np.float32)}
    assert not written.functions
    for outputs in (run(network, inputs), oracle(written, inputs)):
        assert outputs["y"].tolist() == [-10, 2, 11]


def test_a_function_that_an_unread_graph_calls_is_kept():
    model = parse(
        """m (bool c, float[2, 2] x) => (float y) {
        y = If(c) <then_branch = t () => (float r) { a = local.Leaky(x)  r = Det(a) },
                   else_branch = e () => (float r) { r = Det(x) }>
    }"""
        + FUNCTIONS
    )
    network = read_onnx(model)
    assert "Det" in only_node(network).op.reason
    assert [function.name for function in to_onnx(network).functions] == ["Leaky"]


def test_unread_graphs_of_one_function_capture_their_own_values():
    model = parse("""m (bool c, float[2, 2] x, float[2, 2] r) => (float y) {
        a = local.Either(c, x)  b = local.Either(c, r)  y = Sub(a, b)
    }
    <domain: "local", opset_import: ["": 18]>
    Either (c, x) => (y) {
        y = If(c) <then_branch = t () => (float r) { r = Det(x) },
                   else_branch = e () => (float r) { d = Det(x)  r = Neg(d) }>
    }""")
    written = to_onnx(read_onnx(model))
    onnx.checker.check_model(written)
    inputs = {"c": np.array(True), "x": np.eye(2, dtype=np.float32) * 3, "r": np.eye(2, dtype=np.float32)}
    assert oracle(written, inputs)["y"] == run(specialised(model, inputs), inputs)["y"] == pytest.approx(8)


def test_a_recursive_function_is_an_error():
    model = parse("""m (float[1] x) => (float[1] y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }""")
    with pytest.raises(ModelError, match="'F' calls itself"):
        read_onnx(model)
