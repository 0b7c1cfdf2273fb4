"""Operators that draw random numbers. Their `seed` attribute is not used: seeding is up to the engine."""

from fusewright.formats.onnx.call import Call, Results, reads
from fusewright.ir import Value
from fusewright.ir.types import BOOL, F32, I32, I64
from fusewright.ops.arrays import full, total
from fusewright.ops.elementwise import add, cast, where
from fusewright.ops.movement import narrow, unsqueeze
from fusewright.ops.normalization import widened
from fusewright.ops.random import normal, uniform
from fusewright.ops.reduction import Softmax
from fusewright.ops.selection import accumulate


@reads("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def read_random(call: Call) -> Value:
    like = call.optional(0)
    shape, dtype = (like.shape, like.dtype) if like else (tuple(call.param("shape")), F32)
    call.require.that(like or min(call.param("shape"), default=0) >= 0, "sizes that are not negative")
    if "Normal" in call.op_type:
        drawn = normal(shape) * call.param("scale") + call.param("mean")
    else:
        drawn = uniform(shape) * (call.param("high") - call.param("low")) + call.param("low")
    return cast(drawn, call.dtype("dtype", dtype))


@reads("Bernoulli")
def read_bernoulli(call: Call) -> Value:
    chance = widened(call[0])
    return cast(cast(uniform(chance.shape), chance.dtype) < chance, call.dtype("dtype", call[0].dtype))


@reads("Multinomial")
def read_multinomial(call: Call) -> Value:
    batch, classes = call[0].shape
    call.require.at_least(classes, 1)
    bounds = unsqueeze(accumulate(Softmax((1,))(cast(call[0], F32)), 1, add), 1)
    # Scaled by the last bound, which rounding may leave short of 1.
    drawn = uniform((batch, call.param("sample_size"), 1)) * narrow(bounds, 2, classes - 1, 1)
    return cast(total(cast(narrow(bounds, 2, 0, classes - 1) <= drawn, I64), 2), call.dtype("dtype", I32))


@reads("Dropout")
def read_dropout(call: Call) -> Results:
    x = call[0]
    if not (call.param("training_mode") and (ratio := call.param("ratio", 0.5))):
        return x, full(x.shape, 1, BOOL if call.opset >= 10 else x.dtype)
    is_kept = uniform(x.shape) >= ratio
    return where(is_kept, x * (1 / (1 - ratio)), 0), is_kept
