"""Symbolic dimensions: integer polynomials over symbols and a few non-polynomial functions.

Expressions are kept in a normal form, so `a == b` proves that two sizes are equal. Inequality of
the forms proves nothing, and neither does a false answer from a `provably_*` question.
"""

from __future__ import annotations

import enum
import math
import zlib
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from functools import cached_property
from hashlib import blake2b
from itertools import count
from operator import attrgetter
from typing import Any, overload
from weakref import WeakValueDictionary

type Bounds = tuple[float, float]

#: The most characters in which a function of dimensions is spelled out.
MAX_SPELLING = 400

# Atoms sort by a hash that does not vary between processes, and by age where two hashes are equal.
_AGES = count()
_sort_key = attrgetter("sort_key")


class Symbol:
    """A size that is known only at run time. It may be zero, and a `signed` one may be negative."""

    def __init__(self, name: str, *, signed: bool = False) -> None:
        self.name = name
        self.bounds: Bounds = (-math.inf if signed else 0, math.inf)
        self._hash = zlib.crc32(name.encode())
        self.sort_key = self._hash, next(_AGES)
        self.symbols = frozenset([self])

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self.name


class Function(enum.IntEnum):
    FLOORDIV = enum.auto()
    MOD = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    BROADCAST = enum.auto()


class Applied:
    """A function of two dimensions that does not simplify. Instances are interned."""

    def __init__(self, function: Function, left: Dim, right: Dim) -> None:
        self.function, self.left, self.right = function, left, right
        self.symbols: frozenset[Symbol] = symbols_of(left) | symbols_of(right)
        self.bounds = _function_bounds(function, bounds(left), bounds(right))
        self._hash = hash((int(function), left, right))
        self.sort_key = self._hash, next(_AGES)
        # Operands may be nested deeply, and shared ones can double the spelling at each level.
        self._text = self._spelled()
        if len(self._text) > MAX_SPELLING:
            self._text = f"size_{blake2b(self._text.encode(), digest_size=8).hexdigest()}"

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return self._text

    def _spelled(self) -> str:
        if self.function in (Function.FLOORDIV, Function.MOD):
            left, right = (f"({d})" if _is_compound(d) else f"{d}" for d in (self.left, self.right))
            return f"{left}{'//' if self.function is Function.FLOORDIV else '%'}{right}"
        return f"{self.function.name.lower()}({self.left}, {self.right})"


type Atom = Symbol | Applied
type Monomial = tuple[Atom, ...]


