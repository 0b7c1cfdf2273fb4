"""Models that Paddle saved give Paddle's outputs."""

from collections import Counter

import numpy as np
import pytest

import fusewright as fw
from benchmarks.frameworks.recording import Recording
from benchmarks.frameworks.sweep import onnx_runner, worst


def recordings(folder):
    return [Recording.load(path) for path in sorted(folder.glob("*.npz"))]


def written(folder):
    return fw.optimize(folder, verify=False).to_onnx()


def test_compiled(saved, saved_name):
    error, limit = worst(fw.compile(saved / saved_name).run, recordings(saved / saved_name))
    assert error <= limit


def test_written_as_onnx(saved, saved_name):
    error, limit = worst(onnx_runner(written(saved / saved_name)), recordings(saved / saved_name))
    assert error <= limit


@pytest.mark.parametrize("generation", "23")
def test_a_sequence_input_is_padded_and_has_lengths(saved, generation):
    inputs = fw.load(saved / generation / "sequences").inputs
    assert [(x.name, len(x.shape)) for x in inputs] == [
        *(("words", 3), ("words.lengths", 1), ("x", 3), ("x.lengths", 1), ("user", 2))
    ]


def test_what_pads_a_sequence_does_not_matter(saved):
    recording = recordings(saved / "2" / "sequences")[0]
    inputs = recording.inputs
    is_padding = np.arange(inputs["x"].shape[1]) >= inputs["x.lengths"][:, None]
    inputs["x"][is_padding], inputs["words"][is_padding] = np.nan, 10**9
    error, limit = worst(fw.compile(saved / "2" / "sequences").run, [recording])
    assert is_padding.any() and error <= limit


def test_a_length_beyond_the_padding_is_an_error(saved):
    inputs = recordings(saved / "2" / "sequences")[0].inputs
    inputs["x.lengths"] += 1
    with pytest.raises(fw.InputError, match=r"x\.lengths"):
        fw.compile(saved / "2" / "sequences").run(inputs)


@pytest.mark.parametrize("generation", "23")
def test_a_quantized_model_stays_quantized(saved, generation):
    graph = written(saved / generation / "quantized").graph
    producers = {name: node.op_type for node in graph.node for name in node.output}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    assert len(convolutions) == 2
    assert {producers[name] for node in convolutions for name in node.input[:2]} == {"DequantizeLinear"}


@pytest.mark.parametrize("generation", "23")
def test_recurrent_layers_are_written_as_onnx_has_them(saved, generation):
    kinds = Counter(node.op_type for node in written(saved / generation / "recurrent").graph.node)
    assert (kinds["LSTM"], kinds["GRU"], kinds["RNN"], kinds["Loop"]) == (4, 1, 1, 0)


def test_sequences_whose_rows_are_combined_need_the_same_lengths(saved):
    inputs = recordings(saved / "2" / "sequences")[0].inputs
    inputs["x.lengths"] = inputs["x.lengths"][::-1].copy()
    with pytest.raises(fw.InputError, match="elementwise_add"):
        fw.compile(saved / "2" / "sequences").run(inputs)
