"""A copy that changes which axis is contiguous, by squares of vectors that are transposed in registers."""

from fusewright.cpu.kernels.kernel import Kernel, Launch, Options, Vectors
from fusewright.cpu.kernels.terms import Operand
from fusewright.cpu.lang import minimum
from fusewright.cpu.lang.memory import register_type
from fusewright.cpu.lang.values import transposed
from fusewright.ir import dims
from fusewright.lowering.axes import Axis, merge_axes
from fusewright.lowering.region import Region
from fusewright.lowering.terms import Load

#: Positions along the output's rows in one unit of work: whole cache lines of each of several rows.
STRETCH = 64


def swapped_axes(region: Region, options: Options) -> tuple[Axis, Axis] | None:
    """The contiguous axes of the source and of the output, if they differ and are long enough."""
    load, output = region.result, region.output
    if not isinstance(load, Load) or load.operands or register_type(load.dtype) != load.dtype:
        return None
    axes = merge_axes(range(len(region.domain)), [output, load.view])
    long = [axis for axis in axes if 2 * options.estimate(axis.size) >= options.isa.lanes(load.dtype)]
    read, written = (
        next((a for a in long if view.strides[a.inner] == 1), None) for view in (load.view, output)
    )
    return (read, written) if read and written and read != written else None


def transposition(region: Region, read: Axis, written: Axis, options: Options) -> Launch:
    k, (view,) = Kernel(options), region.inputs
    source, output, count = Operand(k, view), Operand(k, region.output), options.isa.lanes(view.buffer.dtype)
    others = [
        a for a in merge_axes(range(len(region.domain)), [region.output, view]) if a not in (read, written)
    ]
    across, along = Vectors(k, read.size, count), Vectors(k, written.size, count)
    sizes = [*(axis.size for axis in others), dims.ceildiv(written.size, STRETCH)]
    with k.grid([k.size(size) for size in sizes], k.begin, k.end) as (*place, stretch):
        fixed = {axis.inner: index for axis, index in zip(others, place)}
        end = minimum((stretch + 1) * STRETCH, along.size)
        with k.loop(0, across.size, count) as row, k.loop(stretch * STRETCH, end, count) as column:
            (first_row, rows), (first_column, columns) = across.at(row), along.at(column)
            # Past the end, lines repeat the last one and lanes are masked.
            lines = (fixed | {written.inner: minimum(first_column + n, along.size - 1)} for n in range(count))
            square = transposed([(source.at(line) + first_row).load(rows) for line in lines])
            for n, vector in enumerate(square):
                for exists in k.cases(rows.used is None or n < rows.used):
                    if exists:
                        (output.at(fixed | {read.inner: first_row + n}) + first_column).store(vector, columns)
    points = dims.product(region.domain)
    return k.launch("map-reduce", dims.product(sizes), dims.floordiv(points, 2))
