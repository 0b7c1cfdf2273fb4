"""The layout pass, on chosen graphs and on random ones."""

import random

import pytest
from ir.building import assert_consistent, graph_of, operators, tensor
from ops.reference import assert_computes, noise
from passes.cases import assert_covered, check, fires, misses

from fusewright.ir import constant, dims
from fusewright.ir.evaluate import evaluate
from fusewright.ir.printing import to_text
from fusewright.ir.types import F64
from fusewright.ops.convolution import Conv, ConvTranspose
from fusewright.ops.elementwise import maximum, tanh
from fusewright.ops.indexing import Gather
from fusewright.ops.movement import (
    Span,
    Split,
    concat,
    expand,
    replace_at,
    reshape,
    sliced,
    transpose,
    unsqueeze,
)
from fusewright.ops.normalization import LayerNorm
from fusewright.ops.padding import Pad, PadWithData
from fusewright.ops.pooling import AveragePool, Pool
from fusewright.ops.reduction import Reduce, Softmax
from fusewright.ops.resize import Resize, Stretch
from fusewright.ops.window import Slide, Windowed
from fusewright.passes.layout import cancel_transposes, channels_last
from fusewright.passes.movement import merge_movement
from fusewright.passes.simplify import simplify
from fusewright.rewrite import Rewriter

FLIP, CARRY = "flip_bound", "carry_transpose"
X = "float[N,4,4,4] x"
W = noise(4, 4, 1, 1) / 8


def between_convs(about, body, result, **constants):
    """`body` leads from `a` to `b`, and transposes are left only at the two ends."""
    text = f"a = Conv(x, w) {body} y = Conv(b, w)"
    return fires(CARRY, about, X, text, f"Transpose Conv {result} Conv Transpose", w=W, **constants)


# fmt: off
CASES = [
    fires(FLIP, "a convolution", X, "y = Conv(x, w)", "Transpose Conv Transpose", w=W),
    fires(FLIP, "a model that is channels-last already", X,
          "a = Transpose<perm=[0,3,1,2]>(x) b = MaxPool<kernel_shape=[2,3]>(a) "
          "y = Transpose<perm=[0,2,3,1]>(b)", "MaxPool"),
    misses(FLIP, "a graph without windows", X, "a = Transpose<perm=[0,3,1,2]>(x) y = Relu(a)"),

    between_convs("a residual", "c = Conv(a, w) b = Add(a, c)", "Conv Add"),
    between_convs("a vector along the width", "b = Mul(a, c)", "Mul", c=noise(4)),
    between_convs("a gate for each channel", "m = GlobalAveragePool(a) g = Conv(m, w) b = Mul(a, g)",
                  "ReduceMean Conv Mul"),
    between_convs("a softmax", "b = Softmax<axis=1>(a)", "Softmax"),
    between_convs("a split and a concat", "c, d = Split<axis=1>(a, s) b = Concat<axis=1>(d, c)",
                  "Split Concat",
                  s=[1, 3]),
    between_convs("a pad and a slice", "c = Pad(a, p) b = Slice(c, i, j, i)", "Pad Slice",
                  p=[0, 1, 0, 2, 0, 0, 1, 0], i=[1], j=[9]),
    between_convs("a resize", "b = Resize(a, , s)", "Resize", s=[1.0, 1.0, 2.0, 3.0]),
    between_convs("a channel shuffle",
                  "c = Reshape(a, s) d = Transpose<perm=[0,2,1,3,4]>(c) b = Reshape(d, t)",
                  "Reshape Transpose Reshape", s=[0, 2, 2, 4, 4], t=[0, 4, 4, 4]),
    fires(CARRY, "an image that becomes tokens", X,
          "a = Conv(x, w) b = Reshape(a, s) y = Transpose<perm=[0,2,1]>(b)", "Transpose Conv Reshape",
          w=W, s=[0, 4, 16]),
    misses(CARRY, "a product", X, "a = Conv(x, w) y = MatMul(a, m)", w=W, m=noise(4, 4)),
    misses(CARRY, "an operand of higher rank", X, "a = Conv(x, w) y = Add(a, c)", w=W,
           c=noise(2, 1, 1, 1, 4)),
    misses(CARRY, "a large operand that lies the other way", f"{X}, float[N,4,1,1] z",
           "g = Conv(z, w) y = Mul(x, g)", w=W),
]
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=str)
def test_channels_last(case):
    check(case, channels_last, simplify)


def test_every_rule_has_its_cases():
    assert len(channels_last.sweeps) == 1
    assert_covered(CASES, channels_last, sweep_rules=[FLIP, CARRY])


