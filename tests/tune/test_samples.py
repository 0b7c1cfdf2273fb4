import math

import numpy as np
import pytest
from ir.building import graph_of, tensor

from fusewright.ir import Symbol, dims
from fusewright.ops.movement import concat, reshape, transpose
from fusewright.tune.samples import error_of, output_parts, saturation

N = dims.of_atom(Symbol("N"))


def outputs(*arrays, dtype=np.float32):
    return [{"y": np.array(array, dtype)} for array in arrays]


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (outputs([0, 7e-4, 1e-6]), "all but zero"),
        (outputs([1e-8, -1e-8]), "all but zero"),
        (outputs([[1e-6, 0.999999]], [[1, 0]]), "saturated"),
        (outputs([np.nan, np.inf]), "no number"),
        (outputs([]), "no number"),
        (outputs([3], [3], dtype=np.int64), "never varies"),
        ([{"p": np.float32([0, 1]), "label": np.int64([0, 1])}], "saturated"),
    ],
)
def test_outputs_that_would_hide_an_error_are_named(samples, reason):
    assert reason in saturation(samples)


@pytest.mark.parametrize(
    "samples",
    [
        outputs([0, 0, 0.4, 1, 1]),
        outputs([[0, 1]], [[0.3, 0.7]]),
        outputs(np.full((1, 1000), 1e-3)),
        outputs([1e-4, -1e-4]),
        outputs([3], [4], dtype=np.int64),
        [{"speech": np.float32([1e-3]), "state": np.float32([0.5, -0.2])}],
    ],
)
def test_one_telling_output_is_enough(samples):
    assert saturation(samples) is None


def test_a_wrong_shape_or_nan_is_an_infinite_error():
    (want,) = outputs([3, 4])
    assert error_of(*outputs([3, 4.5]), want) == pytest.approx(0.1)
    assert error_of(*outputs([3]), want) == error_of(*outputs([3, np.nan]), want) == math.inf


def test_a_neighbouring_label_is_as_wrong_as_any():
    got, want = outputs([999, 500, 7, 7], [998, 500, 7, 7], dtype=np.int64)
    assert error_of(got, want) == 0.25
    got, want = outputs([201, 200], [200, 200], dtype=np.uint8)
    assert error_of(got, want) < 0.01


def test_hazard_41_lost_scores_show_beside_large_boxes():
    boxes, scores = tensor("boxes", N, 2, 3, 4), tensor("scores", N, 2, 3, 1)
    level = reshape(concat([boxes, scores], 3), (N, 6, 5))
    parts = output_parts(graph_of([boxes, scores], transpose(concat([level, level], 1), (0, 2, 1))))
    want = np.full((2, 5, 12), 640, np.float32)
    want[:, 4] = 0.5
    got = np.where(want > 1, want, 0)
    assert error_of({"y0": got}, {"y0": want}) < 1e-3
    assert error_of({"y0": got}, {"y0": want}, parts) == 1
    assert len(parts["y0"]) == 4


def test_a_growing_cache_is_one_part():
    past, new = tensor("past", N, 4), tensor("new", 1, 4)
    assert not output_parts(graph_of([past, new], concat([past, new], 0)))
