"""Lays out constant weights in the order in which a kernel reads them."""

import math

import numpy as np

from fusewright.cpu.kernels.kernel import Vectors
from fusewright.ir import Array, dims
from fusewright.lowering.memory import Buffer, View


def vector_columns(size: int, vectors: Vectors, count: int) -> Array:
    """The column behind each lane of `count` vectors, placed as `Vectors.at` places them."""
    starts = np.arange(count) * vectors.width
    if size >= vectors.width:
        starts = np.minimum(starts, size - vectors.width)
    return np.asarray(np.minimum(starts[:, None] + np.arange(vectors.width), size - 1))


def pack_panels(weights: Array, vectors: Vectors, per_panel: int, leading: int = 0) -> View:
    """From `[*batch, *depth, column]` to `[*batch, panel, *depth, lane]`; `leading` axes are batch."""
    size, panel = weights.shape[-1], per_panel * vectors.width
    panels, whole = dims.ceildiv(size, panel), size // panel
    shape = (*weights.shape[:leading], panels, *weights.shape[leading:-1], panel)
    last_columns = vector_columns(size, vectors, panels * per_panel).ravel()[whole * panel :]

    def fill(packed: Array) -> None:
        by_column = np.moveaxis(packed.reshape(shape), leading, -2)
        by_column[..., :whole, :] = weights[..., : whole * panel].reshape(*weights.shape[:-1], whole, panel)
        if whole < panels:
            by_column[..., whole, :] = weights[..., last_columns]

    recipe = weights, (vectors.width, per_panel, leading)
    return View.of(Buffer(weights.dtype, math.prod(shape), fill=fill, recipe=recipe), shape)


def in_words(numbers: Array, count: int) -> Array:
    """From `[..., step, column]` to unsigned words, each of `count` steps. Zeros fill the last."""
    *leading, depth, columns = numbers.shape
    words = np.zeros((*leading, dims.ceildiv(depth, count), columns, count), numbers.dtype)
    for position in range(count):
        part = numbers[..., position::count, :]
        words[..., : part.shape[-2], :, position] = part
    return words.view(f"u{count * numbers.itemsize}")[..., 0]
