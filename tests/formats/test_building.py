"""What readers of other formats build on."""

import numpy as np
import onnx
import pytest

import fusewright as fw
from fusewright.formats import unfolding
from fusewright.formats.building import Builder
from fusewright.formats.idioms import floor_divide, floor_modulo
from fusewright.ir import constant
from fusewright.ir.types import F32, I64
from fusewright.ops.arrays import take
from fusewright.ops.elementwise import mul
from fusewright.ops.movement import concat, reshape
from fusewright.ops.selection import accumulate
from fusewright.ops.sizes import sizes
from fusewright.verify.oracle import Oracle

X = np.array([[1, -2, 3], [-4, 5, 6]], np.float32)


def one(builder, name, meaning, *operands):
    return builder.read(name, name.rstrip("0123456789"), operands, [name], meaning)[0]


def assert_gives(network, inputs, want):
    """Both compiled and written."""
    model = fw.Model(network)
    onnx.checker.check_model(model.to_onnx(), full_check=True)
    for engine in (fw.compile(model), Oracle(model.to_onnx().SerializeToString())):
        np.testing.assert_array_equal(engine.run(inputs)["y"], want, strict=True)


@pytest.fixture
def builder():
    return Builder("test")


@pytest.fixture
def x(builder):
    return builder.input("x", F32, ["batch", 3])


def test_inputs_keep_their_labels(builder, x):
    other = builder.input("other", F32, ["batch", None, -1])
    network = builder.network({"y": one(builder, "add", lambda step: x + 1, x), "z": other})
    assert [spec.shape for spec in network.inputs] == [("batch", 3), ("batch", "other[1]", "other[2]")]
    assert [(node.name, node.output.name) for node in network.graph.nodes()] == [("add", "add")]


def test_arithmetic_on_shapes_folds(builder, x):
    shape = one(builder, "shape", lambda step: sizes(x.shape), x)
    count = one(builder, "mul", lambda step: take(shape, constant([0])) * 3, shape)
    y = one(builder, "reshape", lambda step: reshape(x, tuple(step.as_sizes(count))), x, count)
    network = builder.network({"y": y})
    assert len(network.graph.nodes()) == 1
    assert_gives(network, {"x": X}, X.ravel())


def test_onnx_operators_take_parameters_by_name(builder, x):
    def meaning(step):
        rows = step.onnx("Slice", x * 2, starts=[1], ends=[x.shape[0]], axes=[0])
        return step.onnx_many(2, "TopK", rows, K=[2], largest=False)[0] + 1

    network = builder.network({"y": one(builder, "lowest", meaning, x)})
    assert_gives(network, {"x": X}, np.float32([[-7, 11]]))


def test_sizes_may_depend_on_data(builder, x):
    count = builder.input("count", I64, [1])

    def meaning(step):
        places = step.onnx("NonZero", reshape(x, (x.type.size,)) > 0)
        return step.onnx("Tile", reshape(places, (places.shape[1],)), repeats=[step.count(count)])

    network = builder.network({"y": one(builder, "where", meaning, x, count)})
    assert_gives(network, {"x": X, "count": np.array([2])}, np.array([0, 2, 4, 5] * 2))


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("truth", [False, True])
def test_branches(builder, x, truth, is_known):
    condition = constant(truth) if is_known else builder.input("condition", np.dtype(bool), [])

    def twice(inner, values):
        return [one(inner, "concat", lambda step: step.onnx("Concat", *values, *values, axis=0), *values)]

    y = one(builder, "if", lambda step: step.branch(condition, [x], twice, lambda _, values: values), x)
    inputs = {"x": X} if is_known else {"x": X, "condition": np.array(truth)}
    assert_gives(builder.network({"y": y}), inputs, np.vstack([X, X]) if truth else X)


def test_a_loop_whose_state_grows(builder, x):
    def body(inner, iteration, state, captures):
        grown = one(inner, "concat", lambda step: step.onnx("Concat", *state, *captures, axis=0), *state)
        return [one(inner, "less", lambda step: sizes([grown.shape[0]]) < 5, grown), grown]

    y = one(builder, "while", lambda step: step.loop(constant(True), [x], [x], body), x)
    assert_gives(builder.network({"y": y}), {"x": X}, np.vstack([X, X, X]))


