from dataclasses import replace

import numpy as np
import onnx
import onnx.parser
import pytest

from fusewright.bench.comparison import compare_engines
from fusewright.bench.engines import Job, installed_engines
from fusewright.bench.process import engine_process
from fusewright.bench.results import Ratio
from fusewright.bench.worker import Worker
from fusewright.errors import Error, ModelError
from fusewright.verify.oracle import Oracle, OracleError
from fusewright.verify.processes import set_running

QUICKLY = {"rounds": 3, "slice_seconds": 0.001}


@pytest.fixture
def job(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[N, 4] x) => (float[N, 4] y) { alias = Relu(x)  y = Identity(alias) }
    """)
    onnx.save(model, tmp_path / "model.onnx")
    return Job(tmp_path / "model.onnx", {"x": np.arange(-4, 4, dtype=np.float32).reshape(2, 4)}, threads=1)


def test_ratios_are_taken_pair_by_pair():
    # The machine slows tenfold halfway, and one slice is disturbed.
    assert Ratio.of_pairs([2, 2, 90, 20, 20], [1, 1, 1, 10, 10]) == Ratio(2, 2, 2)


def test_every_installed_engine_is_measured_and_checked(job):
    comparison = compare_engines(job, **QUICKLY)
    assert list(comparison.engines) == installed_engines()
    assert (comparison.threads, comparison.input_shapes, comparison.notes) == (1, {"x": (2, 4)}, {})
    assert comparison.engines["fusewright"].relative_time == Ratio(1, 1, 1)
    for measurement in comparison.engines.values():
        assert measurement.error == 0
        assert measurement.peak_bytes > 1_000_000


def test_a_peer_that_cannot_load_the_model_becomes_a_note(job):
    job = replace(job, shapes={"unknown": (1,)})  # only Fusewright reads these
    comparison = compare_engines(job, ["onnxruntime", "fusewright"], **QUICKLY)
    assert list(comparison.engines) == ["onnxruntime"]
    assert "unknown" in comparison.notes["fusewright"]


def test_without_an_oracle_there_are_times_but_no_error(job, monkeypatch):
    def refuse(*_):
        raise OracleError("Refused.")

    monkeypatch.setattr(Oracle, "run", refuse)
    comparison = compare_engines(job, ["onnxruntime"], **QUICKLY)
    assert comparison.engines["onnxruntime"].error is None
    assert comparison.notes == {"onnxruntime": "Outputs not checked. Refused."}


def test_the_subjects_failure_is_raised(job):
    job.model.write_text("not a model")
    with pytest.raises(ModelError):
        compare_engines(job, **QUICKLY)


def test_a_worker_is_stopped_between_requests_and_gone_afterwards():
    with engine_process() as worker:
        worker.ask(Worker.peak_memory)
        worker.child.connection.send(("peak_memory", ()))
        assert not worker.child.connection.poll(0.5)
        set_running(worker.child.process, True)
        assert worker.child.connection.poll(60)
    assert worker.child.process.poll() is not None


def test_a_workers_death_is_an_error():
    with engine_process() as worker:
        worker.child.process.kill()
        with pytest.raises(Error, match=r"process ended \((Killed|exit status 1)"):
            worker.ask(Worker.peak_memory)
