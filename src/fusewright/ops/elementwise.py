"""The elementwise primitives. Operands broadcast as in NumPy, and Python numbers become constants."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusewright.ir import Array, DType, Expr, Op, Operand, Permutation, Require, TensorType, Value, constant
from fusewright.ir.types import BOOL, F32, F64, I32, I64, is_float, is_integer, value_range
from fusewright.ops.sizes import sizes


@dataclass(frozen=True)
class Elementwise(Op):
    """Each element of the result depends on the same element of each operand, and on nothing else."""

    @property
    def arity(self) -> int:
        return 1

    def infer(self, require: Require, /, *inputs: TensorType) -> TensorType:
        if len(inputs) != self.arity:
            require.that(False, f"{self.arity} operand{'s' * (self.arity > 1)}, not {len(inputs)}")
        dtype = self.result_dtype(require, *(operand.dtype for operand in inputs))
        return TensorType(dtype, require.broadcast(*(operand.shape for operand in inputs)))

    def result_dtype(self, require: Require, /, *dtypes: DType) -> DType:
        if len(set(dtypes)) != 1:
            require.that(False, f"operands of one type, not {' and '.join(map(str, dtypes))}")
        return dtypes[0]

    def permuted(self, order: Permutation) -> Op:
        return self

    def __call__(self, *inputs: Operand) -> Value:
        return super().__call__(*lift(*inputs))


def lift(*operands: Operand) -> list[Value]:
    """Turns the numbers and dimensions among `operands` into scalars of the type of the first tensor."""
    dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
    return [operand if isinstance(operand, Value) else scalar(operand, dtype) for operand in operands]


def scalar(number: float | Expr, dtype: DType) -> Value:
    return cast(sizes(number), dtype) if isinstance(number, Expr) else constant(number, dtype)


@dataclass(frozen=True)
class Arithmetic(Elementwise):
    """A scalar function without attributes, whose result has the type of its operands."""

    label: str = field(repr=False)
    function: Callable[..., Any] = field(repr=False, compare=False)
    commutative: bool = field(default=False, repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.label

    @property
    def arity(self) -> int:
        return (
            self.function.nin if isinstance(self.function, np.ufunc) else self.function.__code__.co_argcount
        )

    def evaluate(self, /, *inputs: Array) -> Array:
        return np.asarray(self.function(*inputs)).astype(inputs[0].dtype, copy=False)


@dataclass(frozen=True)
class Comparison(Arithmetic):
    def result_dtype(self, require: Require, /, *dtypes: DType) -> DType:
        super().result_dtype(require, *dtypes)
        return BOOL

    def evaluate(self, /, *inputs: Array) -> Array:
        return np.asarray(self.function(*inputs))


@dataclass(frozen=True)
class Where(Elementwise):
    @property
    def arity(self) -> int:
        return 3

    def result_dtype(self, require: Require, /, *dtypes: DType) -> DType:
        require.that(dtypes[0] == BOOL, "a boolean condition")
        return super().result_dtype(require, *dtypes[1:])

    def evaluate(self, /, *inputs: Array) -> Array:
        return np.where(inputs[0], inputs[1], inputs[2])

    def __call__(self, *inputs: Operand) -> Value:
        return super().__call__(inputs[0], *lift(*inputs[1:]))


@dataclass(frozen=True)
class Cast(Elementwise):
    """Floats truncate toward zero and NaN becomes 0. See `integer_stage` for values out of range."""

    to: DType

    def result_dtype(self, require: Require, /, *dtypes: DType) -> DType:
        return self.to

    def evaluate(self, /, *inputs: Array) -> Array:
        (x,) = inputs
        if is_float(x.dtype) and is_integer(self.to):
            stage = integer_stage(self.to)
            low, high = value_range(stage)
            x = np.nan_to_num(x.astype(F64))
            x = np.where(x >= high, np.array(high, stage), np.maximum(x, low).astype(stage))
        return x.astype(self.to)


@dataclass(frozen=True)
class BitCast(Elementwise):
    """The same bits, as another type of the same width."""

    to: DType

    def result_dtype(self, require: Require, /, *dtypes: DType) -> DType:
        require.that(dtypes[0].itemsize == self.to.itemsize, "types of one width")
        return self.to

    def evaluate(self, /, *inputs: Array) -> Array:
        return inputs[0].view(self.to)


def integer_stage(dtype: DType) -> DType:
    """A float cast to `dtype` saturates to this type and then wraps, as a C cast does in practice."""
    return I32 if dtype.itemsize < 4 else I64 if dtype == np.uint32 else dtype


def cast(x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else Cast(dtype)(x)


def _divide(a: Array, b: Array) -> Any:
    """Integers truncate toward zero, and give 0 when divided by 0."""
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(base: Array, exponent: Array) -> Any:
    if is_float(base.dtype):
        return np.power(base, exponent)
    reciprocal = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0).astype(base.dtype)
    return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))


def _in_wide_float(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    return lambda x: function(x.astype(F64 if x.dtype != F32 else F32))


add = Arithmetic("Add", np.add, commutative=True)
sub = Arithmetic("Sub", np.subtract)
mul = Arithmetic("Mul", np.multiply, commutative=True)
div = Arithmetic("Div", _divide)
#: The remainder of `div`, which has the sign of the dividend.
rem = Arithmetic("Rem", np.fmod)
power = Arithmetic("Pow", _power)
#: Like `minimum`, gives NaN if either operand is NaN.
maximum = Arithmetic("Max", np.maximum, commutative=True)
minimum = Arithmetic("Min", np.minimum, commutative=True)
neg = Arithmetic("Neg", np.negative)
absolute = Arithmetic("Abs", np.abs)
floor = Arithmetic("Floor", np.floor)
ceil = Arithmetic("Ceil", np.ceil)
#: Halves go to the even neighbour.
round_even = Arithmetic("Round", np.rint)
sqrt = Arithmetic("Sqrt", _in_wide_float(np.sqrt))
exp = Arithmetic("Exp", _in_wide_float(np.exp))
log = Arithmetic("Log", _in_wide_float(np.log))
tanh = Arithmetic("Tanh", _in_wide_float(np.tanh))
sin = Arithmetic("Sin", _in_wide_float(np.sin))
cos = Arithmetic("Cos", _in_wide_float(np.cos))
erf = Arithmetic("Erf", _in_wide_float(np.vectorize(math.erf, otypes=[F64])))

#: These four are logical on booleans, and bitwise on integers.
bit_and = Arithmetic("And", np.bitwise_and, commutative=True)
bit_or = Arithmetic("Or", np.bitwise_or, commutative=True)
bit_xor = Arithmetic("Xor", np.bitwise_xor, commutative=True)
bit_not = Arithmetic("Not", np.invert)
#: A shift by a negative amount, or by the width or more, shifts every bit out.
shift_left = Arithmetic("ShiftLeft", np.left_shift)
shift_right = Arithmetic("ShiftRight", np.right_shift)

equal = Comparison("Equal", np.equal, commutative=True)
less = Comparison("Less", np.less)
less_equal = Comparison("LessOrEqual", np.less_equal)
where = Where()

Value.INFIX.update({"+": add, "-": sub, "*": mul, "/": div, "<": less, "<=": less_equal})
Value.INFIX.update({"&": bit_and, "|": bit_or, "^": bit_xor, "neg": neg, "~": bit_not})
