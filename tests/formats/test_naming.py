"""Which model a path stands for."""

import onnx
import onnx.parser
import pytest

import fusewright as fw


@pytest.fixture
def model():
    return onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[2] x) => (float[2] y) { y = Relu(x) }
    """)


@pytest.mark.parametrize(
    ("saved", "given"),
    [
        ("model.onnx", "."),
        ("MODEL.ONNX", "."),
        ("model.onnx", "model.onnx.data"),
        ("model.onnx", "model.onnx_data"),
        ("model.pb", "model.pb"),
        ("model.pb", "."),
        ("model", "model"),
    ],
)
def test_an_onnx_model_by_its_folder_or_either_file(model, tmp_path, saved, given):
    onnx.save(model, tmp_path / saved)
    (tmp_path / "model.safetensors").touch()
    assert fw.compile(tmp_path / given).run({"x": [-1, 1]})["y"].tolist() == [0, 1]


def test_a_folder_must_hold_one_model(model, tmp_path):
    with pytest.raises(fw.ModelError, match="holds no ONNX"):
        fw.load(tmp_path)
    for name in ("a.onnx", "b.onnx"):
        onnx.save(model, tmp_path / name)
    with pytest.raises(fw.ModelError, match=r"several models \(a.onnx, b.onnx\)"):
        fw.compile(tmp_path)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        *((f"model{suffix}", "example_inputs=") for suffix in (".pt", ".PTH", ".ckpt", ".safetensors")),
        *((f"model{suffix}", r"model\.export\(") for suffix in (".h5", ".keras")),
    ],
)
def test_a_checkpoint_is_named_as_one(tmp_path, name, remedy):
    (tmp_path / name).write_bytes(b"\x80\x04")
    for path in (tmp_path, tmp_path / name):
        with pytest.raises(fw.ModelError, match=f"(checkpoint|training file).*{remedy}") as caught:
            fw.compile(path)
        assert str(caught.value).count(name) == 1


def test_a_missing_file_is_not_taken_for_a_checkpoint(tmp_path):
    with pytest.raises(fw.ModelError, match="No such file"):
        fw.load(tmp_path / "model.pt")
