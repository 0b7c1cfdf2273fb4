"""The oracles give what was recorded. These run only where their frameworks are installed."""

import pytest

from benchmarks.frameworks.recording import Recording
from fusewright.formats.tensorflow import oracle as tensorflow
from fusewright.formats.tflite import oracle as tflite
from fusewright.verify.compare import output_error


@pytest.mark.parametrize(
    ("oracle", "name", "part"),
    [
        (tensorflow, "detector/saved_model", "saved_model.pb"),
        (tensorflow, "control/frozen.pb", ""),
        (tflite, "wide/dynamic.tflite", ""),
        (tflite, "lite_only/lstm.tflite", ""),
    ],
)
def test_one_session_gives_every_recording(saved, oracle, name, part):
    pytest.importorskip(oracle.PACKAGE)
    session = oracle.Session(saved / name / part, threads=1)
    for recording in map(Recording.load, [saved / f"{name}.{number}.npz" for number in (0, 1)]):
        assert output_error(session.run(recording.inputs), recording.outputs) <= recording.limit
