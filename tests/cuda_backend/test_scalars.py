"""The elementwise primitives on edge values: the CPU's own tests, and the accuracy of each function."""

import numpy as np
import pytest
from cpu import test_scalars as shared
from cuda_backend.support import build, on_cuda, runnable
from engines import feed, graph_of

from fusewright.ir.types import F16, F32, F64
from fusewright.ops import elementwise as ew

_redirect = on_cuda(shared)

test_integer_arithmetic_is_exact_and_total = shared.test_integer_arithmetic_is_exact_and_total
test_logic = shared.test_logic
test_saturating_functions_reach_one_exactly = shared.test_saturating_functions_reach_one_exactly
test_power = shared.test_power
test_integer_powers_of_doubles_are_exact = shared.test_integer_powers_of_doubles_are_exact


@pytest.mark.parametrize("dtype", runnable(shared.FLOATS), ids=str)
def test_float_arithmetic_is_exact(dtype):
    shared.test_float_arithmetic_is_exact(dtype, None)


@pytest.mark.parametrize("source", runnable(shared.DTYPES), ids=str)
def test_every_cast(source):
    targets = runnable(shared.DTYPES)
    shared.assert_exact(lambda x: [ew.Cast(to)(x) for to in targets], shared.edge_values(source), isa=None)


def test_a_cast_rounds_even_within_a_fused_kernel():
    x = np.linspace(0, 1, 50, dtype=F32)
    shared.assert_exact(lambda x: ew.Cast(F32)(ew.Cast(F16)(x * 3)) * 2, x, isa=None)


def test_a_half_precision_operand_is_rounded_before_it_meets_a_jump():
    x = np.arange(1, 2000).astype(F16)
    shared.assert_exact(
        lambda x: [ew.floor(x * 0.1), x * 0.3 < 300, ew.Cast(np.dtype("i4"))(x * 0.7)], x, isa=None
    )


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_the_remainder_of_a_huge_quotient_is_exact(dtype):
    limits = np.finfo(dtype)
    a = np.array([1e30, -123456789e9, limits.max, 1e-30, limits.smallest_subnormal * 77], dtype)
    b = np.array([3, 0.7, 1e-3, limits.smallest_subnormal * 3, limits.smallest_subnormal * 5], dtype)
    shared.assert_exact(ew.rem, a, b, isa=None)


@pytest.mark.parametrize(("dtype", "ulps"), [(F32, 8), (F64, 64)], ids=str)
@pytest.mark.parametrize("op", [ew.exp, ew.log, ew.tanh, ew.erf, ew.sin, ew.cos], ids=lambda op: op.name)
def test_transcendentals_are_accurate(op, dtype, ulps):
    """A GPU's f32 exponential loses a last place for each unit of its argument."""
    magnitudes = np.r_[np.geomspace(1e-30, 8 if op == ew.exp else 1e9, 1001), np.linspace(0, 8, 2001)]
    x = np.r_[magnitudes, -magnitudes, np.inf, -np.inf, np.nan].astype(dtype)
    got = build(graph_of(op, x)).run(feed([x]))["y0"]
    with np.errstate(all="ignore"):
        want = op.evaluate(x.astype(F64)).astype(dtype)
    np.testing.assert_allclose(got, want, rtol=ulps * np.finfo(dtype).eps)
