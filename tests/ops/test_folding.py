"""Arithmetic on shapes becomes dimension expressions, with the values that running it would give."""

from itertools import product

import numpy as np
import pytest
from ir.building import graph_of, tensor

from fusewright.ir import constant, dims
from fusewright.ir.evaluate import evaluate
from fusewright.ir.types import BOOL, F32, I32
from fusewright.ops.elementwise import absolute, cast, equal, maximum, minimum, rem, where
from fusewright.ops.folding import fold_expression
from fusewright.ops.indexing import Gather
from fusewright.ops.movement import Span, Split, concat, sliced, unsqueeze
from fusewright.ops.reduction import Reduce
from fusewright.ops.sizes import contents, sizes

N, M = dims.symbol("N"), dims.symbol("M")

DECIDED = {
    "polynomial": lambda s: -(s * s) + s - 2,
    "division": lambda s: (s + 1) / 2 + rem(s, 3),
    "division by a size": lambda s: 12 / (s + 1),
    "clamp": lambda s: minimum(maximum(absolute(s - 3), 1), 2),
    "gather": lambda s: Gather(0)(s, constant(-2)),
    "movement": lambda s: unsqueeze(concat([sliced(s, {0: Span(step=-1)}), constant([-1])], 0), 0),
    "split": lambda s: Split(0, (1, 2)).outputs(s)[1],
    "product": lambda s: Reduce((0,), "Prod", keepdims=False)(s),
    "largest": lambda s: Reduce((0,), "Max")(s),
    "choice": lambda s: where(equal(s, -1), 1, s),
    "order": lambda s: (s < s + 1) & (s * 2 >= s),
    "narrowing": lambda s: cast(s, I32) + 1,
}
UNDECIDED = {
    "truncation of a negative": lambda s: (s - 3) / 2,
    "remainder of a negative": lambda s: rem(s - 3, 2),
    "might be 1": lambda s: equal(s, 1),
    "might be 0": lambda s: cast(s, BOOL),
    "float": lambda s: cast(s, F32),
    "index": lambda s: Gather(0)(constant(np.arange(9)), s),
}


@pytest.mark.parametrize("name", DECIDED | UNDECIDED)
def test_folding_sizes(name):
    build, x = (DECIDED | UNDECIDED)[name], tensor("x", N, M, 4)
    folded = fold_expression(build(sizes(x.shape)))
    assert (contents(folded) is not None) == (name in DECIDED)
    graph = graph_of([x], folded, build(sizes(x.shape)))
    for n, m in product((0, 1, 2, 7), repeat=2):
        got, want = evaluate(graph, {"x": np.empty((n, m, 4), F32)}).values()
        np.testing.assert_array_equal(got, want, strict=True)
