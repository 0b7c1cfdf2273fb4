from pathlib import Path

import numpy as np
import pytest


@pytest.fixture(autouse=True)
def bad_files(workspace):
    Path("corrupt.onnx").write_text("not a model")
    Path("empty.npy").touch()
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    np.save("vector.npy", np.zeros(2, np.float32))
    np.savez("archive.npz", x=np.zeros(2))


@pytest.mark.parametrize(
    ("line", "culprit"),
    [
        ("frobnicate", "frobnicate"),
        ("run", "MODEL"),
        ("run missing.onnx", "missing.onnx"),
        ("inspect corrupt.onnx", "corrupt.onnx"),
        ("bench corrupt.onnx", "corrupt.onnx"),
        ("run model.onnx --threads 0", "--threads"),
        ("run model.onnx -i x.npy", "x=image.npy"),
        ("run model.onnx -i x=x.npy -i x=x.npy", "twice"),
        ("run model.onnx -i x=missing.npy", "missing.npy"),
        ("run model.onnx -i x=empty.npy", "empty.npy"),
        ("run model.onnx -i x=cut.npy", "cut.npy"),
        ("run model.onnx -i x=objects.npy", "objects.npy"),
        ("run model.onnx -i x=archive.npz", "archive.npz"),
        ("run model.onnx -i x=vector.npy", "'x'"),
        ("run model.onnx -i wrong=x.npy", "wrong"),
        ("run model.onnx -i x=x.npy -o missing/out.npz", "missing/out.npz"),
        ("run model.onnx -i x=x.npy -o .", "not a regular file"),
        ("run model.onnx --shape x:1,-2", "x:1,-2"),
        ("bench model.onnx --test-shape x:1,3", "does not fit"),
        ("inspect model.onnx --dot --json", "--dot"),
    ],
)
def test_a_mistake_gives_one_paragraph_that_names_it(fusewright, line, culprit):
    status, out, err = fusewright(line)
    assert status != 0
    assert out == ""
    assert len(err.splitlines()) == 1
    assert culprit in err
