"""NEON's generated code against the NumPy meaning, under emulation. FUSEWRIGHT_TEST_SEEDS lengthens it."""

import os

import numpy as np
import pytest
from cpu.test_scalars import *  # noqa: F403  (every one of those tests, with the `isa` below)
from cpu.test_winograd import test_each_transform_in_a_kernel  # noqa: F401
from emulation import QEMU
from engines import build, check, feed, graph_of, normal
from problems import FAMILIES

from fusewright.cpu.isa import NEON
from fusewright.ir import constant
from fusewright.ops.matmul import matmul

pytestmark = pytest.mark.skipif(not QEMU, reason="qemu-aarch64 is not installed (Debian: qemu-user)")


@pytest.fixture
def isa():
    return NEON


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUSEWRIGHT_TEST_SEEDS", 5))))
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_compute_what_the_graph_means(family, seed, isa):
    function, arrays, dynamic, others = family(seed)
    check(function, *arrays, isa=isa, dynamic=dynamic, also=others)


def test_a_product_large_enough_for_two_threads(isa):
    check(lambda x: matmul(x, constant(normal(200, 150))), normal(130, 200), isa=isa)


def test_subnormals_are_flushed_within_a_product_only(isa):
    x = np.full((8, 16), 1e-40, np.float32)

    def function(x):
        product = matmul(x, constant(np.ones((16, 16), np.float32)))
        return [product, product + x]

    flushed, afterwards = build(graph_of(function, x), isa).run(feed([x])).values()
    assert not flushed.any()
    np.testing.assert_array_equal(afterwards, x)
