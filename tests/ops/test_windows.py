"""Convolution and pooling, against ONNX Runtime."""

import numpy as np
import pytest
from ir.building import tensor
from ops.reference import assert_computes, assert_like_onnxruntime, noise, one_node

from fusewright.formats.onnx.reader import read_onnx
from fusewright.ir.requirements import Unmet
from fusewright.ops.elementwise import maximum
from fusewright.ops.pooling import Pool
from fusewright.ops.window import Slide
from fusewright.verify.oracle import Oracle


@pytest.mark.parametrize(
    ("x", "weights", "attributes"),
    [
        ((2, 3, 7, 6), (5, 3, 3, 2), {}),
        ((1, 6, 7, 9), (4, 3, 3, 3), {"group": 2, "strides": [2, 3], "pads": [0, 2, 1, 0]}),
        ((1, 3, 9, 8), (6, 1, 3, 2), {"group": 3, "dilations": [2, 3], "pads": [1, 1, 1, 1]}),
        ((1, 2, 7, 8), (3, 2, 4, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 7, 8), (3, 2, 4, 3), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 8, 9), (3, 2, 1, 1), {"strides": [3, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 1, 1, 1), (2, 1, 3, 3), {"pads": [4, 1, 1, 4]}),
        ((2, 17, 11), (3, 17, 5), {"strides": [2], "auto_pad": "VALID"}),
        ((1, 2, 4, 3, 5), (2, 2, 2, 3, 2), {"pads": [1, 0, 0, 0, 1, 1]}),
        ((0, 2, 4, 4), (3, 2, 3, 3), {}),
    ],
    ids=str,
)
def test_conv(x, weights, attributes):
    assert_like_onnxruntime("Conv", noise(*x), noise(*weights), noise(weights[0]), **attributes)


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize(
    ("x", "weights", "attributes"),
    [
        ((2, 3, 4, 5), (3, 2, 2, 2), {"strides": [2, 2]}),
        ((1, 3, 4, 3), (3, 2, 1, 2), {"strides": [3, 3]}),
        ((1, 3, 4, 5), (3, 2, 3, 4), {"strides": [2, 3], "pads": [1, 0, 2, 1]}),
        ((1, 4, 3, 4), (4, 3, 3, 2), {"group": 2, "strides": [2, 2]}),
        ((1, 2, 3, 4), (2, 1, 3, 2), {"group": 2, "strides": [2, 3], "dilations": [2, 2]}),
        ((1, 2, 3, 4), (2, 3, 2, 3), {"strides": [3, 2], "output_padding": [2, 1]}),
        ((1, 2, 3, 3), (2, 3, 3, 3), {"strides": [3, 2], "output_shape": [10, 8]}),
        ((1, 2, 3, 3), (2, 3, 3, 4), {"strides": [2, 2], "output_shape": [6, 7]}),
        ((1, 2, 3, 4), (2, 3, 3, 4), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 3, 4), (2, 3, 3, 1), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((2, 3, 1), (3, 2, 5), {"strides": [2], "pads": [2, 2]}),
        ((1, 2, 2, 3, 2), (2, 2, 2, 1, 2), {"strides": [2, 1, 2]}),
    ],
    ids=str,
)
def test_conv_transpose(x, weights, attributes, has_bias):
    bias = noise(weights[1] * attributes.get("group", 1)) if has_bias else None
    assert_like_onnxruntime("ConvTranspose", noise(*x), noise(*weights), bias, **attributes)


@pytest.mark.parametrize(
    ("op_type", "counting"), [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
)
@pytest.mark.parametrize(
    ("space", "attributes"),
    [
        ((7, 6), {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 2, 1]}),
        ((6, 7), {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1}),
        ((6, 5), {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 1, 1, 2], "ceil_mode": 1}),
        ((4, 2), {"kernel_shape": [1, 1], "strides": [2, 2], "ceil_mode": 1}),
        ((7, 8), {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((7, 8), {"kernel_shape": [4, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER", "ceil_mode": 1}),
        ((2, 5), {"kernel_shape": [3, 2], "strides": [3, 2]}),
        ((2, 5), {"kernel_shape": [3, 2], "strides": [3, 2], "opset": 11}),
        (
            (9, 8),
            {
                "kernel_shape": [3, 2],
                "dilations": [2, 3],
                "strides": [2, 2],
                "pads": [2, 1, 1, 0],
                "ceil_mode": 1,
            },
        ),
        ((9,), {"kernel_shape": [4], "strides": [3], "pads": [3, 3]}),
        ((3, 4, 5), {"kernel_shape": [2, 2, 3], "pads": [1, 0, 1, 0, 1, 1]}),
    ],
    ids=str,
)
def test_pool(op_type, counting, space, attributes):
    # On negative data, padding that counted as zero would win the maximum.
    assert_like_onnxruntime(op_type, -np.abs(noise(2, 3, *space)), **attributes, **counting)


@pytest.mark.parametrize(
    ("attributes", "pads"),
    [({"kernel_shape": [3], "dilations": [2]}, [2, 2]), ({"kernel_shape": [1], "strides": [3]}, [0, 0])],
)
def test_same_padding_follows_the_standard_where_onnxruntime_does_not(attributes, pads):
    """In a pool, ONNX Runtime overlooks the dilation and lets the amounts go negative."""
    inputs = {"x": noise(1, 2, 6)}
    explicit = one_node("MaxPool", inputs, [], symbolic=False, pads=pads, **attributes)
    same = one_node("MaxPool", inputs, [], symbolic=True, auto_pad="SAME_UPPER", **attributes)
    assert_computes(read_onnx(same).graph, inputs, Oracle(explicit.SerializeToString()).run(inputs))


def test_a_window_may_not_overhang_by_a_whole_stride():
    with pytest.raises(Unmet, match="the size 1 to be at least 2"):
        Pool((Slide(3, stride=2),), False, False, maximum)(tensor("x", 1, 1, 1))
