import numpy as np
import pytest

from fusewright.verify.compare import MismatchError, output_error

NAN, INF = float("nan"), float("inf")


def f32(*values):
    return np.array(values, np.float32)


def test_error_is_the_largest_relative_norm_over_the_outputs():
    want = {"a": f32(3, 4), "b": f32(30, 40)}
    got = {"a": f32(3, 4.5), "b": f32(31, 40)}
    assert output_error(got, want) == pytest.approx(0.1)


@pytest.mark.parametrize(
    "array", [f32(), f32(0, 0), f32(0, NAN), f32(NAN, INF, -INF), np.array(2.0), np.array(["a"], object)]
)
def test_equal_outputs_have_no_error(array):
    assert output_error({"y": array.copy()}, {"y": array}) == 0


@pytest.mark.parametrize(
    ("got", "want", "error"),
    [
        (f32(NAN, 3, 4.5, -INF), f32(NAN, 3, 4, -INF), 0.1),
        (f32(3e38), f32(-3e38), 2),
        (np.array(1, np.uint8), np.array(2, np.uint8), 0.5),
        (np.array([True, True]), np.array([True, False]), 1),
        (np.array(2**62 + 1), np.array(2**62), 2**-62),
        (np.array([2**63 - 1]), np.array([-(2**63)]), 2),
        (np.array([2**64 - 2], np.uint64), np.array([2**64 - 1], np.uint64), 2**-64),
        (np.array([1.5e308, 0]), np.array([-1.5e308, 0]), 2),
        (np.array([3e-300, 4.5e-300]), np.array([3e-300, 4e-300]), 0.1),
    ],
    ids=[
        "beside non-finite values",
        "huge",
        "unsigned scalar",
        "boolean",
        "int64",
        "int64 ends",
        "uint64",
        "huge f64",
        "tiny f64",
    ],
)
def test_error_of_awkward_values(got, want, error, monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)  # As on Windows and on Apple silicon.
    assert output_error({"y": got}, {"y": want}) == pytest.approx(error, abs=0, rel=1e-6)


@pytest.mark.parametrize(
    ("got", "want", "complaint"),
    [
        (f32(1), f32(1, 1), "shape"),
        (np.array([1.0]), f32(1), "type"),
        (f32(NAN, 1), f32(1, NAN), "NaN"),
        (f32(INF), f32(-INF), "infinite"),
        (f32(INF), f32(1), "infinite"),
        (f32(1e-9), f32(0), "zero"),
        (np.array([1e-300]), np.array([0.0]), "zero"),
        (np.array(["a"], object), np.array(["b"], object), "text"),
        ([f32(1)], [f32(1)], "not a tensor"),
    ],
)
def test_mismatch_names_the_output(got, want, complaint):
    with pytest.raises(MismatchError, match=f"'y'.*{complaint}"):
        output_error({"y": got}, {"y": want})


def test_names_must_match():
    with pytest.raises(MismatchError, match="extra"):
        output_error({"y": f32(1), "extra": f32(1)}, {"y": f32(1)})
