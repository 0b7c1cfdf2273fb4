"""Lowering to primitives."""

import numpy as np
import pytest
from formats.onnx_support import noise, parse, rewritten, run

from fusewright.errors import InputError, UnsupportedError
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


def test_a_requirement_of_an_expanded_operator_names_that_operator():
    model = parse("m (float[3] x, int64[1] k) => (float[?] y) { [best] y, at = TopK(x, k) }")
    network = read_onnx(model)
    inline_imported.run(Rewriter(network.graph))
    with pytest.raises(InputError, match=r"'best' \(TopK\) needs the size 3 to be at least 5"):
        run(network, {"x": noise(3), "k": np.array([5])})
