"""Functions of corresponding elements of several tensors."""

from collections.abc import Callable, Mapping
from functools import reduce

from fusewright.formats.idioms import floor_divide, floor_modulo
from fusewright.formats.paddle.call import Call, reads
from fusewright.ir import Value
from fusewright.ir.types import BOOL, is_float
from fusewright.ops import elementwise as each
from fusewright.ops.elementwise import cast, equal, where
from fusewright.ops.functions import atan2, is_nan
from fusewright.ops.movement import reshape

Binary = Callable[[Value, Value], Value]


def _ignoring_nan(function: Binary) -> Binary:
    return lambda a, b: function(where(is_nan(a), b, a), where(is_nan(b), a, b))


def _logical(function: Binary) -> Binary:
    return lambda a, b: function(cast(a, BOOL), cast(b, BOOL))


_BY_NAMES: Mapping[str, Binary] = {
    "add elementwise_add": each.add,
    "subtract elementwise_sub": each.sub,
    "multiply elementwise_mul": each.mul,
    "divide elementwise_div": each.div,
    "floor_divide elementwise_floordiv": floor_divide,
    "remainder elementwise_mod": floor_modulo,
    "elementwise_pow": each.power,
    "maximum elementwise_max": each.maximum,
    "minimum elementwise_min": each.minimum,
    "fmax elementwise_fmax": _ignoring_nan(each.maximum),
    "fmin elementwise_fmin": _ignoring_nan(each.minimum),
    "atan2": atan2,
    "equal": equal,
    "not_equal": lambda a, b: ~equal(a, b),
    "less_than": each.less,
    "less_equal": each.less_equal,
    "greater_than": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "logical_and": _logical(each.bit_and),
    "logical_or": _logical(each.bit_or),
    "logical_xor": _logical(each.bit_xor),
    "bitwise_and": each.bit_and,
    "bitwise_or": each.bit_or,
    "bitwise_xor": each.bit_xor,
}
_BINARY = {name: function for names, function in _BY_NAMES.items() for name in names.split()}


@reads(" ".join(_BINARY), "X|X1 Y|X2", rows=True)
def read_binary(call: Call) -> Value:
    a, b = call.x, call["Y"]
    if (axis := call.param("axis", -1)) != -1 and a.rank != b.rank:
        rank = max(a.rank, b.rank)
        a, b = (x if x.rank == rank else _aligned(x, axis % rank, rank) for x in (a, b))
    if a.dtype != b.dtype:
        dtype = max(a.dtype, b.dtype, key=lambda dtype: (is_float(dtype), dtype.itemsize, dtype != BOOL))
        a, b = cast(a, dtype), cast(b, dtype)
    return _BINARY[call.kind](a, b)


def _aligned(x: Value, axis: int, rank: int) -> Value:
    """`x` with its first axis at `axis`, where NumPy would align the last."""
    return reshape(x, (*x.shape, *[1] * rank)[: rank - axis])


@reads("logical_not bitwise_not", rows=True)
def read_not(call: Call) -> Value:
    return ~(cast(call.x, BOOL) if call.kind == "logical_not" else call.x)


@reads("scale", "X ScaleTensor|scale", rows=True)
def read_scale(call: Call) -> Value:
    x = call.x
    factor, bias = call.scalar("scale", x.dtype, 1), call.scalar("bias", x.dtype, 0)
    steps = [(each.mul, factor, 1), (each.add, bias, 0)]
    for function, operand, neutral in steps if call.param("bias_after_scale", True) else reversed(steps):
        x = x if operand.scalar == neutral else function(x, operand)
    return x


@reads("increment")
def read_increment(call: Call) -> Value:
    return call.x + call.scalar("value|step", call.x.dtype, 1)


@reads("pow", "X FactorTensor|y|factor", rows=True)
def read_pow(call: Call) -> Value:
    return each.power(call.x, call.scalar("y", call.x.dtype))


@reads("add_n", rows=True)
def read_add_n(call: Call) -> Value:
    return reduce(each.add, call.several("X"))


@reads("cast", rows=True)
def read_cast(call: Call) -> Value:
    return cast(call.x, call.dtype(name="out_dtype|dtype"))


@reads("where", "Condition X Y", rows=True)
def read_where(call: Call) -> Value:
    return where(call["Condition"], call["X"], call["Y"])


@reads("masked_fill", "X mask value", rows=True)
def read_masked_fill(call: Call) -> Value:
    return where(call["mask"], cast(call["value"], call.x.dtype), call.x)


@reads("lerp", "X Y Weight", rows=True)
def read_lerp(call: Call) -> Value:
    return call.x + call["Weight"] * (call["Y"] - call.x)
