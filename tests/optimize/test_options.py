"""What `fw.optimize` can be asked for."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest
from ops.reference import TOLERANCE, noise
from optimize.layers import CONSTANTS, transformer_layer
from optimize.support import assert_agree, model_in, op_types, optimized, run
from passes.cases import model_of

import fusewright as fw
from fusewright.formats.onnx import files
from fusewright.verify.compare import output_error

BLOCK = model_of(
    "float[N,3,M,6] x",
    "t = Conv(x, w) u = Mul(t, two) r = Relu(u) y = Softmax<axis=1>(r)",
    w=noise(4, 3, 1, 3) / 9,
)
LAYER = model_of("float[N,M,8] x", transformer_layer(cached=False), **CONSTANTS)
FUSED = {"LayerNormalization": 17, "Gelu": 20, "Attention": 23}


def verified(source, **options):
    model = fw.optimize(source, require_verified=True, **options)
    assert not model.report.left_out
    return model.to_onnx()


def shapes_of(interface):
    return {i.name: [d.dim_param or d.dim_value for d in i.type.tensor_type.shape.dim] for i in interface}


@pytest.mark.parametrize("opset", [9, 11, 13, 17, 20, 23])
def test_an_opset_has_the_fused_operators_that_it_can(opset):
    written = (
        optimized(optimized(LAYER, opset=23), opset=opset) if opset > 12 else optimized(LAYER, opset=opset)
    )
    assert written.opset_import[0].version == opset
    assert FUSED.keys() & op_types(written).split() == {
        name for name, since in FUSED.items() if since <= opset
    }


def test_a_node_of_several_operators_is_kept_if_it_means_the_same():
    source = model_in(
        13, "float[N,4] x", "q = QuantizeLinear(x, half) y = DequantizeLinear(q, half) y2 = Hardmax(x)"
    )
    assert op_types(optimized(source, opset=21)) == "DequantizeLinear Hardmax QuantizeLinear"
    assert "Hardmax" not in op_types(optimized(source, opset=12))


def test_primitives_and_chosen_operators_are_decomposed():
    assert op_types(optimized(BLOCK, target="primitives")) == "Conv Div Exp Max Mul ReduceMax ReduceSum Sub"
    assert op_types(optimized(BLOCK, decompose=["Relu"])) == "Conv Max Softmax"


def test_an_allow_list_is_never_fused_beyond():
    allowed = set(op_types(LAYER).split())
    assert set(op_types(optimized(LAYER, opset=23, allow=allowed)).split()) <= allowed
    with pytest.raises(fw.UnsupportedError, match="without Conv"):
        fw.optimize(BLOCK, verify=False, allow=["Mul", "Relu", "Softmax"])


def test_all_that_an_allow_list_lacks_is_named_as_in_onnx():
    with pytest.raises(fw.UnsupportedError, match="without Conv, Relu, Softmax;"):
        fw.optimize(BLOCK, verify=False, allow=["Mul"])
    assert op_types(optimized(BLOCK, allow=["Mul", "Conv", "Relu", "Softmax"])) == "Conv Relu Softmax"


def test_pinned_shapes_are_declared():
    written = verified(BLOCK, shapes={"x": (2, 3, 5, 6)})
    assert shapes_of([*written.graph.input, *written.graph.output]) == {"x": [2, 3, 5, 6], "y": [2, 4, 5, 4]}
    onnx.checker.check_model(written, full_check=True)


def test_the_graph_is_cut_at_names():
    written = verified(BLOCK, inputs=["t"], outputs=["r"])
    assert (op_types(written), list(written.graph.initializer[0].dims)) == ("Mul Relu", [])
    assert shapes_of(written.graph.input) == {"t": ["N", 4, "M", 4]}
    assert [output.name for output in written.graph.output] == ["r"]


def test_inputs_and_outputs_turn_channels_last():
    written, x = verified(BLOCK, channels_last=["x", "y"]), noise(2, 3, 5, 6)
    assert shapes_of(written.graph.input) == {"x": ["N", "M", 6, 3]}
    got = run(written, {"x": np.moveaxis(x, 1, -1)})["y"]
    assert output_error({"y": np.moveaxis(got, -1, 1)}, run(BLOCK, {"x": x})) <= TOLERANCE


def test_a_kept_tensor_keeps_its_name_and_value():
    written = optimized(BLOCK, keep=["t"])
    assert (written.graph.node[0].output, op_types(written)) == (["t"], op_types(BLOCK))


def test_a_pass_or_a_rule_is_skipped():
    assert "Mul" not in op_types(optimized(BLOCK))
    for name in ("fold_affine", "affine_after_conv"):
        assert "Mul" in op_types(optimized(BLOCK, skip=[name]))


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"target": "gpu"}, "no target 'gpu'"),
        ({"opset": 3}, "cannot write opset 3"),
        ({"skip": ["fold"]}, "'fold' is not a pass"),
        ({"add": ["simplify"]}, "not an optional pass"),
        ({"decompose": ["relu"]}, "not an ONNX operator"),
        ({"keep": ["z"]}, "no tensor 'z'"),
        ({"channels_last": ["t"]}, "cannot make 't' channels-last"),
        ({"shapes": {"x": (1, 2)}}, "cannot pin input 'x'.*for each of its axes"),
        ({"shapes": {"x": (1, 4, 5, 6)}}, "fixed size cannot be changed; export the model again"),
        ({"shapes": {"x": (None, 2)}}, "give shapes as whole numbers"),
        ({"shapes": {"x": "1,2"}}, "give shapes as whole numbers"),
        ({"test_shapes": ["x:1,2"]}, "give shapes as whole numbers"),
        ({"skip": "simplify"}, r"write skip=\['simplify'\]"),
        ({"outputs": "y"}, "outputs is a list of names"),
        ({"opset": "latest"}, "cannot write opset latest"),
        ({"rules": [print]}, "each of the rules"),
    ],
)
def test_mistakes_are_named(options, complaint):
    with pytest.raises(fw.InputError, match=complaint):
        fw.optimize(BLOCK, verify=False, **options)


@pytest.mark.parametrize("inline_bytes", [1 << 30, 0], ids=["one file", "external data"])
def test_a_model_pickles_with_its_report(inline_bytes, monkeypatch):
    source = model_of("float[N,32] x", "t = MatMul(x, w) y = Mul(t, two)", w=noise(32, 32))
    model = fw.optimize(source, verify=False)
    with monkeypatch.context() as patch:
        patch.setattr(files, "MAX_INLINE_BYTES", inline_bytes)
        copy = pickle.loads(pickle.dumps(model))
    assert copy.report == model.report
    assert_agree(source, copy.to_onnx())


def test_a_table_of_int4_runs_once_it_is_no_input():
    body = "y = com.microsoft.GatherBlockQuantized<block_size=16>(table, ids, steps)"
    table, steps = (np.arange(64).reshape(4, 16) % 15 - 7).astype(ml_dtypes.int4), noise(4, 1)
    source = model_of("int4[4,16] table, int64[2] ids", body, table=table, steps=steps)
    source.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(fw.UnsupportedError, match="on an input of int4"):
        fw.compile(source)
    engine = fw.compile(fw.optimize(source, verify=False, freeze_weights=True))
    np.testing.assert_array_equal(
        engine.run({"ids": [3, 0]})["y"], (table.astype(np.float32) * steps)[[3, 0]]
    )
