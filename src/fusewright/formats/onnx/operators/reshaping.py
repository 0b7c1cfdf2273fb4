"""Operators that change a shape and leave the order of the elements."""

import numpy as np

from fusewright.formats.onnx.call import Call, reads
from fusewright.formats.onnx.emitter import Emitter, Tensor, writes
from fusewright.formats.reading import Undecided, known_elements
from fusewright.ir import Shape, Value, dims
from fusewright.ops.arrays import flat
from fusewright.ops.elementwise import equal, mul, where
from fusewright.ops.movement import (
    Reshape,
    replace_at,
    reshape,
    squeeze,
    unsqueeze,
)
from fusewright.ops.reduction import Fold
from fusewright.ops.sizes import sizes


@reads("Reshape")
def read_reshape(call: Call) -> Value:
    x, wanted = call[0], known_elements(call[1], "shape")
    if None in wanted:
        resolved = call.as_sizes(_resolved_at_run_time(call), "shape")
        return reshape(
            x, (old if isinstance(old, int) and old > 0 else new for old, new in zip(wanted, resolved))
        )
    shape = call.sizes("shape")
    for axis, size in enumerate(shape[: 0 if call.param("allowzero") else x.rank]):
        if size == 0:
            shape[axis] = x.shape[axis]
        elif size not in (-1, x.shape[axis]):  # Should it be 0 after all, it must not stand for another size.
            call.require.at_least(size, dims.minimum(x.shape[axis], 1))
    if -1 in shape:
        axis = shape.index(-1)
        known = dims.product(replace_at(shape, axis))
        call.require.that(shape.count(-1) == 1, "at most one size of -1")
        call.require.at_least(known, 1)
        shape[axis] = dims.floordiv(x.type.size, known)
    return reshape(x, shape)


def _resolved_at_run_time(call: Call) -> Value:
    """The shape without its 0s and its -1. As expressions, all of their cases would grow too large."""
    x, shape = call[0], flat(call[1])
    if not call.param("allowzero"):
        count = dims.as_number(shape.shape[0])
        shape = where(equal(shape, 0), sizes((*x.shape, *[0] * count)[:count]), shape)
    is_inferred = equal(shape, -1)
    return where(is_inferred, x.type.size / Fold((0,), mul)(where(is_inferred, 1, shape)), shape)


@reads("Flatten")
def read_flatten(call: Call) -> Value:
    x, axis = call[0], call.param("axis")
    call.require.that(-x.rank <= axis <= x.rank, f"an axis within rank {x.rank}, not {axis}")
    return as_matrix(x, axis)


def as_matrix(x: Value, row_axes: int) -> Value:
    return reshape(x, (dims.product(x.shape[:row_axes]), dims.product(x.shape[row_axes:])))


@reads("Squeeze")
def read_squeeze(call: Call) -> Value:
    x = call[0]
    axes = call.axes(x.rank)
    if not axes:
        if any(size != 1 and not dims.provably_ne(size, 1) for size in x.shape):
            raise Undecided("input's shape", x, shape_only=True)
        axes = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    for axis in axes:
        call.require.equal(x.shape[axis], 1)
    return squeeze(x, *axes)


@reads("Unsqueeze")
def read_unsqueeze(call: Call) -> Value:
    x = call[0]
    return unsqueeze(x, *call.axes(x.rank + np.size(call.param("axes"))) or ())


@writes(Reshape)
def write_reshape(emit: Emitter, op: Reshape, x: Value) -> Tensor:
    symbolic = [axis for axis, size in enumerate(op.shape) if not isinstance(size, int)]
    if symbolic and emit.has("Unsqueeze") and (added := _unit_axes(op.shape, x.shape)):
        return emit("Unsqueeze", x, axes=added)
    if symbolic and emit.has("Squeeze") and (removed := _unit_axes(x.shape, op.shape)):
        return emit("Squeeze", x, axes=removed)
    for axis in range(x.rank + 1) if symbolic and len(op.shape) == 2 and emit.has("Flatten") else ():
        if op.shape == (dims.product(x.shape[:axis]), dims.product(x.shape[axis:])):
            return emit("Flatten", x, axis=axis)
    # A 0 copies the input's size at that axis, so it cannot also spell a size that is, or may be, zero.
    awkward = [axis for axis, size in enumerate(op.shape) if size == 0 or axis in symbolic]
    open_axes = [axis for axis in awkward if x.shape[axis : axis + 1] != (op.shape[axis],)]
    spelled = [0 if axis in awkward and axis not in open_axes else size for axis, size in enumerate(op.shape)]
    if len(open_axes) == 1 and emit.is_nonzero(dims.product(replace_at(op.shape, open_axes[0]))):
        return emit("Reshape", x, shape=replace_at(spelled, open_axes[0], -1))
    if open_axes and emit.opset >= 14:
        return emit("Reshape", x, shape=op.shape, allowzero=1)
    return emit("Reshape", x, shape=spelled)


def _unit_axes(longer: Shape, shorter: Shape) -> list[int] | None:
    """The axes of size 1 whose removal turns `longer` into `shorter`."""
    kept, removed = 0, []
    for axis, size in enumerate(longer):
        if shorter[kept : kept + 1] == (size,):
            kept += 1
        elif size == 1:
            removed.append(axis)
        else:
            return None
    return removed if kept == len(shorter) else None