class RandomGraph:
    """Each new node reads a recent value. Sizes are often equal, and the batch may be symbolic."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = self.random.choice(
            [(4, 4, 4, 4), (2, 4, 3, 6), (1, 2, 2, 1), (3, 3, 3), (2, 2, 2, 2, 2)]
        )
        x = tensor("x", self.random.choice([dims.symbol("N"), self.shape[0]]), *self.shape[1:], dtype=F64)
        self.values = [x, self.window(x)]
        steps = [self.window, self.combine, self.regroup, self.move, self.along_axis] * 2 + [tanh]
        while len(self.values) < 12:
            y = self.random.choice(steps)(self.random.choice(self.values[-3:]))
            if y is not None and 0 < y.rank <= 5:
                self.values.append(y)
        self.graph = graph_of([x], *self.values[-3:], self.random.choice(self.values))

    def weights(self, *shape):
        return constant(noise(*shape, dtype=F64) / 6)

    def window(self, x):
        if x.rank < 3 or not isinstance(channels := x.shape[1], int):
            return None
        slides = tuple(Slide(self.random.randint(1, 2), pads="SAME_UPPER") for _ in x.shape[2:])
        kernel = self.weights(channels, channels, *(slide.size for slide in slides))
        choices = [
            lambda: Conv(slides, False, 1)(x, kernel, self.weights(channels)),
            lambda: ConvTranspose(slides, False, 1, (0,) * len(slides))(x, kernel),
            lambda: Pool(slides, False, False, maximum)(x),
            lambda: AveragePool(slides, False, False, "data")(x),
        ]
        return self.random.choice(choices)()

    def combine(self, x):
        """Broadcasts with an earlier value or with a constant of any rank."""
        tail = x.shape[self.random.randint(0, x.rank) :]
        shape = [self.random.choice([1, size]) if isinstance(size, int) else 1 for size in tail]
        fitting = [
            value
            for value in self.values
            if all(a == b or 1 in (a, b) for a, b in zip(reversed(value.shape), reversed(x.shape)))
        ]
        return self.random.choice([self.weights(*shape), self.random.choice(fitting)]) * 2 - x

    def regroup(self, x):
        axis = self.random.randrange(x.rank)
        size, rest = x.shape[axis], x.shape[axis + 2 :]
        choices = [
            unsqueeze(x, axis),
            reshape(x, (*x.shape[:axis], dims.product(x.shape[axis : axis + 2]), *rest)),
            reshape(x, replace_at(x.shape, axis, 2, size // 2)) if size % 2 == 0 else None,
            reshape(x, self.random.sample(x.shape, x.rank)),
        ]
        return self.random.choice(choices)

    def move(self, x):
        return transpose(x, self.random.sample(range(x.rank), x.rank))

    def along_axis(self, x):
        axis = self.random.randrange(x.rank)
        size, none = x.shape[axis], (0,) * x.rank
        amounts = replace_at(none, axis, 1), replace_at(none, self.random.randrange(x.rank), 2)
        twin = self.random.choice([value for value in self.values if value.shape == x.shape])
        choices = [
            lambda: concat([x, twin], axis),
            lambda: Split(axis, (size // 2, size - size // 2)).outputs(x)[1],
            lambda: sliced(x, {axis: Span(step=-2)}),
            lambda: Pad(*amounts)(x, self.weights(1)),
            lambda: PadWithData(*amounts, "edge")(x),
            lambda: Reduce((axis,), "Mean", self.random.random() < 0.7)(x),
            lambda: Softmax((axis,))(x),
            lambda: LayerNorm((axis,), 0.1)(x, twin),
            lambda: Resize(replace_at((None,) * x.rank, axis, Stretch(2 * size)), "linear")(x),
            lambda: expand(x, replace_at(x.shape, axis, 3 if size == 1 else size)),
            lambda: Gather(axis)(x, constant([-1, 0])),
        ]
        return self.random.choice(choices)()


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs_keep_their_values(seed):
    source = RandomGraph(seed)
    graph, inputs = source.graph, {"x": noise(*source.shape, dtype=F64)}
    want, types = evaluate(graph, inputs), [value.type for value in graph.outputs]
    for each in (channels_last, simplify):
        each.run(Rewriter(graph))
        assert_consistent(graph)
        assert_computes(graph, inputs, want, tolerance=1e-12)
    assert [value.type for value in graph.outputs] == types
    assert all(node.op.channels_last for node in graph.nodes() if isinstance(node.op, Windowed))


@pytest.mark.parametrize("seed", range(100))
def test_random_graphs_keep_their_values_when_regions_are_turned(seed):
    source = RandomGraph(seed)
    graph, inputs = source.graph, {"x": noise(*source.shape, dtype=F64)}
    want = evaluate(graph, inputs)
    for each in (channels_last, cancel_transposes, merge_movement, simplify, cancel_transposes):
        each.run(Rewriter(graph))
        assert_consistent(graph)
        assert_computes(graph, inputs, want, tolerance=1e-12)


def test_the_same_graph_gives_the_same_result_and_settles():
    texts = set()
    for repeats in (1, 2):
        graph = RandomGraph(0).graph
        for each in (channels_last, simplify) * repeats:
            each.run(Rewriter(graph))
        texts.add(to_text(graph))
    assert len(texts) == 1


def test_one_sweep_flips_a_deep_chain():
    x = y = tensor("x", 1, 2, 3)
    for _ in range(1000):
        y = tanh(Pool((Slide(1),), False, False, maximum)(y))
    graph = graph_of([x], y)
    channels_last.run(Rewriter(graph))
    assert operators(graph) == f"Transpose {'MaxPool Tanh ' * 1000}Transpose"
