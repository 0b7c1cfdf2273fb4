"""Attention, without its matrix of scores ever being stored.

A unit of work is some queries of one head. The lanes run along the queries, but the few of a decoding step
would leave them idle, and so go one at a time.
"""

from fusewright.cpu.kernels.attention_panels import QueryPanels
from fusewright.cpu.kernels.attention_shared import Shared
from fusewright.cpu.kernels.attention_singles import SingleQueries
from fusewright.cpu.kernels.kernel import Launch, Options, even_pieces
from fusewright.cpu.kernels.tile import FMA_RATE
from fusewright.cpu.lang import minimum
from fusewright.ir import dims
from fusewright.lowering.region import Region

#: Up to this many queries go one at a time.
FEW_QUERIES = 4


def attention(region: Region, options: Options) -> Launch:
    shared = Shared(region, options)
    k, (*batch, queries, width) = shared.k, region.domain
    panels = QueryPanels(shared)
    scratch_size = dims.maximum(panels.scratch_size, shared.core.depth + 2 * shared.lanes.count)
    scratch = k.scratch(shared.dtype, scratch_size)
    units, unit_panels = even_pieces(dims.ceildiv(queries, panels.size), panels.per_unit)
    unit_size = k.argument(unit_panels * panels.size)
    is_few = queries <= FEW_QUERIES if isinstance(queries, int) else shared.queries <= FEW_QUERIES
    with (
        k.flushing_subnormals(),
        k.grid([*map(k.size, batch), k.argument(units)], k.begin, k.end) as (*place, unit),
    ):
        for few in k.cases(is_few):
            last = minimum((unit + 1) * unit_size, shared.queries)
            head, first = dict(enumerate(place)), unit * unit_size
            if few:
                SingleQueries(shared, scratch).run(head, first, last)
            else:
                panels.run(scratch, head, first, last)
    shared.epilogue.report_faults()
    shared.adjustments.report_faults()
    cycles = dims.floordiv(region.flops, FMA_RATE * shared.lanes.count)
    return k.launch("attention", dims.product(batch) * units * dims.minimum(width, 1), cycles, region.flops)
