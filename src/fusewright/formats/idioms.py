"""Meanings that several formats share, and that no one ONNX operator has."""

from collections.abc import Callable, Sequence

import numpy as np

from fusewright.formats.building import Step
from fusewright.ir import Dim, Value, dims
from fusewright.ir.types import BOOL, I32, is_float
from fusewright.ops.elementwise import absolute, cast, equal, floor, rem
from fusewright.ops.folding import fold_expression
from fusewright.ops.functions import floor_remainder
from fusewright.ops.movement import Split, expand, transpose
from fusewright.ops.reduction import Reduce
from fusewright.ops.sizes import contents, sizes


def floor_divide(a: Value, b: Value) -> Value:
    """Python's `//`."""
    if is_float(a.dtype):
        return floor(a / b)
    was_rounded_up = ~equal(rem(a, b), floor_remainder(a, b))
    return _on_sizes(dims.floordiv, a, b) or a / b - cast(was_rounded_up, a.dtype)


def floor_modulo(a: Value, b: Value) -> Value:
    """Python's `%`."""
    return _on_sizes(dims.mod, a, b) or floor_remainder(a, b)


def _on_sizes(function: Callable[[Dim, Dim], Dim], a: Value, b: Value) -> Value | None:
    """Keeps arithmetic on shapes symbolic even where a size may be negative."""
    left, right = (contents(fold_expression(x)) for x in (a, b))
    if left is None or right is None or is_float(a.dtype) or object not in (left.dtype, right.dtype):
        return None
    return sizes(np.frompyfunc(function, 2, 1)(left.astype(object), right.astype(object)), a.dtype)


def is_finite(x: Value) -> Value:
    return absolute(x) < np.inf


def is_infinite(x: Value) -> Value:
    return equal(absolute(x), np.inf)


def reduced(kind: str, x: Value, axes: Sequence[int], *, keepdims: bool) -> Value:
    """`kind` is one of `Reduce`'s, or "Any" or "All". Without `axes`, each element is reduced on its own."""
    if kind == "All":
        return ~reduced("Any", ~cast(x, BOOL), axes, keepdims=keepdims)
    if kind == "Any":
        return cast(reduced("Sum", cast(cast(x, BOOL), I32), axes, keepdims=keepdims), BOOL)
    if not axes:
        return absolute(x) if kind in ("L1", "L2") else x
    return Reduce(tuple(sorted(set(axes))), kind, keepdims)(x)


def split_with_rest(x: Value, axis: int, lengths: Sequence[Dim]) -> Sequence[Value]:
    """A length of -1 takes what the others leave."""
    rest = x.shape[axis] - sum(length for length in lengths if length != -1)
    return Split(axis, tuple(rest if length == -1 else length for length in lengths)).outputs(x)


def tiled(step: Step, x: Value, repeats: Sequence[Dim]) -> Value:
    """Where only axes of size 1 are repeated, this is a broadcast."""
    if all(1 in pair for pair in zip(x.shape, repeats, strict=True)):
        return expand(x, (size * count for size, count in zip(x.shape, repeats)))
    return step.onnx("Tile", x, repeats=repeats)


def true_coordinates(step: Step, x: Value) -> Value:
    """A row for each element that is not zero."""
    return transpose(step.onnx("NonZero", cast(x, BOOL)), (1, 0))