class Expr:
    """A sum of monomials with integer coefficients. A constant is always a plain `int` instead."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for monomial, _ in self.terms for atom in monomial))

    @cached_property
    def bounds(self) -> Bounds:
        low: float = 0
        high: float = 0
        for monomial, coefficient in self.terms:
            term: Bounds = (coefficient, coefficient)
            for atom in monomial:
                term = _product_bounds(term, atom.bounds)
            low, high = low + term[0], high + term[1]
        return low, high

    @property
    def atom(self) -> Atom | None:
        """The symbol or function that this expression consists of, if that is all it is."""
        (monomial, coefficient), *rest = self.terms
        return monomial[0] if not rest and coefficient == 1 and len(monomial) == 1 else None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self._hash == other._hash and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return _polynomial([*self.terms, *terms_of(other)]) if other != 0 else self

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int | Expr):
            return NotImplemented
        if other == 1:
            return self
        return _polynomial(
            (tuple(sorted(m + n, key=_sort_key)), a * b) for m, a in self.terms for n, b in terms_of(other)
        )

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return floordiv(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floordiv(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return mod(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return mod(other, self)

    def __repr__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms:
            factors = [str(abs(coefficient))] if abs(coefficient) != 1 or not monomial else []
            alone = len(factors) + len(monomial) == 1 and coefficient > 0
            factors += [f"{atom}" if alone or not _is_infix(atom) else f"({atom})" for atom in monomial]
            text += (" - " if coefficient < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


type Dim = int | Expr
type Shape = tuple[Dim, ...]


def symbol(name: str) -> Expr:
    """A new unknown size, distinct from every other even if the names are equal."""
    return of_atom(Symbol(name))


def of_atom(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


def terms_of(dim: Dim) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim),) if dim else ()


def symbols_of(dim: Dim) -> frozenset[Symbol]:
    return dim.symbols if isinstance(dim, Expr) else frozenset()


def bounds(dim: Dim) -> Bounds:
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def as_number(dim: Dim) -> int:
    """A dimension that is known to hold no symbols, as all do by the time that an operator is evaluated."""
    assert not isinstance(dim, Expr), f"{dim} is not a number"
    return dim


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def floordiv(a: Dim, b: Dim) -> Dim:
    """Division that rounds down. Dividing by zero gives zero; operators rule that out by a requirement."""
    if b == 0:
        return 0
    if isinstance(b, Expr):
        quotient = exact_quotient(a, b)
        return _applied(Function.FLOORDIV, a, b) if quotient is None else quotient
    if isinstance(a, int):
        return a // b
    if b < 0:
        return floordiv(-a, -b)
    whole, rest = _split_multiples(a, b)
    low, high = bounds(rest)
    if low >= 0 and high < b:
        return whole
    common = math.gcd(b, *(c for monomial, c in terms_of(rest) if monomial))
    rest, b = _polynomial((monomial, c // common) for monomial, c in terms_of(rest)), b // common
    for monomial, coefficient in terms_of(rest):
        match monomial:
            case (Applied(function=Function.FLOORDIV, right=int(inner)) as atom,) if coefficient == 1:
                return whole + floordiv(atom.left + (rest - of_atom(atom)) * inner, inner * b)
    return whole + _applied(Function.FLOORDIV, rest, b)


@overload
def ceildiv(a: int, b: int) -> int: ...
@overload
def ceildiv(a: Dim, b: Dim) -> Dim: ...
def ceildiv(a: Dim, b: Dim) -> Dim:
    """Division by a positive size that rounds up."""
    return floordiv(a + b - 1, b)


def mod(a: Dim, b: Dim) -> Dim:
    """The remainder of `floordiv`, which has the sign of `b`."""
    if b == 0 or exact_quotient(a, b) is not None:
        return 0
    if isinstance(b, int):
        a = _split_multiples(a, b)[1]
        if isinstance(a, int):
            return a
    return a if provably_le(0, a) and provably_le(a + 1, b) else _applied(Function.MOD, a, b)


def minimum(a: Dim, b: Dim) -> Dim:
    if provably_le(a, b):
        return a
    return b if provably_le(b, a) else _symmetric(Function.MIN, a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    if provably_le(a, b):
        return b
    return a if provably_le(b, a) else _symmetric(Function.MAX, a, b)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that two sizes broadcast to, provided that they do."""
    if a == b or b == 1:
        return a
    if a == 1 or (isinstance(b, int) and isinstance(a, Expr)):
        return b
    if provably_ne(a, 1) or _broadcast_operands(b) <= _broadcast_operands(a):
        return a
    if provably_ne(b, 1) or _broadcast_operands(a) <= _broadcast_operands(b):
        return b
    if _is_capped(a, b) or _is_capped(b, a):  # Capping never turns another size into 1.
        return maximum(a, b)
    return _symmetric(Function.BROADCAST, a, b)


def _is_capped(a: Dim, b: Dim) -> bool:
    """Whether `a` is the lesser of `b` and a number above 1."""
    match a:
        case Expr(atom=Applied(function=Function.MIN, left=left, right=right)):
            return any(
                x == b and isinstance(cap, int) and cap > 1 for x, cap in ((left, right), (right, left))
            )
    return False


