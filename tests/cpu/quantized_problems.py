"""Random products, as functions of their data and weights, for the tests of narrow operands."""

import random
from dataclasses import dataclass

import numpy as np

from fusewright.ops.convolution import Conv, ConvTranspose
from fusewright.ops.matmul import matmul
from fusewright.ops.window import Slide


@dataclass
class Product:
    function: object
    data_shapes: list
    dynamic: str
    weight_shape: tuple
    #: Of the weights, and of the result.
    column_axis: int
    channel_axis: int


def product(seed):
    r = random.Random(seed)
    depth, columns = r.choice((1, 3, 8, 17, 32, 64, 77, 160)), r.choice((2, 7, 16, 24, 45, 130))
    kind = r.choice(("matmul", "wide", "conv", "conv", "conv", "transposed"))
    if kind in ("matmul", "wide"):
        depth, columns = (r.choice((515, 640)), 300) if kind == "wide" else (depth, columns)
        shapes = [(2, rows, depth) for rows in r.sample((1, 5, 13, 70), 2)] + [(1, 1, depth), (0, 2, depth)]
        return Product(matmul, shapes, "nm-", (depth, columns), 1, -1)
    groups = r.choice((1, 1, 1, 2))
    sizes = [r.choice((1, 2, 3, 3, 5)) for _ in range(r.choice((1, 2, 2)))]
    stride, dilation = r.choice(((1, 1), (1, 1), (2, 1), (1, 2)))
    slides = tuple(Slide(size, stride, dilation, (r.randrange(size), r.randrange(size))) for size in sizes)
    shapes = [(n, groups * depth, *(s.extent + r.choice((1, 4, 11)) for s in slides)) for n in (1, 2)]
    dynamic = "n-" + "hw"[: len(sizes)]
    if kind == "conv":
        return Product(Conv(slides, False, groups), shapes, dynamic, (groups * columns, depth, *sizes), 0, 1)
    transposed = ConvTranspose(slides, False, groups, (0,) * len(sizes))
    return Product(transposed, shapes, dynamic, (groups * depth, columns, *sizes), 1, 1)


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)
