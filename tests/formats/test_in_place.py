"""Parsing and serializing in place mean the same as protobuf's own."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from engines import assert_same, normal
from passes.cases import model_of

import fusewright as fw
from fusewright.errors import ModelError
from fusewright.formats.onnx import files
from fusewright.formats.onnx.external import external_files
from fusewright.formats.onnx.in_place import parse_in_place

WEIGHTS = {"w": normal(300, 301), "b": normal(301), "table": np.arange(90_000), "v": normal(301, 300)}


def source(inputs="float[N,300] x"):
    body = "p = MatMul(x, w) q = Add(p, b) y = MatMul(q, v) y2 = Neg(table)"
    return model_of(inputs, body, **WEIGHTS)


def test_large_float_weights_are_not_copied_and_all_keep_their_values():
    data = source().SerializeToString()
    model = parse_in_place(data)
    arrays = files.TensorReader(None, data).of_graph(model.graph, bool)
    np.testing.assert_equal(arrays, WEIGHTS)
    whole = np.frombuffer(data, np.uint8)
    assert {name for name, array in arrays.items() if np.shares_memory(array, whole)} == {"w", "v"}
    assert external_files(model) == []


def test_a_weight_that_is_an_input_is_copied():
    model = source("float[N,300] x, float[300,301] w, float[301,300] v")
    assert parse_in_place(model.SerializeToString()) == model


@pytest.mark.parametrize("shift", range(4))
def test_weights_at_any_alignment_give_the_same_results(shift):
    model, inputs = source(), {"x": normal(5, 300)}
    model.producer_name = "p" * shift
    assert_same(fw.compile(model.SerializeToString()).run(inputs), fw.compile(model).run(inputs))


@pytest.mark.parametrize("change", [-4, 4])
def test_data_of_the_wrong_length_is_refused(change):
    model = source()
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == "w")
    tensor.raw_data = bytes(len(tensor.raw_data) + change)
    with pytest.raises(fw.Error, match="tensor 'w' cannot be read"):
        fw.compile(model.SerializeToString())


@pytest.mark.parametrize("kept", [0, 1, 5, 400_000, -3])
def test_a_file_that_is_cut_short_is_refused(kept):
    with pytest.raises(ModelError, match="cut short"):
        parse_in_place(source().SerializeToString()[:kept])


def test_damage_has_the_same_effect_as_in_protobuf():
    def outcome(parse, data):
        try:
            graph = parse(data).graph
            arrays = files.TensorReader(None, data).of_graph(graph, bool)
        except ModelError:
            return None
        return list(graph.node), {name: (a.dtype, a.shape, a.tobytes()) for name, a in arrays.items()}

    whole, random = source().SerializeToString(), np.random.default_rng(0)
    for position in range(whole.index(WEIGHTS["w"].tobytes())):
        data = whole[:position] + random.bytes(1) + whole[position + 1 :]
        assert outcome(parse_in_place, data) == outcome(files.parse, data), position


def test_a_saved_file_holds_what_protobuf_would_write(tmp_path):
    body = """
        y = If(c) <then_branch = t () => (float[N,301] a) { a = MatMul(x, w) },
                   else_branch = e () => (float[N,301] b) { b = MatMul(x, w2) }>
        turned = Transpose(v) y2 = MatMul(x, turned) y3 = DequantizeLinear(nibbles, half) y4 = Identity(words)
    """
    nibbles, words = (np.arange(3001) % 7).astype(ml_dtypes.int4), np.array(["a", "bc"] * 100, object)
    source = model_of(
        "float[N,300] x, bool c", body, **WEIGHTS, w2=-WEIGHTS["w"], nibbles=nibbles, words=words
    )
    model = fw.optimize(source, verify=False)
    model.save(tmp_path / "model.onnx")
    assert onnx.load(tmp_path / "model.onnx") == model.to_onnx()


@pytest.mark.parametrize(
    "options", [{}, {"shapes": {"x": (2, 300)}}, {"keep": ["q"]}, {"outputs": ["q"]}], ids=str
)
def test_optimizing_in_place_gives_the_same_model(tmp_path, options):
    onnx.save(source(), path := tmp_path / "model.onnx")
    model = fw.optimize(path, output=path, require_verified=True, **options)
    assert onnx.load(path) == model.to_onnx() == fw.optimize(source(), verify=False, **options).to_onnx()
