import json
from pathlib import Path

import onnx
import pytest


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
