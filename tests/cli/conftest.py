from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import pytest

from fusewright.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """A current directory that holds `model.onnx` and its input, `x.npy`."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[N, 2] x) => (float[N, 2] "[/bold]y") <float[2, 2] w = {1, 2, 3, 4}> {
            product = MatMul(x, w)
            "[/bold]y" = Relu(product)
        }
    """)
    onnx.save(model, "model.onnx")
    np.save("x.npy", np.array([[1, 1], [1, -1]], np.float32))


@pytest.fixture
def fusewright(capfd):
    """Runs a command line, given as one string."""

    def run(line):
        return Outcome(main(line.split()), *capfd.readouterr())

    return run
