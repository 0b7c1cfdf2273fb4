"""Matrix products and convolutions, as an implicit product on tensor cores with a fused epilogue."""

from dataclasses import dataclass, replace

from fusewright.cuda.kernels.quantized import dequantized, over_stored_weights
from fusewright.cuda.kernels.source import Kernel, Launch, Setting, spelled
from fusewright.cuda.kernels.taps import load_data, load_weights
from fusewright.cuda.kernels.terms import Terms
from fusewright.cuda.kernels.tiles import COLUMNS, ROWS, Side, Tile, covering, extent, snug, store, tiled
from fusewright.ir import DType, dims
from fusewright.ir.types import BF16, F16, F32, working_type
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, Core, DequantizingContraction, Region

#: The types that `tl.dot` takes, and the least that it takes along each axis.
DOT_TYPES = (F16, BF16, F32)
LEAST_DOT = 16
#: How many of the tilings that promise most are timed.
TIMED_TILINGS = 4


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int
    warps: int = 4
    #: How many blocks of the sum are on their way to shared memory at once.
    stages: int = 4
    #: Into how many parts the sum is cut, each for a program of its own.
    parts: int = 1

    def __str__(self) -> str:
        return f"{self.rows}×{self.columns}×{self.depth}" + f" in {self.parts} parts" * (self.parts > 1)


#: From 64 rows on, a tile uses Hopper's warp-group instructions.
_HALF_TILINGS = (
    Tiling(128, 256, 64, warps=8, stages=3),
    Tiling(128, 128, 64, warps=8, stages=3),
    *(Tiling(rows, columns, 64) for rows, columns in ((128, 64), (64, 128), (64, 64), (128, 32), (128, 16))),
    *(Tiling(rows, columns, 128) for rows, columns in ((64, 32), (64, 16), (32, 32), (16, 64), (16, 32))),
)
_SINGLE_TILINGS = (
    Tiling(128, 64, 16, warps=8, stages=3),
    *(
        Tiling(*block, stages=3)
        for block in ((64, 64, 16), (128, 16, 16), (64, 32, 32), (32, 32, 32), (16, 32, 32))
    ),
)
_PLAIN_TILING = Tiling(16, 32, 8, stages=1)


def split_axes(core: Core, *others: View) -> tuple[list[int], list[int]]:
    """Of the axes before the last: those along which the weights or `others` change, and the rest."""
    assert core.weights
    axes, views = range(len(core.weights.shape) - 1), (core.weights, *others)
    batch = [axis for axis in axes if any(view.strides[axis] != 0 for view in views)]
    return batch, [axis for axis in axes if axis not in batch]


