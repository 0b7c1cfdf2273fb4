"""Prints one Triton function. Only numbers and names of our own go into it, never text from a model."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusewright.errors import InputError
from fusewright.ir import Dim, DType, dims
from fusewright.ir.types import BOOL, I32, I64, is_float
from fusewright.lowering.memory import Buffer
from fusewright.ops.primitives import PRIMITIVE_DTYPES

#: Holds 0, or the code of a node that was given an index out of range.
FAULT = Buffer(I32, 1)
#: Up to this many elements, positions and the padding around them fit in 32 bits.
MAX_NARROW_INDEX = 1 << 30


@dataclass(frozen=True)
class Setting:
    """What a step is generated for."""

    #: The value that a dimension has in this run.
    number: Callable[[Dim], int]
    #: Whether positions need 64 bits.
    wide: bool
    #: How many programs the device runs side by side.
    processors: int
    #: The code that reports each node in `FAULT`.
    fault_codes: Mapping[str, int]


@dataclass(frozen=True)
class Source:
    """All that a kernel's machine code depends on. Steps whose sources are equal share that code."""

    name: str
    text: str
    #: The type of each parameter, as Triton spells it. Pointers are aligned to 16 bytes.
    signature: tuple[tuple[str, str], ...]
    warps: int
    stages: int


@dataclass(frozen=True, eq=False)
class Launch:
    """A kernel with the arguments of one step."""

    source: Source
    buffers: tuple[Buffer, ...]
    numbers: tuple[int, ...]
    programs: int


class Kernel:
    """Expressions are strings. Every value in them is a scalar or a block of two dimensions."""

    def __init__(self, name: str, setting: Setting) -> None:
        self.name, self.setting, self.number = name, setting, setting.number
        self.index_type = I64 if setting.wide else I32
        #: How many programs a launch has.
        self.programs = 1
        self._lines: list[str] = []
        self._scopes: list[dict[str, str]] = [{}]
        self._pointers: dict[Buffer, str] = {}
        self._numbers: dict[Hashable, tuple[str, int]] = {}

    def pointer(self, buffer: Buffer) -> str:
        return self._pointers.setdefault(buffer, f"p{len(self._pointers)}")

    def count(self, dim: Dim) -> str:
        """A static size is a literal, and any other an argument."""
        return str(dim) if isinstance(dim, int) else self.argument(dim, self.number(dim))

    def size(self, dim: Dim) -> str:
        """Like `count`, but shows the compiler what it needs to know to load whole vectors."""
        if isinstance(dim, int) or self.number(dim) == 1:
            return str(self.number(dim))
        value, always = self.number(dim), math.gcd(4, *(factor for _, factor in dims.terms_of(dim)))
        unit = next(unit for unit in (16, 8, always) if value % unit == 0)
        return f"({self.argument((dim, unit), value // unit)} * {unit})"

    def argument(self, key: Hashable, value: int) -> str:
        if not -(2**63) <= value < 2**63:
            raise InputError("the model cannot take these inputs: a size is too large to compute with")
        return self._numbers.setdefault(key, (f"n{len(self._numbers)}", value))[0]

    def line(self, text: str) -> None:
        self._lines.append("    " * len(self._scopes) + text)

    def variable(self, expression: str) -> str:
        """A new name, which may be assigned again."""
        name = f"v{len(self._lines)}"
        self.line(f"{name} = {expression}")
        return name

    def let(self, expression: str) -> str:
        """A name for an expression without variables. Equal expressions are computed once."""
        if expression.isidentifier():
            return expression
        for scope in self._scopes:
            if expression in scope:
                return scope[expression]
        return self._scopes[-1].setdefault(expression, self.variable(expression))

    def literal(self, value: Any, dtype: DType, shape: tuple[int, int] = (1, 1)) -> str:
        number = dtype.type(value).item()
        if is_float(dtype) and (not math.isfinite(number) or str(number) == "-0.0"):
            # These have no spelling that every version of Triton keeps.
            integer = np.dtype(f"i{dtype.itemsize}")
            bits = self.literal(dtype.type(value).view(integer), integer, shape)
            return self.let(f"{bits}.to({spelled(dtype)}, bitcast=True)")
        return self.let(f"tl.full({list(shape)}, {number!r}, {spelled(dtype)})")

    def index(self, expression: str) -> str:
        """An integer, in the type of positions."""
        return self.let(f"tl.cast({expression}, tl.int64)" if self.setting.wide else expression)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._scopes.append({})
        yield
        self._scopes.pop()

    @contextmanager
    def loop(self, stop: str, step: int = 1) -> Iterator[str]:
        name = f"i{len(self._lines)}"
        with self.block(f"for {name} in range(0, {stop}, {step})"):
            yield self.index(name)

    def report(self, origin: str, wrong: str) -> None:
        """Blames the node `origin` for an index out of range, if any element of `wrong` is true."""
        code = self.argument(origin, self.setting.fault_codes[origin])
        self.line(f"tl.store({self.pointer(FAULT)} + {wrong}.to(tl.int32) * 0, {code}, mask={wrong})")

    def launch(self, warps: int = 4, stages: int = 1) -> Launch:
        numbers = dict(self._numbers.values())
        signature = [(name, f"*{_abbreviated(stored_type(b.dtype))}") for b, name in self._pointers.items()]
        signature += [(name, "i32" if abs(n) < 2**31 else "i64") for name, n in numbers.items()]
        widening = [f"    {name} = tl.cast({name}, tl.int64)" for name in numbers if self.setting.wide]
        header = f"def {self.name}({', '.join(name for name, _ in signature)}):"
        text = "\n".join([header, *widening, *self._lines, ""])
        source = Source(self.name, text, tuple(signature), warps, stages)
        return Launch(source, tuple(self._pointers), tuple(numbers.values()), self.programs)


def spelled(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def stored_type(dtype: DType) -> DType:
    """A type that only host steps compute with is copied as bits."""
    return dtype if dtype in PRIMITIVE_DTYPES - {BOOL} else np.dtype(f"u{dtype.itemsize}")


def _abbreviated(dtype: DType) -> str:
    kind = "bf" if dtype.name == "bfloat16" else "fp" if is_float(dtype) else dtype.kind
    return f"{kind}{dtype.itemsize * 8}"
