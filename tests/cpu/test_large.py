"""Sizes at which work is blocked for the caches and shared between threads."""

import numpy as np
import pytest
from engines import build, check, feed, graph_of, normal

from fusewright.ir import constant
from fusewright.ops.activations import relu
from fusewright.ops.convolution import Conv
from fusewright.ops.matmul import matmul
from fusewright.ops.reduction import Reduce, Softmax
from fusewright.ops.window import Slide


def conv(x, filters, size, groups=1, stride=1):
    weights = normal(filters, x.shape[1] // groups, size, size)
    slides = (Slide(size, stride, pads=(size // 2, size // 2)),) * 2
    return relu(
        Conv(slides, False, groups)(x, constant(weights / np.sqrt(weights[0].size).astype(np.float32)))
    )


def network(x):
    x = conv(conv(conv(x, 40, 3, stride=2), 40, 5, groups=40), 72, 1)
    x = conv(conv(conv(x, 100, 3), 200, 3, stride=2), 136, 3)
    return [x, Softmax((1,))(x * Reduce((2, 3), "Mean")(x))]


@pytest.mark.parametrize(
    ("rows", "depth", "columns"), [(700, 40, 50), (650, 700, 210), (1, 900, 1000), (50, 3000, 70)]
)
@pytest.mark.parametrize("dynamic", [False, ["m-"]])
def test_blocked_products(rows, depth, columns, dynamic, isa):
    weights = constant(normal(depth, columns))
    check(lambda x: matmul(x, weights), normal(rows, depth), isa=isa, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, ["n-hw"]])
def test_results_do_not_depend_on_the_number_of_threads(dynamic, isa):
    x = normal(2, 3, 61, 45)
    want = check(network, x, isa=isa, dynamic=dynamic).run(feed([x]))
    graph = graph_of(network, x, dynamic=dynamic)
    for threads in (1, 3, 7):
        executable = build(graph, isa, threads)
        for _ in range(5):
            np.testing.assert_equal(executable.run(feed([x])), want)
