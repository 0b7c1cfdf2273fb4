"""Known ways for a compiled model to lose what its file says."""

import numpy as np
import pytest
from engines import normal
from passes.cases import model_of
from runtime.differential import agreeing

import fusewright as fw


@pytest.mark.parametrize(
    "body",
    [
        *(
            f'y = Resize<mode="linear", coordinate_transformation_mode="{rule}">(x, , , three)'
            for rule in ("half_pixel", "align_corners", "asymmetric")
        ),
        "y = HardSigmoid(x)",
        "y = HardSigmoid<alpha=0.16666667>(x)",
        *(
            f'y = AveragePool<kernel_shape=[2,2], auto_pad="{side}", count_include_pad={counted}>(x)'
            for side in ("SAME_UPPER", "SAME_LOWER")
            for counted in (0, 1)
        ),
    ],
)
def test_attributes_decide_what_an_operator_means(body):
    agreeing(model_of("float[1,3,2,2] x", body, three=[1, 3, 3, 3]), [normal(1, 3, 2, 2)])


def test_angles_keep_their_full_type_in_a_half_precision_model():
    body = (
        "n = Size(x) p = Range(first, n, step) f = Cast<to=1>(p) a = Mul(f, rate) c = Cos(a) "
        "h = Cast<to=10>(c) y = Mul(x, h)"
    )
    model = model_of("float16[N] x", body, first=0, step=1, rate=0.7)
    got = fw.compile(model).run({"x": np.ones(5000, np.float16)})["y"]
    np.testing.assert_allclose(got, np.cos(np.arange(5000, dtype=np.float32) * np.float32(0.7)), atol=2**-11)


def test_sizes_keep_their_full_type_in_a_half_precision_model():
    body = (
        "s = Shape(x) f = Cast<to=1>(s) m = Mul(f, rate) w = Floor(m) n = Cast<to=7>(w) y = Resize(x, , , n)"
    )
    model = model_of("float16[N] x", body, rate=1.5)
    assert fw.compile(model).run({"x": np.ones(4099, np.float16)})["y"].shape == (6148,)
