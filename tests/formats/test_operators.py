"""What the cases of the onnx package leave out: awkward operands, accuracy, errors and randomness."""

import numpy as np
import pytest
from formats.onnx_support import assert_agrees, noise, opaque_nodes, operators, parse, run, single_node

from fusewright.errors import InputError
from fusewright.formats.onnx.reader import read_onnx
from fusewright.passes.common import merge_common
from fusewright.passes.decompose import inline_imported
from fusewright.passes.simplify import simplify
from fusewright.rewrite import Rewriter


def check(op_type, operands, outputs=1, **options):
    for dynamic in (False, True):
        assert_agrees(*single_node(op_type, operands, outputs, dynamic=dynamic, **{"opset": 21, **options}))


def result(op_type, operands, **options):
    model, inputs = single_node(op_type, operands, **options)
    return run(read_onnx(model), inputs)["out0"]


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"])
def test_functions_are_accurate_over_their_whole_range(name, dtype):
    steps = np.geomspace(1e-7, 1, 200)
    magnitudes = [
        *np.geomspace(1e-30, 1e38, 3000),
        *(1 - steps),
        *(1 + steps),
        0,
        1,
        89.3,
        710.3,
        np.inf,
        np.nan,
    ]
    x = np.array([*magnitudes, *np.negative(magnitudes)], dtype)
    with np.errstate(all="ignore"):
        want = getattr(np, name.lower())(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(result(name, [x], opset=22), want, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ab,bc,cd->da", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("iij,k->kj", [(3, 3, 2), (4,)]),
        ("ba", [(2, 3)]),
        ("ij,ij->i", [(2, 3), (2, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
        ("i...,i->...", [(3, 2, 4), (3,)]),
    ],
)
def test_einsum(equation, shapes):
    operands = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    got = result("Einsum", operands, dynamic=True, equation=equation)
    np.testing.assert_allclose(got, np.einsum(equation, *operands), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_far_outside_the_image(mode, padding_mode, align_corners):
    operands = [noise(2, 3, 4, 5), noise(2, 6, 7, 2) * 2]
    check("GridSample", operands, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
def test_roi_align_takes_more_samples_from_larger_boxes(mode, coordinates):
    boxes = np.array([[0, 0, 9, 7], [1.5, 2, 2, 2.5], [-4, -3, 14, 12], [3, 3, 3, 3]], np.float32)
    operands = [noise(2, 3, 8, 10), boxes, np.array([1, 0, 1, 0])]
    check(
        "RoiAlign",
        operands,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        output_height=2,
        output_width=3,
    )


@pytest.mark.parametrize("threshold", [0.0, 1.5, 9.0])
def test_non_max_suppression(threshold):
    limits = [np.array([6]), np.array([0.2], np.float32), np.array([threshold], np.float32)]
    check("NonMaxSuppression", [noise(2, 30, 4), noise(2, 3, 30), *limits])


@pytest.mark.parametrize("storage_order", [0, 1])
def test_max_pool_indices_with_ties(storage_order):
    attributes = {
        "kernel_shape": [2, 3],
        "strides": [2, 2],
        "pads": [1, 1, 0, 1],
        "dilations": [2, 1],
        "ceil_mode": 1,
    }
    check("MaxPool", [np.round(noise(2, 3, 7, 6))], 2, storage_order=storage_order, **attributes)


@pytest.mark.parametrize("shape", [(2, 3, 4), (0, 3), (5,), ()])
@pytest.mark.parametrize("threshold", [0, 9])
def test_non_zero(shape, threshold):
    check("NonZero", [noise(*shape) > threshold])


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_with_ties(largest):
    check("TopK", [np.round(noise(3, 9, 2)), np.array([4])], 2, axis=1, largest=largest)


@pytest.mark.parametrize("attributes", [{}, {"sorted": 0}, {"axis": 0}, {"axis": -1, "sorted": 0}], ids=str)
def test_unique(attributes):
    check("Unique", [(noise(9, 2) > 0).astype(np.int64)], 4, **attributes)


def test_negative_index_tuples():
    x, indices = noise(3, 4, 5), np.array([[[-1, 2], [0, -4]], [[2, 1], [-2, 0]], [[1, 1], [1, 3]]])
    check("GatherND", [x, indices])
    check("GatherND", [x, indices], batch_dims=1)
    check("ScatterND", [x, indices, noise(3, 2, 5)], reduction="add")


@pytest.mark.parametrize("op_type", ["GatherND", "ScatterND"])
def test_an_index_beyond_its_own_axis_is_an_error(op_type):
    operands = [noise(3, 4), np.array([[0, 4]]), noise(1)]
    with pytest.raises(InputError, match="out of range"):
        result(op_type, operands[: 2 if op_type == "GatherND" else 3])


@pytest.mark.parametrize("shape", [[0, -1], [-1, 0, 2], [24], [2, 3, 4, 1], [0, 0, 0]], ids=str)
def test_reshape_to_a_shape_that_arrives_at_run_time(shape):
    check("Reshape", [noise(2, 3, 4), np.array(shape)])


@pytest.mark.parametrize("shape", [[-1, -1], [5, -1], [-2, -12], [2, 3, 4, 0]], ids=str)
def test_an_impossible_shape_at_run_time_is_an_error(shape):
    with pytest.raises(InputError):
        result("Reshape", [noise(2, 3, 4), np.array(shape)])


def test_the_constant_part_of_a_run_time_shape_stays_known():
    model = parse("""m (float[N] x, int64[1] rows) => (float[?, ?] y) <int64[1] four = {4}> {
        shape = Concat<axis = 0>(rows, four)  y = Reshape(x, shape)
    }""")
    assert read_onnx(model).graph.outputs[0].shape[1] == 4
    assert_agrees(model, {"x": noise(12), "rows": np.array([-1])})


def test_equal_selections_have_one_size():
    model = parse("""m (float[N] x, float[N] z) => (int64[1, ?] a, int64[1, ?] b, int64[1, ?] c) {
        p = Relu(x)  q = Relu(x)  a = NonZero(p)  b = NonZero(q)  r = Relu(z)  c = NonZero(r)
    }""")
    a, b, c = read_onnx(model).graph.outputs
    assert a.shape == b.shape != c.shape
    assert_agrees(model, {"x": noise(9), "z": noise(9, seed=1)})


def test_integer_products_with_zero_points():
    a, b = integers(np.uint8, 2, 3, 40), integers(np.int8, 40, 5)
    want = (a.astype(np.int32) - 7) @ (b.astype(np.int32) - b[0])
    np.testing.assert_array_equal(result("MatMulInteger", [a, b, np.uint8(7), b[0]]), want, strict=True)


def test_quantized_convolution_with_a_scale_for_each_channel():
    x = [integers(np.uint8, 2, 4, 6, 6), np.float32(0.02), np.uint8(120)]
    w = [integers(np.uint8, 6, 2, 3, 3), np.abs(noise(6)) / 100, np.full(6, 128, np.uint8)]
    check(
        "QLinearConv",
        [*x, *w, np.float32(0.1), np.uint8(100), np.arange(6, dtype=np.int32)],
        group=2,
        pads=[1] * 4,
    )


def test_quantized_weights_survive_folding():
    model, _ = single_node("DequantizeLinear", [integers(np.int8, 4, 3), np.float32(0.1)], fixed=(0, 1))
    graph = read_onnx(model).graph
    simplify.run(Rewriter(graph))
    assert operators(graph) == ["DequantizeLinear"]


def test_attention_is_a_plain_softmax_between_two_products():
    operands = [noise(2, 6, 3, 8), noise(2, 2, 5, 8), noise(2, 2, 5, 8, seed=1)]
    graph = read_onnx(single_node("Attention", operands, opset=23, is_causal=1)[0]).graph
    inline_imported.run(Rewriter(graph))
    value, spine = graph.outputs[0], []
    while value.op:
        spine.append(value.op.name)
        value = value.operands[0]
    assert spine == ["Reshape", "MatMul", "Softmax", "Add", "Mul", "MatMul", "Reshape"]


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "mean", "deviation"),
    [
        ("RandomUniform", [], {"shape": [100, 200], "low": 1.0, "high": 4.0}, 2.5, 3 / 12**0.5),
        ("RandomNormalLike", [noise(100, 200)], {"mean": -1.0, "scale": 2.0}, -1, 2),
        ("Bernoulli", [np.full(20000, 0.2, np.float32)], {}, 0.2, 0.4),
        ("Multinomial", [np.log([[1, 3]], dtype=np.float32)], {"sample_size": 20000}, 0.75, 3**0.5 / 4),
        ("Dropout", [np.ones(20000, np.float32), np.float32(0.2), True], {"fixed": (1, 2)}, 1, 0.5),
    ],
)
def test_random_operators_draw_afresh_from_their_distribution(op_type, operands, attributes, mean, deviation):
    first, second = (result(op_type, operands, **attributes) for _ in range(2))
    assert not np.array_equal(first, second)
    # Seven standard errors.
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)


@pytest.mark.parametrize("is_inlined", [False, True])
def test_random_operators_are_neither_folded_nor_merged(is_inlined):
    model = parse("""m () => (float[4] y) {
        a = RandomUniform<shape = [4]>()  b = RandomUniform<shape = [4]>()  y = Sub(a, b)
    }""")
    network = read_onnx(model)
    for each in [inline_imported] * is_inlined + [simplify, merge_common]:
        each.run(Rewriter(network.graph))
    first, second = (run(network, {})["y"] for _ in range(2))
    assert first.any()
    assert not np.array_equal(first, second)


@pytest.mark.parametrize("shape", [(2, 50), (2, 50, 1)])
def test_stft_takes_a_signal_of_any_length(shape):
    model, inputs = single_node("STFT", [noise(*shape), np.array(5), noise(20)], opset=20, fixed=(1, 2))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
    assert not opaque_nodes(read_onnx(model))
    assert_agrees(model, inputs)
