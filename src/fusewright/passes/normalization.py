"""Recognises normalization layers that an exporter spelled out."""

import numpy as np

from fusewright.ir import Value, constant
from fusewright.ir.types import is_float
from fusewright.ops.activations import reciprocal, relu
from fusewright.ops.elementwise import maximum, sqrt
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.reduction import Reduce
from fusewright.rewrite import Pass, Proposal, const, number, op, var

fuse_norms = Pass("fuse_norms", "Recognises layer normalization, with its scale and bias.")

X = var("x")
CENTRED = X - op(Reduce, X, name="mean")
DEVIATION = op(sqrt, op(Reduce, CENTRED * CENTRED, name="mean") + number("epsilon"))


@fuse_norms.rule(CENTRED / DEVIATION | CENTRED * (op(reciprocal, DEVIATION) | 1 / DEVIATION))
def layer_norm(x: Value, mean: Reduce, epsilon: float) -> Proposal:
    trailing = tuple(range(x.rank - len(mean.axes), x.rank))
    sizes = x.type.with_shape(x.shape[x.rank - len(trailing) :]).static_shape
    if mean != Reduce(trailing, "Mean") or not sizes or not is_float(x.dtype):
        return None
    return LayerNorm(mean.axes, epsilon)(x, constant(np.ones(sizes, x.dtype)))


MEAN, SQUARES = op(Reduce, X, name="mean"), op(Reduce, CENTRED * CENTRED, name="mean")
#: Keras corrects the variance by the mean of the centred values, which is zero but for rounding.
EXCESS = SQUARES - op(Reduce, CENTRED, name="mean") * op(Reduce, CENTRED, name="mean")
VARIANCE = SQUARES | op(maximum, EXCESS, 0) | op(relu, EXCESS)
GAIN = op(reciprocal, op(sqrt, VARIANCE + number("epsilon"))) * const("scale")


@fuse_norms.rule(CENTRED * GAIN | X * GAIN + (const("bias") - MEAN * GAIN))
def layer_norm_by_gain(
    x: Value, mean: Reduce, epsilon: float, scale: Value, bias: Value | None = None
) -> Proposal:
    """TensorFlow multiplies the scale into the reciprocal of the deviation."""
    normal = layer_norm(x, mean, epsilon)
    return (normal * scale + bias if bias else normal * scale) if isinstance(normal, Value) else None


@fuse_norms.rule(op(LayerNorm, X, const("scale"), name="norm") * const("factor"))
def layer_norm_scale(x: Value, norm: LayerNorm, scale: Value, factor: Value) -> Proposal:
    return (
        norm(x, constant(scale.data * factor.data.reshape(scale.data.shape)))
        if _fits(factor, scale, x)
        else None
    )


@fuse_norms.rule(op(LayerNorm, X, const("scale"), name="norm") + const("bias"))
def layer_norm_bias(x: Value, norm: LayerNorm, scale: Value, bias: Value) -> Proposal:
    return norm(x, scale, constant(bias.data.reshape(scale.data.shape))) if _fits(bias, scale, x) else None


def _fits(parameter: Value, scale: Value, x: Value) -> bool:
    """Whether `parameter` varies along exactly the axes that `scale` does."""
    return parameter.rank <= x.rank and parameter.shape == (1,) * (parameter.rank - scale.rank) + scale.shape
