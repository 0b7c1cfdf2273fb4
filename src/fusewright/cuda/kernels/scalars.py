"""The elementwise primitives in Triton. Half-precision values are held, and computed with, as f32."""

from collections.abc import Callable, Mapping

import numpy as np

from fusewright.cuda.kernels import functions
from fusewright.cuda.kernels.source import Kernel, spelled, stored_type
from fusewright.ir import DType, Op
from fusewright.ir.types import BF16, BOOL, F16, F32, F64, I32, is_float, value_range, working_type
from fusewright.ops import elementwise as ew


def apply(k: Kernel, op: Op, dtype: DType, *operands: str) -> str:
    """`dtype` is the type of the first operand in memory."""
    wide = working_type(dtype)
    match op:
        case ew.Cast(to=to):
            return cast(k, operands[0], wide, to)
        case ew.BitCast(to=to):
            source, target = spelled(stored_type(dtype)), spelled(stored_type(to))
            bits = k.variable(f"{operands[0]}.to({source}).to({target}, bitcast=True)")
            return k.variable(f"{bits} != 0") if to == BOOL else widened(k, bits, to)
    if op in _REAL and not is_float(dtype):
        real = apply(k, op, F64, cast(k, operands[0], dtype, F64))
        return cast(k, real, F64, dtype)
    for table in (_LOGICAL if dtype == BOOL else _FLOAT if is_float(dtype) else _INTEGER, _ANY):
        if op in table:
            return k.variable(table[op].format(*operands))
    return (_REAL.get(op) or _COMPOUND[op])(k, wide, *operands)


def cast(k: Kernel, x: str, source: DType, to: DType) -> str:
    """As `ops.elementwise.Cast` defines it."""
    if to == BOOL:
        return k.variable(f"{x} != {k.literal(0, source)}")
    if is_float(source) and not is_float(to):
        stage = ew.integer_stage(to)
        low, high = value_range(stage)
        is_high = k.variable(f"{x} >= {k.literal(high, source)}")
        bounded = f"tl.where({is_high} | ({x} != {x}), 0.0, tl.maximum({x}, {k.literal(low, source)}))"
        x = k.variable(f"tl.where({is_high}, {k.literal(high, stage)}, {bounded}.to({spelled(stage)}))")
    elif to == BF16 or (working_type(to) != to and source != F64):
        x = f"{x}.to(tl.float32)"
    return widened(k, k.variable(f"{x}.to({spelled(to)})"), to)


def widened(k: Kernel, x: str, dtype: DType) -> str:
    return k.variable(f"{x}.to(tl.float32)") if dtype in (F16, BF16) else x


def rounded(k: Kernel, x: str, dtype: DType) -> str:
    """What `x` would be after a trip through memory."""
    return x if working_type(dtype) == dtype else cast(k, x, F32, dtype)


def reduce(k: Kernel, combine: Op, dtype: DType, block: str, width: int) -> str:
    """Combines the `width` columns of a block into one."""
    if dtype == BOOL:
        choice = ew.minimum if combine in (ew.minimum, ew.mul) else ew.maximum
        return cast(k, reduce(k, choice, I32, f"{block}.to(tl.int32)", width), I32, BOOL)
    if combine == ew.mul:
        return last_column(k, f"tl.cumprod({block}, 1)", dtype, width)
    function = {ew.add: "sum", ew.maximum: "max", ew.minimum: "min"}[combine]  # type: ignore[index]
    total = k.variable(f"tl.{function}({block}, 1, keep_dims=True).to({spelled(dtype)})")
    if combine == ew.add or not is_float(dtype):
        return total
    # Triton's extremes pass over NaN.
    has_nan = f"tl.max(({block} != {block}).to(tl.int32), 1, keep_dims=True) != 0"
    return k.variable(f"tl.where({has_nan}, {k.literal(np.nan, dtype)}, {total})")


def last_column(k: Kernel, block: str, dtype: DType, width: int) -> str:
    chosen = f"tl.where(tl.arange(0, {width})[None, :] == {width - 1}, {block}, {k.literal(0, dtype)})"
    return k.variable(f"tl.sum({chosen}, 1, keep_dims=True).to({spelled(dtype)})")


