"""Model files and their external data."""

import numpy as np
import onnx
import pytest
from formats.onnx_support import noise, parse, run
from onnx import numpy_helper

from fusewright.errors import InputError, ModelError, UnsupportedError
from fusewright.formats.onnx import files
from fusewright.formats.onnx.reader import read_onnx
from fusewright.formats.onnx.writer import save_onnx, to_onnx
from fusewright.verify.oracle import Oracle

WEIGHTS = noise(1000)
INPUTS = {"x": np.zeros(1000, np.float32), "c": np.array(True)}


def read(path):
    return read_onnx(files.parse(path.read_bytes()), path)


@pytest.fixture
def external(tmp_path):
    """Makes a model whose weight, in a branch, has the given external data fields."""
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (folder / "weights.bin", tmp_path / "outside.bin"):
        path.write_bytes(bytes(64) + WEIGHTS.tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")

    def make(**fields):
        model = parse("""m (bool c, float[1000] x) => (float[1000] y) {
            y = If(c) <then_branch = t () => (r) { r = Add(x, w) }, else_branch = e () => (r) { r = Neg(x) }>
        }""")
        weight = model.graph.node[0].attribute[0].g.initializer.add(name="w", dims=[1000])
        weight.data_type, weight.data_location = onnx.TensorProto.FLOAT, onnx.TensorProto.EXTERNAL
        for key, value in {"location": "weights.bin", "offset": 64, "length": 4000, **fields}.items():
            weight.external_data.add(key=key, value=str(value))
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return folder / "model.onnx"

    return make


def test_external_data_is_found_beside_the_model(external):
    np.testing.assert_array_equal(run(read(external()), INPUTS)["y"], WEIGHTS)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"location": "../outside.bin"}, "outside the model's folder"),
        ({"location": "link.bin"}, "outside the model's folder"),
        ({"location": "gone.bin"}, "missing"),
        ({"location": "."}, "missing"),
        ({"offset": 65}, "beyond the end"),
        ({"offset": -4}, "beyond the end"),
        ({"length": 3996}, "cannot be read"),
        ({"offset": "soon"}, "cannot be read"),
    ],
    ids=str,
)
def test_bad_external_data_is_an_error_at_once(external, fields, complaint):
    with pytest.raises(ModelError, match=complaint):
        read(external(**fields))


def test_an_absolute_location_may_not_leave_the_folder(external, tmp_path):
    with pytest.raises(ModelError, match="outside the model's folder"):
        read(external(location=tmp_path / "outside.bin"))


def test_external_data_needs_a_path(external):
    with pytest.raises(ModelError, match="by its path"):
        read_onnx(files.parse(external().read_bytes()))


def test_a_model_too_large_for_one_file_is_saved_over_itself_in_two(external, monkeypatch):
    monkeypatch.setattr(files, "MAX_INLINE_BYTES", 2000)
    path, sizes = external(), []
    with pytest.raises(UnsupportedError, match="save it to a path"):
        to_onnx(read(path))
    for _ in range(2):
        network = read(path)
        save_onnx(network, path)
        sizes.append(path.with_suffix(".onnx.data").stat().st_size)
        np.testing.assert_array_equal(run(network, INPUTS)["y"], WEIGHTS)
        np.testing.assert_array_equal(Oracle(path).run(INPUTS)["y"], WEIGHTS)
    assert sizes == [WEIGHTS.nbytes] * 2
    assert path.stat().st_size < 2000


def test_a_folder_that_does_not_exist_is_an_error(external, tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        save_onnx(read(external()), tmp_path / "nowhere" / "model.onnx")


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "not an ONNX model"),
        (parse("m (float[1] x) => (float[1] y) { y = Neg(x) }").SerializeToString()[:30], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html>", "HTML"),
    ],
    ids=["empty", "short", "pointer", "page"],
)
def test_other_files_are_recognised(data, complaint):
    with pytest.raises(ModelError, match=complaint):
        files.parse(data)


def test_a_tensor_with_too_little_data_is_named():
    model = parse("m () => (float[1000] y) { y = Neg(w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    model.graph.initializer[0].raw_data = bytes(8)
    with pytest.raises(ModelError, match="tensor 'w'"):
        read_onnx(model)
