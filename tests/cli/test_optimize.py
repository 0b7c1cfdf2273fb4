import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from ops.reference import noise
from passes.cases import model_of


def test_optimize_prints_a_table_and_what_it_checked(fusewright):
    status, out, _ = fusewright("optimize model.onnx out.onnx -i x=x.npy --dump-after simplify")
    assert status == 0
    assert all(text in out for text in ("all nodes", "x [2, 2]", "Verified."))
    assert "MatMul" in Path("out.onnx.simplify.txt").read_text()
    assert fusewright("verify model.onnx out.onnx").status == 0


def test_optimize_takes_every_option_and_reports_as_json(fusewright):
    options = "--opset 17 --shape x:5,2 --allow MatMul,Max --decompose Relu --keep product --skip fuse_gemm"
    report = json.loads(fusewright(f"optimize model.onnx model.onnx {options} --json").out)
    assert report["operators_after"] == {"MatMul": 1, "Max": 1}
    assert report["verdict"]["trials"][0]["shapes"] == {"x": [5, 2]}
    assert report["bytes_after"] == Path("model.onnx").stat().st_size


def test_verify_fails_on_a_difference(fusewright):
    model = onnx.load("model.onnx")
    model.graph.node[1].op_type = "Abs"
    onnx.save(model, "other.onnx")
    status, out, _ = fusewright("verify model.onnx other.onnx")
    assert (status, out.split(".")[0]) == (1, "Different")


@pytest.mark.parametrize("place", ["missing/out.onnx", "folder"])
def test_a_place_that_cannot_be_written_is_named(fusewright, place):
    Path("folder").mkdir()
    status, _, err = fusewright(f"optimize model.onnx {place}")
    assert (status, f"cannot write {place}" in err) == (1, True)


@pytest.fixture
def wide_model():
    """With a folder of samples for it."""
    body = "a = MatMul(x, w) y = MatMul(a, w)"
    onnx.save(model_of("float[N, 8] x", body, w=noise(8, 8)), "wide.onnx")
    Path("samples").mkdir()
    for seed in range(2):
        np.savez(f"samples/{seed}.npz", x=noise(16, 8, seed=seed))


def test_optimize_narrows_and_says_what_it_measured(fusewright, wide_model):
    status, out, _ = fusewright("optimize wide.onnx out.onnx --precision f16 --samples samples --keep-f32 a")
    assert status == 0
    assert all(text in out for text in ("it was excluded", "within the tolerance of 1.0e-02"))
    assert "before any layer was narrowed" in out
    line = "optimize wide.onnx out.onnx --precision int8 --samples samples --narrow y --json"
    layers = json.loads(fusewright(line).out)["precision"]["layers"]
    assert [(layer["name"], layer["precision"]) for layer in layers] == [("a", "f32"), ("y", "int8")]


def test_optimize_says_when_a_tolerance_cannot_be_met(fusewright, wide_model):
    status, out, _ = fusewright("optimize wide.onnx out.onnx --precision f16 --tolerance 1e-6")
    assert (status, "The model stays in f32: no layer can be f16 within the tolerance." in out) == (0, True)
    assert fusewright("verify wide.onnx out.onnx").status == 0


def test_weights_that_are_inputs_are_folded_only_on_request(fusewright):
    source = model_of("float[N,2] x, float[2,2] w", "t = MatMul(x, w) y = Mul(t, two)", w=noise(2, 2))
    onnx.save(source, "old.onnx")

    def optimized(options):
        out, graph = fusewright(f"optimize old.onnx out.onnx {options}").out, onnx.load("out.onnx").graph
        assert "Verified." in out
        return [info.name for info in graph.input], len(graph.node), "add --freeze-weights" in out

    assert optimized("") == (["x", "w"], 2, True)
    assert optimized("--freeze-weights") == (["x"], 1, False)
    assert json.loads(fusewright("optimize old.onnx out.onnx --json").out)["stored_inputs"] == ["w"]
