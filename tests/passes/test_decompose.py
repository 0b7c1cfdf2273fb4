"""Lowering to primitives."""

import numpy as np
import pytest
from formats.onnx_support import noise, parse, rewritten

from fusewright.errors import UnsupportedError
from fusewright.formats.onnx.reader import read_onnx
from fusewright.passes.decompose import Decomposition, decompose, inline_imported, leftovers
from fusewright.rewrite import Rewriter

LAYERS = parse("""m (bool c, float[2, 4] x, float[4] g) => (float[2, 4] y) {
    a = LayerNormalization(x, g)
    b = Sum(a, x, x)
    y = If(c) <then_branch = t () => (r) { r = Softmax(b) }, else_branch = e () => (r) { r = Mish(b) }>
}""")
LAYER_INPUTS = {"c": np.array(True), "x": noise(2, 4), "g": noise(4)}


@pytest.mark.parametrize(
    ("lowering", "left"),
    [
        (decompose, []),
        (inline_imported, ["LayerNorm", "Mish", "Softmax"]),
        (Decomposition(strict=True), []),
        (Decomposition(allow=["Softmax", "Mish"]), ["LayerNorm", "Softplus", "Sum"]),
        (Decomposition(deny=["Softmax", "ReduceMean"], strict=True), ["ReduceMean", "Softmax"]),
        (Decomposition(allow=["Softmax", "Sum"], deny=["Softmax"]), ["LayerNorm", "Mish", "Softmax"]),
    ],
)
def test_decomposition_follows_its_lists_at_any_depth(lowering, left):
    assert sorted(set(leftovers(rewritten(LAYERS, LAYER_INPUTS, lowering).graph))) == left


def test_strict_decomposition_lists_everything_left_over():
    with pytest.raises(UnsupportedError, match=r"LayerNorm \(1\), Mish \(1\), Softmax \(1\)$"):
        Decomposition(allow=["Sum"], strict=True).run(Rewriter(read_onnx(LAYERS).graph))
