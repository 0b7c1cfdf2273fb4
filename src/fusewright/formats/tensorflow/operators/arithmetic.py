"""Elementwise operators, reductions and products."""

from collections.abc import Callable, Mapping

from fusewright.errors import UnsupportedError
from fusewright.formats.idioms import floor_divide, floor_modulo, is_finite, is_infinite, reduced
from fusewright.formats.onnx.operators.elementwise import PLAIN
from fusewright.formats.onnx.operators.linear import swapped
from fusewright.formats.tensorflow.operators.call import Call, means
from fusewright.ir import Value, constant
from fusewright.ir.types import I64, is_float
from fusewright.ops import activations as act
from fusewright.ops import elementwise as ew
from fusewright.ops.arrays import added, full
from fusewright.ops.einsum import einsum, product
from fusewright.ops.functions import Selu, atan2, is_nan
from fusewright.ops.movement import along
from fusewright.ops.reduction import ArgExtreme, Softmax
from fusewright.ops.selection import accumulate


def _squared(x: Value) -> Value:
    return x * x


_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Erf Exp Expm1 Floor Less Log Log1p Mul "
    "Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh"
)

#: The operators that take no attributes.
FUNCTIONS: Mapping[str, Callable[..., Value]] = {
    **{name: PLAIN[name] for name in _SAME_NAME.split()},
    "AddV2": ew.add,
    "Atan2": atan2,
    "BitwiseAnd": ew.bit_and,
    "BitwiseOr": ew.bit_or,
    "BitwiseXor": ew.bit_xor,
    "ClipByValue": lambda x, low, high: ew.maximum(ew.minimum(x, high), low),
    "DivNoNan": lambda a, b: ew.where(ew.equal(b, 0), 0, a / b),
    "Elu": act.Elu(1.0),
    "Erfc": lambda x: 1 + ew.erf(-x),
    "FloorDiv": floor_divide,
    "FloorMod": floor_modulo,
    "Greater": lambda a, b: a > b,
    "GreaterEqual": lambda a, b: a >= b,
    "Inv": act.reciprocal,
    "Invert": ew.bit_not,
    "IsFinite": is_finite,
    "IsInf": is_infinite,
    "IsNan": is_nan,
    "LessEqual": ew.less_equal,
    "LogicalAnd": ew.bit_and,
    "LogicalNot": ew.bit_not,
    "LogicalOr": ew.bit_or,
    "Maximum": ew.maximum,
    "Minimum": ew.minimum,
    "Mod": ew.rem,
    "MulNoNan": lambda a, b: ew.where(ew.equal(b, 0), 0, a * b),
    "NotEqual": lambda a, b: ~ew.equal(a, b),
    "OnesLike": lambda x: full(x.shape, 1, x.dtype),
    "Pow": ew.power,
    "RealDiv": ew.div,
    "Relu6": lambda x: act.clip(x, 0, 6),
    "Rint": ew.round_even,
    "Rsqrt": lambda x: act.reciprocal(ew.sqrt(x)),
    "SelectV2": ew.where,
    "Selu": Selu(1.6732632423543772, 1.0507009873554805),
    "Square": _squared,
    "SquaredDifference": lambda a, b: _squared(a - b),
    "TruncateMod": ew.rem,
    "ZerosLike": lambda x: full(x.shape, 0, x.dtype),
}


@means("AddN")
def add_all(call: Call) -> Value:
    return added(*call.operands)


@means(*FUNCTIONS)
def function(call: Call) -> Value:
    meaning = FUNCTIONS[call.kind]
    count = meaning.arity if isinstance(meaning, ew.Elementwise) else meaning.__code__.co_argcount
    call.step.require.that(len(call.operands) == count, f"{count} operands, not {len(call.operands)}")
    return meaning(*call.operands)


@means("LeakyRelu")
def leaky_relu(call: Call) -> Value:
    return act.LeakyRelu(call.get("alpha", 0.2))(call[0])


@means("Cast")
def cast(call: Call) -> Value:
    x, dtype = call[0], call.attributes["DstT"]
    if call.get("Truncate") and is_float(x.dtype) and is_float(dtype) and dtype.itemsize < x.dtype.itemsize:
        raise UnsupportedError("that truncates")
    return ew.cast(x, dtype)


@means("Select")
def select(call: Call) -> Value:
    """A condition of rank 1 chooses whole rows."""
    condition, a, b = call.operands
    return ew.where(along(condition, 0, a.rank) if condition.rank == 1 else condition, a, b)


@means("Sum", "Mean", "Max", "Min", "Prod", "Any", "All")
def reduction(call: Call) -> Value:
    return reduced(call.kind, call[0], call.axes(1, call[0].rank), keepdims=bool(call.get("keep_dims")))


@means("ArgMax", "ArgMin")
def arg_extreme(call: Call) -> Value:
    combine = ew.maximum if call.kind == "ArgMax" else ew.minimum
    position = ArgExtreme(combine, call.axis(1, call[0].rank), keepdims=False, last=False)(call[0])
    return ew.cast(position, call.get("output_type", I64))


@means("Cumsum", "Cumprod")
def cumulative(call: Call) -> Value:
    x, combine = call[0], ew.add if call.kind == "Cumsum" else ew.mul
    exclusive, backward = bool(call.get("exclusive")), bool(call.get("reverse"))
    return accumulate(x, call.axis(1, x.rank), combine, exclusive=exclusive, backward=backward)


@means("Softmax", "LogSoftmax")
def softmax(call: Call) -> Value:
    return Softmax((call[0].rank - 1,), logarithm=call.kind == "LogSoftmax")(call[0])


@means("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def matrix_product(call: Call) -> Value:
    flags = ("transpose_a", "transpose_b") if call.kind == "MatMul" else ("adj_x", "adj_y")
    factors = (ew.cast(x, call.get("Tout", x.dtype)) for x in call.operands)
    return product(*(swapped(x, call.get(flag)) for x, flag in zip(factors, flags)))


@means("Einsum")
def einstein_sum(call: Call) -> Value:
    return einsum(call.step.require, call.attributes["equation"], call.operands)


@means("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel", "FakeQuantWithMinMaxArgs")
def fake_quantize(call: Call) -> Value:
    """Rounds to one of 2^bits levels, whose range is nudged so that zero is one of them."""
    bits = call.get("num_bits", 8)
    call.step.require.that(2 <= bits <= 16, f"2 to 16 bits, not {bits}")
    x, first, last = call[0], int(call.get("narrow_range", False)), 2**bits - 1
    low, high = call.operands[1:] or (
        constant(call.get(name, bound), x.dtype) for name, bound in (("min", -6), ("max", 6))
    )
    scale = (high - low) / (last - first)
    zero = ew.floor(act.clip(first - low / scale, first, last) + 0.5)
    lowest, highest = (first - zero) * scale, (last - zero) * scale
    clamped = ew.minimum(ew.maximum(x, lowest), highest)
    rounded = ew.floor((clamped - lowest) * ((last - first) / (high - low)) + 0.5) * scale + lowest
    return ew.where(ew.equal(low, 0) & ew.equal(high, 0), 0, rounded)


@means("RandomUniform", "RandomStandardNormal")
def random(call: Call) -> Value:
    like = full(tuple(call.sizes(0)), 0, call.attributes["dtype"])
    return call.step.onnx("RandomUniformLike" if call.kind == "RandomUniform" else "RandomNormalLike", like)
