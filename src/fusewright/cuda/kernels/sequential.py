"""Kernels that depend on the order along one axis (scans, sorting, scattering), and the random key."""

from fusewright.cuda.kernels import scalars
from fusewright.cuda.kernels.source import Kernel, Launch, Setting, spelled
from fusewright.cuda.kernels.terms import checked
from fusewright.cuda.kernels.tiles import (
    COLUMNS,
    Place,
    Side,
    Tile,
    covering,
    every,
    extent,
    load,
    store,
    tiled,
)
from fusewright.ir.types import I32, working_type
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.schedule import Whole
from fusewright.ops.elementwise import add, mul
from fusewright.ops.random import GOLDEN_GAMMA, MIX, U64, RandomKey
from fusewright.ops.reduction import identity
from fusewright.ops.sequential import Accumulate, ArgSort, Scatter

#: Each run seeds it anew, so that a replayed graph draws new numbers.
RANDOM_STATE = Buffer(U64, 1)
#: The ways to accumulate that Triton has a scan for.
SCANS = {add: "tl.cumsum", mul: "tl.cumprod"}


def whole(step: Whole, setting: Setting) -> Launch:
    k = Kernel("indexing", setting)
    match step.op:
        case Accumulate() as op:
            _accumulate(k, op, step.output, *step.operands)
        case ArgSort() as op:
            _rank(k, op, step.output, *step.operands)
        case Scatter() as op:
            _scatter(k, op, step.origin, step.output, *step.operands)
        case op:
            assert isinstance(op, RandomKey)
            _draw(k, step.output)
            return k.launch(warps=1)
    return k.launch()


def _other_axes(view: View, axis: int) -> list[int]:
    return [other for other in range(len(view.shape)) if other != axis]


def _accumulate(k: Kernel, op: Accumulate, output: View, x: View) -> None:
    others, dtype = _other_axes(x, op.axis), working_type(x.buffer.dtype)
    width = covering(k.number(x.shape[op.axis]), most=1024 if x.strides[op.axis] == 1 else 64)
    height = covering(k.number(extent(x.shape, others)), most=1024 // width)
    _, lines, _ = tiled(k, x.shape, (), others, (), (height, 1))
    carried = k.variable(k.literal(identity(op.combine, dtype), dtype, (height, 1)))
    with k.loop(k.count(x.shape[op.axis]), width) as start:
        tile = Tile((lines, Side.block(k, x.shape, [op.axis], start, width, COLUMNS)))
        elements = scalars.widened(k, load(k, x, tile.place(x)), x.buffer.dtype)
        scanned = (
            f"{SCANS[op.combine]}(tl.broadcast_to({elements}, {[height, width]}), 1).to({spelled(dtype)})"
        )
        totals = scalars.apply(k, op.combine, dtype, carried, k.variable(scanned))
        store(k, output, tile.place(output), totals)
        k.line(f"{carried} = {scalars.last_column(k, totals, dtype, width)}")


def _rank(k: Kernel, op: ArgSort, output: View, x: View) -> None:
    """An element's place is the number of those that precede it. That is quadratic, but wholly parallel."""
    length = x.shape[op.axis]
    height, width = covering(k.number(length), most=32), covering(k.number(length), most=128)
    line, own, _ = tiled(k, x.shape, _other_axes(x, op.axis), [op.axis], (), (height, 1))

    def elements(side: Side) -> str:
        return scalars.widened(k, load(k, x, Tile((line, side)).place(x)), x.buffer.dtype)

    def less(a: str, b: str) -> str:
        return k.variable(f"({a} < {b}) | (({a} == {a}) & ({b} != {b}))")

    mine, ahead = elements(own), k.variable(k.literal(0, I32, (height, width)))
    with k.loop(k.count(length), width) as start:
        others = Side.block(k, x.shape, [op.axis], start, width, COLUMNS)
        theirs = elements(others)
        first, second = (mine, theirs) if op.descending else (theirs, mine)
        precedes = k.variable(
            f"{less(first, second)} | (({less(second, first)} == 0) & ({others.flat} < {own.flat}))"
        )
        k.line(f"{ahead} = {ahead} + {every(k, (precedes, *Tile((others,)).masks))}.to(tl.int32)")
    rank = f"tl.sum({ahead}, 1, keep_dims=True).to({spelled(k.index_type)})"
    place = Place((f"{rank} * {k.size(output.strides[op.axis])}",), Tile((own,)).masks)
    store(k, output, Tile((line,)).place(output) + place, own.flat)


def _scatter(k: Kernel, op: Scatter, origin: str, output: View, indices: View, updates: View) -> None:
    """Lines are updated side by side, and each in order, so that the last of equal indices wins."""
    shape, others, dtype = indices.shape, _other_axes(indices, op.axis), output.buffer.dtype
    width = covering(k.number(extent(shape, others)), most=128)
    _, _, lines = tiled(k, shape, (), (), others, (1, width))
    covered = View(output.buffer, shape, output.strides, output.offset)
    with k.loop(k.count(shape[op.axis])) as position:
        tile = Tile((lines, Side(k, shape, [op.axis], position)))
        index = k.variable(f"{load(k, indices, tile.place(indices))}.to(tl.int64)")
        target = checked(k, index, output.shape[op.axis], origin, tile.masks)
        place = Tile((lines,)).place(covered) + Place((f"{target} * {k.size(output.strides[op.axis])}",))
        update = scalars.widened(k, load(k, updates, tile.place(updates)), dtype)
        if op.combine:
            update = scalars.apply(
                k, op.combine, dtype, scalars.widened(k, load(k, output, place), dtype), update
            )
            k.line("tl.debug_barrier()")  # Several threads may hold a copy of one line's element.
        store(k, output, place, update)
        k.line("tl.debug_barrier()")


def _draw(k: Kernel, output: View) -> None:
    state = View.of(RANDOM_STATE, ())
    key = k.variable(f"{load(k, state, Place())} + {k.literal(GOLDEN_GAMMA, U64)}")
    store(k, state, Place(), key)
    for shift, multiplier in MIX:
        key = k.variable(f"({key} ^ ({key} >> {shift})) * {k.literal(multiplier, U64)}")
    store(k, output, Place(), key)
