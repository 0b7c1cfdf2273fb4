"""Regions without a core: elementwise work, gathers, transposes, reductions and the norms built on them."""

from collections.abc import Sequence

from fusewright.cuda.kernels import scalars
from fusewright.cuda.kernels.source import Kernel, Launch, Setting, spelled
from fusewright.cuda.kernels.terms import Terms
from fusewright.cuda.kernels.tiles import (
    COLUMNS,
    Side,
    Tile,
    covering,
    elements_per_program,
    extent,
    tiled,
    warps_for,
)
from fusewright.ir import DType
from fusewright.ir.types import F32, F64, working_type
from fusewright.lowering.axes import merge_axes
from fusewright.lowering.memory import View
from fusewright.lowering.region import Region
from fusewright.lowering.terms import Term, Total
from fusewright.ops.elementwise import add
from fusewright.ops.reduction import identity

#: A program keeps up to this many elements in registers, and so reads the row of a norm only once.
MAX_HELD = 4096
#: With more additions in one lane than this, an f32 sum would lose its later terms.
MAX_F32_ADDITIONS = 128


def mapreduce(region: Region, setting: Setting) -> Launch:
    k = Kernel("mapreduce", setting)
    if region.totals:
        return _reduction(k, region)
    shape, output = region.domain, region.output
    axes = _by_stride(k, output, range(len(shape)))
    elements = elements_per_program(k, k.number(extent(shape, axes)), 1024)
    columns = axes
    if rows := _read_across(k, region, axes):
        # Both the reads and the writes of a square tile cover whole sectors of memory.
        columns = axes[axes.index(rows[-1]) + 1 :]
        width = covering(k.number(extent(shape, columns)), most=32)
        height = covering(k.number(extent(shape, rows)), most=1024 // width)
        block = height, covering(k.number(extent(shape, columns)), most=1024 // height)
    else:
        block = 1, covering(k.number(extent(shape, axes)), most=elements)
    outer = [axis for axis in axes if axis not in (*rows, *columns)]
    Terms(k, region, Tile(tiled(k, shape, outer, rows, columns, block)), {}).store()
    return k.launch(warps_for(block[0] * block[1]))


def _reduction(k: Kernel, region: Region) -> Launch:
    shape = region.domain
    largest = max(region.inputs or [region.output], key=lambda view: k.number(view.reach))
    kept = _by_stride(k, largest, [axis for axis in range(len(shape)) if axis not in region.reduced])
    reduced = _by_stride(k, largest, region.reduced)
    lines, length = k.number(extent(shape, kept)), k.number(extent(shape, reduced))
    # Where neighbouring lines are neighbours in memory, a block takes a sector's worth of them.
    is_across = bool(kept) and k.number(largest.strides[kept[-1]]) == 1
    least_height = covering(lines, most=16) if is_across else 1
    width = covering(length, most=MAX_HELD // least_height)
    height = covering(
        lines, least_height, max(elements_per_program(k, lines * width, 2048) // width, least_height)
    )
    _, rows, _ = tiled(k, shape, (), kept, (), (height, 1))
    spans_columns = any(region.output.strides[axis] != 0 for axis in reduced)

    def columns(start: str) -> Side:
        return Side.block(k, shape, reduced, start, width, COLUMNS)

    def summands(terms: Terms, total: Total, side: Side, dtype: DType) -> str:
        value = f"{terms.value(total.term)}.to({spelled(dtype)})"
        if side.mask:
            value = f"tl.where({side.mask}, {value}, {k.literal(identity(total.combine, dtype), dtype)})"
        return k.variable(f"tl.broadcast_to({value}, {[height, width]})")

    if length <= width:
        terms = Terms(k, region, Tile((rows, side := columns("0"))), {})
        for total in region.totals:
            dtype = working_type(total.dtype)
            terms.define(
                total, scalars.reduce(k, total.combine, dtype, summands(terms, total, side, dtype), width)
            )
        terms.store(None if spans_columns else Tile((rows,)))
        return k.launch(warps_for(height * width))

    known: dict[Term, str] = {}
    end = k.count(extent(shape, reduced))
    for total in region.totals:
        dtype = result = working_type(total.dtype)
        if (dtype, total.combine) == (F32, add) and length > width * MAX_F32_ADDITIONS:
            dtype = F64
        lanes = k.variable(k.literal(identity(total.combine, dtype), dtype, (height, width)))
        with k.loop(end, width) as start:
            side = columns(start)
            more = summands(Terms(k, region, Tile((rows, side)), known), total, side, dtype)
            k.line(f"{lanes} = {scalars.apply(k, total.combine, dtype, lanes, more)}")
        known[total] = k.variable(
            f"{scalars.reduce(k, total.combine, dtype, lanes, width)}.to({spelled(result)})"
        )
    if spans_columns:
        with k.loop(end, width) as start:
            Terms(k, region, Tile((rows, columns(start))), known).store()
    else:
        Terms(k, region, Tile((rows,)), known).store()
    return k.launch(warps_for(height * width))


def _by_stride(k: Kernel, view: View, axes: Sequence[int]) -> list[int]:
    """From the outermost in memory to the innermost. Those of size 1 are left out."""
    stepped = (axis for axis in axes if view.shape[axis] != 1)
    return sorted(stepped, key=lambda axis: -abs(k.number(view.strides[axis])) or -float("inf"))


def _read_across(k: Kernel, region: Region, axes: Sequence[int]) -> list[int]:
    """The run of axes along which an operand lies, if that operand is transposed against the output."""
    for view in region.inputs:
        if len(axes) > 1 and abs(k.number(view.strides[axes[-1]])) > 1:
            first = 0
            for run in merge_axes(axes, [view]):
                last = axes.index(run.inner) + 1
                if view.strides[run.inner] == 1 and last < len(axes):
                    return list(axes[first:last])
                first = last
    return []
