"""Common subexpressions."""

import pytest
from ir.building import graph_of, operators
from passes.cases import assert_covered, check, fires, misses

from fusewright.ops.random import RandomKey
from fusewright.passes.common import merge_common
from fusewright.rewrite import Rewriter

RULE = "common_subexpression"
X = "float[N,3] x"

# fmt: off
CASES = [
    fires(RULE, "whole chains", X, "a = Exp(x) b = Exp(x) c = Neg(a) d = Neg(b) y = Mul(c, d)",
          "Exp Neg Mul"),
    fires(RULE, "two outputs", X, "y = Relu(x) y2 = Relu(x)", "Relu"),
    fires(RULE, "equal constants", X, "y = Mul(x, two) y2 = Mul(x, c)", "Mul", c=2.0),
    fires(RULE, "either order of a sum", X, "y = Add(x, two) y2 = Add(two, x)", "Add"),
    fires(RULE, "each result of a split", X, "y, a = Split<axis=1>(x, s) b, y2 = Split<axis=1>(x, s)",
          "Split", s=[1, 2]),
    misses(RULE, "the other order of a difference", X, "y = Sub(x, two) y2 = Sub(two, x)"),
    misses(RULE, "another attribute", X, "y = Softmax<axis=0>(x) y2 = Softmax<axis=1>(x)"),
    misses(RULE, "another rank of a constant", X, "y = Mul(x, two) y2 = Mul(x, c)", c=[[[2.0]]]),
    misses(RULE, "the other zero", X, "y = Div(x, zero) y2 = Div(x, c)", c=-0.0),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=str)
def test_merge_common(case):
    check(case, merge_common)


def test_every_rule_has_its_cases():
    assert_covered(CASES, merge_common, sweep_rules=[sweep.__name__ for sweep in merge_common.sweeps])


def test_random_numbers_are_not_merged():
    graph = graph_of([], RandomKey()() - RandomKey()())
    merge_common.run(Rewriter(graph))
    assert operators(graph) == "RandomKey RandomKey Sub"