def _divide(k: Kernel, dtype: DType, a: str, b: str) -> str:
    if is_float(dtype):  # In single precision, Triton's `/` is only within two last places.
        return k.variable(f"tl.div_rn({a}, {b})" if dtype == F32 else f"{a} / {b}")
    quotient = f"{a} // {_safe_divisor(k, dtype, b)}"
    if dtype.kind == "i":
        quotient = f"tl.where({b} == -1, {k.literal(0, dtype)} - {a}, {quotient})"
    return k.variable(f"tl.where({b} == 0, {k.literal(0, dtype)}, {quotient})")


def _remainder(k: Kernel, dtype: DType, a: str, b: str) -> str:
    if is_float(dtype):
        return functions.remainder(k, dtype, a, b)
    return k.variable(f"{a} % {_safe_divisor(k, dtype, b)}")


def _safe_divisor(k: Kernel, dtype: DType, b: str) -> str:
    undefined = f"({b} == 0) | ({b} == -1)" if dtype.kind == "i" else f"{b} == 0"
    return k.variable(f"tl.where({undefined}, {k.literal(1, dtype)}, {b})")


def _shift(symbol: str) -> Callable[..., str]:
    def shift(k: Kernel, dtype: DType, x: str, amount: str) -> str:
        bits, zero = dtype.itemsize * 8, k.literal(0, dtype)
        fits = k.variable(f"({amount} >= 0) & ({amount} < {bits})")
        emptied = f"{x} >> {k.literal(bits - 1, dtype)}" if symbol == ">>" and dtype.kind == "i" else zero
        return k.variable(f"tl.where({fits}, {x} {symbol} tl.where({fits}, {amount}, {zero}), {emptied})")

    return shift


def _builtin(name: str) -> Callable[..., str]:
    return lambda k, dtype, x: k.variable(f"tl.{name}({x})")


_ANY: Mapping[Op, str] = {
    ew.add: "{0} + {1}",
    ew.sub: "{0} - {1}",
    ew.mul: "{0} * {1}",
    ew.absolute: "tl.abs({0})",
    ew.bit_and: "{0} & {1}",
    ew.bit_or: "{0} | {1}",
    ew.bit_xor: "{0} ^ {1}",
    ew.equal: "{0} == {1}",
    ew.less: "{0} < {1}",
    ew.less_equal: "{0} <= {1}",
    ew.where: "tl.where({0}, {1}, {2})",
}
_FLOAT: Mapping[Op, str] = {
    ew.neg: "{0} * -1.0",
    ew.maximum: "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    ew.minimum: "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    ew.floor: "tl.floor({0})",
    ew.ceil: "tl.ceil({0})",
}
_INTEGER: Mapping[Op, str] = {
    ew.neg: "0 - {0}",
    ew.bit_not: "(0 - {0}) - 1",
    ew.maximum: "tl.maximum({0}, {1})",
    ew.minimum: "tl.minimum({0}, {1})",
    **dict.fromkeys((ew.floor, ew.ceil, ew.round_even), "{0}"),
}
_LOGICAL: Mapping[Op, str] = {
    **dict.fromkeys((ew.add, ew.maximum), "{0} | {1}"),
    **dict.fromkeys((ew.mul, ew.minimum), "{0} & {1}"),
    ew.bit_not: "{0} == 0",
}
_REAL: Mapping[Op, Callable[..., str]] = {
    **{op: _builtin(op.name.lower()) for op in (ew.exp, ew.log, ew.erf, ew.sin, ew.cos)},
    ew.sqrt: functions.sqrt,
    ew.tanh: functions.tanh,
}
_COMPOUND: Mapping[Op, Callable[..., str]] = {
    ew.div: _divide,
    ew.rem: _remainder,
    ew.power: functions.power,
    ew.round_even: functions.round_even,
    ew.shift_left: _shift("<<"),
    ew.shift_right: _shift(">>"),
}