def tilings(region: Region, core: Contraction, setting: Setting) -> list[Tiling]:
    """The most promising first."""
    if core.dtype not in DOT_TYPES:
        return [_PLAIN_TILING]
    batch, rows = (setting.number(extent(region.domain, axes)) for axes in split_axes(core))
    columns, depth = setting.number(region.domain[-1]), setting.number(core.depth)
    channels = setting.number(core.taps[-1].count)

    def fitted(tiling: Tiling) -> Tiling:
        step = snug(depth, LEAST_DOT, tiling.depth)
        if channels != depth and channels % 32 == 0:  # A block within one tap needs no division.
            step = covering(channels & -channels, LEAST_DOT, step)
        if isinstance(core, DequantizingContraction):  # Nor does one within a scale's block need more scales.
            step = covering(core.block, 32, min(step, 64))
        height, width = covering(rows, LEAST_DOT, tiling.rows), covering(columns, LEAST_DOT, tiling.columns)
        warps = tiling.warps if (height, width) == (tiling.rows, tiling.columns) else 4
        return Tiling(height, width, step, warps, min(tiling.stages, max(dims.ceildiv(depth, step), 1)))

    def programs(tiling: Tiling) -> int:
        return batch * tiling.parts * dims.ceildiv(rows, tiling.rows) * dims.ceildiv(columns, tiling.columns)

    def cycles(tiling: Tiling) -> float:
        """A rough model, which only has to keep the best tiling among those that are timed."""
        area = tiling.rows * tiling.columns
        multiplying = area / (128 if core.dtype == F32 else 4096 if tiling.rows >= 64 else 2048)
        loading = (tiling.rows + tiling.columns) * core.dtype.itemsize / 40
        # A processor has room for only one of the largest tiles, so nothing runs beside its epilogue.
        ending = area / (4 if area > 128 * 128 else 16) + 200
        each = depth / tiling.parts * max(multiplying, loading) + ending
        return dims.ceildiv(programs(tiling), setting.processors) * each + 4000 * (tiling.parts > 1)

    shapes = map(fitted, _SINGLE_TILINGS if core.dtype == F32 else _HALF_TILINGS)
    whole = list({(tiling.rows, tiling.columns): tiling for tiling in shapes}.values())
    idling = [tiling for tiling in whole if programs(tiling) < setting.processors]
    cut = [replace(tiling, parts=parts) for tiling in idling for parts in (2, 4, 8) if depth >= 256 * parts]
    # The model is least sure of what a second kernel costs, so both kinds are timed.
    chosen = sorted(cut, key=cycles)[: TIMED_TILINGS // 2] + sorted(whole, key=cycles)
    return sorted(chosen[:TIMED_TILINGS], key=cycles)


def contraction(region: Region, core: Contraction, tiling: Tiling, setting: Setting) -> Launch:
    k = Kernel("contraction", setting)
    batch, rows = split_axes(core)
    tile = Tile(tiled(k, region.domain, batch, rows, [len(region.domain) - 1], (tiling.rows, tiling.columns)))
    Terms(k, region, tile, {core: _sum(k, core, tile, tiling, "0")}).store()
    return k.launch(tiling.warps, tiling.stages)


def partial_sums(core: Contraction, tiling: Tiling, output: View, setting: Setting) -> Launch:
    """`output` has the axes of the domain, and a last one with a position for each part of the sum."""
    k, last = Kernel("contraction", setting), len(output.shape) - 1
    batch, rows = split_axes(core)
    outer, *block = tiled(k, output.shape, [last, *batch], rows, [last - 1], (tiling.rows, tiling.columns))
    batches = replace(outer, axes=batch, flat=k.let(f"{outer.flat} % {k.count(extent(output.shape, batch))}"))
    total = _sum(k, core, Tile((batches, *block)), tiling, outer.coordinate(last))
    store(k, output, Tile((outer, *block)).target(output), total)
    return k.launch(tiling.warps, tiling.stages)


def multiply_add(k: Kernel, dtype: DType, a: str, b: str, total: str, tiling: Tiling) -> str:
    """An expression for `a · b + total`. An f32 product is never rounded to TF32."""
    a = f"tl.broadcast_to({a}, {[tiling.rows, tiling.depth]})"
    b = f"tl.broadcast_to({b}, {[tiling.depth, tiling.columns]})"
    if dtype in DOT_TYPES:
        return f"tl.dot({a}, {b}, {total}" + ', input_precision="ieee"' * (dtype == F32) + ")"
    return f"{total} + tl.sum({a}[:, :, None] * {b}[None, :, :], 1).to({spelled(dtype)})"


def _sum(k: Kernel, core: Contraction, tile: Tile, tiling: Tiling, part: str) -> str:
    """One flat loop over all taps and channels, since only the innermost loop is pipelined."""
    core = over_stored_weights(core)
    blocks = dims.ceildiv(core.depth, tiling.depth * tiling.parts)
    has_spare = tiling.parts > 1 and blocks * tiling.depth * tiling.parts != core.depth
    total = k.variable(k.literal(0, working_type(core.dtype), (tiling.rows, tiling.columns)))
    with k.loop(k.count(blocks)) as step:
        block = k.let(f"{part} * {k.count(blocks)} + {step}") if tiling.parts > 1 else step
        across, down = (_taps(k, core, block, tiling.depth, along, has_spare) for along in (COLUMNS, ROWS))
        if isinstance(core, DequantizingContraction):
            pairs = list(dequantized(k, core, tile, across, down, f"{block} * {tiling.depth}", tiling.depth))
        else:
            pairs = [(load_data(k, core, tile, across), load_weights(k, core, tile, down))]
        for data, weights in pairs:
            k.line(f"{total} = {multiply_add(k, core.dtype, data, weights, total, tiling)}")
    return total


def _taps(k: Kernel, core: Contraction, block: str, size: int, along: str, may_be_spare: bool) -> Tile:
    """Block number `block` of the sum. One that lies within a tap of the window needs no vector division."""
    counts = core.counts
    *window, channel = axes = range(len(counts))
    if window and isinstance(channels := counts[channel], int) and channels > 0 and channels % size == 0:
        tap = Side(k, counts, window, k.let(f"{block} // {channels // size}"))
        inner = Side.block(k, counts, [channel], f"{block} % {channels // size} * {size}", size, along)
        sides = [tap, inner]
    else:
        sides = [Side.block(k, counts, axes, f"{block} * {size}", size, along)]
    if may_be_spare:
        exists = k.let(f"{k.literal(0, k.index_type)} + {block} * {size} < {k.count(core.depth)}")
        sides.append(Side(k, counts, (), "0", exists))
    return Tile(tuple(sides))
