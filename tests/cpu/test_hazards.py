"""The ways in which generated kernels are known to go wrong."""

import numpy as np
import pytest
from engines import build, check, feed, graph_of, normal

import fusewright as fw
from fusewright.ir import constant
from fusewright.ir.types import BF16, F16, F32, F64, I32, I64
from fusewright.ops import activations as act
from fusewright.ops import elementwise as ew
from fusewright.ops.convolution import Conv, ConvTranspose
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import Span, concat, reshape, sliced, transpose
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.pooling import Pool
from fusewright.ops.reduction import ArgExtreme, Reduce, Softmax
from fusewright.ops.sequential import Accumulate, ArgSort, Scatter
from fusewright.ops.window import Slide

THREE_BY_THREE = (Slide(3, pads=(1, 1)),) * 2


@pytest.mark.parametrize("position", [0, 7, 8, 33, 36])
def test_nan_wins_in_body_and_tail(position, isa):
    x = normal(2, 37)
    x[0, position] = np.nan

    def function(x):
        extremes = [Reduce((1,), kind)(x) for kind in ("Max", "Min")]
        pooled = Pool((Slide(2),), False, False, ew.maximum)(reshape(x, (1, *x.shape)))
        return [*extremes, ArgExtreme(ew.maximum, 1, False, False)(x), act.relu(x), ew.erf(x), pooled]

    check(function, x, isa=isa, dynamic=True)


def test_idle_lanes_hold_the_identity(isa):
    x = np.abs(normal(3, 11)) + 1
    check(lambda x: [Reduce((1,), "Min")(x), Reduce((1,), "Max")(-x), Reduce((1,), "Prod")(x)], x, isa=isa)


def test_an_empty_sum_still_runs_its_epilogue(isa):
    bias = constant(normal(5))
    check(
        lambda a, b: act.relu(matmul(a, b) + bias), normal(4, 0), normal(0, 5), isa=isa, dynamic=["mk", "k-"]
    )


def test_weights_that_arrive_at_run_time_over_one_channel(isa):
    check(Conv(THREE_BY_THREE, False, 1), normal(1, 1, 4, 5), normal(12, 1, 3, 3), isa=isa)
    last = Conv(THREE_BY_THREE, True, 1)
    check(last, normal(1, 4, 5, 1), normal(12, 1, 3, 3), isa=isa)


def test_padding_of_a_convolution_whose_channels_are_dynamic(isa):
    arrays = [[normal(1, 3, 3, channels), normal(5, channels, 3, 3)] for channels in (20, 3000)]
    check(Conv(THREE_BY_THREE, True, 1), *arrays[0], isa=isa, dynamic=["---c", "-c--"], also=arrays[1:])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_keeps_its_later_terms(axis, isa):
    x = np.full((2**19, 16) if axis == 0 else (1, 2**23), 0.1, F32)
    check(Reduce((axis,), "Mean"), x, isa=isa, dynamic=True)


@pytest.mark.parametrize(
    ("size", "stride", "dilation"), [(3, 2, 1), (1, 2, 1), (2, 1, 2), (3, 4, 2), (4, 2, 1)]
)
def test_an_infinity_stays_within_the_window_of_a_transposed_convolution(size, stride, dilation, isa):
    x, weights = normal(1, 2, 5), constant(np.abs(normal(2, 3, size)))
    x[0, 0, 2] = np.inf
    op = ConvTranspose((Slide(size, stride, dilation),), False, 1, (0,))
    y = build(graph_of(lambda x: op(x, weights), x), isa).run(feed([x]))["y0"]
    assert np.flatnonzero(~np.isfinite(y[0, 0])).tolist() == [
        2 * stride + tap * dilation for tap in range(size)
    ]


def test_layer_norm_is_stable_far_from_zero(isa):
    x = np.array([[30000, 30001, 30002, 30003]], F32)
    y = build(graph_of(lambda x: LayerNorm((1,), 1e-5)(x, constant(1, F32)), x), isa).run(feed([x]))["y0"]
    np.testing.assert_allclose(y, [[-1.341635, -0.447212, 0.447212, 1.341635]], rtol=1e-5)


def test_activations_do_not_overflow(isa):
    x = np.array([-1e4, -100, -20, 0, 20, 100, 1e4], F32)
    check(
        lambda x: [f(x) for f in (act.Gelu("tanh"), act.Gelu(), act.sigmoid, act.Swish(), act.mish)],
        x,
        isa=isa,
    )


def test_softmax_of_huge_scaled_scores(isa):
    x = np.array([[-3e30, -3e30, -3.1e30], [1e20, 3e20, 2e20]], F32)
    check(lambda x: Softmax((1,))(x * 0.3), x, isa=isa)


