"""Convolutions with fewer multiplications."""

import random

import numpy as np
import pytest
from engines import check, normal
from passes.cases import model_of

import fusewright as fw
from fusewright.cpu.kernels import costs, directions
from fusewright.cpu.kernels.toom_cook import SPANS, Filtering
from fusewright.ir import constant
from fusewright.ops.activations import relu
from fusewright.ops.convolution import Conv
from fusewright.ops.window import Slide
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

FILTERINGS = [Filtering(span - taps + 1, taps) for span in SPANS for taps in range(2, span)]
LAYER = model_of("float[1,64,28,28] x", "y = Conv<pads=[1,1,1,1]>(x, w)", w=normal(64, 64, 3, 3))


@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("filtering", FILTERINGS, ids=str)
def test_each_transform_in_a_kernel(filtering, in_parts, isa, monkeypatch):
    """With random pads, strides, dilations, sizes and channel counts, whether or not it would be chosen."""
    r = random.Random(f"{filtering} {in_parts}")
    others = [Filtering(1, 1), filtering, Filtering(2, 3)]
    filterings = [
        filtering,
        *r.choice([[], *([f] for f in others if f.span * filtering.span <= directions.MAX_POINTS)]),
    ]
    r.shuffle(filterings)
    monkeypatch.setattr(costs, "MARGIN", np.inf)
    monkeypatch.setattr(
        directions,
        "_directions",
        lambda axis, taps, size, spans: [directions.Direction(axis, taps, size, filterings[axis - 1])],
    )

    def slide(filtering):
        length = filtering.taps + (r.randint(1, 5) if in_parts else 0)
        stride = r.choice((1, 2, 3)) if in_parts else 1
        dilation = r.choice((1, 1, 3)) if stride == 1 else 1
        return Slide(length, stride, dilation, r.choice([(0, 0), (r.randrange(length), r.randrange(length))]))

    slides = tuple(map(slide, filterings))
    depth, filters = r.choice((3, 17, 32)), r.choice((3, 17, 33, 150))
    weights = constant(normal(filters, depth, *(s.size for s in slides)) / depth)

    def function(x):
        return relu(Conv(slides, True, 1)(x, weights) + constant(normal(filters)))

    x, *others = (
        [normal(n, *(s.extent + r.choice((0, 1, 7, 40)) for s in slides), depth)] for n in (2, 1, 0, 3)
    )
    executable = check(function, *x, isa=isa, dynamic=["n" + "hw"[: len(slides)] + "-"], also=others)
    assert [step.kind for step in executable.program.steps if step.operators != ("Pad",)] == ["winograd"]


@pytest.mark.parametrize("sizes", [(3,), (3, 9), (9, 3)], ids=str)
def test_a_dilated_axis_with_one_output_reads_only_its_data(sizes, isa, monkeypatch):
    monkeypatch.setattr(costs, "MARGIN", np.inf)
    conv = Conv(tuple(Slide(3, dilation=2, pads=(1, 1)) for _ in sizes), True, 1)
    weights = constant(normal(8, 16, *[3] * len(sizes)))
    executable = check(lambda x: conv(x, weights), normal(1, *sizes, 16), isa=isa)
    assert [step.kind for step in executable.program.steps] == ["winograd"]


@pytest.mark.parametrize("value", [1.0, np.inf, np.nan])
def test_what_is_not_finite_stays_within_its_windows(value):
    engine, x = fw.compile(LAYER), normal(1, 64, 28, 28)
    assert "winograd" in [step.kind for step in engine.steps]
    x[0, 5, 9, 9] = value
    assert output_error(engine.run({"x": x}), Oracle(LAYER.SerializeToString()).run({"x": x})) < 3e-6
