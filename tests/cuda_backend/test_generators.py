"""Every generator against the NumPy meaning, on the CPU's problems. FUSEWRIGHT_TEST_SEEDS adds more."""

import os

import pytest
from cuda_backend.support import check
from problems import FAMILIES

SEEDS = range(int(os.environ.get("FUSEWRIGHT_TEST_SEEDS", 8)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_kernels_compute_what_the_graph_means(family, seed):
    function, arrays, dynamic, others = family(seed)
    check(function, *arrays, dynamic=dynamic, also=others)
