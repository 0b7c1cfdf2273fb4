"""Elementwise operators, reductions, products and normalization, mostly against ONNX Runtime."""

import numpy as np
import pytest
from ir.building import tensor
from onnx import TensorProto
from ops.reference import assert_like_onnxruntime, floats, noise

from fusewright.ir import Node
from fusewright.ir.evaluate import evaluate_op
from fusewright.ir.requirements import Unmet
from fusewright.ops.activations import Gelu, clip, expm1, log1p
from fusewright.ops.elementwise import Cast, add, div, exp, less, neg, rem, where
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.pooling import AveragePool
from fusewright.ops.reduction import Reduce, Softmax
from fusewright.ops.window import Slide

EDGES = floats(-20, -3, -2.5, -0.5, -1e-3, 0, 1e-3, 0.5, 1.5, 3, 20)
PAIRS = [np.array([-7, 7, -7, 7, 2**53 + 1, 0]), np.array([2, -2, -2, 2, 1, 5])]
REDUCTIONS = ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@pytest.mark.parametrize(
    "op_type",
    [
        "Neg",
        "Abs",
        "Floor",
        "Ceil",
        "Round",
        "Sqrt",
        "Exp",
        "Log",
        "Tanh",
        "Sin",
        "Cos",
        "Erf",
        "Reciprocal",
        "Relu",
        "Sigmoid",
        "HardSwish",
        "Softplus",
        "Mish",
        "LeakyRelu",
        "Elu",
        "HardSigmoid",
        "Gelu",
    ],
)
def test_functions(op_type):
    assert_like_onnxruntime(op_type, EDGES)


@pytest.mark.parametrize(
    "op_type", ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Less", "LessOrEqual", "Greater", "Equal"]
)
def test_broadcasting(op_type):
    assert_like_onnxruntime(op_type, [noise(2, 1, 4).round(), noise(3, 1).round()])


@pytest.mark.parametrize(
    ("op_type", "inputs", "parameters", "attributes"),
    [
        ("Div", PAIRS, [], {}),
        ("Mod", PAIRS, [], {}),
        ("Mod", [noise(5), floats(-1.5)], [], {"fmod": 1}),
        ("Pow", [np.array([-1, -1, 1, 2, -3]), np.array([-3, -2, -5, -1, 3])], [], {}),
        ("Max", [floats(np.nan, 1), floats(2, np.nan)], [], {}),
        ("BitwiseAnd", PAIRS, [], {}),
        ("BitwiseOr", PAIRS, [], {}),
        ("Xor", [EDGES > 0, EDGES < 1], [], {}),
        ("Not", EDGES > 0, [], {}),
        ("BitShift", [np.uint8([129, 3]), np.uint8([1, 7])], [], {"direction": "LEFT"}),
        ("BitShift", [np.uint8([129, 3]), np.uint8([1, 7])], [], {"direction": "RIGHT"}),
        ("Where", [noise(3, 1) > 0, noise(4), noise()], [], {}),
        ("Cast", EDGES, [], {"to": TensorProto.INT32}),
        ("Cast", EDGES, [], {"to": TensorProto.BOOL}),
        ("Cast", np.array([-1, 300]), [], {"to": TensorProto.UINT8}),
        ("Clip", EDGES, [np.float32(2), np.float32(-1)], {}),
        ("Clip", EDGES, [None, np.float32(1)], {}),
        ("PRelu", noise(2, 3, 4), [noise(3, 1)], {}),
        ("Gelu", EDGES, [], {"approximate": "tanh"}),
        ("Swish", EDGES, [], {"alpha": 1.702, "opset": 24}),
        ("MatMul", [noise(2, 1, 3, 4), noise(5, 4, 2)], [], {}),
        ("MatMul", [noise(4), noise(2, 4, 3)], [], {}),
        ("MatMul", [noise(2, 3, 4), noise(4)], [], {}),
        ("MatMul", [noise(2, 0), noise(0, 3)], [], {}),
        (
            "Gemm",
            [noise(4, 3), noise(2, 4), noise(3, 1)],
            [],
            {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0},
        ),
        ("Gemm", [noise(3, 0), noise(0, 2), noise(2)], [], {}),
        ("Gemm", [noise(3, 4), noise(4, 1)], [floats(np.nan)], {"beta": 0.0}),
        ("Softmax", noise(2, 3, 4) * 50, [], {"axis": 1}),
        ("Softmax", noise(2, 3, 4), [], {"axis": 1, "opset": 11}),
        ("LogSoftmax", noise(2, 3) * 50, [], {}),
        ("ArgMax", floats([1, 3, 3], [2, 2, 0]), [], {"axis": -1, "keepdims": 0}),
        ("ArgMin", floats([1, 1, 3], [2, 0, 0]), [], {"axis": 1, "select_last_index": 1}),
        ("BatchNormalization", noise(2, 3, 3), [*noise(3, 3), floats(0, 1, 2)], {"epsilon": 0.1}),
        ("InstanceNormalization", noise(2, 3, 3, 4), [*noise(2, 3)], {}),
        ("GroupNormalization", noise(2, 6, 5), [*noise(2, 6)], {"num_groups": 3}),
        ("LayerNormalization", noise(2, 3, 4), [*noise(2, 3, 4)], {"axis": 1}),
        ("LayerNormalization", noise(5), [floats(1, 2, 3, 4, 5)], {}),
    ],
)
def test_awkward_cases(op_type, inputs, parameters, attributes):
    assert_like_onnxruntime(op_type, inputs, *parameters, **attributes)


