import json
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
from passes.cases import model_of

import fusewright as fw
from fusewright.bench import comparison
from fusewright.pipeline.manual import passes_by_target

OUTPUT = "[/bold]y"  # Rich would refuse this name if it were read as markup


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(comparison, "compare_engines", partial(comparison.compare_engines, rounds=1))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fusewright", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"llvmlite", "numpy", "onnx", "onnxruntime"}
    assert all(name in result.stdout for name in ("run", "bench", "inspect", "passes"))


def test_run_writes_the_outputs(fusewright):
    status, out, _ = fusewright("run model.onnx --input x=x.npy -o out.npz --threads 1")
    assert status == 0
    assert OUTPUT in out
    with np.load("out.npz") as outputs:
        assert outputs[OUTPUT].tolist() == [[4, 6], [0, 0]]


def test_run_as_json(fusewright):
    report = json.loads(fusewright("run model.onnx -i x=x.npy --shape x:2,2 --json").out)
    assert report["outputs"] == [{"name": OUTPUT, "dtype": "float32", "shape": [2, 2]}]


def test_bench_prints_engines_and_profile(fusewright):
    status, out, _ = fusewright("bench model.onnx --input x=x.npy --profile")
    assert status == 0
    assert all(word in out for word in ("x [2, 2]", "fusewright", "onnxruntime", "contraction", "GFLOP/s"))


def test_bench_as_json(fusewright):
    report = json.loads(fusewright("bench model.onnx --test-shape x:17,2 --threads 1 --profile --json").out)
    assert (report["threads"], report["input_shapes"], report["host_steps"]) == (1, {"x": [17, 2]}, [])
    assert report["engines"]["fusewright"]["error"] < 1e-6
    assert "contraction" in [entry["step"]["kind"] for entry in report["profile"]]


def test_inspect_prints_interface_operators_and_steps(fusewright):
    status, out, _ = fusewright("inspect model.onnx")
    assert status == 0
    assert all(word in out for word in (OUTPUT, "[N, 2]", "MatMul", "contraction"))


def test_inspect_as_json(fusewright):
    report = json.loads(fusewright("inspect model.onnx --json").out)
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["N", 2]}]
    assert report["operators"] == {"MatMul": 1, "Relu": 1}
    assert "contraction" in [step["kind"] for step in report["steps"]]


def test_inspect_as_dot(fusewright):
    out = fusewright("inspect model.onnx --dot").out
    assert out.startswith("digraph")
    assert "MatMul" in out


def test_passes_lists_every_target_in_order(fusewright):
    names = {name: [each.name for each in passes] for name, passes in passes_by_target().items()}
    report = json.loads(fusewright("passes --json").out)
    assert {target: [each["name"] for each in passes] for target, passes in report.items()} == names
    table = fusewright("passes").out
    assert all(name in table for passes in names.values() for name in passes)


def test_run_writes_an_only_output_as_one_array(fusewright):
    assert fusewright("run model.onnx -i x=x.npy -o out.npy").status == 0
    assert np.load("out.npy").tolist() == [[4, 6], [0, 0]]


def test_run_refuses_one_array_for_several_outputs(fusewright):
    onnx.save(model_of("float[N,2] x", "y = Relu(x) y2 = Neg(x)"), "two.onnx")
    status, _, err = fusewright("run two.onnx -i x=x.npy -o out.npy")
    assert (status, Path("out.npy").exists()) == (1, False)
    assert "2 outputs. Name an .npz file" in err


def test_no_arguments_give_the_help(fusewright):
    assert fusewright("") == fusewright("--help")
    assert "Compile neural networks" in fusewright("").out


def test_the_version_is_the_projects(fusewright):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert fw.__version__ == project["version"]
    assert fusewright("--version") == (0, f"fusewright {project['version']}\n", "")


def test_the_package_lists_what_it_offers():
    assert dir(fw) == sorted([*fw.__all__, "__version__"])


def test_inspect_names_the_inputs_that_decide_the_steps(fusewright):
    onnx.save(model_of("float[N,2] x, int64[1] axes", "y = ReduceSum(x, axes)"), "sum.onnx")
    np.save("axes.npy", [1])
    out = fusewright("inspect sum.onnx").out
    assert "depend on 'axes'. Give each with --input" in out
    assert "Steps:" not in out
    assert json.loads(fusewright("inspect sum.onnx --json").out)["awaits"] == ["axes"]
    assert "Steps: 1" in fusewright("inspect sum.onnx -i axes=axes.npy").out
