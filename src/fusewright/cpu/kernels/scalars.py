"""The elementwise primitives, in the vector language."""

import operator
from collections.abc import Callable, Mapping

import numpy as np

from fusewright.cpu.lang import Function, Val, maximum, minimum, select, transcendental
from fusewright.cpu.lang.memory import narrow, register_type, stored_type, widen
from fusewright.ir import DType, Op
from fusewright.ir.types import BOOL
from fusewright.ops import elementwise as ew


def apply(f: Function, op: Op, source: DType, *operands: Val) -> Val:
    """`source` is the type of the first operand in memory, which a register may hold more widely."""
    match op:
        case ew.Cast(to=dtype):
            return operands[0].astype(register_type(dtype))
        case ew.BitCast(to=dtype):
            return widen(narrow(operands[0], source).bits_as(stored_type(dtype)), dtype)
        case ew.power:
            return _power(f, *operands)
        case ew.rem:
            return transcendental.remainder(f, *operands)
    if source == BOOL and op in _ON_BOOLEANS:
        return _ON_BOOLEANS[op](*operands)
    if op in _REAL and not operands[0].is_float:
        return _REAL[op](operands[0].astype(np.dtype(np.float64))).astype(source)
    return (_REAL.get(op) or _GENERAL[op])(*operands)


def _power(f: Function, base: Val, exponent: Val) -> Val:
    match exponent.number:
        case 2:
            return base * base
        case 3:
            return base * base * base
        case 0.5:
            return select(base.equals(-np.inf), np.inf, base.intrinsic("sqrt"))
    return transcendental.power(f, base, exponent)


def _shift(x: Val, amount: Val, *, left: bool) -> Val:
    fits = amount.within(x.dtype.itemsize * 8)
    safe = select(fits, amount, 0)
    emptied = x >> x.dtype.itemsize * 8 - 1 if x.is_signed and not left else 0
    return select(fits, x << safe if left else x >> safe, emptied)


_REAL: Mapping[Op, Callable[..., Val]] = {
    ew.sqrt: lambda x: x.intrinsic("sqrt"),
    ew.exp: transcendental.exp,
    ew.log: transcendental.log,
    ew.tanh: transcendental.tanh,
    ew.erf: transcendental.erf,
    ew.sin: transcendental.sin,
    ew.cos: transcendental.cos,
}
_GENERAL: Mapping[Op, Callable[..., Val]] = {
    ew.add: operator.add,
    ew.sub: operator.sub,
    ew.mul: operator.mul,
    ew.div: lambda a, b: a / b if a.is_float else a.quotient(b),
    ew.maximum: maximum,
    ew.minimum: minimum,
    ew.neg: operator.neg,
    ew.absolute: abs,
    ew.floor: lambda x: x.intrinsic("floor") if x.is_float else x,
    ew.ceil: lambda x: x.intrinsic("ceil") if x.is_float else x,
    ew.round_even: lambda x: x.intrinsic("roundeven") if x.is_float else x,
    ew.bit_and: operator.and_,
    ew.bit_or: operator.or_,
    ew.bit_xor: operator.xor,
    ew.bit_not: operator.invert,
    ew.shift_left: lambda x, amount: _shift(x, amount, left=True),
    ew.shift_right: lambda x, amount: _shift(x, amount, left=False),
    ew.equal: Val.equals,
    ew.less: operator.lt,
    ew.less_equal: operator.le,
    ew.where: select,
}
_ON_BOOLEANS: Mapping[Op, Callable[..., Val]] = {ew.add: operator.or_}

#: Each is one long chain of dependent instructions.
LONG_FUNCTIONS = (ew.exp, ew.tanh, ew.erf, ew.log)
#: Roughly how many instructions each takes, where that is more than one.
COSTS: Mapping[Op, int] = {
    **dict.fromkeys((ew.div, ew.sqrt), 6),
    **dict.fromkeys(LONG_FUNCTIONS, 20),
    **dict.fromkeys((ew.sin, ew.cos, ew.rem), 40),
    ew.power: 120,
}
