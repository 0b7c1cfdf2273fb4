"""The ways in which generated kernels are known to go wrong: every test that the CPU has."""

import numpy as np
import pytest
from cpu import test_hazards as shared
from cuda_backend.support import build, on_cuda, runnable
from engines import feed, graph_of, normal

from fusewright.ir import constant
from fusewright.ir.types import BF16, F16, F64, I32, I64
from fusewright.ops.movement import reshape

_redirect = on_cuda(shared)

# Those below replace the ones that look inside a CPU's program, or that need bf16.
globals().update({name: test for name, test in vars(shared).items() if name.startswith("test_")})


@pytest.mark.parametrize("dtype", runnable([F16, BF16, F64, I32, I64]), ids=str)
def test_products_and_windows_in_other_types(dtype):
    shared.test_products_and_windows_in_other_types(dtype, None)


def test_results_alias_nothing():
    x, weights = normal(4, 5), normal(4, 5, seed=1)
    executable = build(graph_of(lambda x: [x * 1, x, constant(weights), reshape(x, (20,)), y := -x, y], x))
    arrays = [x, weights, *(array for _ in range(3) for array in executable.run(feed([x])).values())]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])
