"""Arithmetic, logic and activations."""

import dataclasses
from collections.abc import Mapping
from functools import reduce

import numpy as np
from onnx import helper

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.onnx.emitter import Emitter, NoSpelling, Tensor, Written, writes
from fusewright.formats.onnx.files import dtype_of
from fusewright.ir import Op, Value
from fusewright.ir.types import BOOL, F64, is_float, value_range
from fusewright.ops import activations as act
from fusewright.ops import elementwise as ew
from fusewright.ops import functions as fn
from fusewright.ops.arrays import full
from fusewright.ops.normalization import widened
from fusewright.ops.primitives import PRIMITIVE_DTYPES

#: Operators without attributes that mean the same in every opset, under ONNX's name and ours alike.
PLAIN: Mapping[str, Op] = {
    op.name: op
    for op in (
        *(ew.add, ew.sub, ew.mul, ew.div, ew.neg, ew.absolute, ew.floor, ew.ceil, ew.round_even),
        *(ew.sqrt, ew.exp, ew.log, ew.tanh, ew.sin, ew.cos, ew.erf, ew.equal, ew.less, ew.where),
        *(act.relu, act.prelu, act.reciprocal, act.sigmoid, act.hard_swish, act.softplus, act.mish),
        *(act.log1p, act.expm1, fn.sign, fn.softsign),
        *(fn.tan, fn.asin, fn.acos, fn.atan, fn.sinh, fn.cosh, fn.asinh, fn.acosh, fn.atanh),
    )
}
LOGICAL: Mapping[str, Op] = {op.name: op for op in (ew.bit_and, ew.bit_or, ew.bit_xor, ew.bit_not)}
#: Operators whose fields are ONNX's attributes.
WITH_ATTRIBUTES: Mapping[str, type[Op]] = {
    kind.__name__: kind
    for kind in (
        *(act.LeakyRelu, act.Elu, act.HardSigmoid, act.Swish, act.Gelu),
        *(fn.Selu, fn.Celu, fn.ThresholdedRelu, fn.Shrink),
    )
}


@reads(*PLAIN)
def read_plain(call: Call) -> Value:
    return PLAIN[call.op_type](*call.operands)


@writes(*(op for op in PLAIN.values() if op != act.hard_swish), ew.power, ew.maximum, ew.minimum)
def write_plain(emit: Emitter, op: Op, *operands: Value) -> Tensor:
    return emit(op.name, *operands)


@reads(*WITH_ATTRIBUTES)
def read_with_attributes(call: Call) -> Value:
    kind = WITH_ATTRIBUTES[call.op_type]
    return kind(*(call.param(field.name) for field in dataclasses.fields(kind)))(call[0])


@writes(*(kind for kind in WITH_ATTRIBUTES.values() if kind not in (act.Swish, act.Gelu)))
def write_with_attributes(emit: Emitter, op: Op, x: Value) -> Tensor:
    return emit(op.name, x, **dataclasses.asdict(op))


@reads(*LOGICAL, *(f"Bitwise{name}" for name in LOGICAL))
def read_logical(call: Call) -> Value:
    return LOGICAL[call.op_type.removeprefix("Bitwise")](*call.operands)


@writes(*LOGICAL.values())
def write_logical(emit: Emitter, op: Op, *operands: Value) -> Tensor:
    compared = operands[0].operands if operands[0].op == ew.equal else ()
    if op == ew.bit_not and len(set(compared)) == 1 and is_float(compared[0].dtype) and emit.has("IsNaN"):
        return emit("IsNaN", compared[0])
    return emit(op.name if operands[0].dtype == BOOL else f"Bitwise{op.name}", *operands)


@reads("BitShift")
def read_bit_shift(call: Call) -> Value:
    return (ew.shift_left if call.param("direction") == "LEFT" else ew.shift_right)(call[0], call[1])


