"""Scalars and vectors. Every operation is defined for all operands, and alike in every lane."""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from fusewright.cpu.lang.code import Code
from fusewright.ir import DType
from fusewright.ir.types import BOOL, F32, I64, value_range
from fusewright.ops.elementwise import integer_stage

type Num = Val | float
type Int = Val | int


def llvm_type(dtype: DType, lanes: int = 1) -> str:
    if dtype.kind == "f":
        scalar = {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    else:
        scalar = "i1" if dtype.kind == "b" else f"i{dtype.itemsize * 8}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _binary(
    integer: str, real: str, neutral: int | None, *, reflected: bool = False
) -> Callable[[Val, Num], Val]:
    def apply(self: Val, other: Num) -> Val:
        if not isinstance(other, Val | int | float | np.generic):
            return NotImplemented
        if not isinstance(other, Val) and other == neutral and not self.is_float:
            return self
        a, b = unify(other, self) if reflected else unify(self, other)
        return a.derive(f"{real if a.is_float else integer} {a}, {b.text}", b)

    return apply


def _comparison(integer: str, real: str) -> Callable[[Val, Num], Val]:
    def apply(self: Val, other: Num) -> Val:
        a, b = unify(self, other)
        sign = "" if integer in ("eq", "ne") else "s" if a.is_signed else "u"
        test = f"fcmp {real}" if a.is_float else f"icmp {sign}{integer}"
        return a.derive(f"{test} {a}, {b.text}", b, dtype=BOOL)

    return apply


