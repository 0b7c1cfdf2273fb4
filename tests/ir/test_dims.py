"""The dimension algebra never disagrees with arithmetic on integers."""

import operator
import subprocess
import sys

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fusewright.ir import Relation, Requirement, Symbol, dims
from fusewright.ir.dims import Substitution

# Two of the symbols share a name, and so a hash.
SYMBOLS = (Symbol("a"), Symbol("b"), Symbol("b"), Symbol("s", signed=True))
A, B, OTHER_B, S = map(dims.of_atom, SYMBOLS)

#: Each function of the algebra, beside what it means. The meaning is None where it is undefined.
FUNCTIONS = (
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.floordiv, lambda a, b: a // b if b else None),
    (dims.ceildiv, lambda a, b: -(-a // b) if b > 0 else None),
    (dims.mod, lambda a, b: a % b if b else None),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.broadcast, lambda a, b: b if a in (1, b) else a if b == 1 else None),
)

sizes = st.integers(0, 3) | st.integers(0, 70)
points = st.tuples(sizes, sizes, sizes, st.integers(-20, 20))
steps = st.tuples(
    st.sampled_from(FUNCTIONS), st.integers(0, 7), st.integers(0, 7), st.none() | st.integers(-4, 8)
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@st.composite
def expressions(draw):
    """A substitution, and expressions built on one another, each with its value there."""
    point = draw(points)
    found = list(zip((A, B, OTHER_B, S), point))
    for (build, mean), left, right, number in draw(st.lists(steps, min_size=4, max_size=9)):
        a, x = found[~left % len(found)]
        b, y = found[~right % len(found)] if number is None else (number, number)
        if (value := mean(x, y)) is not None and abs(value) < 10**6:
            found.append((build(a, b), value))
    return Substitution(dict(zip(SYMBOLS, point))), found


@seeded
@given(expressions())
def test_simplification_and_bounds_agree_with_integers(case):
    substitute, found = case
    for dim, value in found:
        low, high = dims.bounds(dim)
        assert substitute(dim) == value
        assert low <= value <= high


@seeded
@given(expressions(), st.integers(-2, 2))
def test_what_is_proved_is_true(case, offset):
    _, found = case
    for a, x in found[-4:]:
        for b, y in [(dim + offset, value + offset) for dim, value in found] + [(offset, offset)]:
            assert x <= y or not dims.provably_le(a, b)
            assert y <= x or not dims.provably_le(b, a)
            assert x != y or not dims.provably_ne(a, b)


@seeded
@given(expressions())
def test_a_verdict_on_a_requirement_is_true(case):
    (a, x), (b, y) = case[1][-2:]
    truths = {
        Relation.EQUAL: x == y,
        Relation.AT_LEAST: x >= y,
        Relation.DIVISIBLE: y == 0 or x % y == 0,
        Relation.BROADCAST: x == y or 1 in (x, y),
    }
    for relation, truth in truths.items():
        assert Requirement(relation, a, b).holds() in (truth, None)
        assert Requirement(relation, x, y).holds() is truth


@seeded
@given(expressions())
def test_the_form_does_not_depend_on_the_order_of_operands(case):
    a, b, c = (dim for dim, _ in case[1][-3:])
    assume(b != 0)
    assert a + b == b + a
    assert (a + c) * b == b * c + b * a
    assert dims.exact_quotient(a * b, b) == a


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((A + 1) * B, A * B + B),
        (A // 2 // 2, A // 4),
        (((A + 1) // 2 + 1) // 2, (A + 3) // 4),
        ((6 * A + 3) // 3, 2 * A + 1),
        ((4 * A + 5) % 4, 1),
        (A * B * 12 // (B * 4), 3 * A),
        (dims.maximum(A, 0), A),
        (dims.minimum(dims.minimum(A, 5), 7), dims.minimum(A, 5)),
        (dims.minimum(A // 2, A), A // 2),
        (dims.broadcast(dims.broadcast(A, B), A), dims.broadcast(B, A)),
        (dims.broadcast(A, 4), 4),
        (dims.maximum(B, OTHER_B), dims.maximum(OTHER_B, B)),
        (dims.exact_quotient(B * OTHER_B + OTHER_B * B, B), 2 * OTHER_B),
        # Python gives -1 and -2 one hash.
        (dims.minimum(A - 1, B) + dims.minimum(A - 2, B), dims.minimum(A - 2, B) + dims.minimum(A - 1, B)),
        (A // (A % 2 % (B % 2)), 0),
    ],
    ids=str,
)
def test_equal_sizes_have_one_form(left, right):
    assert left == right


def test_a_size_may_be_zero_or_one():
    assert not dims.provably_le(1, A)
    assert not dims.provably_ne(A, 1)
    assert dims.minimum(A, 1) != 1
    assert dims.broadcast(A, B) not in (A, B)
    assert not dims.provably_le(0, S)
    assert B != OTHER_B


@pytest.mark.parametrize(
    ("dim", "text"),
    [(2 * A - 3, "2*a - 3"), (1 - A, "-a + 1"), ((A + 1) // 2, "(a + 1)//2"), (-(A // 2), "-(a//2)")],
)
def test_printing(dim, text):
    assert str(dim) == text


def test_the_form_is_the_same_in_every_process():
    program = "from fusewright.ir import dims; print(sum(dims.symbol(name) // 2 for name in 'abcdefgh'))"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == str(sum(dims.symbol(name) // 2 for name in "abcdefgh"))
