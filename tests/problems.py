"""Seeded random problems on awkward shapes. Each is `(function, arrays, dynamic, other sizes)`."""

import random

import numpy as np
from engines import normal

from fusewright.ir import constant
from fusewright.ops import activations as act
from fusewright.ops import elementwise as ew
from fusewright.ops.convolution import Conv, ConvTranspose
from fusewright.ops.indexing import Gather, GatherElements
from fusewright.ops.matmul import matmul
from fusewright.ops.movement import Span, concat, expand, reshape, sliced, transpose
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.padding import Pad, PadWithData
from fusewright.ops.pooling import AveragePool, Pool
from fusewright.ops.reduction import ArgExtreme, Reduce, Softmax
from fusewright.ops.sizes import Iota
from fusewright.ops.window import Slide

CHANNELS = (1, 3, 8, 17, 33, 64)
ACTIVATIONS = (lambda x: x, act.relu, act.hard_swish, act.Swish(), act.Gelu(), ew.tanh)


def _slides(r, rank, *, pool=False):
    def slide():
        size = r.choice((1, 2, 3, 3, 5, 9) if rank < 3 else (1, 2, 3))
        dilation = r.choice((1, 1, 2))
        limit = (size - 1) * dilation + 1 if pool else size + 1
        pads = r.choice([(0, 0), (size // 2,) * 2, (r.randrange(limit), r.randrange(limit)), "SAME_UPPER"])
        return Slide(size, r.choice((1, 1, 2, 3)), dilation, pads)

    return tuple(slide() for _ in range(rank))


def _images(r, slides, channels):
    def image(seed):
        space = (s.extent + r.choice((0, 1, 6, 20 if len(slides) < 3 else 2)) for s in slides)
        return normal(r.choice((0, 1, 1, 1, 2, 3)), channels, *space, seed=seed)

    return image(0), [image(seed) for seed in (1, 2)]


def _windowed(r, function, slides, channels, parameters=()):
    x, others = _images(r, slides, channels)
    dynamic = (
        ["n-" + "dhw"[: len(slides)], *("-" * p.ndim for p in parameters)] if r.random() < 0.5 else False
    )
    return function, [x, *parameters], dynamic, [[other, *parameters] for other in others if dynamic]


def convolution(seed, *, depthwise=False):
    r = random.Random(seed)
    slides = _slides(r, r.choice((1, 2, 2, 2, 3)))
    groups = r.choice(CHANNELS[1:]) if depthwise else r.choice((1, 1, 1, 2, 3))
    depth, filters = (1, r.choice((1, 1, 1, 2))) if depthwise else (r.choice(CHANNELS), r.choice(CHANNELS))
    weights = normal(groups * filters, depth, *(s.size for s in slides))
    weights /= np.sqrt(weights[0].size)
    bias, activation, residual = constant(normal(len(weights))), r.choice(ACTIVATIONS), r.random() < 0.3

    def function(x, given=None):
        conv = Conv(slides, False, groups)
        y = conv(x, given or constant(weights), bias)
        return activation(y + conv(x * x, constant(weights[::-1])) if residual else y)

    return _windowed(r, function, slides, groups * depth, [weights] * (r.random() < 0.2))


def depthwise(seed):
    return convolution(seed, depthwise=True)


def transposed_convolution(seed):
    r = random.Random(seed)
    strides = [r.choice((1, 2, 3)) for _ in range(r.choice((1, 2, 2)))]
    sizes = [r.choice((stride, stride, 3, 4)) for stride in strides]
    slides = tuple(Slide(k, s, 1, (r.randrange(k) // 2,) * 2) for k, s in zip(sizes, strides))
    groups, depth, filters = r.choice((1, 1, 2)), r.choice(CHANNELS), r.choice(CHANNELS)
    op = ConvTranspose(slides, False, groups, tuple(r.randrange(stride) for stride in strides))
    parameters = constant(normal(groups * depth, filters, *sizes)), constant(normal(groups * filters))
    return _windowed(r, lambda x: act.relu(op(x, *parameters)), slides, groups * depth)


def pooling(seed):
    r = random.Random(seed)
    slides, ceil_mode = _slides(r, r.choice((1, 2, 2, 3)), pool=True), r.random() < 0.4
    average = AveragePool(slides, False, ceil_mode, r.choice(("data", "padding")))
    op = r.choice((average, Pool(slides, False, ceil_mode, ew.maximum)))
    return _windowed(r, lambda x: op(x - 3), slides, r.choice(CHANNELS))


def product(seed):
    r = random.Random(seed)
    batches = r.choice([("", ""), ("b", ""), ("b", "b"), ("bc", "1c"), ("b1", "c"), ("", "b")])
    labels = batches[0] + r.choice(("mk", "mk", "mk", "k")), batches[1] + r.choice(("kn", "kn", "kn", "k"))
    labels = [label if len(label) > len(batch) + 1 else label[-1] for label, batch in zip(labels, batches)]
    stored, flips = r.random() < 0.5, [len(label) > 1 and r.random() < 0.3 for label in labels]
    sizes = {"1": 1}

    def operands(changing):
        sizes.update(
            {c: r.choice((1, 2, 3) if c in "bc" else (0, 1, 1, 3, 7, 17, 33, 100)) for c in changing}
        )
        return [normal(*(sizes[c] for c in label), seed=n) for n, label in enumerate(labels)]

    arrays, activation = operands("bcmkn"), r.choice(ACTIVATIONS)

    def function(a, b):
        if flips[0]:  # The same values, behind a view whose rows are not contiguous.
            order = (*range(a.rank - 2), a.rank - 1, a.rank - 2)
            a = transpose(concat([transpose(a, order)] * 2, 0), order)
        return activation(matmul(a, constant(arrays[1]) if stored else b) + 0.5)

    changing = "".join(c for c in "bcmkn" if not stored or c not in labels[1]) if r.random() < 0.5 else ""
    if flips[0] and (len(labels[0]) == 2 or len(labels[1]) > 2):
        flips[0] = False
    dynamic = ["".join(c if c in changing else "-" for c in label) for label in labels]
    return function, arrays, dynamic, [operands(changing) for _ in range(2) if changing]


def reduction(seed):
    r = random.Random(seed)
    rank = r.randint(1, 4)
    axes = tuple(sorted(r.sample(range(rank), r.randint(1, rank))))
    kind = r.choice(("Sum", "Mean", "Max", "Min", "Prod", "L2", "LogSumExp", "softmax", "norm", "arg"))

    def function(x):
        if kind == "softmax":
            return Softmax(axes, logarithm=seed % 2)(x * 3)
        if kind == "norm":
            return LayerNorm(axes, 1e-5)(x, constant(np.float32(2)))
        if kind == "arg":
            return ArgExtreme(ew.maximum, axes[0], seed % 2, seed % 3 == 0)(ew.round_even(x))
        return Reduce(axes, kind, seed % 2)(x * 0.01 + 1 if kind == "Prod" else x + 0.25)

    def array():
        choices = (0,) * (kind != "arg") + (1, 1, 3, 3, 17, 33, 70 if rank < 4 else 5)
        return [normal(*(r.choice(choices) for _ in range(rank)))]

    dynamic = r.random() < 0.5
    return function, array(), dynamic, [array() for _ in range(2) if dynamic]


def rearrangement(seed):
    """A chain of views, gathers, pads and broadcasts."""

    def function(x):
        r = random.Random(seed)
        for _ in range(r.randint(1, 5)):
            axis, amounts = r.randrange(x.rank), lambda: tuple(r.choice((0, 0, 1, 2)) for _ in range(x.rank))  # noqa: B023
            match r.randrange(10):
                case 0:
                    x = transpose(x, r.sample(range(x.rank), x.rank))
                case 1:
                    x = sliced(x, {axis: Span(step=r.choice((-1, 2, -3)))})
                case 2:
                    x = concat([x, ew.exp(x * 0.1), x][: r.randint(2, 3)], axis)
                case 3:
                    x = Pad(amounts(), amounts())(x, constant(np.float32(1.5)))
                case 4:
                    x = PadWithData(amounts(), amounts(), r.choice(("edge", "wrap")))(x)
                case 5:
                    x = Gather(axis)(x, constant([0, -1, 0]))
                case 6:
                    x = GatherElements(axis)(x, ew.cast(x > 0.5, np.dtype(np.int32)) * -1)
                case 7:
                    x = reshape(x, (x.type.size,)) if x.rank > 2 else expand(x, (2, *x.shape))
                case 8:
                    x = x * sliced(x, {axis: Span(0, 1)})
                case _:
                    x = ew.where(x < 0, x * 2, 1 - x)
        return x

    r = random.Random(seed)
    rank, dynamic = r.randint(1, 3), r.random() < 0.5
    arrays = [[normal(*(r.choice((1, 3, 8, 17, 33)) for _ in range(rank)))] for _ in range(3)]
    return function, arrays[0], dynamic, arrays[1:] * dynamic


def attention(seed):
    r = random.Random(seed)
    width, value_width, heads = r.choice((1, 3, 16, 17, 64)), r.choice((1, 3, 16, 33, 80)), r.choice((1, 3))
    masking, zeroes_nan = r.choice(("none", "keys", "full", "causal", "capped")), r.random() < 0.3

    def function(query, key, value, mask):
        query, key, value = (transpose(x, (0, 2, 1, 3)) for x in (query, key, value))
        scores = matmul(query, transpose(key, (0, 1, 3, 2))) / width**0.5
        if masking == "causal":
            scores = ew.where(Iota(key.shape[2], 1, 2)() <= Iota(query.shape[2], 0, 2)(), scores, -1e4)
        elif masking != "none":
            hidden = -np.inf if zeroes_nan else np.finfo(np.float32).min
            scores = (ew.tanh(scores) if masking == "capped" else scores) + ew.where(
                mask < 0, mask * 0 + hidden, mask
            )
        weights = Softmax((3,))(scores)
        return (
            transpose(
                matmul(ew.where(ew.equal(weights, weights), weights, 0) if zeroes_nan else weights, value),
                (0, 2, 1, 3),
            )
            * 2
        )

    def arrays():
        batch, queries, keys = (
            r.choice((1, 2)),
            r.choice((1, 2, 5, 17, 110)),
            r.choice((0, 1, 2, 3, 9, 33, 170)),
        )
        shapes = (queries, heads, width), (keys, shared, width), (keys, shared, value_width)
        mask = normal(batch, 1, 1 if masking == "keys" else queries, keys)
        return [*(normal(batch, *shape, seed=n) for n, shape in enumerate(shapes)), mask]

    shared = r.choice((1, heads))
    dynamic = r.random() < 0.6 and ["bs--", "bt--", "bt--", "b--m" if masking == "keys" else "b-st"]
    return function, arrays(), dynamic, [arrays() for _ in range(3) if dynamic]


FAMILIES = (
    convolution,
    depthwise,
    transposed_convolution,
    pooling,
    product,
    reduction,
    rearrangement,
    attention,
)
