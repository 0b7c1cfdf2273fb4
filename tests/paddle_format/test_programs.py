"""Programs that Paddle's CPU build cannot save or run, and those that must be refused."""

import numpy as np
import pytest

import fusewright as fw
from benchmarks.frameworks.sweep import onnx_runner
from fusewright.formats.onnx.writer import to_onnx
from fusewright.formats.paddle.program import Block, Operation, Program, Variable
from fusewright.formats.paddle.reader import translate

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def step(kind, inputs, outputs, **attributes):
    slots = ({slot: names.split() for slot, names in side.items()} for side in (inputs, outputs))
    return Operation(kind, *slots, attributes)


def run(operations, inputs, weights=(), outputs=("y",), levels=0, **options):
    """The outputs of a 2.x program. With `levels`, the input x is a sequence."""
    declared = [
        Variable(name, x.dtype, x.shape[levels:], levels) if name == "x" else Variable(name, x.dtype, x.shape)
        for name, x in inputs.items()
        if not name.endswith(".lengths")
    ]
    program = Program(2, declared, [], Block(operations, results=outputs), outputs, **options)
    return list(onnx_runner(to_onnx(translate(program, dict(weights))))(inputs).values())


@pytest.mark.parametrize("kind", ["fused_conv2d_add_act", "conv2d_fusion"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_fused_convolution_between_layout_transfers(kind, layout):
    x, residual, kernel, bias = floats(2, 3, 4, 5), floats(2, 6, 3, 4), floats(6, 3, 2, 2), floats(6)
    code = {"NHWC": 1, "NCHW": 2}[layout]
    operands = {"Input": "x", "Filter": "w", "Bias": "b", "ResidualData": "z"}
    operations = [
        *(
            step("transfer_layout", {"X": name}, {"Out": name}, src_layout=2, dst_layout=code)
            for name in "xz"
        ),
        step(kind, operands, {"Output": "y"}, data_format=layout, activation="relu"),
        step("transfer_layout", {"X": "y"}, {"Out": "y"}, src_layout=code, dst_layout=2),
    ]
    stored = {"w": np.moveaxis(kernel, 1, -1) if layout == "NHWC" else kernel, "b": bias}
    (y,) = run(operations, {"x": x, "z": residual}, stored)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (2, 3))
    wanted = np.einsum("nchwij,fcij->nfhw", windows, kernel) + bias[:, None, None] + residual
    np.testing.assert_allclose(y, np.maximum(wanted, 0), atol=1e-5)


def test_fused_convolution_splits_its_channels():
    x, kernel = floats(1, 2, 3, 3), floats(5, 2, 1, 1)
    results = {"Output": "y", "Outputs": "a b"}
    options = {"activation": "identity", "split_channels": [2, 3]}
    fused = step("conv2d_fusion", {"Input": "x", "Filter": "w"}, results, **options)
    a, b = run([fused], {"x": x}, {"w": kernel}, ["a", "b"])
    assert a.shape[1] == 2
    wanted = np.einsum("nchw,fc->nfhw", x, kernel[..., 0, 0])
    np.testing.assert_allclose(np.concatenate([a, b], 1), wanted, atol=1e-5)


def test_fc_with_padded_weights():
    x, weights = floats(2, 3), floats(3, 5)
    fc = step("fc", {"Input": "x", "W": "w"}, {"Out": "y"}, padding_weights=True)
    np.testing.assert_allclose(run([fc], {"x": x}, {"w": np.pad(weights, (0, 4))})[0], x @ weights, atol=1e-5)


def test_the_first_generation_of_quantization_rounds_halves_away_from_zero():
    x = np.float32([-300, -2.5, -0.5, 0.49, 0.5, 1.5, 2.5, 126.5, 300])
    rounding = step("fake_quantize_range_abs_max", {"X": "x", "InScale": "s"}, {"Out": "y"})
    (y,) = run([rounding], {"x": x}, {"s": np.float32([127])})
    assert y.tolist() == [-127, -3, -1, 0, 1, 2, 3, 127, 127]


def test_files_from_before_scalars_keep_their_vectors():
    total = step("reduce_sum", {"X": "x"}, {"Out": "y"}, reduce_all=True)
    assert run([total], {"x": floats(2, 3)})[0].shape == ()
    assert run([total], {"x": floats(2, 3)}, former_scalars={"y"})[0].shape == (1,)


@pytest.mark.parametrize("shape", [[3, 2], [-1, 3], [2, -1]])
def test_a_shape_from_data_may_leave_one_size_open(shape):
    x, operation = floats(6), step("reshape2", {"X": "x", "Shape": "s"}, {"Out": "y"})
    np.testing.assert_array_equal(run([operation], {"x": x, "s": np.int32(shape)})[0], x.reshape(shape))


def test_an_element_of_a_list_is_replaced():
    operations = [
        step("write_to_array", {"X": x, "I": index, "Out": "list"}, {"Out": "list"})
        for x, index in (("x", "zero"), ("x", "one"), ("z", "i"))
    ]
    operations.append(step("tensor_array_to_tensor", {"X": "list"}, {"Out": "y"}, axis=0))
    x, z = floats(2, 3), floats(1, 3)
    for index, parts in enumerate([(z, x), (x, z), (x, x, z)]):
        (y,) = run(operations, {"x": x, "z": z, "i": np.int64([index])}, {"zero": [0], "one": [1]})
        np.testing.assert_array_equal(y, np.concatenate(parts))


def test_an_empty_sequence_pools_to_the_pad_value():
    x, pool = floats(2, 3, 2), step("sequence_pool", {"X": "x"}, {"Out": "y"}, pooltype="LAST", pad_value=7.0)
    (y,) = run([pool], {"x": x, "x.lengths": np.int64([0, 2])}, levels=1)
    np.testing.assert_array_equal(y, [[7, 7], x[1, 1]])


@pytest.mark.parametrize(
    "operation",
    [
        step("reduce_mean", {"X": "x"}, {"Out": "y"}, reduce_all=True),
        step("softmax", {"X": "x"}, {"Out": "y"}, axis=0),
        step("reshape2", {"X": "x"}, {"Out": "y"}, shape=[-1, 1]),
        step("cumsum", {"X": "x"}, {"Out": "y"}, axis=0),
        step("matmul", {"X": "x", "Y": "x"}, {"Out": "y"}, transpose_Y=True),
        step("matmul", {"X": "x", "Y": "x"}, {"Out": "y"}, transpose_X=True),
    ],
)
def test_padding_never_leaks_into_an_operator_across_rows(operation):
    with pytest.raises(fw.UnsupportedError, match=rf"{operation.kind} \(1 node: .*rows of sequences"):
        run([operation], {"x": floats(2, 3, 2), "x.lengths": np.int64([1, 2])}, levels=1)


def test_a_model_in_training_mode_is_refused():
    dropout = step("dropout", {"X": "x"}, {"Out": "y"}, dropout_prob=0.5, is_test=False)
    with pytest.raises(fw.UnsupportedError, match=r"dropout .*call eval\(\)"):
        run([dropout], {"x": floats(2)})


def test_state_that_outlives_a_run_is_refused():
    count = step("increment", {"X": "calls"}, {"Out": "calls"})
    add = step("elementwise_add", {"X": "x", "Y": "calls"}, {"Out": "y"})
    for operations in ([count, add], [add, count]):
        with pytest.raises(fw.UnsupportedError, match="changes its stored 'calls' on every run"):
            run(operations, {"x": floats(2)}, {"calls": floats(1)})


def test_weights_that_training_left_as_floats_become_integers():
    operations = [
        step("fake_channel_wise_quantize_dequantize_abs_max", {"X": "w"}, {"Out": "rounded"}, quant_axis=1),
        step("matmul_v2", {"X": "x", "Y": "rounded"}, {"Out": "y"}),
    ]
    x, weights = floats(2, 20), floats(20, 10)
    program = Program(2, [Variable("x", x.dtype, x.shape)], [], Block(operations, results=["y"]), ["y"])
    model = to_onnx(translate(program, {"w": weights}))
    assert [node.op_type for node in model.graph.node] == ["DequantizeLinear", "MatMul"]
    steps = np.abs(weights).max(0) / 127
    np.testing.assert_allclose(
        onnx_runner(model)({"x": x})["y"], x @ (np.rint(weights / steps) * steps), atol=1e-5
    )


@pytest.mark.parametrize("normalized", [True, False])
def test_a_box_with_swapped_corners_is_empty(normalized):
    boxes, scores = np.float32([[[0, 0, 9, 9], [9, 0, 0, 9], [0, 0, 9, 8]]]), np.float32([[[0.9, 0.8, 0.7]]])
    limits = {"score_threshold": 0.0, "nms_threshold": 0.5, "nms_top_k": -1, "keep_top_k": -1}
    operands, options = {"BBoxes": "x", "Scores": "s"}, {"background_label": -1, "normalized": normalized}
    (y,) = run(
        [step("multiclass_nms3", operands, {"Out": "y"}, **limits, **options)], {"x": boxes, "s": scores}
    )
    np.testing.assert_array_equal(y[:, 2:], boxes[0, :2])
    (kept,) = run([step("nms", {"Boxes": "x"}, {"KeepBoxesIdxs": "y"}, threshold=0.5)], {"x": boxes[0]})
    assert kept.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("kind", "attributes", "cause"),
    [
        ("elementwise_add", {"fuse_activation": "relu"}, "fuse_activation"),
        ("elementwise_add", {"fused_output_scale": 2.0}, "fused_output_scale"),
        ("matmul_v2", {"fused_transpose_Out": [1, 0]}, "fused_transpose_Out"),
        ("quantize_linear", {"qmax": 448}, "eight-bit floats"),
        ("quantize_linear", {"bit_length": 1 << 40}, "at most 32 bits"),
        ("split", {"axis": 0, "num": 1 << 40}, "split"),
    ],
)
def test_attributes_that_cannot_be_honoured(kind, attributes, cause):
    operation = step(kind, {"X": "x", "Y": "x", "Scale": "s"}, {"Out": "y", "Y": "y"}, **attributes)
    with pytest.raises(fw.Error, match=cause):
        run([operation], {"x": floats(2, 2)}, {"s": np.float32([1])})


