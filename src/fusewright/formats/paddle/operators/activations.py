"""Functions of one element."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from fusewright.errors import UnsupportedError
from fusewright.formats.idioms import is_finite, is_infinite
from fusewright.formats.paddle.call import Call, reads
from fusewright.ir import Value
from fusewright.ir.types import F32, is_float
from fusewright.ops import activations as act
from fusewright.ops import elementwise as each
from fusewright.ops import functions
from fusewright.ops.elementwise import absolute, cast, where
from fusewright.ops.movement import along, reshape

Function = Callable[[Value], Value]


def _rounding(function: Function) -> Function:
    return lambda x: function(x) if is_float(x.dtype) else x


def _real(function: Function) -> Function:
    """Paddle computes these on integers in single precision."""
    return lambda x: function(x if is_float(x.dtype) else cast(x, F32))


def _truncated(x: Value) -> Value:
    return where(x < 0, each.ceil(x), each.floor(x))


_REAL: Mapping[str, Function] = {
    "acos": functions.acos,
    "acosh": functions.acosh,
    "asin": functions.asin,
    "asinh": functions.asinh,
    "atan": functions.atan,
    "atanh": functions.atanh,
    "cos": each.cos,
    "cosh": functions.cosh,
    "erf": each.erf,
    "exp": each.exp,
    "expm1": act.expm1,
    "log": each.log,
    "log10": lambda x: each.log(x) / math.log(10),
    "log1p": act.log1p,
    "log2": lambda x: each.log(x) / math.log(2),
    "reciprocal": act.reciprocal,
    "rsqrt": lambda x: 1 / each.sqrt(x),
    "sin": each.sin,
    "sinh": functions.sinh,
    "sqrt": each.sqrt,
    "tan": functions.tan,
}
_PLAIN: Mapping[str, Function] = {
    **{name: _real(function) for name, function in _REAL.items()},
    **dict.fromkeys(["isfinite", "isfinite_v2"], _real(is_finite)),
    **dict.fromkeys(["isinf", "isinf_v2"], _real(is_infinite)),
    **dict.fromkeys(["isnan", "isnan_v2"], functions.is_nan),
    "abs": absolute,
    "ceil": _rounding(each.ceil),
    "floor": _rounding(each.floor),
    "logsigmoid": lambda x: -act.softplus(-x),
    "mish": act.mish,
    "relu": act.relu,
    "sigmoid": act.sigmoid,
    "sign": functions.sign,
    "silu": act.Swish(),
    "softsign": functions.softsign,
    "square": lambda x: x * x,
    "tanh": each.tanh,
    "tanh_shrink": lambda x: x - each.tanh(x),
    "trunc": _rounding(_truncated),
}
_WITH_PARAMETERS: Mapping[str, Callable[[Call], Function]] = {
    "celu": lambda call: functions.Celu(call.param("alpha", 1.0)),
    "elu": lambda call: act.Elu(call.param("alpha", 1.0)),
    "gelu": lambda call: act.Gelu("tanh" if call.param("approximate", False) else "none"),
    "leaky_relu": lambda call: act.LeakyRelu(call.param("negative_slope|alpha", 0.02)),
    "relu6": lambda call: lambda x: act.clip(x, 0, call.param("threshold", 6)),
    "selu": lambda call: functions.Selu(call.param("alpha"), call.param("scale")),
    "stanh": lambda call: lambda x: each.tanh(x * call.param("scale_a")) * call.param("scale_b"),
    "swish": lambda call: act.Swish(call.param("beta", 1.0)),
}


@reads(" ".join([*_PLAIN, *_WITH_PARAMETERS]), rows=True)
def read_function(call: Call) -> Value:
    return (_PLAIN.get(call.kind) or _WITH_PARAMETERS[call.kind](call))(call.x)


def named_activation(name: str) -> Function:
    """The activation that an attribute of a fused or recurrent operator names."""
    known: dict[str, Function] = {
        **_PLAIN,
        "swish": act.Swish(),
        "relu6": lambda x: act.clip(x, 0, 6),
        "gelu": act.Gelu(),
    }
    if name in ("", "identity"):
        return lambda x: x
    if name not in known:
        raise UnsupportedError(f"with the activation {name!r}")
    return known[name]


@reads("hardsigmoid hard_sigmoid", rows=True)
def read_hard_sigmoid(call: Call) -> Value:
    return act.HardSigmoid(call.param("slope", 0.2), call.param("offset", 0.5))(call.x)


@reads("hardswish hard_swish", rows=True)
def read_hard_swish(call: Call) -> Value:
    offset, threshold, scale = call.param("offset", 3), call.param("threshold", 6), call.param("scale", 6)
    if (offset, threshold, scale) == (3, 6, 6):
        return act.hard_swish(call.x)
    return each.div(call.x * act.clip(call.x + offset, 0, threshold), scale)


@reads("hardtanh brelu", rows=True)
def read_hard_tanh(call: Call) -> Value:
    return act.clip(call.x, call.param("t_min"), call.param("t_max"))


@reads("hardshrink hard_shrink softshrink", rows=True)
def read_shrink(call: Call) -> Value:
    threshold = call.param("threshold|lambda")
    return functions.Shrink(threshold if call.kind == "softshrink" else 0.0, threshold)(call.x)


@reads("thresholded_relu", rows=True)
def read_thresholded_relu(call: Call) -> Value:
    return where(call.x > call.param("threshold"), call.x, call.param("value", 0))


@reads("softplus", rows=True)
def read_softplus(call: Call) -> Value:
    x, beta = call.x, call.param("beta", 1)
    soft = act.softplus(x) if beta == 1 else act.softplus(x * beta) / beta
    return where(x * beta > call.param("threshold", 20), x, soft)


@reads("logit", rows=True)
def read_logit(call: Call) -> Value:
    x = act.clip(call.x, margin, 1 - margin) if (margin := call.param("eps", 0)) else call.x
    return each.log(x / (1 - x))


@reads("round", rows=True)
def read_round(call: Call) -> Value:
    if not is_float(call.x.dtype):
        return call.x
    if call.generation == 2:
        return round_away(call.x)
    factor = 10.0 ** call.param("decimals", 0)
    return each.round_even(call.x) if factor == 1 else each.round_even(call.x * factor) / factor


def round_away(x: Value) -> Value:
    """Halves go away from zero."""
    whole = _truncated(x)
    return where(absolute(x - whole) >= 0.5, whole + functions.sign(x), whole)


@reads("prelu", "X Alpha", rows=True)
def read_prelu(call: Call) -> Value:
    x, slope = call.x, call["Alpha"]
    if call.param("mode") == "element":
        return act.prelu(x, reshape(slope, x.shape[1:]))
    is_shared = slope.type.size == 1
    return act.prelu(x, reshape(slope, ()) if is_shared else along(slope, call.channel_axis, x.rank))


@reads("clip", "X Min|min Max|max", rows=True)
def read_clip(call: Call) -> Value:
    return act.clip(call.x, call.scalar("min", call.x.dtype), call.scalar("max", call.x.dtype))


@reads("dropout", "X Seed p|dropout_prob", rows=True)
def read_dropout(call: Call) -> Value:
    (chance,) = np.ravel(call.param("p", 0.5)).tolist()
    if chance:
        call.refuse_training()
    keeps_scale = call.param("mode|dropout_implementation", "downgrade_in_infer") == "upscale_in_train"
    return call.x if keeps_scale or not chance else call.x * (1 - chance)
