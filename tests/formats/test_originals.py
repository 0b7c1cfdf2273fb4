"""The cache and the commands, on a model that consists of several files of another format."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorflow_format.conftest import saved  # noqa: F401

import fusewright as fw
from fusewright.bench.comparison import compare_engines
from fusewright.bench.engines import Job
from fusewright.formats.naming import Format
from fusewright.verify.inputs import generate_inputs


@pytest.fixture
def folder(saved, tmp_path):  # noqa: F811
    return shutil.copytree(saved / "classifier", tmp_path / "classifier")


def test_a_warm_start_imports_no_reader(folder):
    fw.compile(folder / "saved_model")
    start = f"""if True:
        import sys, fusewright as fw
        assert fw.compile({str(folder / "saved_model/variables/variables.index")!r}).cache.is_hit
        assert not {{"onnx", "google.protobuf", "flatbuffers", "fusewright.ir"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", start], check=True)


def test_the_cache_looks_at_every_file(folder):
    fw.compile(folder / "saved_model")
    (weights,) = folder.glob("saved_model/variables/*.data-*")
    weights.write_bytes(weights.read_bytes()[::-1])
    with pytest.raises(fw.ModelError):
        fw.compile(folder / "saved_model")


def test_which_of_a_folders_files_is_meant(folder):
    fw.load(folder / "frozen.pb").save(folder / "written.onnx")
    (folder / "trained.keras").touch()
    with pytest.raises(fw.ModelError, match="several TFLite models"):
        fw.load(folder)
    for name in ("f16", "int8", "uint8"):
        (folder / f"{name}.tflite").unlink()
    with pytest.raises(fw.ModelError, match=r"several models \(float.tflite, frozen.pb\)"):
        fw.load(folder)
    for meant in (folder / "float.tflite", folder / "written.onnx"):
        (folder / "frozen.pb").unlink(missing_ok=True)
        assert str(fw.load(folder)) == str(fw.load(meant))
        meant.unlink()


def test_a_source_is_not_overwritten_with_onnx(folder):
    with pytest.raises(fw.InputError, match="belongs to the source"):
        fw.optimize(folder / "frozen.pb", output=folder / "frozen.pb")


def test_two_formats_are_compared(folder, monkeypatch):
    monkeypatch.setattr(Format, "is_installed", False)
    verdict = fw.compare(folder / "saved_model", folder / "float.tflite")
    assert (verdict.status, verdict.oracle) == ("partly verified", "ONNX Runtime")
    assert "pip install tensorflow" in verdict.notes[0]
    assert fw.compare(folder / "saved_model", folder / "int8.tflite").status == "different"


def test_bench_says_what_stood_in_for_the_framework(folder):
    model = folder / "float.tflite"
    # An interpreter that ends at once is a framework that cannot be asked.
    interpreters = dict.fromkeys(["LiteRT", "oracle"], shutil.which("false"))
    job = Job(model, generate_inputs(fw.load(model).inputs), threads=1, interpreters=interpreters)
    comparison = compare_engines(job, ["fusewright", "onnxruntime", "LiteRT"], rounds=1, slice_seconds=0.001)
    assert comparison.oracle == "the model as Fusewright reads it, in ONNX Runtime"
    assert list(comparison.notes) == ["LiteRT"]
    np.testing.assert_array_less([each.error for each in comparison.engines.values()], 1e-5)
