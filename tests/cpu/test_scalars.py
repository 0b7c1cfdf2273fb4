"""The elementwise primitives on edge values, in every type, in vector bodies and in tails."""

import math
from itertools import product

import numpy as np
import pytest
from engines import build, check, feed, graph_of

from fusewright.ir.evaluate import evaluate
from fusewright.ir.types import BF16, BOOL, F16, F32, F64, is_float
from fusewright.ops import elementwise as ew
from fusewright.ops.primitives import PRIMITIVE_DTYPES

DTYPES = sorted(PRIMITIVE_DTYPES, key=str)
INTEGERS = [dtype for dtype in DTYPES if dtype.kind in "iu"]
FLOATS = [F16, BF16, F32, F64]
ORDERED = (ew.add, ew.sub, ew.mul, ew.div, ew.rem, ew.maximum, ew.minimum, ew.equal, ew.less, ew.less_equal)
BITWISE = (ew.bit_and, ew.bit_or, ew.bit_xor)


def edge_values(dtype):
    if dtype == BOOL:
        return np.array([False, True, True])
    if is_float(dtype):
        numbers = [0.0, -0.0, 0.5, 1, -1, 1.5, 2.5, -2.5, 3, -7, 300.25, -6e4, np.inf, -np.inf, np.nan]
        return np.array(numbers + [1e10, -3e38] * (dtype != F16)).astype(dtype)
    limits = np.iinfo(dtype)
    negative = [-1, -7, limits.min] * (limits.min < 0)
    return np.array([0, 1, 2, 3, 7, limits.bits, limits.max, *negative], dtype)


def pairs(dtype):
    return [np.array(side, dtype) for side in zip(*product(edge_values(dtype), repeat=2))]


def assert_exact(function, *arrays, isa):
    graph = graph_of(function, *arrays, dynamic=["n"] * len(arrays))
    got, want = build(graph, isa).run(feed(arrays)), evaluate(graph, feed(arrays))
    for name, expected in want.items():
        assert got[name].dtype == expected.dtype
        wide = F64 if is_float(expected.dtype) else expected.dtype
        np.testing.assert_array_equal(got[name].astype(wide), expected.astype(wide), err_msg=name)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_arithmetic_is_exact_and_total(dtype, isa):
    binary = (*ORDERED, *BITWISE, ew.shift_left, ew.shift_right, ew.power)
    unary = (ew.neg, ew.absolute, ew.bit_not)
    assert_exact(lambda a, b: [op(a, b) for op in binary] + [op(a) for op in unary], *pairs(dtype), isa=isa)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_arithmetic_is_exact(dtype, isa):
    unary = (ew.neg, ew.absolute, ew.floor, ew.ceil, ew.round_even, ew.sqrt)
    assert_exact(lambda a, b: [op(a, b) for op in ORDERED] + [op(a) for op in unary], *pairs(dtype), isa=isa)


def test_logic(isa):
    ops = (*BITWISE, ew.equal, ew.maximum, ew.minimum)
    assert_exact(lambda a, b: [op(a, b) for op in ops] + [~a, ew.where(a, b, ~b)], *pairs(BOOL), isa=isa)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast(source, isa):
    assert_exact(lambda x: [ew.Cast(to)(x) for to in DTYPES], edge_values(source), isa=isa)


def test_a_cast_rounds_even_within_a_fused_kernel(isa):
    x = np.linspace(0, 1, 50, dtype=F32)
    assert_exact(lambda x: [ew.Cast(F32)(ew.Cast(to)(x * 3)) * 2 for to in (F16, BF16)], x, isa=isa)


@pytest.mark.parametrize(("dtype", "ulps"), [(F32, 6), (F64, 64)], ids=str)
@pytest.mark.parametrize("op", [ew.exp, ew.log, ew.tanh, ew.erf, ew.sin, ew.cos], ids=lambda op: op.name)
def test_transcendentals_are_accurate(op, dtype, ulps, isa):
    limits = np.finfo(dtype)
    largest = 1e9 if op in (ew.sin, ew.cos) else float(limits.max) / 2
    magnitudes = np.r_[
        np.geomspace(float(limits.smallest_subnormal), largest, 4001), np.linspace(0, 110, 20001)
    ]
    x = np.r_[magnitudes, -magnitudes, np.inf, -np.inf, np.nan].astype(dtype)
    got = build(graph_of(op, x), isa).run(feed([x]))["y0"]
    with np.errstate(all="ignore"):
        want = op.evaluate(x.astype(F64)).astype(dtype)
    np.testing.assert_allclose(got, want, rtol=ulps * limits.eps, atol=2 * float(limits.smallest_subnormal))


@pytest.mark.parametrize("op", [ew.tanh, ew.erf], ids=lambda op: op.name)
def test_saturating_functions_reach_one_exactly(op, isa):
    x = np.array([-np.inf, -1e30, -10, 0, 10, 1e30, np.inf], F32)
    assert build(graph_of(op, x), isa).run(feed([x]))["y0"].tolist() == [-1, -1, -1, 0, 1, 1, 1]


@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_power(dtype, isa):
    base, exponent = pairs(dtype)
    graph = graph_of(ew.power, base, exponent)
    got, want = build(graph, isa).run(feed([base, exponent])), evaluate(graph, feed([base, exponent]))
    np.testing.assert_allclose(got["y0"], want["y0"], rtol=1e-6 if dtype == F32 else 1e-12)
    check(lambda x: [ew.power(x, n) for n in (2, 3, 0.5, -1, math.pi)], np.abs(base[::7]), isa=isa)


def test_integer_powers_of_doubles_are_exact(isa):
    base, exponent = np.array([[2, 3, 5, 7], [10, 30, 3, 2]], F64)
    assert_exact(ew.power, base, exponent, isa=isa)