def test_a_scan_stacks_its_rows(builder, x):
    def body(inner, iteration, state, captures):
        total = state[0] + take(captures[0], iteration)
        return [total, total]

    y = one(builder, "scan", lambda step: step.scan(x.shape[0], [constant([0] * 3, F32)], [x], body)[1], x)
    assert_gives(builder.network({"y": y}), {"x": X}, X.cumsum(0))


def test_requirements_are_checked_at_run_time(builder, x):
    def meaning(step):
        step.require.divisible(x.shape[0], 4)
        return -x

    engine = fw.compile(fw.Model(builder.network({"y": one(builder, "shuffle", meaning, x)})))
    with pytest.raises(fw.InputError, match=r"'shuffle'.*divisible by 4"):
        engine.run({"x": X})


def test_all_that_is_unsupported_is_in_one_error(builder, x):
    def picky(step):
        raise fw.UnsupportedError("with a dilation")

    def arm(inner, values):
        return [one(inner, "hidden", None, *values)]

    condition = builder.input("condition", np.dtype(bool), [])
    a = one(builder, "strange1", None, x)
    b = one(builder, "strange2", None, one(builder, "neg", lambda step: -a, a))
    c = one(builder, "pool", picky, x)
    d = one(builder, "if", lambda step: step.branch(condition, [x], arm, arm), x)
    listed = r"read: hidden \(1 node\); pool \(1 node: with a dilation\); strange \(2 nodes\)\."
    with pytest.raises(fw.UnsupportedError, match=listed):
        builder.network({"b": b, "c": c, "d": d})


@pytest.mark.parametrize("meaning", [lambda x: x.shape[5], lambda x: x + constant([1, 2], F32)])
def test_a_node_that_makes_no_sense_is_named(builder, x, meaning):
    with pytest.raises(fw.ModelError, match=r"node 'add7' \(add\)"):
        one(builder, "add7", lambda step: meaning(x), x)


@pytest.mark.parametrize(("meaning", "wanted"), [(floor_divide, np.floor_divide), (floor_modulo, np.mod)])
def test_integers_are_divided_as_in_python(meaning, wanted):
    a, b = np.int32([[7], [-7], [6], [0], [-(2**31)], [2**31 - 1]]), np.int32([3, -3, 1])
    builder = Builder("test")
    x = builder.input("x", a.dtype, a.shape)
    y = one(builder, "divide", lambda step: meaning(x, constant(b)), x)
    assert_gives(builder.network({"y": y}), {"x": a}, wanted(a, b))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_running_product_is_written_in_an_opset_without_one(axis):
    builder = Builder("test")
    x = builder.input("x", F32, [None, 3])
    network = builder.network({"y": one(builder, "product", lambda step: accumulate(x, axis, mul), x)})
    assert_gives(network, {"x": X}, np.cumprod(X, axis))
    assert_gives(fw.optimize(fw.Model(network), verify=False)._network, {"x": X}, np.cumprod(X, axis))


def test_bodies_that_are_read_ever_again_are_refused(monkeypatch):
    def growing(builder, x, levels):
        def body(inner, iteration, state, captures):
            added = growing(inner, captures[0], levels - 1) if levels else captures[0]
            return [concat([state[0], added], 0)]

        return one(builder, "loop", lambda step: step.scan(2, [x], [x], body), x)

    monkeypatch.setattr(unfolding, "MAX_NODES", 100)
    builder = Builder("test")
    with unfolding.within_limits(), pytest.raises(fw.ModelError, match="unfold to over 100 nodes"):
        growing(builder, builder.input("x", F32, [1]), 20)


def test_a_parameter_of_absurd_length_is_refused():
    steps = constant(np.broadcast_to(1, 1 << 28))
    with pytest.raises(fw.ModelError, match="268,435,456 numbers as its steps"):
        one(Builder("test"), "slice", lambda step: step.known(steps, "steps"))
