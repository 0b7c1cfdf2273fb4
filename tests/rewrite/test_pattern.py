"""What patterns match, and what they refuse."""

import math

import numpy as np
import pytest
from ir.building import graph_of, tensor

from fusewright.ir import constant
from fusewright.ops.activations import LeakyRelu, relu, sigmoid
from fusewright.ops.control import branch
from fusewright.ops.elementwise import exp, tanh
from fusewright.rewrite import Rule, const, number, op, scaled, var

X, Y = var("x"), var("y")


@pytest.fixture
def x():
    return tensor("x", 3)


def bindings(pattern, root, *other_outputs):
    graph_of([], root, *other_outputs)
    return [dict(match.names) for match in pattern.matches(root.producer)]


def test_both_orders_of_a_commutative_operator_match(x):
    pattern = X * op(sigmoid, X)
    assert bindings(pattern, x * sigmoid(x)) == bindings(pattern, sigmoid(x) * x) == [{"x": x}]


def test_other_operators_keep_their_order(x):
    assert bindings(X - op(exp, X), x - exp(x)) == [{"x": x}]
    assert not bindings(X - op(exp, X), exp(x) - x)


def test_the_matcher_backtracks_out_of_an_inner_choice(x):
    y = tensor("y", 3)
    assert bindings((X + Y) / X, (y + x) / x) == [{"x": x, "y": y}]


def test_a_repeated_name_is_one_value(x):
    assert not bindings(X * op(sigmoid, X), x * sigmoid(tensor("other", 3)))


def captured(value):
    a, b = tensor("a", 3), tensor("b", 3)
    return branch(tensor("c", dtype=bool), graph_of([a], a), graph_of([b], -b), [value], "choice")[0]


@pytest.mark.parametrize("use", [lambda value: value, tanh, captured], ids=["output", "node", "nested graph"])
@pytest.mark.parametrize("shared", [False, True])
def test_only_a_shared_intermediate_may_have_an_outside_reader(x, use, shared):
    gate = sigmoid(x)
    assert bool(bindings(X * op(sigmoid, X, shared=shared), x * gate, use(gate))) == shared


def test_the_root_and_the_leaves_may_have_any_readers(x):
    leaf = exp(x)
    root = leaf * sigmoid(leaf)
    assert bindings(X * op(sigmoid, X), root, tanh(root), leaf) == [{"x": leaf}]


def test_an_intermediate_cannot_also_be_a_leaf(x):
    twice = exp(x)
    assert not bindings(op(exp, X) + Y, twice + twice)


def test_a_class_matches_any_attributes_and_an_instance_its_own(x):
    assert bindings(op(LeakyRelu, name="leaky"), LeakyRelu(0.1)(x)) == [{"leaky": LeakyRelu(0.1)}]
    assert not bindings(op(LeakyRelu(0.2)), LeakyRelu(0.1)(x))


def test_a_number_has_rank_zero_and_a_constant_any(x):
    vector = constant([2], np.float32)
    assert bindings(X + number("n"), x + 0) == [{"x": x, "n": 0}]
    assert not bindings(X + number("n"), x + vector)
    assert bindings(X + const("c"), x + vector) == [{"x": x, "c": vector}]


def test_only_a_number_that_needs_rounding_is_matched_loosely(x):
    assert bindings(X + math.pi, x + math.pi)
    assert not bindings(X + math.pi, x + 3.1416)
    assert not bindings(X + 1, x + (1 + 2**-23))
    assert not bindings(X + 0, x + 1e-30)


@pytest.mark.parametrize(
    ("build", "matches"),
    [
        (lambda x: x * exp(x) * 0.5, True),
        (lambda x: exp(x) * (x / 2), True),
        (lambda x: (x * 2) * (exp(x) / 4), True),
        (lambda x: x * exp(x) * 0.51, False),
        (lambda x: x / exp(x) * 0.5, False),
        (lambda x: x * exp(x) * x * 0.5, False),
        (lambda x: x * exp(x) / 0, False),
    ],
)
def test_a_scaled_product_has_any_grouping(x, build, matches):
    assert bool(bindings(scaled(0.5, X, op(exp, X)), build(x))) == matches


def test_integer_products_are_not_regrouped():
    assert not bindings(scaled(1, X), tensor("x", 3, dtype=np.int64) / 4 * 4)


def test_a_rule_that_declines_is_offered_the_next_match(x):
    root = exp(x) + relu(x)
    graph_of([x], root)
    rule = Rule(X + Y, lambda x: x if x.op == relu else None)
    assert rule.may_match(root.producer)
    assert not rule.may_match(root.operands[0].producer)
    assert rule.propose(root.producer) is root.operands[1]