@writes(ew.shift_left, ew.shift_right)
def write_bit_shift(emit: Emitter, op: Op, x: Value, amount: Value) -> Tensor:
    return emit("BitShift", x, amount, direction=op.name.removeprefix("Shift").upper())


@reads("Greater", "GreaterOrEqual", "LessOrEqual")
def read_comparison(call: Call) -> Value:
    a, b = call[0], call[1]
    return a > b if call.op_type == "Greater" else a >= b if call.op_type == "GreaterOrEqual" else a <= b


@writes(ew.less_equal)
def write_less_equal(emit: Emitter, op: Op, a: Value, b: Value) -> Written:
    return emit("LessOrEqual", a, b) if emit.opset >= 12 else (a < b) | ew.equal(a, b)


@reads("Max", "Min", "Sum", "Mean")
def read_variadic(call: Call) -> Value:
    result = reduce({"Max": ew.maximum, "Min": ew.minimum}.get(call.op_type, ew.add), call.operands)
    return result / len(call.operands) if call.op_type == "Mean" else result


@reads("Pow")
def read_pow(call: Call) -> Value:
    base, exponent = call[0], call[1]
    if is_float(exponent.dtype) and not is_float(base.dtype):
        return ew.cast(ew.power(ew.cast(base, F64), ew.cast(exponent, F64)), base.dtype)
    return ew.power(base, ew.cast(exponent, base.dtype))


@reads("Mod")
def read_mod(call: Call) -> Value:
    return (ew.rem if call.param("fmod") else fn.floor_remainder)(call[0], call[1])


@writes(ew.rem)
def write_rem(emit: Emitter, op: Op, a: Value, b: Value) -> Tensor:
    return emit("Mod", a, b, fmod=1)


@reads("IsNaN")
def read_is_nan(call: Call) -> Value:
    return fn.is_nan(call[0])


@reads("IsInf")
def read_is_inf(call: Call) -> Value:
    x = call[0]
    match call.param("detect_negative"), call.param("detect_positive"):
        case 0, 0:
            return full(x.shape, False, BOOL)
        case 0, _:
            return ew.equal(x, np.inf)
        case _, 0:
            return ew.equal(x, -np.inf)
    return ew.equal(ew.absolute(x), np.inf)


@reads("SwiGLU", "GeGLU")
def read_gated(call: Call) -> Value:
    gate, value = call[0], call.shaped(call[1], call[0].shape)
    activation = (
        act.Swish(call.param("alpha")) if call.op_type == "SwiGLU" else act.Gelu(call.param("approximate"))
    )
    return ew.cast(activation(widened(gate)) * widened(value), gate.dtype)


@reads("Clip")
def read_clip(call: Call) -> Value:
    x = call[0]
    lowest, highest = value_range(x.dtype)
    with np.errstate(over="ignore"):
        return act.clip(x, call.tensor("min", x.dtype, lowest), call.tensor("max", x.dtype, highest))


@writes(act.clip)
def write_clip(emit: Emitter, op: Op, x: Value, low: Value, high: Value) -> Tensor:
    if low.type.size != 1 or high.type.size != 1 or max(low.rank, high.rank) > min(x.rank, 1):
        raise NoSpelling
    return emit("Clip", x, min=low, max=high)


@reads("Cast", "CastLike")
def read_cast(call: Call) -> Value:
    x, to = call[0], call[1].dtype if call.op_type == "CastLike" else dtype_of(call.param("to"))
    if x.dtype != to and not {x.dtype, to} <= PRIMITIVE_DTYPES:
        raise UnsupportedError(f"from {x.dtype} to {to}")
    return ew.cast(x, to)


@reads("BitCast")
def read_bit_cast(call: Call) -> Value:
    return ew.BitCast(dtype_of(call.param("to")))(call[0])


@writes(ew.Cast, ew.BitCast)
def write_cast(emit: Emitter, op: ew.Cast | ew.BitCast, x: Value) -> Tensor:
    return emit(op.name, x, to=helper.np_dtype_to_tensor_dtype(op.to))