def test_results_alias_nothing(isa):
    x, weights = normal(4, 5), normal(4, 5, seed=1)
    executable = build(
        graph_of(lambda x: [x * 1, x, constant(weights), reshape(x, (20,)), y := -x, y], x), isa
    )
    arrays = [x, weights, executable.program.weights]
    arrays += [array for _ in range(3) for array in executable.run(feed([x])).values()]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


def test_a_part_of_a_concatenation_is_read_with_its_strides(isa):
    conv = Conv(THREE_BY_THREE, False, 1)

    def function(x):
        a = act.relu(conv(x, constant(normal(9, 9, 3, 3))))
        whole = concat([a, ew.exp(a * 0.01), x], 1)
        return [
            whole,
            conv(a, constant(normal(9, 9, 3, 3, seed=1))) + a,
            reshape(a, (a.type.size,)),
            concat([whole, a], 1),
        ]

    check(function, normal(2, 9, 5, 6), isa=isa, dynamic=["n-hw"], also=[[normal(1, 9, 1, 3)]])


def test_an_operand_broadcasts_or_not_as_each_run_decides(isa):
    shapes = [((3, 20), (3, 20)), ((1, 20), (3, 20)), ((3, 1), (3, 20)), ((3, 20), (1, 1)), ((0, 1), (1, 5))]
    first, *others = ([normal(*a), normal(*b, seed=1)] for a, b in shapes)
    executable = check(lambda a, b: ew.exp(a) * b + a, *first, isa=isa, dynamic=True, also=others)
    assert len(executable.program.steps) == 1


def test_offsets_beyond_32_bits(isa):
    rows, width = 2**21 + 5, 1024
    table = np.zeros((rows, width), np.uint8)  # Its pages are never touched, but for the last.
    table[-1] = np.arange(width) % 251

    def function(table, index):
        return [Gather(0)(table, index), sliced(table, {0: Span(-1)})]

    inputs = [table, np.array([rows - 1])]
    for output in build(graph_of(function, *inputs), isa).run(feed(inputs)).values():
        np.testing.assert_array_equal(output, table[-1:])


@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**63)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: Gather(0)(x, i),
        lambda x, i: Gather(1)(transpose(x, (1, 0)), i),
        lambda x, i: GatherElements(0)(x, i),
        lambda x, i: Scatter(0)(x, i, sliced(x, {0: Span(0, 3)})),
    ],
)
def test_an_index_out_of_range_is_an_error_and_the_next_run_works(function, bad, isa):
    x, indices = normal(5, 19), np.arange(57).reshape(3, 19) % 5 - 2
    executable = check(function, x, indices, isa=isa)
    wrong = indices.copy()
    wrong[2, 18] = bad
    with pytest.raises(fw.Error, match="index that is out of range"):
        executable.run(feed([x, wrong]))
    assert executable.run(feed([x, indices]))


def test_gathering_from_an_empty_axis_is_an_error(isa):
    executable = build(graph_of(Gather(0), normal(2, 3), np.array([0]), dynamic=True), isa)
    with pytest.raises(fw.Error, match="at least 1"):
        executable.run(feed([normal(0, 3), np.array([0])]))


def test_subnormals_survive_outside_products_and_the_callers_mode_is_restored(isa):
    tiny = np.full((4, 16), 1e-40, F32)
    executable = build(graph_of(lambda x: [matmul(x, constant(normal(16, 16))), x + x], tiny), isa)
    np.testing.assert_array_equal(executable.run(feed([tiny]))["y1"].view(I32), 2 * tiny.view(I32))
    assert (tiny * 2).view(I32).all()


@pytest.mark.parametrize("dtype", [F16, BF16, F64, I32, I64], ids=str)
def test_products_and_windows_in_other_types(dtype, isa):
    x, dense, depthwise = (
        (normal(*shape) * 2).astype(dtype) for shape in ((2, 9, 5, 11), (17, 9, 3, 3), (9, 1, 3, 3))
    )

    def function(x):
        convolutions = (
            Conv(THREE_BY_THREE, False, 9 // w.shape[1])(x, constant(w)) for w in (dense, depthwise)
        )
        pooled = Pool(THREE_BY_THREE, False, False, ew.maximum)(x)
        return [*convolutions, pooled, matmul(x, transpose(x, (0, 1, 3, 2))), Reduce((2,), "Sum")(x)]

    check(function, x, isa=isa, dynamic=["n-hw"])


@pytest.mark.parametrize("axis", [0, 1])
def test_sequential_kernels(axis, isa):
    def function(x):
        orders = [ArgSort(axis, descending)(x) for descending in (False, True)]
        scattered = (
            Scatter(axis, combine)(x, orders[0] / 2, x * 2) for combine in (None, ew.add, ew.maximum)
        )
        return [*orders, *scattered, Accumulate(axis, ew.add)(x)]

    x = np.round(normal(13, 37))
    x[3, 5] = x[3, 9] = np.nan
    check(function, x, isa=isa, dynamic=True, also=[[normal(1, 1)], [normal(0, 4)]])
