"""The sum of a core: where each tap finds its data and its weight, and whether it falls on padding."""

from fusewright.cuda.kernels.source import Kernel
from fusewright.cuda.kernels.tiles import Place, Tile, load, scaled
from fusewright.lowering.memory import View
from fusewright.lowering.region import Core


def load_data(k: Kernel, core: Core, points: Tile, taps: Tile, padding: str = "0") -> str:
    """`points` is a tile of the region's domain, and `taps` one of `core.counts`."""
    along_sum = View(core.data.buffer, core.counts, tuple(axis.data_stride for axis in core.taps))
    inside = []
    for number, axis in enumerate(core.taps):
        if bound := axis.bound:
            first = k.let(f"{scaled(points.coordinate(bound.axis), axis.stride)} - {k.count(bound.before)}")
            at = k.let(f"{first} + {scaled(taps.coordinate(number), axis.dilation)}")
            inside.append(k.let(f"({at} >= 0) & ({at} < {k.count(bound.extent)})"))
    place = points.place(core.data) + taps.place(along_sum) + Place(masks=(*taps.masks, *inside))
    return load(k, core.data, place, padding)


def load_weights(k: Kernel, core: Core, points: Tile, taps: Tile, beyond: Place = Place()) -> str:  # noqa: B008
    assert core.weights
    along_sum = View(core.weights.buffer, core.counts, tuple(axis.weight_stride for axis in core.taps))
    return load(
        k, core.weights, points.place(core.weights) + taps.place(along_sum) + Place(masks=taps.masks) + beyond
    )
