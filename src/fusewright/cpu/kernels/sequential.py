"""Kernels that walk one axis in order: cumulative sums, sorting, scattering; and the draw of a random key."""

from collections.abc import Callable, Sequence
from typing import Any

from fusewright.cpu.kernels import scalars
from fusewright.cpu.kernels.kernel import Kernel, Launch, Options
from fusewright.cpu.kernels.terms import Operand
from fusewright.cpu.lang import Int, Pointer, Val, minimum, select
from fusewright.cpu.lang.memory import register_type
from fusewright.ir import dims
from fusewright.ir.types import I64
from fusewright.lowering.schedule import Whole
from fusewright.lowering.terms import out_of_range
from fusewright.ops.random import GOLDEN_GAMMA, MIX, U64, RandomKey
from fusewright.ops.reduction import identity
from fusewright.ops.sequential import Accumulate, ArgSort, Scatter
from fusewright.runtime.abi import Context

#: The address of each element of one line of a tensor.
Line = Callable[[Int], Pointer]


def whole(step: Whole, options: Options) -> Launch:
    k, op = Kernel(options), step.op
    if isinstance(op, RandomKey):
        state = k.context(Context.RANDOM_STATE).to(U64)
        state.store(key := state.load() + GOLDEN_GAMMA)
        for shift, multiplier in MIX:
            key = (key ^ key >> shift) * multiplier
        k.base(step.output).store(key)
        return k.launch("indexing", 1, 1)
    assert isinstance(op, Accumulate | ArgSort | Scatter)
    shape = step.operands[0].shape
    others = [axis for axis in range(len(shape)) if axis != op.axis]
    operands = [Operand(k, view) for view in (step.output, *step.operands)]
    length = k.argument(shape[op.axis])
    with k.grid([k.size(shape[axis]) for axis in others], k.begin, k.end) as place:
        lines = [_line(operand, dict(zip(others, place)), op.axis) for operand in operands]
        match op:
            case Accumulate():
                _accumulate(k, op, length, *lines)
            case ArgSort():
                _merge_sort(k, op, length, k.scratch(I64, 2 * shape[op.axis]), *lines)
            case Scatter():
                extent = k.argument(step.output.shape[op.axis])
                _scatter(k, op, length, extent, lines, step.origin)
    cycles = dims.product(shape) * (100 if isinstance(op, ArgSort) else 3)
    return k.launch("indexing", dims.product(shape[axis] for axis in others), cycles)


def _line(operand: Operand, coordinates: dict[int, Any], axis: int) -> Line:
    return lambda position: operand.at(coordinates | {axis: position})


def _accumulate(k: Kernel, op: Accumulate, length: Val, output: Line, x: Line) -> None:
    dtype = register_type(x(0).dtype)
    total = k.variable(k.constant(identity(op.combine, dtype), dtype))
    with k.loop(0, length) as position:
        total.value = scalars.apply(k, op.combine, dtype, total.value, x(position).load())
        output(position).store(total.value)


def _scatter(k: Kernel, op: Scatter, length: Val, extent: Val, lines: Sequence[Line], origin: str) -> None:
    output, indices, updates = lines
    with k.loop(0, length) as position:
        index = indices(position).load().astype(I64)
        index = select(index < 0, index + extent, index)
        k.fail_if(~index.within(extent), out_of_range(origin))
        with k.when(index.within(extent)):
            update = updates(position).load()
            if op.combine:
                update = scalars.apply(k, op.combine, update.dtype, output(index).load(), update)
            output(index).store(update)


def _merge_sort(k: Kernel, op: ArgSort, length: Val, scratch: Pointer, output: Line, x: Line) -> None:
    """Merges runs of doubling length back and forth between the two halves of the scratch memory."""
    with k.loop(0, length) as position:
        scratch[position] = position
    run, half = k.variable(1), k.variable(0)
    with k.repeat() as rounds:
        rounds.leave_if((size := run.value) >= length)
        source, target = scratch + half.value, scratch + (length - half.value)
        with k.loop(0, length, size * 2) as start:
            middle, end = minimum(start + size, length), minimum(start + size * 2, length)
            left, right = k.variable(start), k.variable(middle)
            with k.loop(start, end) as position:
                i, j = left.value, right.value
                first, second = source[i], source[minimum(j, end - 1)]
                a, b = x(first).load(), x(second).load()
                overtakes = _precedes(a, b) if op.descending else _precedes(b, a)
                from_right = (j < end) & ((i >= middle) | overtakes)
                target[position] = select(from_right, second, first)
                left.value, right.value = i + (~from_right).astype(I64), j + from_right.astype(I64)
        run.value, half.value = size * 2, length - half.value
    with k.loop(0, length) as position:
        output(position).store(scratch[half.value + position])


def _precedes(a: Val, b: Val) -> Val:
    return (a < b) | (a.equals(a) & b.differs(b))
