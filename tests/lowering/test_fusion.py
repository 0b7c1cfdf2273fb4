"""What ends up in one kernel, and what needs none."""

import numpy as np
import pytest
from engines import check, normal

from fusewright.ir import constant
from fusewright.ir.types import F16, F32
from fusewright.ops import activations as act
from fusewright.ops.convolution import Conv, ConvTranspose
from fusewright.ops.elementwise import cast, exp
from fusewright.ops.matmul import Gemm, matmul
from fusewright.ops.movement import Split, concat, reshape, transpose
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.reduction import Softmax
from fusewright.ops.resize import Resize, Stretch
from fusewright.ops.window import Slide

IMAGE, ROWS = normal(2, 16, 6, 16), normal(5, 16)
ONES = constant(np.ones(16, np.float32))


def conv(x, seed=0, groups=1):
    parameters = constant(normal(16, x.shape[1] // groups, 3, 3, seed=seed) / 12), constant(normal(16))
    return Conv((Slide(3, pads=(1, 1)),) * 2, False, groups)(x, *parameters)


def dense(x, seed=0):
    return matmul(x, constant(normal(16, 16, seed=seed) / 4)) + constant(normal(16))


def upsample(x):
    return Resize((None, None, *(Stretch(2 * size, 2.0) for size in x.shape[2:])))(x)


def kernels(function, x, dynamic):
    labels = ["n-h-" if x.ndim == 4 else "n-"] if dynamic else False
    steps = check(function, x, dynamic=labels).program.steps
    borders = 2 * (x.ndim == 4)  # An image may change layout on the way in and on the way out.
    assert sum(step.operators == ("Copy",) for step in steps) <= borders, steps
    return " ".join(step.kind for step in steps if step.operators != ("Copy",)).replace(
        "winograd", "contraction"
    )


CASES = {
    "bias, residual and activation": (
        lambda x: act.relu(conv(y := conv(x), 1) + y),
        IMAGE,
        "contraction contraction",
    ),
    "an activation before the residual": (
        lambda x: act.relu(conv(y := conv(x), 1)) + y,
        IMAGE,
        "contraction contraction",
    ),
    "a depthwise epilogue": (lambda x: act.hard_swish(conv(x, groups=16)), IMAGE, "window"),
    "a constant along the width": (lambda x: conv(x) * constant(normal(16)), IMAGE, "contraction"),
    "a result with two readers": (
        lambda x: conv(y := act.Swish()(conv(x)), 1) * conv(y, 2),
        IMAGE,
        "contraction contraction contraction",
    ),
    "a concatenation": (
        lambda x: conv(concat([y := conv(x), conv(y, 1)], 1)),
        IMAGE,
        "contraction contraction contraction",
    ),
    "an upsample into a sum": (
        lambda x: conv(upsample(y := conv(x)) + upsample(conv(y, 1))),
        IMAGE,
        "contraction contraction map-reduce contraction",
    ),
    "a transposed convolution": (
        lambda x: act.relu(
            ConvTranspose((Slide(2, 2),) * 2, False, 1, (0, 0))(
                x, constant(normal(16, 8, 2, 2)), constant(normal(8))
            )
        ),
        IMAGE,
        "contraction",
    ),
    "a dense layer": (lambda x: act.Gelu()(dense(x)), ROWS, "contraction"),
    "a Gemm": (
        lambda x: act.relu(Gemm(transpose_b=True)(x, constant(normal(7, 16)), constant(normal(7)))),
        ROWS,
        "contraction",
    ),
    "a split": (
        lambda x: (parts := Split(1, (8, 8)).outputs(dense(x)))[0] * exp(parts[1]),
        ROWS,
        "contraction map-reduce",
    ),
    "a softmax": (lambda x: Softmax((1,))(dense(x) * 0.5), ROWS, "contraction map-reduce"),
    "a residual and a norm": (
        lambda x: LayerNorm((1,), 1e-5)(dense(x) + x, ONES, ONES),
        ROWS,
        "contraction map-reduce",
    ),
    "a transposed result": (
        lambda x: transpose(reshape(dense(x), (x.shape[0], 1, 16)), (1, 0, 2)),
        ROWS,
        "contraction",
    ),
    "a product that broadcasting enlarges": (
        lambda x: dense(x) + constant(normal(3, 1, 16)),
        ROWS,
        "contraction map-reduce",
    ),
}


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("case", CASES)
def test_kernels(case, dynamic):
    function, x, expected = CASES[case]
    assert kernels(function, x, dynamic) == expected


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    def function(x):
        for _ in range(1000):
            x = act.relu(x * 0.999 + 0.01)
        return x

    steps = check(function, ROWS).program.steps
    assert max(len(step.operators) for step in steps) == 64


def test_buffers_share_slots_and_layers_share_kernels():
    def function(x):
        for seed in range(12):
            x = act.relu(dense(x, seed))
        return x

    program = check(function, ROWS).program
    assert sum(size > 0 for size in program.slot_bytes) == 2
    assert (len(program.steps), len({step.kernel for step in program.steps})) == (12, 1)


def test_half_precision_is_widened_by_its_readers_and_not_stored_wide():
    def function(x):
        y = matmul(x, constant(normal(16, 16, dtype=F16)))
        return [Softmax((1,))(cast(y, F32)), y]

    steps = check(function, ROWS.astype(F16)).program.steps
    assert [step.kind for step in steps] == ["contraction", "map-reduce"]