def test_fused_steps_at_their_defaults_are_none():
    x, defaults = floats(2), {"fuse_activation": "", "fused_output_scale": 1.0, "fused_reshape_X": []}
    (y,) = run([step("elementwise_add", {"X": "x", "Y": "x"}, {"Out": "y"}, **defaults)], {"x": x})
    np.testing.assert_array_equal(y, x + x)


def test_blocks_that_nest_without_measure():
    nested = step("relu", {"X": "x"}, {"Out": "y"})
    for _ in range(2000):
        nested = Operation("if", {0: ["x"]}, {}, {}, [Block([nested])])
    with pytest.raises(fw.ModelError, match="nest over 24 deep"):
        run([nested], {"x": np.bool_([True])})


def test_atan2_heeds_the_sign_of_zero():
    y, x = np.float32([-0.0, 0.0, 0.0, 1.0]), np.float32([-1.0, -1.0, -0.0, -0.0])
    (angle,) = run([step("atan2", {"X1": "a", "X2": "b"}, {"Out": "y"})], {"a": y, "b": x})
    np.testing.assert_allclose(angle, np.arctan2(y, x), rtol=1e-6)


@pytest.mark.parametrize("order", [1.0, 2.0, 3.0, np.inf])
def test_the_norm_of_a_scalar_is_its_magnitude(order):
    (y,) = run([step("p_norm", {"X": "x"}, {"Out": "y"}, porder=order)], {"x": np.array(-2, np.float32)})
    assert y == pytest.approx(2)
