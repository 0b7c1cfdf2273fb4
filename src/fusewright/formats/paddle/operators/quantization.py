"""Both generations of quantization. Paddle's scales are the largest magnitudes, and its integers are floats.

Whole numbers are read as int8 values that are dequantized with a scale of 1. Reading the operator that
scales them back looks through that, so that the graph has the pairs which integer kernels match.
"""

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.paddle.call import Call, Results, reads
from fusewright.formats.paddle.operators.activations import round_away
from fusewright.formats.reading import ahead_of_time
from fusewright.ir import Value, constant
from fusewright.ir.types import F32, value_range
from fusewright.ops.activations import clip
from fusewright.ops.arrays import flat
from fusewright.ops.convolution import Convolution
from fusewright.ops.elementwise import absolute, cast, maximum, round_even
from fusewright.ops.matmul import MatMul
from fusewright.ops.movement import along, reshape
from fusewright.ops.quantization import Dequantize, dequantize, quantize
from fusewright.ops.reduction import Reduce

_INT8 = np.dtype(np.int8)
#: A step this much smaller sends exact halves away from zero, and moves nothing else by more than rounding.
_TIE_BREAK = 1 - 2.0**-22
#: Stands for a scale of zero, which scales everything back to zero anyway.
_TINY = 1e-30
#: With these as its largest number, Paddle rounds to e4m3 or e5m2 and not to whole numbers.
_FLOAT8_LEVELS = (448, 57344)


def _levels(call: Call) -> int:
    """The whole number that the scale maps to."""
    levels = int(call.param("qmax", _largest(call, call.param("bit_length", 8))))
    if levels in _FLOAT8_LEVELS:
        raise UnsupportedError("to eight-bit floats")
    return levels


def _largest(call: Call, bits: int) -> int:
    call.require.that(1 <= bits <= 32, f"at most 32 bits, not {bits}")
    return (1 << bits - 1) - 1


def _spread(scale: Value, x: Value, axis: int) -> Value:
    return cast(reshape(scale, ()) if scale.type.size == 1 else along(scale, axis, x.rank), x.dtype)


def _quantized(call: Call, x: Value, scale: Value, axis: int, *, halves_away: bool) -> Value:
    high = _levels(call)
    low = -high if halves_away else call.param("qmin", -high - 1)
    if scale.array is None or x.array is not None or high > value_range(_INT8)[1]:
        steps = x / maximum(_spread(scale, x, axis), _TINY) * high
        whole = clip(round_away(steps) if halves_away else round_even(steps), low, high)
        # Training leaves weights as floats, to be quantized on every run. Here that happens once.
        return ahead_of_time(whole, x, scale)
    step = np.where(scale.array.ravel() > 0, scale.array.ravel(), _TINY) / high
    if (low, high) != value_range(_INT8):
        x = clip(x, *(_spread(constant(step * bound), x, axis) for bound in (low, high)))
    return dequantize(quantize(x, step * _TIE_BREAK if halves_away else step, 0, _INT8, axis), 1)


def _integers(x: Value) -> Value | None:
    """The int8 tensor with the same numbers, if it is certain that there is one."""
    if isinstance(x.op, Dequantize) and x.operands[1].scalar == 1:
        return x.operands[0]
    if x.dtype == _INT8 or x.array is None:
        return x if x.dtype == _INT8 else None
    with np.errstate(invalid="ignore"):
        whole = x.array.astype(_INT8)
    return constant(whole) if np.array_equal(whole, x.array) else None


def _dequantized(x: Value, scale: Value, axis: int, levels: float) -> Value:
    step = None if scale.array is None else scale.array / levels
    if step is not None and step.min() > 0 and (integers := _integers(x)):
        return dequantize(integers, step.ravel(), 0, axis)
    x = cast(x, scale.dtype)
    return x * (_spread(scale, x, axis) / levels)


@reads("quantize_linear", "X Scale", "Y", rows=True)
def read_quantize(call: Call) -> Value:
    """Paddle ignores the zero point."""
    call.refuse_training()
    if call.param("only_observer", False):
        return call.x
    halves_away = call.param("round_type", 0) == 1
    return _quantized(call, call.x, call["Scale"], call.param("quant_axis", 0), halves_away=halves_away)


@reads("dequantize_linear", "X Scale", "Y", rows=True)
def read_dequantize(call: Call) -> Value:
    if call.param("only_observer", False):
        return call.x
    return _dequantized(call.x, call["Scale"], call.param("quant_axis", 0), _levels(call))


@reads("fake_quantize_range_abs_max fake_quantize_moving_average_abs_max", "X InScale", rows=True)
@reads("fake_quantize_dequantize_moving_average_abs_max", "X InScale", rows=True)
def read_calibrated(call: Call) -> Value:
    call.refuse_training()
    return _faked(call, call["InScale"], 0)


@reads("fake_quantize_abs_max fake_quantize_dequantize_abs_max", "X", "Out OutScale")
@reads(
    "fake_channel_wise_quantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", "X", "Out OutScale"
)
def read_measured(call: Call) -> Results:
    """The scale is the tensor's own largest magnitude."""
    x, axis = call.x, call.param("quant_axis", 0)
    axes = tuple(each for each in range(x.rank) if each != axis or "channel_wise" not in call.kind)
    scale = ahead_of_time(flat(Reduce(axes, "Max")(absolute(x))), x)
    return [_faked(call, scale, axis), scale]


def _faked(call: Call, scale: Value, axis: int) -> Value:
    whole = _quantized(call, call.x, scale, axis, halves_away=call.param("round_type", 1) == 1)
    return _dequantized(whole, scale, axis, _levels(call)) if "_dequantize_" in call.kind else whole


@reads("moving_average_abs_max_scale", rows=True)
def read_observer(call: Call) -> Value:
    return call.x


@reads("fake_dequantize_max_abs dequantize_abs_max", "X Scale", rows=True)
def read_dequantize_tensor(call: Call) -> Value:
    return _dequantized(_on_integers(call.x), call["Scale"], 0, call.param("max_range"))


@reads("fake_channel_wise_dequantize_max_abs", "X Scales", rows=True)
def read_dequantize_channels(call: Call) -> Value:
    """Of weights, with their scales; or of a product, with those and the scale of the other factor."""
    levels = [_largest(call, bits) for bits in call.integers("quant_bits")]
    of_weights, *others = call.several("Scales")
    if not others:
        return _dequantized(call.x, of_weights, call.param("quant_axis", 0), levels[0])
    scale = of_weights * reshape(others[0], ())
    return _dequantized(_on_integers(call.x), scale, call.param("x_num_col_dims", 1), levels[0] * levels[1])


def _on_integers(y: Value) -> Value:
    """`y`, with int8 weights if it is a product whose weights are whole numbers that are stored as floats."""
    if isinstance(y.op, Convolution | MatMul) and y.dtype == F32:
        x, weights, *bias = y.operands
        if weights.array is not None and (integers := _integers(weights)):
            return y.op(x, dequantize(integers, 1), *bias)
    return y
