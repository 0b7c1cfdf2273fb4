"""Models that TensorFlow saved, against its own outputs and LiteRT's."""

import tarfile
from collections import Counter
from pathlib import Path

import pytest

import fusewright as fw
from benchmarks.frameworks.sweep import Case, check, inner_transposes

with tarfile.open(Path(__file__).with_name("fixtures.tar.xz")) as archive:
    MODELS = sorted(name.removesuffix(".0.npz") for name in archive.getnames() if name.endswith(".0.npz"))

FORMATS = ["saved_model", "frozen.pb", "float.tflite"]


def written(path):
    return fw.optimize(path, verify=False).to_onnx().graph


def counts(graph):
    return Counter(node.op_type for node in graph.node)


@pytest.mark.parametrize("name", MODELS)
def test_outputs_are_the_frameworks(saved, name):
    outcome = check(Case(name, saved / name, sorted(saved.glob(f"{name}.*.npz"))))
    assert outcome.is_within_limits, outcome


@pytest.mark.parametrize(
    "name",
    [
        *(f"{network}/{kind}" for network in ("classifier", "flattening", "segmenter") for kind in FORMATS),
        *("classifier/int8.tflite", "classifier/uint8.tflite", "first_generation/fused.pb"),
    ],
)
def test_written_models_transpose_only_at_their_borders(saved, name):
    graph = written(saved / name)
    assert inner_transposes(graph) == 0
    assert not counts(graph)["Pad"]


@pytest.mark.parametrize("kind", FORMATS)
def test_the_engine_folds_pads_and_norms_and_copies_nothing(saved, kind):
    steps = fw.compile(saved / "classifier" / kind).steps
    copies = [step.detail for step in steps if set(step.operators) <= {"Pad", "Transpose", "Copy"}]
    assert copies == ["float32[x[0], 13, 13, 3]"]  # An input with so few channels is padded in any format.
    # Each batch norm is gone into its convolution's weights and bias.
    assert not any(step.operators[:2] == ("Conv", "Mul") for step in steps)
    assert next(step.operators for step in steps if "Conv" in step.operators) == ("Conv", "Add", "Max")


@pytest.mark.parametrize("kind", FORMATS)
def test_keras_spellings_are_recognised(saved, kind):
    assert counts(written(saved / "transformer" / kind)) >= Counter(LayerNormalization=2, Gelu=1)
    segmenter = written(saved / "segmenter" / kind)
    assert counts(segmenter) >= Counter(PRelu=1, Resize=2)
    assert sum(field.name == "dilations" for node in segmenter.node for field in node.attribute) == 2


def test_quantized_pads_fold_into_their_windows(saved):
    steps = fw.compile(saved / "classifier" / "int8.tflite").steps
    assert not any("Pad" in step.operators for step in steps)


def test_quantized_weights_and_biases_stay_integers(saved):
    graph = written(saved / "classifier" / "int8.tflite")
    producers = {node.output[0]: node.op_type for node in graph.node}
    operands = {producers.get(name) for node in graph.node if node.op_type == "Conv" for name in node.input}
    assert operands == {"DequantizeLinear"}


@pytest.mark.parametrize("kind", FORMATS[:2])
def test_a_recurrent_layer_is_a_loop_that_stacks_its_outputs(saved, kind):
    graph = written(saved / "recurrent" / kind)
    bodies = [node.attribute[0].g for node in graph.node if node.op_type == "Loop"]
    assert len(bodies) == 3
    assert not any(counts(body)["Where"] or counts(body)["Less"] for body in bodies)


def test_the_interface_is_the_signature_with_its_dynamic_sizes(saved):
    for kind in ("saved_model", "float.tflite"):
        model = fw.load(saved / "detector" / kind)
        assert [(spec.name, spec.shape) for spec in model.inputs] == [("x", ("x[0]", 6, 6, 3))]
        assert sorted(spec.name for spec in model.outputs) == ["boxes", "rows"]
