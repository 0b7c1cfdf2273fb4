"""Weights that stay 8 or 4 bits wide in device memory, and become floats in registers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fusewright.cuda.kernels.source import Kernel, spelled
from fusewright.cuda.kernels.taps import load_data, load_weights
from fusewright.cuda.kernels.tiles import Place, Tile, load
from fusewright.ir import dims
from fusewright.lowering.memory import View
from fusewright.lowering.region import Contraction, DequantizingContraction


@dataclass(frozen=True, eq=False)
class NibbleContraction(DequantizingContraction):
    """The low halves of the bytes are the first half of the sum, and the high ones the second.

    So each half of a block of bytes is a block of weights, and no thread has to trade elements.
    """


def over_stored_weights(core: Contraction) -> Contraction:
    """The core, with a step of the sum for each element in memory."""
    if not isinstance(core, NibbleContraction):
        return core
    return replace(core, taps=(replace(core.taps[0], count=dims.floordiv(core.depth, 2)),))


def dequantized(
    k: Kernel, core: DequantizingContraction, tile: Tile, across: Tile, down: Tile, start: str, size: int
) -> Iterator[tuple[str, str]]:
    """The pairs of data and weights in the `size` steps from `start` of a core `over_stored_weights`."""
    stored, depth = load_weights(k, core, tile, down), dims.as_number(core.depth)
    halves = {0: f"({stored} & 15)", depth: f"({stored} >> 4)"}
    for first, integers in (halves if isinstance(core, NibbleContraction) else {0: stored}).items():
        # Where the steps share their scale, it is loaded as one row.
        shares = core.scales.shape[0] == 1 or (core.block % size == 0 and first % size == 0)
        steps = k.let(f"{start if shares else down.coordinate(0)} + {first}")
        row = k.let(f"tl.minimum({steps} // {core.block}, {core.scales.shape[0] - 1})")
        scale, zero = (_parameter(k, view, row, tile) for view in (core.scales, core.zeros))
        weights = k.variable(f"(({integers}.to(tl.float32) - {zero}) * {scale}).to({spelled(core.dtype)})")
        data = replace(core.data, offset=core.data.offset + first * core.taps[0].data_stride)
        yield load_data(k, replace(core, data=data), tile, across), weights


def _parameter(k: Kernel, view: View, row: str, tile: Tile) -> str:
    """`view` is `[blocks, columns]`, and the columns are the tile's last side."""
    columns = tile.sides[-1]
    steps = f"{row} * {view.strides[0]}", f"{columns.flat} * {view.strides[1]}"
    return f"{load(k, view, Place(steps, Tile((columns,)).masks))}.to(tl.float32)"