def is_positive(dim: Dim) -> Dim:
    """1 where `dim` is above zero and 0 elsewhere: the algebra's way to choose between two sizes."""
    return minimum(maximum(dim, 0), 1)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if the polynomial `b` divides `a`."""
    if b == 0:
        return None
    divisor, scale = terms_of(b)[0]
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = terms_of(a)[0]
        if coefficient % scale or Counter(divisor) - Counter(monomial):
            return None
        left = tuple((Counter(monomial) - Counter(divisor)).elements())
        step = _polynomial([(left, coefficient // scale)])
        quotient, a = quotient + step, a - step * b
    return quotient


def provably_le(a: Dim, b: Dim) -> bool:
    return _provably_nonnegative(b - a, effort=3)


def provably_ne(a: Dim, b: Dim) -> bool:
    difference = a - b
    low, high = bounds(difference)
    if low > 0 or high < 0 or isinstance(difference, int):
        return difference != 0
    stride = math.gcd(*(coefficient for monomial, coefficient in difference.terms if monomial))
    return dict(difference.terms).get((), 0) % stride != 0


FUNCTIONS: Mapping[Function, Callable[[Dim, Dim], Dim]] = {
    Function.FLOORDIV: floordiv,
    Function.MOD: mod,
    Function.MIN: minimum,
    Function.MAX: maximum,
    Function.BROADCAST: broadcast,
}


def atoms_within(atom: Atom, known: Container[object]) -> Iterator[Atom]:
    """Those that are not `known`, each after its operands. They may nest as deeply as a graph is long."""
    seen: set[Atom] = set()
    pending = [(atom, False)]
    while pending:
        atom, is_ready = pending.pop()
        if is_ready:
            yield atom
        elif atom not in known and atom not in seen:
            seen.add(atom)
            pending.append((atom, True))
            terms = terms_of(atom.left) + terms_of(atom.right) if isinstance(atom, Applied) else ()
            pending += ((operand, False) for monomial, _ in terms for operand in monomial)


class Substitution:
    """Replaces symbols, and simplifies the result. Shared subexpressions are visited once."""

    def __init__(self, sizes: Mapping[Symbol, Dim]) -> None:
        self._known: dict[Atom, Dim] = {}
        self.define(sizes)

    def define(self, sizes: Mapping[Symbol, Dim]) -> None:
        """Adds symbols. No expression over them may have been substituted yet."""
        self._known.update(sizes.items())

    def __call__(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        return sum(product(map(self._atom, monomial)) * coefficient for monomial, coefficient in dim.terms)

    def _atom(self, atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return self._known[atom] if atom in self._known else of_atom(atom)
        for inner in atoms_within(atom, self._known):
            if isinstance(inner, Applied):
                self._known[inner] = FUNCTIONS[inner.function](self(inner.left), self(inner.right))
        return self._known[atom]


_INTERNED: WeakValueDictionary[tuple[Any, ...], Applied] = WeakValueDictionary()


def _applied(function: Function, left: Dim, right: Dim) -> Dim:
    key = function, left, right
    atom = _INTERNED.get(key) or _INTERNED.setdefault(key, Applied(*key))
    low, high = atom.bounds
    return int(low) if low == high else of_atom(atom)


def _symmetric(function: Function, a: Dim, b: Dim) -> Dim:
    return _applied(function, *sorted((a, b), key=lambda dim: list(map(_term_key, terms_of(dim)))))


def _term_key(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    """Graded order with the constant last; `exact_quotient` relies on it to end."""
    monomial, coefficient = term
    return -len(monomial), list(map(_sort_key, monomial)), coefficient


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    totals: dict[Monomial, int] = {}
    for monomial, coefficient in terms:
        totals[monomial] = totals.get(monomial, 0) + coefficient
    kept = [term for term in totals.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return totals.get((), 0)
    return Expr(tuple(sorted(kept, key=_term_key)))


def _split_multiples(dim: Dim, divisor: int) -> tuple[Dim, Dim]:
    """`(whole, rest)` such that `dim == whole * divisor + rest`."""
    whole = _polynomial((m, c // divisor) for m, c in terms_of(dim) if not m or c % divisor == 0)
    return whole, dim - whole * divisor


def _broadcast_operands(dim: Dim) -> set[Dim]:
    match dim:
        case Expr(atom=Applied(function=Function.BROADCAST) as atom):
            return _broadcast_operands(atom.left) | _broadcast_operands(atom.right)
    return {dim}


def _provably_nonnegative(dim: Dim, effort: int) -> bool:
    if bounds(dim)[0] >= 0:
        return True
    if isinstance(dim, int) or effort == 0 or dim.bounds[1] < 0:
        return False
    for monomial, coefficient in dim.terms:
        if len(monomial) != 1 or not isinstance(atom := monomial[0], Applied):
            continue
        rest = dim - of_atom(atom) * coefficient
        if atom.function in (Function.MIN, Function.MAX):
            either_suffices = (atom.function is Function.MAX) == (coefficient > 0)
            cases = (
                _provably_nonnegative(rest + d * coefficient, effort - 1) for d in (atom.left, atom.right)
            )
            if any(cases) if either_suffices else all(cases):
                return True
        elif atom.function is Function.FLOORDIV and isinstance(atom.right, int):
            # n - d < d * (n // d) <= n, and an integer above -1 is not negative.
            slack = atom.right - 1
            scaled = rest * atom.right + (atom.left - (slack if coefficient > 0 else 0)) * coefficient
            if _provably_nonnegative(scaled + slack, effort - 1):
                return True
    return False


def _product_bounds(a: Bounds, b: Bounds) -> Bounds:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _function_bounds(function: Function, a: Bounds, b: Bounds) -> Bounds:
    match function:
        case Function.MIN:
            return min(a[0], b[0]), min(a[1], b[1])
        case Function.MAX:
            return max(a[0], b[0]), max(a[1], b[1])
        case Function.BROADCAST:
            return min(a[0], b[0]), max(a[1], b[1])
        case Function.MOD if b[0] >= 0:
            return 0, max(b[1] - 1, 0)
        case Function.FLOORDIV if b[0] == b[1]:
            low, high = (x if math.isinf(x) else x // b[0] for x in a)
            return min(low, high), max(low, high)
        case Function.FLOORDIV if a[0] >= 0 and b[0] >= 0:
            return 0, a[1]
    return -math.inf, math.inf


def _is_infix(atom: Atom) -> bool:
    return isinstance(atom, Applied) and atom.function in (Function.FLOORDIV, Function.MOD)


def _is_compound(dim: Dim) -> bool:
    return isinstance(dim, Expr) and (dim.atom is None or _is_infix(dim.atom))
