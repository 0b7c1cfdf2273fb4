"""Depthwise convolutions and pools: a tile of pixels by channels, with the channels along memory."""

from contextlib import nullcontext

from fusewright.cuda.kernels import scalars
from fusewright.cuda.kernels.source import Kernel, Launch, Setting
from fusewright.cuda.kernels.taps import load_data, load_weights
from fusewright.cuda.kernels.terms import Terms
from fusewright.cuda.kernels.tiles import (
    Place,
    Side,
    Tile,
    covering,
    elements_per_program,
    extent,
    snug,
    tiled,
    warps_for,
)
from fusewright.ir import dims
from fusewright.ir.types import is_float, working_type
from fusewright.lowering.region import Region, Window
from fusewright.ops.elementwise import mul
from fusewright.ops.reduction import identity

#: Up to this many taps are unrolled, so that all their loads are in flight at once.
MAX_UNROLLED = 9


def window(region: Region, core: Window, setting: Setting) -> Launch:
    k, shape, counts = Kernel("window", setting), region.domain, core.counts
    *pixels, last = range(len(shape))
    width = snug(k.number(shape[last]), 8, 64)
    elements = elements_per_program(k, k.number(dims.product(shape)), 1024)
    height = covering(k.number(extent(shape, pixels)), most=elements // width)
    tile = Tile(tiled(k, shape, (), pixels, [last], (height, width)))

    axes = range(len(counts))
    split = next(
        n for n in range(len(counts) + 1) if dims.provably_le(extent(counts, axes[n:]), MAX_UNROLLED)
    )
    dtype = working_type(core.dtype)
    neutral = identity(core.combine, dtype)
    total = k.variable(k.literal(neutral, dtype, (height, width)))
    # Loaded as one row, weights would pass through shared memory to reach the threads that use them.
    every_pixel = Place((k.literal(0, k.index_type, (height, 1)),))
    with k.loop(k.count(extent(counts, axes[:split]))) if split else nullcontext("0") as outer:
        for inner in range(k.number(extent(counts, axes[split:]))):
            taps = Tile(
                (Side(k, counts, axes[:split], outer), Side(k, counts, axes[split:], k.index(str(inner))))
            )
            padding = k.literal(neutral, dtype) if neutral else "0"
            element = scalars.widened(k, load_data(k, core, tile, taps, padding), core.dtype)
            if core.weights:
                weight = scalars.widened(k, load_weights(k, core, tile, taps, every_pixel), core.dtype)
                if is_float(dtype):
                    k.line(f"{total} = tl.fma({element}, {weight}, {total})")
                    continue
                element = scalars.apply(k, mul, dtype, element, weight)
            k.line(f"{total} = {scalars.apply(k, core.combine, dtype, total, element)}")
    Terms(k, region, tile, {core: total}).store()
    return k.launch(warps_for(height * width))
