"""LSTM, GRU and RNN against ONNX Runtime."""

import numpy as np
import pytest
from formats.onnx_support import assert_agrees, noise, operators, single_node

from fusewright.formats.onnx.reader import read_onnx
from fusewright.passes.decompose import inline_imported
from fusewright.rewrite import Rewriter

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, WIDTH, HIDDEN = 3, 5, 4


def layer(kind, steps=6, *, direction="forward", lengths=None, is_bare=False, dynamic=False, **attributes):
    count, rows = 2 if direction == "bidirectional" else 1, GATES[kind] * HIDDEN
    operands = [noise(steps, BATCH, WIDTH), noise(count, rows, WIDTH) / 2, noise(count, rows, HIDDEN) / 2]
    if not is_bare:
        operands += [
            noise(count, 2 * rows),
            lengths and np.array(lengths, np.int32),
            noise(count, BATCH, HIDDEN),
        ]
        operands += [noise(count, BATCH, HIDDEN, seed=1), noise(count, 3 * HIDDEN)] * (kind == "LSTM")
    outputs = 3 if kind == "LSTM" else 2
    attributes |= {"hidden_size": HIDDEN, "direction": direction}
    return single_node(kind, operands, outputs, fixed=(1, 2), dynamic=dynamic, **attributes)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "options",
    [
        {"is_bare": True},
        {"dynamic": True},
        {"lengths": [6, 2, 0], "dynamic": True},
        {"steps": 1, "lengths": [1, 0, 1]},
        {"clip": 0.4},
    ],
    ids=str,
)
def test_layers(kind, direction, options):
    assert_agrees(*layer(kind, direction=direction, **options))


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.5, "direction": "bidirectional", "lengths": [1, 6, 3]}),
        (
            "GRU",
            {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]},
        ),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"activations": ["HardSigmoid", "LeakyRelu", "Elu"]}),
        (
            "LSTM",
            {
                "activations": ["Sigmoid", "ScaledTanh", "Affine"],
                "activation_alpha": [2.0, 0.5],
                "activation_beta": [0.3, 0.1],
            },
        ),
        ("RNN", {"activations": ["Relu", "Sigmoid"], "direction": "bidirectional"}),
    ],
    ids=str,
)
def test_options(kind, attributes):
    assert_agrees(*layer(kind, **attributes))


def inlined(model):
    graph = read_onnx(model).graph
    inline_imported.run(Rewriter(graph))
    return graph


def test_the_loop_holds_only_the_recurrent_product():
    graph = inlined(layer("LSTM", is_bare=True)[0])
    assert [node.op.name for node in graph.nodes()].count("MatMul") == 1
    (loop,) = (node for node in graph.nodes() if node.op.nested)
    assert operators(loop.op.nested[0]).count("MatMul") == 1
    assert not loop.op.fresh


def test_one_step_needs_no_loop():
    assert "Loop" not in operators(inlined(layer("LSTM", steps=1)[0]))