@pytest.mark.parametrize("kind", REDUCTIONS)
@pytest.mark.parametrize(
    ("shape", "axes", "attributes"),
    [
        ((2, 3, 4), [-1, 0], {"keepdims": 0}),
        ((2, 3), [], {}),
        ((2, 3), [], {"noop_with_empty_axes": 1}),
        ((1, 0), [1], {}),
        ((0, 3), [1], {"keepdims": 0}),
    ],
    ids=str,
)
def test_reductions(kind, shape, axes, attributes):
    assert_like_onnxruntime(f"Reduce{kind}", noise(*shape), np.array(axes, np.int64), **attributes)


@pytest.mark.parametrize("kind", ["Sum", "Max", "Mean", "L2"])
def test_reductions_of_integers(kind):
    assert_like_onnxruntime(f"Reduce{kind}", np.int32([[-7, 2], [5, 4]]), [1])


def result(op, *arrays):
    (only,) = evaluate_op(op, arrays)
    return only


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        (Reduce((2,), "Mean"), 300),
        (Reduce((2,), "LogSum"), np.log(300 * 2**17)),
        (Softmax((2,)), 2**-17),
        (AveragePool((Slide(512, stride=512),), False, False, "data"), 300),
    ],
    ids=lambda item: getattr(item, "name", ""),
)
def test_sums_in_half_precision_do_not_overflow(op, expected):
    y = result(op, np.full((1, 1, 2**17), 300, np.float16))
    assert y.dtype == np.float16
    assert (y == np.float16(expected)).all()


@pytest.mark.parametrize(("dtype", "offset", "step"), [(np.float32, 30000, 1), (np.float16, 0, 300)])
def test_layer_norm_is_stable(dtype, offset, step):
    y = result(LayerNorm((0,), 1e-12), (offset + np.arange(4) * step).astype(dtype), np.ones(4, dtype))
    np.testing.assert_allclose(y, np.array([-3, -1, 1, 3]) / np.sqrt(5), rtol=np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("op", "function"), [(log1p, np.log1p), (expm1, np.expm1)], ids=["log1p", "expm1"])
def test_small_and_large_arguments_keep_their_precision(op, function, dtype):
    x = np.array([-0.9, -1e-4, 0, 1e-10, 1e-3, 0.4, 0.6, 3, 10, np.inf], dtype)
    np.testing.assert_allclose(result(op, x), function(x.astype(float)), rtol=2 * np.finfo(dtype).eps)


def test_tanh_gelu_does_not_overflow():
    assert result(Gelu("tanh"), floats(-1e20, -20, 20, 1e20)).tolist() == floats(0, 0, 20, 1e20).tolist()


def test_what_c_leaves_undefined_is_defined():
    limits = np.iinfo(np.int32)
    assert result(div, np.int32([5, limits.min]), np.int32([0, -1])).tolist() == [0, limits.min]
    assert result(rem, np.int32([5, limits.min]), np.int32([0, -1])).tolist() == [0, 0]
    assert result(Cast(limits.dtype), floats(np.nan, 1e30, -np.inf)).tolist() == [0, limits.max, limits.min]


@pytest.mark.parametrize(
    ("op", "arity"),
    [(neg, 1), (exp, 1), (add, 2), (div, 2), (less, 2), (Gelu("none"), 1), (clip, 3), (where, 3)],
)
def test_an_elementwise_operator_counts_its_operands(op, arity):
    """NumPy would take one too many for the place of the result."""
    for count in {1, 2, 3, 4} - {arity}:
        with pytest.raises(Unmet, match=f"{arity} operands?, not {count}"):
            Node(op, [tensor("x", 2)] * count)
