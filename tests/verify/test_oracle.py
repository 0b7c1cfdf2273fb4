import numpy as np
import onnx.parser
import pytest

from fusewright.verify.oracle import Oracle, OracleError

MODEL = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    g (float[2] x) => (float[2] positive, float[2] negated) { negated = Neg(x)  positive = Relu(x) }
""").SerializeToString()


def test_outputs_come_by_name_in_the_models_order():
    outputs = Oracle(MODEL).run({"x": np.array([-1, 2], np.float32)})
    assert [(name, array.tolist()) for name, array in outputs.items()] == [
        ("positive", [0, 2]),
        ("negated", [1, -2]),
    ]


def test_a_corrupt_model_is_an_error_and_logs_nothing(capfd):
    with pytest.raises(OracleError, match="cannot load"):
        Oracle(b"not a model")
    assert capfd.readouterr() == ("", "")


def test_refused_inputs_are_an_error():
    with pytest.raises(OracleError, match="refuses"):
        Oracle(MODEL).run({"x": np.zeros(3, np.float32)})
