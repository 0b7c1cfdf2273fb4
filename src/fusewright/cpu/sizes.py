"""Evaluates dimension expressions in the entry function."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fusewright.cpu.lang import Function, Int, Val, Variable, maximum, minimum, select
from fusewright.ir import Dim, Relation, Requirement, Symbol, dims
from fusewright.ir.dims import Atom
from fusewright.ir.types import BOOL, I64


class Sizes:
    """Each expression is computed once, until a symbol in it changes. Overflow is noted, not ignored."""

    def __init__(self, f: Function) -> None:
        self._f = f
        self._variables: dict[Symbol, Variable] = {}
        self._known: dict[Dim | Atom, Any] = {}
        self._overflow: Val | None = None

    def __call__(self, dim: Dim) -> Any:
        if isinstance(dim, int):
            return dim if abs(dim) < 1 << 63 else self._too_large()
        if dim not in self._known:
            total: Int = 0
            for monomial, coefficient in dim.terms:
                term: Int = self(coefficient)
                for atom in monomial:
                    term = self._checked("smul", self._atom(atom), term, neutral=1)
                total = self._checked("sadd", term, total, neutral=0)
            self._known[dim] = total
        return self._known[dim]

    def assign(self, values: Mapping[Symbol, Int]) -> None:
        for symbol, value in values.items():
            if symbol in self._variables:
                self._variables[symbol].value = value
                self.forget(symbol)
            else:
                self._variables[symbol] = self._f.variable(value)

    def forget(self, symbol: Symbol) -> None:
        self._known = {key: value for key, value in self._known.items() if symbol not in key.symbols}  # type: ignore[union-attr]

    @contextmanager
    def block(self) -> Iterator[None]:
        """What a block that may not run computes is not known after it."""
        before = dict(self._known)
        yield
        self._known = {key: value for key, value in before.items() if self._known.get(key) is value}

    def take_overflow(self) -> Val | None:
        """Whether anything has overflowed since the last time that this was asked."""
        overflow, self._overflow = self._overflow, None
        return overflow

    def holds(self, requirement: Requirement) -> Val:
        a, b = (self._f.index(self(dim)) for dim in (requirement.left, requirement.right))
        match requirement.relation:
            case Relation.EQUAL:
                return a.equals(b)
            case Relation.AT_LEAST:
                return a >= b
            case Relation.DIVISIBLE:
                return (a.quotient(b) * b).equals(a)
        return a.equals(b) | a.equals(1) | b.equals(1)

    def _atom(self, atom: Atom) -> Val:
        for inner in dims.atoms_within(atom, self._known):
            self._known[inner] = (
                self._variables[inner].value if isinstance(inner, Symbol) else self._applied(inner)
            )
        return self._known[atom]  # type: ignore[no-any-return]

    def _applied(self, atom: dims.Applied) -> Any:
        a, b = self._f.index(self(atom.left)), self._f.index(self(atom.right))
        match atom.function:
            case dims.Function.MIN:
                return minimum(a, b)
            case dims.Function.MAX:
                return maximum(a, b)
            case dims.Function.BROADCAST:
                return select(a.equals(1), b, a)
        quotient = a.quotient(b)
        if min(dims.bounds(atom.left)[0], dims.bounds(atom.right)[0]) < 0:
            quotient -= ((quotient * b).differs(a) & ((a ^ b) < 0) & b.differs(0)).astype(I64)
        return (
            quotient if atom.function is dims.Function.FLOORDIV else select(b.equals(0), 0, a - quotient * b)
        )

    def _checked(self, operation: str, a: Int, b: Int, neutral: int) -> Int:
        if isinstance(b, int) and b == neutral:
            return a
        f = self._f
        pair, _ = f.code.effect(
            f"call {{i64, i1}} @llvm.{operation}.with.overflow({f.index(a)}, {f.index(b)})"
        )
        result, overflow = (
            f.effect(f"extractvalue {{i64, i1}} {pair}, {n}", t) for n, t in enumerate((I64, BOOL))
        )
        self._overflow = overflow if self._overflow is None else self._overflow | overflow
        return result

    def _too_large(self) -> int:
        self._overflow = self._f.constant(True, BOOL)
        return 0
