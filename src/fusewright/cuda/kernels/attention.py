"""Attention with an online softmax: the scores of a block of queries never leave the registers."""

import math
from dataclasses import replace

from fusewright.cuda.kernels.contraction import DOT_TYPES, LEAST_DOT, Tiling, multiply_add, split_axes
from fusewright.cuda.kernels.source import Kernel, Launch, Setting, spelled
from fusewright.cuda.kernels.taps import load_data, load_weights
from fusewright.cuda.kernels.terms import Terms
from fusewright.cuda.kernels.tiles import COLUMNS, ROWS, Side, Tile, covering, extent, tiled
from fusewright.ir.types import F32, working_type
from fusewright.lowering.region import Attending, Region

#: The most features that a block holds. Wider heads take several.
MAX_FEATURES = 128


def attention_tilings(region: Region, core: Attending, setting: Setting) -> list[Tiling]:
    """Queries, features of the values, and keys. The most promising comes first."""
    if core.dtype not in DOT_TYPES:
        return [Tiling(8, 8, 8, stages=1)]
    heads, queries = (
        setting.number(extent(region.domain, axes)) for axes in split_axes(core, core.product.weights)
    )
    features = covering(setting.number(region.domain[-1]), LEAST_DOT, MAX_FEATURES)
    blocks = (
        [(32, 32, 4), (16, 32, 4)]
        if core.dtype == F32
        else [(64, 64, 4), (128, 64, 8), (64, 32, 4), (16, 64, 4)]
    )
    if heads * queries < blocks[0][0] * setting.processors // 4:
        blocks.reverse()
    keys = setting.number(core.depth)
    fitted = (
        Tiling(
            covering(queries, LEAST_DOT, rows), features, covering(keys, LEAST_DOT, depth), warps, stages=2
        )
        for rows, depth, warps in blocks
    )
    return list(dict.fromkeys(replace(t, warps=4) if t.rows < 128 else t for t in fitted))


def attention(region: Region, core: Attending, tiling: Tiling, setting: Setting) -> Launch:
    k, last, dtype = Kernel("attention", setting), len(region.domain) - 1, working_type(core.dtype)
    batch, queries = split_axes(core, core.product.weights)
    outer, rows, columns = tiled(k, region.domain, batch, queries, [last], (tiling.rows, tiling.columns))
    product = _Product(k, core, Tile((outer, rows)), tiling)
    hidden = k.literal(-math.inf, dtype)
    largest = k.variable(k.literal(-math.inf, dtype, (tiling.rows, 1)))
    weight = k.variable(k.literal(0, dtype, (tiling.rows, 1)))
    total = k.variable(k.literal(0, dtype, (tiling.rows, tiling.columns)))
    with k.loop(k.count(core.depth), tiling.depth) as start:
        keys = Side.block(k, core.scores.domain, [last], start, tiling.depth, COLUMNS)
        grid = Tile((outer, rows, keys))
        scores = Terms(k, core.scores, grid, {core.product: product.on(grid)}, core.dtype).value(
            core.scores.result
        )
        if keys.mask:
            scores = k.variable(f"tl.where({keys.mask}, {scores}, {hidden})")
        raised = k.variable(f"tl.maximum({largest}, tl.max({scores}, 1, keep_dims=True))")
        # While every key so far is hidden, subtracting the largest score would give NaN.
        shift = k.variable(f"tl.where({raised} == {hidden}, 0.0, {raised})")
        powers, decay = k.variable(f"tl.exp({scores} - {shift})"), k.variable(f"tl.exp({largest} - {shift})")
        taps = Tile((Side.block(k, core.counts, [0], start, tiling.depth, ROWS),))
        values = load_weights(k, core, Tile((outer, columns)), taps)
        narrowed = k.variable(f"{powers}.to({spelled(core.dtype)})")
        k.line(f"{total} = {multiply_add(k, core.dtype, narrowed, values, f'{total} * {decay}', tiling)}")
        k.line(f"{weight} = {weight} * {decay} + tl.sum({powers}, 1, keep_dims=True)")
        k.line(f"{largest} = {raised}")
    result = k.variable(f"{total} * (1.0 / {weight})")
    if core.zeroes_nan or k.number(core.depth) == 0:
        result = k.variable(f"tl.where({weight} > 0, {result}, 0.0)")
    Terms(k, region, Tile((outer, rows, columns)), {core: result}).store()
    return k.launch(tiling.warps, tiling.stages)


class _Product:
    """Multiplies a block of queries, which is loaded once, by one block of keys after another."""

    def __init__(self, k: Kernel, core: Attending, queries: Tile, tiling: Tiling) -> None:
        self._k, self._core = k, core.product
        features = k.number(core.product.depth)
        step = covering(features, LEAST_DOT, MAX_FEATURES) if core.dtype in DOT_TYPES else tiling.depth
        self._tiling = Tiling(tiling.rows, tiling.depth, step)
        self._queries = (
            load_data(k, self._core, queries, self._features("0", COLUMNS)) if features <= step else None
        )

    def on(self, grid: Tile) -> str:
        k, core, tiling = self._k, self._core, self._tiling
        total = k.variable(k.literal(0, working_type(core.dtype), (tiling.rows, tiling.columns)))

        def add(queries: str, start: str) -> None:
            keys = load_weights(k, core, grid, self._features(start, ROWS))
            k.line(f"{total} = {multiply_add(k, core.dtype, queries, keys, total, tiling)}")

        if self._queries:
            add(self._queries, "0")
        else:
            with k.loop(k.count(core.depth), tiling.depth) as start:
                add(load_data(k, core, grid, self._features(start, COLUMNS)), start)
        return total

    def _features(self, start: str, along: str) -> Tile:
        return Tile((Side.block(self._k, self._core.counts, [0], start, self._tiling.depth, along),))
