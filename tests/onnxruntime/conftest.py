import numpy as np
import onnx
import onnx.parser
import pytest

import fusewright.onnxruntime
from fusewright.verify.oracle import import_onnxruntime


@pytest.fixture
def real():
    return import_onnxruntime()


@pytest.fixture(params=["onnxruntime", "fusewright"])
def ort(request, real):
    """A test that takes this states behaviour which the two implementations share."""
    return real if request.param == "onnxruntime" else fusewright.onnxruntime


@pytest.fixture(scope="session")
def model():
    proto = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21], producer_name: "maker", domain: "org.example",
         model_version: 7, doc_string: "A model.", metadata_props: ["character": "abc"]>
        affine (float[batch, 2] x, int64[?] counts, float[2] bias) => (float[batch, 2] y, int64[?] negated)
        <float[2] bias = {10, 20}>
        { y = Add(x, bias)  negated = Neg(counts) }
    """)
    proto.graph.doc_string = "A graph."
    return proto.SerializeToString()


@pytest.fixture
def session(ort, model):
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"])


@pytest.fixture
def feed():
    return {"x": np.float32([[1, 2]]), "counts": np.int64([3, 4, 5])}