class Val:
    __slots__ = ("code", "depth", "dtype", "lanes", "never_nan", "number", "text")
    __array_ufunc__ = None  # A NumPy scalar on the left then defers to our operators.

    def __init__(self, code: Code, dtype: DType, lanes: int, text: str, depth: int = 0) -> None:
        self.code, self.dtype, self.lanes, self.text, self.depth = code, dtype, lanes, text, depth
        #: The value of a literal.
        self.number: Any = None
        self.never_nan = dtype.kind != "f"

    @classmethod
    def literal(cls, code: Code, number: Any, dtype: DType, lanes: int = 1) -> Val:
        if dtype.kind == "f":
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        else:
            bits = 1 if dtype.kind == "b" else dtype.itemsize * 8
            text = str((int(number) + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1))
        value = cls(code, dtype, lanes, text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})")
        value.number, value.never_nan = number, number == number
        return value

    @classmethod
    def iota(cls, code: Code, dtype: DType, lanes: int) -> Val:
        return cls(code, dtype, lanes, f"<{', '.join(f'{llvm_type(dtype)} {n}' for n in range(lanes))}>")

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer the generator; use Function.when")

    def derive(self, instruction: str, *others: Val, dtype: DType | None = None, lanes: int = 0) -> Val:
        """The result of a pure instruction on this value and `others`."""
        depth = max([self.depth, *(other.depth for other in others)])
        dtype = self.dtype if dtype is None else dtype
        return Val(self.code, dtype, lanes or self.lanes, *self.code.pure(instruction, depth))

    def intrinsic(self, name: str, *others: Num) -> Val:
        first, *rest = operands = unify(self, *others)
        return first.derive(f"call {first.type} @llvm.{name}({', '.join(map(str, operands))})", *rest)

    def like(self, number: float) -> Val:
        return Val.literal(self.code, number, self.dtype, self.lanes)

    __add__ = __radd__ = _binary("add", "fadd", 0)
    __sub__, __rsub__ = _binary("sub", "fsub", 0), _binary("sub", "fsub", None, reflected=True)
    __truediv__, __rtruediv__ = _binary("", "fdiv", None), _binary("", "fdiv", None, reflected=True)
    __and__ = __rand__ = _binary("and", "", None)
    __or__ = __ror__ = _binary("or", "", 0)
    __xor__ = _binary("xor", "", 0)
    __lshift__ = _binary("shl", "", 0)
    __lt__, __le__ = _comparison("lt", "olt"), _comparison("le", "ole")
    __gt__, __ge__ = _comparison("gt", "ogt"), _comparison("ge", "oge")
    equals, differs = _comparison("eq", "oeq"), _comparison("ne", "une")
    _times = _binary("mul", "fmul", 1)

    def __mul__(self, other: Num) -> Val:
        is_zero = not self.is_float and isinstance(other, int) and other == 0
        return self.like(0) if is_zero else self._times(other)

    __rmul__ = __mul__

    def __rshift__(self, other: Int) -> Val:
        """The amount must be less than the width, as for `<<`."""
        a, b = unify(self, other)
        return a.derive(f"{'ashr' if a.is_signed else 'lshr'} {a}, {b.text}", b)

    def __floordiv__(self, other: Int) -> Val:
        """For indices, which are not negative. A divisor of 0 counts as 1."""
        a, b = unify(self, maximum(other, 1))
        return a if b.number == 1 else a.derive(f"udiv {a}, {b.text}", b)

    def __rfloordiv__(self, other: int) -> Val:
        return self.like(other) // self

    def __mod__(self, other: Int) -> Val:
        return self - self // other * other

    def __neg__(self) -> Val:
        return self.derive(f"fneg {self}") if self.is_float else 0 - self

    def __invert__(self) -> Val:
        return self ^ -1

    def __abs__(self) -> Val:
        if self.is_float:
            return self.intrinsic("fabs")
        return select(self < 0, -self, self) if self.is_signed else self

    def quotient(self, other: Int) -> Val:
        """Integer division that truncates. Dividing by 0 gives 0, and the one overflow wraps."""
        a, b = unify(self, other)
        if b.number is not None and b.number > 0:
            return a.derive(f"{'sdiv' if a.is_signed else 'udiv'} {a}, {b.text}")
        negates = b.equals(-1) if a.is_signed else b.differs(b)
        safe = select(b.equals(0) | negates, 1, b)
        divided = a.derive(f"{'sdiv' if a.is_signed else 'udiv'} {a}, {safe.text}", safe)
        return select(b.equals(0), 0, select(negates, -a, divided))

    def within(self, extent: Int) -> Val:
        """Whether `0 <= self < extent`, in one comparison."""
        a, b = unify(self, extent)
        return a.derive(f"icmp ult {a}, {b.text}", b, dtype=BOOL)

    def spread(self, lanes: int) -> Val:
        if self.lanes == lanes:
            return self
        if self.number is not None:
            return Val.literal(self.code, self.number, self.dtype, lanes)
        vector = llvm_type(self.dtype, lanes)
        first = self.derive(f"insertelement {vector} poison, {self}, i64 0", lanes=lanes)
        result = first.derive(f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer")
        result.never_nan = self.never_nan
        return result

    def shuffle(self, other: Val, picks: list[int]) -> Val:
        """Lanes chosen from this vector followed by `other`."""
        indices = ", ".join(f"i32 {pick}" for pick in picks)
        return self.derive(
            f"shufflevector {self}, {other}, <{len(picks)} x i32> <{indices}>", other, lanes=len(picks)
        )

    def lane(self, number: int) -> Val:
        return self if self.lanes == 1 else self.derive(f"extractelement {self}, i64 {number}", lanes=1)

    def across(self, combine: Callable[[Val, Val], Val]) -> Val:
        """Combines the lanes pairwise into a scalar."""
        value = self
        while value.lanes > 2:
            half = value.lanes // 2
            value = combine(*(value.shuffle(value, list(range(start, start + half))) for start in (0, half)))
        return combine(value.lane(0), value.lane(1)) if value.lanes == 2 else value

    def any(self) -> Val:
        return self if self.lanes == 1 else self.derive(f"call i1 @llvm.vector.reduce.or({self})", lanes=1)

    def bits_as(self, dtype: DType) -> Val:
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.derive(f"bitcast {self} to {llvm_type(dtype, lanes)}", dtype=dtype, lanes=lanes)

    def astype(self, dtype: DType) -> Val:
        """As `ops.elementwise.Cast` defines it."""
        target, widens = llvm_type(dtype, self.lanes), dtype.itemsize > self.dtype.itemsize
        if dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self.differs(0)
        if self.is_float and dtype.kind != "f":
            return self._saturated(integer_stage(dtype)).astype(dtype)
        if self.is_float:
            opcode = "fpext" if widens else "fptrunc"
        elif dtype.kind == "f":
            opcode = "sitofp" if self.is_signed else "uitofp"
        elif widens or self.dtype == BOOL:
            opcode = "sext" if self.is_signed else "zext"
        else:
            opcode = "bitcast" if target == self.type else "trunc"
        return self.derive(f"{opcode} {self} to {target}", dtype=dtype)

    def _saturated(self, dtype: DType) -> Val:
        """LLVM's own saturating conversion goes lane by lane."""
        low, high = value_range(dtype)
        bounded = select(self.differs(self), 0.0, maximum(self, float(low)))
        opcode = "fptosi" if dtype.kind == "i" else "fptoui"
        converted = bounded.derive(f"{opcode} {bounded} to {llvm_type(dtype, self.lanes)}", dtype=dtype)
        return select(self >= float(high), high, converted)


def unify(*operands: Num) -> list[Val]:
    """Gives numbers the type of the values, and scalars the lanes of the vectors."""
    values = [operand for operand in operands if isinstance(operand, Val)]
    code, dtype, lanes = values[0].code, values[0].dtype, max(value.lanes for value in values)
    assert all(value.dtype == dtype for value in values), [value.dtype for value in values]
    return [x.spread(lanes) if isinstance(x, Val) else Val.literal(code, x, dtype, lanes) for x in operands]


def interleaved(function: Callable[[Val], Val], vectors: list[Val]) -> list[Val]:
    """`function` of each vector, as of one long one. Their chains of dependent instructions then alternate,
    and a core that could not look as far ahead as the next chain keeps its units busy."""
    lanes, joined = vectors[0].lanes, vectors
    while len(joined) > 1:
        pairs = zip(joined[::2], [*joined[1::2], joined[-1]])
        joined = [a.shuffle(b, list(range(2 * a.lanes))) for a, b in pairs]
    result = function(joined[0])
    return [result.shuffle(result, list(range(n * lanes, (n + 1) * lanes))) for n in range(len(vectors))]


def transposed(rows: list[Val]) -> list[Val]:
    """Of a square of vectors, by swapping ever smaller blocks across the diagonal."""
    count = distance = len(rows)
    while distance := distance // 2:
        low = [lane + (count - distance) * bool(lane & distance) for lane in range(count)]
        high = [pick + distance for pick in low]
        rows = [
            rows[n & ~distance].shuffle(rows[n | distance], high if n & distance else low)
            for n in range(count)
        ]
    return rows


def select(condition: Val, a: Num, b: Num) -> Val:
    if not isinstance(a, Val) and not isinstance(b, Val):
        a = Val.literal(condition.code, a, I64 if isinstance(a, int) else F32)
    x, y = (value.spread(max(value.lanes, condition.lanes)) for value in unify(a, b))
    return x.derive(f"select {condition}, {x}, {y}", y, condition)


def fma(a: Num, b: Num, c: Num) -> Val:
    """`a * b + c`, rounded once."""
    x, y, z = unify(a, b, c)
    return x.intrinsic("fma", y, z) if x.is_float else x * y + z


def maximum(a: Num, b: Num) -> Any:
    """NaN if either is."""
    return _extreme(a, b, "max", Val.__gt__) if isinstance(a, Val) or isinstance(b, Val) else max(a, b)


def minimum(a: Num, b: Num) -> Any:
    """NaN if either is."""
    return _extreme(a, b, "min", Val.__lt__) if isinstance(a, Val) or isinstance(b, Val) else min(a, b)


def _extreme(a: Num, b: Num, name: str, beats: Callable[[Val, Val], Val]) -> Any:
    x, y = unify(a, b)
    if not x.is_float:
        return x.intrinsic(f"{'s' if x.is_signed else 'u'}{name}", y)
    if y.never_nan:
        x, y = y, x
    # This is one instruction, which gives `y` if either is NaN.
    chosen = select(beats(x, y), x, y)
    return chosen if x.never_nan else select(x.differs(x), x, chosen)
