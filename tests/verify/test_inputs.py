import numpy as np
import pytest

from fusewright.errors import InputError
from fusewright.runtime.interface import TensorSpec
from fusewright.verify.inputs import generate_inputs

SPECS = [
    TensorSpec("x", np.dtype(np.float32), ("batch", "length", 3)),
    TensorSpec("mask", np.dtype(np.int64), ("batch", "length")),
    TensorSpec("flag", np.dtype(bool), ()),
]


def test_defaults_follow_the_interface():
    inputs = generate_inputs(SPECS)
    assert [array.shape for array in inputs.values()] == [(1, 64, 3), (1, 64), ()]
    assert [array.dtype for array in inputs.values()] == [spec.dtype for spec in SPECS]
    assert all(isinstance(array, np.ndarray) for array in inputs.values())
    assert inputs["x"].min() < 0 < inputs["x"].max()
    assert set(inputs["mask"].flat) == {0, 1}


def test_a_test_shape_reaches_equal_dimensions():
    assert generate_inputs(SPECS, {"mask": (2, 5)})["x"].shape == (2, 5, 3)


def test_the_seed_decides_the_values():
    first, again, other = (generate_inputs(SPECS, seed=seed)["x"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    ("test_shapes", "complaint"),
    [
        ({"y": (1,)}, "no input 'y'"),
        ({"x": (1, 2)}, "does not fit"),
        ({"x": (1, 2, 4)}, "does not fit"),
        ({"x": (10**12, 10**12, 3)}, "Cannot make input 'x'"),
    ],
)
def test_unsuitable_test_shapes_are_refused(test_shapes, complaint):
    with pytest.raises(InputError, match=complaint):
        generate_inputs(SPECS, test_shapes)
