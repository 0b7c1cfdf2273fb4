"""A small typed vector language that prints LLVM IR.

    with f.loop(0, count, lanes) as i:
        total.value += f.load(x + i, lanes) * scale

Arithmetic is written with operators, and control flow with `with` blocks. A scalar that meets a vector
is spread over its lanes. An index is a Python `int` or a run-time value alike, so one generator serves
static and dynamic sizes.
"""

from fusewright.cpu.lang.function import Function, Variable
from fusewright.cpu.lang.memory import Lanes, Pointer
from fusewright.cpu.lang.values import Int, Num, Val, fma, maximum, minimum, select

__all__ = [
    "Function",
    "Int",
    "Lanes",
    "Num",
    "Pointer",
    "Val",
    "Variable",
    "fma",
    "maximum",
    "minimum",
    "select",
]
