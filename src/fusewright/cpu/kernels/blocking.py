"""How a contraction is cut into tiles, blocks of rows and groups of panels, to suit the caches."""

from fusewright.cpu.isa import Dot
from fusewright.cpu.kernels.kernel import Options, even_pieces
from fusewright.cpu.kernels.rows import MAX_BLOCK_ROWS
from fusewright.cpu.kernels.tile import MAX_VECTORS, choose_tile
from fusewright.cpu.lang.memory import register_type
from fusewright.ir import Dim, dims
from fusewright.lowering.region import Contraction, DequantizingContraction

#: Fewer rows than this do not repay the reading of large weights.
MIN_BLOCK_ROWS = 48
#: Rows of small weights come in at least this many blocks, for threads to share.
MIN_BLOCKS = 16
#: A dynamic batch is probably 1, but its tile must not be hopeless for more.
MIN_DYNAMIC_ROWS = 3
#: Unpacking a vector of weights takes registers of its own.
MAX_UNPACKED_VECTORS = 4


class Blocking:
    """Weights that fit the second-level cache stay there while a few rows at a time pass by. Larger ones
    pass by, a panel at a time, while as many rows as fit stay."""

    def __init__(self, core: Contraction, row_count: Dim, dot: Dot | None, options: Options) -> None:
        isa, column_count = options.isa, core.weights.shape[-1]
        is_quantized = isinstance(core, DequantizingContraction)
        sizes = core.depth, core.taps[-1].count, row_count, column_count
        depth, channels, rows, columns = (max(options.estimate(size), 1) for size in sizes)
        lanes, item = isa.lanes(register_type(core.dtype)), (dot.data if dot else core.dtype).itemsize
        is_small = depth * columns * item <= isa.l2_bytes // 2 and rows * 2 >= columns
        self.streams_weights = is_quantized or not is_small

        # A panel should fit the second-level cache.
        fitting = isa.l2_bytes * 2 // 3 // (dims.ceildiv(depth, dot.count if dot else 1) * isa.vector_bytes)
        widest = min(max(fitting, 2), MAX_UNPACKED_VECTORS if dot or is_quantized else MAX_VECTORS)
        likely_rows = rows if isinstance(row_count, int) else max(rows, MIN_DYNAMIC_ROWS)
        self.tile = choose_tile(isa, likely_rows, dims.ceildiv(columns, lanes), widest, dot)
        self.panels = dims.ceildiv(dims.ceildiv(column_count, lanes), self.tile.vectors)

        # Unless they are converted, the windows of neighbouring rows overlap, so each adds about one pixel.
        row_bytes = (channels if any(taps.bound for taps in core.taps) and not dot else depth) * item
        self.group_panels: Dim = 1
        most: Dim
        if self.streams_weights:
            most = self._tiles(isa.l2_bytes // 2 // row_bytes)
            if rows >= 2 * MIN_BLOCK_ROWS:
                # With an even number of blocks, two threads keep to the rows that they produced.
                half = dims.ceildiv(row_count, 2 * self.tile.rows)
                most = dims.minimum(most, dims.maximum(half, MIN_BLOCK_ROWS // self.tile.rows))
        else:
            resident = isa.l1_bytes // 2 // (row_bytes + columns * core.dtype.itemsize)
            most, self.group_panels = self._tiles(resident, rows // MIN_BLOCKS), dims.maximum(self.panels, 1)
        self.blocks, self.block_tiles = even_pieces(dims.ceildiv(row_count, self.tile.rows), most)

    def _tiles(self, *row_limits: int) -> int:
        return max(min(*row_limits, MAX_BLOCK_ROWS) // self.tile.rows, 1)
