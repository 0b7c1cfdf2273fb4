"""The operators that only move elements, against ONNX Runtime."""

import numpy as np
import pytest
from ir.building import tensor
from ops.reference import assert_like_onnxruntime, noise

from fusewright.errors import InputError
from fusewright.ir.requirements import Unmet
from fusewright.ops.indexing import Gather
from fusewright.ops.padding import PadWithData

LARGEST = np.iinfo(np.int64).max


@pytest.mark.parametrize("size", [0, 1, 6])
@pytest.mark.parametrize(
    ("start", "stop", "step"),
    [
        (1, 4, 1),
        (-4, LARGEST, 2),
        (4, 2, 1),
        (0, 512, 1),
        (-9, -1, 3),
        (-1, -LARGEST, -1),
        (9, 0, -2),
        (-2, -9, -3),
        (-9, -9, -1),
        (2, 4, -1),
        (3, -1, -1),
    ],
)
def test_slice(size, start, stop, step):
    assert_like_onnxruntime("Slice", noise(2, size), [start], [stop], [-1], [step])


@pytest.mark.parametrize(
    ("old", "new", "allowzero"),
    [
        ((2, 3, 4), [0, -1], 0),
        ((2, 3, 4), [-1, 0, 2], 0),
        ((2, 3, 4), [4, 0, -1, 1], 0),
        ((0, 3), [0, 3, 1], 0),
        ((2, 0), [-1, 5], 0),
        ((3, 0), [0, 7], 1),
        ((1, 1), [], 0),
        ((), [1, -1], 0),
    ],
    ids=str,
)
def test_reshape(old, new, allowzero):
    assert_like_onnxruntime("Reshape", noise(*old), np.array(new, np.int64), allowzero=allowzero)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("amounts", [[0, 2, 1, 3], [-1, 1, 1, -2], [2, -1, 0, -1], [0, 0, 0, 0]], ids=str)
def test_pad(mode, amounts):
    assert_like_onnxruntime("Pad", noise(3, 5), amounts, np.float32(7), mode=mode)


@pytest.mark.parametrize(
    ("mode", "shape", "amounts"),
    [("wrap", (2, 3), [5, 0, 0, 7]), ("edge", (1, 1), [2, 0, 1, 3]), ("constant", (0, 2), [1, 0, 1, 0])],
)
def test_pad_by_more_than_the_data(mode, shape, amounts):
    assert_like_onnxruntime("Pad", noise(*shape), amounts, mode=mode)


def test_padding_with_data_needs_data():
    with pytest.raises(Unmet, match="the size 0 to be at least 1"):
        PadWithData((-2,), (1,), "edge")(tensor("x", 2))


@pytest.mark.parametrize(
    ("op_type", "inputs", "parameters", "attributes"),
    [
        ("Transpose", noise(2, 3, 4), [], {}),
        ("Transpose", noise(3, 3, 3), [], {"perm": [1, 2, 0]}),
        ("Expand", noise(3, 1), [[2, 1, 4]], {}),
        ("Expand", noise(1, 3), [[0, 1]], {}),
        ("Concat", [noise(2, 3), noise(2, 0), noise(2, 1)], [], {"axis": -1}),
        ("Split", noise(2, 7), [], {"axis": -1, "num_outputs": 3, "outputs": 3}),
        ("Split", noise(5, 2), [[1, 0, 4]], {"outputs": 3}),
        ("Squeeze", noise(1, 7, 1, 1), [[-1, 0]], {}),
        ("Unsqueeze", noise(2, 3), [[-1, 1]], {}),
        ("Flatten", noise(2, 0, 3), [], {"axis": 2}),
        ("Tile", noise(2, 3), [[3, 2]], {}),
        ("Gather", noise(3, 4), [[[-1, 0], [2, -4]]], {"axis": 1}),
        ("Gather", noise(3), [-1], {}),
        ("GatherElements", noise(3, 4), [[[-1, 0], [2, -4]]], {"axis": 1}),
    ],
)
def test_rearranging(op_type, inputs, parameters, attributes):
    assert_like_onnxruntime(op_type, inputs, *parameters, **attributes)


@pytest.mark.parametrize("index", [3, -4])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(InputError, match="out of range"):
        Gather(0).evaluate(noise(3), np.array([index]))
