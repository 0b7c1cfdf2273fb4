"""Resize in every mode, against ONNX Runtime."""

import numpy as np
import pytest
from ops.reference import assert_like_onnxruntime, floats, noise

MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
#: Scales and then sizes. Each enlarges one axis and shrinks the other.
TARGETS = {"scales": (floats(1, 1, 1.7, 0.5), None), "sizes": (None, [1, 2, 10, 1])}
X = noise(1, 2, 5, 7)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mapping", [*MAPPINGS, "tf_crop_and_resize"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_coordinate_mappings(mode, mapping, target):
    region = floats(0, 0, -0.2, 0.1, 1, 1, 0.85, 1.2) if mapping == "tf_crop_and_resize" else None
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping, "extrapolation_value": 9.0}
    assert_like_onnxruntime("Resize", X, region, *TARGETS[target], **attributes)


@pytest.mark.parametrize("mapping", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("scales", [(2, 3), (0.5, 1.5)], ids=str)
def test_nearest_rounding(mapping, rounding, scales):
    attributes = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
    assert_like_onnxruntime("Resize", X, None, floats(1, 1, *scales), **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1},
    ],
    ids=str,
)
def test_filters(attributes):
    assert_like_onnxruntime("Resize", X, None, floats(1, 1, 1.5, 0.5), **attributes)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_keeping_the_aspect_ratio(policy):
    attributes = {"axes": [2, 3], "keep_aspect_ratio_policy": policy, "mode": "linear"}
    assert_like_onnxruntime("Resize", X, None, None, [8, 4], static_only=True, **attributes)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_before_opset_11(mode):
    assert_like_onnxruntime("Resize", X, floats(1, 1, 2, 0.75), mode=mode, opset=10)
    assert_like_onnxruntime("Upsample", X, floats(1, 1, 2, 1.5), mode=mode, opset=9)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_integers(mode):
    assert_like_onnxruntime("Resize", np.abs(X * 20).astype(np.uint8), None, floats(1, 1, 2, 2), mode=mode)
