"""Addresses, and the reads and writes through them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fusewright.cpu.lang.values import Int, Num, Val, llvm_type, select
from fusewright.ir import DType
from fusewright.ir.types import BF16, BOOL, F16, F32, I32, I64
from fusewright.ops.primitives import PRIMITIVE_DTYPES

if TYPE_CHECKING:
    from fusewright.cpu.lang.function import Function

U16, U32 = np.dtype(np.uint16), np.dtype(np.uint32)


def register_type(dtype: DType) -> DType:
    """Half-precision numbers are computed on in single precision."""
    return F32 if dtype in (F16, BF16) else dtype if dtype in PRIMITIVE_DTYPES else stored_type(dtype)


def stored_type(dtype: DType) -> DType:
    """A type that LLVM does not have is held as its bits."""
    is_native = dtype in PRIMITIVE_DTYPES and dtype not in (BOOL, BF16)
    return dtype if is_native else np.dtype(f"u{dtype.itemsize}")


def widen(stored: Val, dtype: DType) -> Val:
    """From how a `dtype` lies in memory to how it is held in a register."""
    if dtype == BF16:
        return (stored.astype(U32) << 16).bits_as(F32)
    return stored.astype(register_type(dtype))


def narrow(value: Val, dtype: DType) -> Val:
    """The inverse of `widen`, rounding to the nearest and to even."""
    if dtype != BF16:
        return value.astype(stored_type(dtype))
    bits = value.bits_as(U32)
    nearest = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return select(value.differs(value), 0x7FC0, nearest).astype(U16)


def rounded(value: Val, dtype: DType) -> Val:
    """As if it had been stored, so that fusion does not change a half-precision result."""
    return widen(narrow(value, dtype), dtype) if dtype in (F16, BF16) else value


@dataclass(frozen=True)
class Lanes:
    """The lanes of a vector, of which only the first `used` touch memory, if that is given."""

    count: int = 1
    used: Int | None = None

    def mask(self, f: Function) -> Val:
        if self.used is None:
            return f.constant(True, BOOL, self.count)
        return Val.iota(f.code, I32, self.count) < f.index(self.used).astype(I32)


SCALAR = Lanes()


@dataclass(frozen=True)
class Pointer:
    f: Function
    text: str
    depth: int
    dtype: DType

    def __str__(self) -> str:
        return f"ptr {self.text}"

    def __add__(self, elements: Int) -> Pointer:
        index = self.f.index(elements)
        if index.number == 0:
            return self
        step = f"getelementptr [{self.dtype.itemsize} x i8], {self}, {index}"
        return Pointer(self.f, *self.f.code.pure(step, max(self.depth, index.depth)), self.dtype)

    def __getitem__(self, index: Int) -> Val:
        return (self + index).load()

    def __setitem__(self, index: Int, value: Num) -> None:
        (self + index).store(value)

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.f, self.text, self.depth, dtype)

    def address(self) -> Val:
        return Val(self.f.code, I64, 1, *self.f.code.pure(f"ptrtoint {self} to i64", self.depth))

    def pinned(self) -> Pointer:
        """The same address, computed here: LLVM would otherwise redo its arithmetic within inner loops."""
        return Pointer(self.f, *self.f.code.effect(f'call ptr asm "", "=r,0"({self})'), self.dtype)

    def unless(self, valid: Val, substitute: Pointer) -> Pointer:
        """This pointer where `valid` holds, and `substitute` elsewhere."""
        depth = max(valid.depth, self.depth, substitute.depth)
        return Pointer(self.f, *self.f.code.pure(f"select {valid}, {self}, {substitute}", depth), self.dtype)

    def load(self, lanes: Lanes = SCALAR, guard: Val | None = None) -> Val:
        """Lanes that are unused, or for which `guard` is false, read nothing and hold 0."""
        if lanes.used is None and guard is None:
            return widen(self._plain_load(lanes.count), self.dtype)
        mask = lanes.mask(self.f) if guard is None else lanes.mask(self.f) & guard
        if lanes.count == 1:
            return self.unless(mask, self.f.filled(0, self.dtype)).load()
        stored = stored_type(self.dtype)
        vector = llvm_type(stored, lanes.count)
        masked = f"call {vector} @llvm.masked.load({self._aligned()}, {mask}, {vector} zeroinitializer)"
        return widen(self.f.effect(masked, stored, lanes.count), self.dtype)

    def load_invariant(self) -> Val:
        """Reads a scalar that nothing here writes, outside any loop that does not change its address."""
        code, stored = self.f.code, stored_type(self.dtype)
        load = f"load {llvm_type(stored)}, {self}, align {stored.itemsize}"
        return widen(
            Val(code, stored, 1, *code.pure(load, max(self.depth, code.innermost_condition()))), self.dtype
        )

    def store(self, value: Num, lanes: Lanes = SCALAR) -> None:
        stored = self._as_stored(value, lanes.count)
        plain = f"store {stored}, {self}, align {self.dtype.itemsize}"
        if lanes.used is None:
            self.f.code.line(plain)
            return
        if isinstance(lanes.used, int) and not self.f.isa.fast_masked_stores:
            self._store_pieces(stored, lanes.used)
            return
        masked = f"call void @llvm.masked.store({stored}, {self._aligned()}, {lanes.mask(self.f)})"
        if self.f.isa.fast_masked_stores:
            self.f.code.line(masked)
            return
        for full in self.f.cases(self.f.index(lanes.used) >= lanes.count):
            self.f.code.line(plain if full else masked)

    def gather(self, offsets: Val, mask: Val) -> Val:
        stored = stored_type(self.dtype)
        vector = llvm_type(stored, offsets.lanes)
        gathered = (
            f"call {vector} @llvm.masked.gather({self._each(offsets)}, {mask}, {vector} zeroinitializer)"
        )
        return widen(self.f.effect(gathered, stored, offsets.lanes), self.dtype)

    def scatter(self, value: Num, offsets: Val, mask: Val) -> None:
        stored = self._as_stored(value, offsets.lanes)
        self.f.code.line(f"call void @llvm.masked.scatter({stored}, {self._each(offsets)}, {mask})")

    def prefetch(self) -> None:
        """Asks for the line in the second-level cache. Any address will do."""
        self.f.code.line(f"call void @llvm.prefetch({self}, i32 0, i32 2, i32 1)")

    def load_atomic(self) -> Val:
        return self.f.effect(f"load atomic i64, {self} seq_cst, align 8", I64)

    def store_atomic(self, value: Int) -> None:
        """Everything written before is visible to a thread that sees this."""
        self.f.code.line(f"store atomic {self.f.index(value)}, {self} release, align 8")

    def update_atomic(self, operation: str, value: Int) -> Val:
        """`operation` is "add" or "xchg". Returns the old value."""
        return self.f.effect(f"atomicrmw {operation} {self}, {self.f.index(value)} seq_cst", I64)

    def compare_exchange(self, expected: Int, value: Int) -> Val:
        """Whether it held `expected`, and now holds `value`."""
        pair, _ = self.f.code.effect(
            f"cmpxchg {self}, {self.f.index(expected)}, {self.f.index(value)} seq_cst seq_cst"
        )
        return self.f.effect(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)

    def _store_pieces(self, stored: Val, count: int) -> None:
        done = 0
        while done < count:
            size = 1 << (count - done).bit_length() - 1
            piece = stored.lane(done) if size == 1 else stored.shuffle(stored, list(range(done, done + size)))
            self.f.code.line(f"store {piece}, {self + done}, align {self.dtype.itemsize}")
            done += size

    def _plain_load(self, lanes: int) -> Val:
        stored = stored_type(self.dtype)
        return self.f.effect(
            f"load {llvm_type(stored, lanes)}, {self}, align {stored.itemsize}", stored, lanes
        )

    def _as_stored(self, value: Num, lanes: int) -> Val:
        held = value if isinstance(value, Val) else self.f.constant(value, register_type(self.dtype))
        return narrow(held, self.dtype).spread(lanes)

    def _aligned(self) -> str:
        return f"ptr align {self.dtype.itemsize} {self.text}"

    def _each(self, offsets: Val) -> str:
        addresses, _ = self.f.code.effect(f"getelementptr [{self.dtype.itemsize} x i8], {self}, {offsets}")
        return f"<{offsets.lanes} x ptr> align {self.dtype.itemsize} {addresses}"
