"""Functions, variables and control flow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusewright.cpu.isa import Isa
from fusewright.cpu.lang.code import Code
from fusewright.cpu.lang.memory import Lanes, Pointer, register_type
from fusewright.cpu.lang.values import Int, Num, Val, minimum, unify
from fusewright.ir import DType
from fusewright.ir.types import I32, I64


class Variable:
    """A value that changes. It lives in a register."""

    def __init__(self, f: Function, initial: Val) -> None:
        self._f, self._like = f, initial.like(0)
        self._slot = f.code.allocate(0, initial.type)
        self.value = initial

    @property
    def value(self) -> Val:
        return self._f.effect(f"load {self._like.type}, ptr {self._slot}", self._like.dtype, self._like.lanes)

    @value.setter
    def value(self, new: Num) -> None:
        self._f.code.line(f"store {unify(self._like, new)[1]}, ptr {self._slot}")


class Function:
    """A function of 64-bit integers, which may be addresses, that returns one."""

    def __init__(self, isa: Isa, arity: int, *, optimized: bool = True) -> None:
        self.isa, self.code = isa, Code(isa, hoists=optimized)
        self.parameters = [Val(self.code, I64, 1, f"%p{number}") for number in range(arity)]
        self._filled: dict[tuple[float, DType], Pointer] = {}

    def text(self, name: str) -> str:
        (body,) = self.code.scopes
        convention, parameters = self.isa.convention, ", ".join(map(str, self.parameters))
        header = f"define {convention.calls} i64 @{name}({parameters}) nounwind {convention.attributes} {{"
        return "\n".join([header, *self.code.allocations, *body.lines, "ret i64 0", "}"])

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Val:
        return Val.literal(self.code, number, dtype, lanes)

    def index(self, index: Int) -> Val:
        return index if isinstance(index, Val) else self.constant(index, I64)

    def variable(self, initial: Val | int) -> Variable:
        return Variable(self, self.index(initial))

    def effect(self, instruction: str, dtype: DType, lanes: int = 1) -> Val:
        return Val(self.code, dtype, lanes, *self.code.effect(instruction))

    def pointer(self, address: Val, dtype: DType) -> Pointer:
        return Pointer(self, *self.code.pure(f"inttoptr {address} to ptr", address.depth), dtype)

    def array(self, dtype: DType, count: int) -> Pointer:
        """Space on the stack."""
        return Pointer(self, self.code.allocate(count * dtype.itemsize), 0, dtype)

    def filled(self, number: float, dtype: DType) -> Pointer:
        """The address of one vector that holds `number` in every lane, to read in place of padding."""
        if (number, dtype) not in self._filled:
            lanes = self.isa.lanes(dtype)
            self._filled[number, dtype] = self.array(dtype, lanes)
            nested, self.code.scopes = self.code.scopes, self.code.scopes[:1]
            self._filled[number, dtype].store(self.constant(number, register_type(dtype)), Lanes(lanes))
            self.code.scopes = nested
        return self._filled[number, dtype]

    def call(self, address: Val | str, *arguments: Int | Pointer) -> Val:
        """Calls a function like this one, by address or by name."""
        target = f"@{address}" if isinstance(address, str) else self.pointer(address, I64).text
        listed = ", ".join(str(self.index(a.address() if isinstance(a, Pointer) else a)) for a in arguments)
        return self.effect(f"call {self.isa.convention.calls} i64 {target}({listed})", I64)

    def exit(self, result: Int = 0) -> None:
        self.code.line(f"ret {self.index(result)}")
        self.code.line(f"{self.code.fresh('unreached')}:")

    def fence(self, vectors: Sequence[Val]) -> None:
        """Keeps later loads behind the computation of `vectors`. It is no instruction, but without it
        LLVM's scheduler starts loads so early that a full register tile spills."""
        if not self.isa.vector_constraint:
            return
        constraints = ",".join([self.isa.vector_constraint] * len(vectors) + ["~{memory}"])
        self.code.line(f'call void asm sideeffect "", "{constraints}"({", ".join(map(str, vectors))})')

    def vacate_vector_registers(self) -> None:
        """Sends every live vector to memory. LLVM would rather keep them, and spill a register tile."""
        if self.isa.vector_constraint:
            clobbers = ",".join(f"~{{{self.isa.vector_prefix}{n}}}" for n in range(self.isa.registers))
            self.code.line(f'call void asm sideeffect "", "{clobbers}"()')

    def pause(self) -> None:
        self.code.line(self.isa.pause)

    def clock(self) -> Val:
        return self.effect("call i64 @llvm.readcyclecounter()", I64)

    def ticks(self, microseconds: int) -> Val:
        """Roughly how far the clock advances in that time."""
        return self.effect(self.isa.clock_rate, I64) * microseconds // 10**6

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        label = self.code.fresh("if")
        with self.code.scope(conditional=True):
            self.code.line(f"br {condition}, label %{label}, label %{label}.end\n{label}:")
            yield
            self.code.line(f"br label %{label}.end\n{label}.end:")

    def cases(self, condition: Val | bool) -> Iterator[bool]:
        """`for holds in f.cases(condition)` emits its body for each outcome that is possible."""
        if not isinstance(condition, Val):
            yield condition
            return
        label = self.code.fresh("if")
        with self.code.scope(conditional=True):
            self.code.line(f"br {condition}, label %{label}.True, label %{label}.False")
            for holds in (True, False):
                self.code.scopes[-1].names.clear()
                self.code.line(f"{label}.{holds}:")
                yield holds
                self.code.line(f"br label %{label}.end")
            self.code.line(f"{label}.end:")

    @contextmanager
    def repeat(self) -> Iterator[Loop]:
        """Runs until `leave_if`."""
        label = self.code.fresh("loop")
        with self.code.scope():
            self.code.line(f"br label %{label}\n{label}:")
            yield Loop(self, label)
            self.code.line(f"br label %{label}\n{label}.end:")

    @contextmanager
    def loop(self, start: Int, stop: Int, step: Int = 1, *, runs: bool = False) -> Iterator[Any]:
        """Like `range`. `runs` promises at least one iteration. A static loop of one iteration is no loop."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            if start < stop <= start + step:
                yield start
                return
            runs = start < stop
        label, counter = self.code.fresh("loop"), self.variable(start)
        enter = "i1 true" if runs else self.index(start) < stop
        with self.code.scope():
            self.code.line(f"br {enter}, label %{label}, label %{label}.end\n{label}:")
            index = counter.value
            yield index
            counter.value = following = index + step
            self.code.line(f"br {following < stop}, label %{label}, label %{label}.end\n{label}.end:")

    @contextmanager
    def grid(self, sizes: Sequence[Int], begin: Int, end: Int) -> Iterator[list[Any]]:
        """The coordinates of the points from `begin` to `end` in row-major order, dividing once a line."""
        if len(sizes) <= 1:
            with self.loop(begin, end, runs=True) as index:
                yield [index] * len(sizes)
            return
        done = self.variable(begin)
        with self.repeat() as lines:
            *outer, first = unravel(start := done.value, sizes)
            count = minimum(sizes[-1] - first, end - start)
            with self.loop(first, first + count, runs=True) as index:
                yield [*outer, index]
            done.value = start + count
            lines.leave_if(start + count >= end)

    @contextmanager
    def flushing_subnormals(self) -> Iterator[None]:
        """Some processors take a hundred cycles over each subnormal. The caller's mode is restored."""
        control = self.isa.float_control
        if control.through_memory:
            saved, changed = self.array(I32, 1), self.array(I32, 1)
            self.code.line(f"call void @{control.read}({saved})")
            changed.store(saved.load() | control.flush_bits)
            settings: list[object] = [changed, saved]
        else:
            mode = self.effect(f"call i64 @{control.read}()", I64)
            settings = [mode | control.flush_bits, mode]
        self.code.line(f"call void @{control.write}({settings[0]})")
        yield
        self.code.line(f"call void @{control.write}({settings[1]})")


class Loop:
    def __init__(self, f: Function, label: str) -> None:
        self._f, self._label = f, label

    def leave_if(self, condition: Val) -> None:
        stay = self._f.code.fresh("stay")
        self._f.code.line(f"br {condition}, label %{self._label}.end, label %{stay}\n{stay}:")


def unravel(flat: Int, sizes: Sequence[Int]) -> list[Any]:
    """The coordinates of a point in row-major order."""
    coordinates = []
    for size in reversed(sizes[1:]):
        coordinates.append(flat - flat // size * size)
        flat = flat // size
    return [flat, *reversed(coordinates)] if sizes else []
