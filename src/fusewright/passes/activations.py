"""Recognises activations by what they compute, however the exporter grouped the arithmetic."""

import math

import numpy as np

from fusewright.ir import Value, constant
from fusewright.ir.types import is_float
from fusewright.ops.activations import (
    GELU_TANH_CUBIC,
    GELU_TANH_SCALE,
    Gelu,
    HardSigmoid,
    Swish,
    clip,
    hard_swish,
    prelu,
    relu,
    sigmoid,
)
from fusewright.ops.elementwise import erf, maximum, minimum, neg, power, tanh
from fusewright.rewrite import Pass, Proposal, const, number, op, scaled, var
from fusewright.rewrite.pattern import is_close

fuse_activations = Pass("fuse_activations", "Recognises ReLU6, PReLU, hard-swish, SiLU and GELU.")
factor_gates = Pass("factor_gates", "Computes x + x·gate as x·(1 + gate), where the gate is the smaller.")

X = var("x", lambda value: is_float(value.dtype))
LOW, HIGH = number("low"), number("high")


@fuse_activations.rule(op(minimum, op(relu, X) | op(maximum, X, LOW), HIGH))
def relu6(x: Value, high: float, low: float = 0) -> Proposal:
    return clip(x, low, high)


@fuse_activations.rule(op(relu, X) + const("slope") * op(relu, op(neg, X)))
def prelu_from_halves(root: Value, x: Value, slope: Value) -> Proposal:
    return (
        prelu(x, constant(-slope.data)) if root.shape == x.shape and np.isfinite(slope.data).all() else None
    )


@fuse_activations.rule(op(neg, op(neg, X) * const("factor")))
def cancel_negations(x: Value, factor: Value) -> Proposal:
    """They hide a GELU that is spelled with erfc."""
    return x * factor


SHIFTED_RELU6 = op(clip, X + 3, 0, 6)


@fuse_activations.rule(scaled(1 / 6, SHIFTED_RELU6))
def hard_sigmoid(x: Value) -> Proposal:
    return HardSigmoid(1 / 6, 0.5)(x)


@fuse_activations.rule(scaled(1 / 6, X, SHIFTED_RELU6) | X * op(HardSigmoid, X, name="gate"))
def hard_swish_from_gate(x: Value, gate: HardSigmoid | None = None) -> Proposal:
    return hard_swish(x) if gate is None or (is_close(gate.alpha, 1 / 6) and gate.beta == 0.5) else None


@fuse_activations.rule(X * op(sigmoid, scaled("alpha", X)))
def silu(x: Value, alpha: float) -> Proposal:
    return Swish(alpha)(x)


@fuse_activations.rule(scaled(0.5, X, 1 + op(erf, scaled(math.sqrt(0.5), X))))
def gelu(x: Value) -> Proposal:
    return Gelu()(x)


CUBIC = scaled(GELU_TANH_CUBIC, op(power, X, 3)) | scaled(GELU_TANH_CUBIC, X, X, X)
TANH_ARGUMENT = scaled(GELU_TANH_SCALE, X + CUBIC) | scaled(
    GELU_TANH_SCALE, X, 1 + scaled(GELU_TANH_CUBIC, X, X)
)


@fuse_activations.rule(scaled(0.5, X, 1 + op(tanh, TANH_ARGUMENT)))
def gelu_tanh(x: Value) -> Proposal:
    return Gelu("tanh")(x)


GATE = var("gate", lambda value: value.op == sigmoid or isinstance(value.op, HardSigmoid))


@factor_gates.rule(X + X * GATE)
def gated_residual(x: Value, gate: Value) -> Proposal:
    return x * (gate + 1) if gate.shape.count(1) > x.shape.count(1) and gate.rank == x.rank else None
