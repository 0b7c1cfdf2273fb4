import re

import numpy as np
import onnx
import pytest
from formats.onnx_support import parse

import fusewright as fw
from fusewright.cli import main
from fusewright.formats.onnx.scopes import rename

#: Means something to LLVM, Python, `str.format`, DOT, HTML, terminal markup, a terminal and a file system.
NAME = "<b>../marker\" }\n{0.x} {} %s '\\N [/bold] :smile: \x1b[31m é>"
X = np.array([[1, -2, 3]], np.float32)
INPUTS = {f"{NAME}x": X, f"{NAME}i": np.array([2, 0])}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def named():
    model = parse("""m (float[N, 3] x, int64[K] i) => (float[N, K] y) <float[1, 3] w = {1, 1, 2}> {
        a = Mul(x, w)  b = Add(a, x)  y = Gather<axis = 1>(b, i)
    }""")
    rename(model.graph, str, lambda name: NAME + name)
    for node in model.graph.node:
        node.name = NAME + node.op_type
    for info in (*model.graph.input, *model.graph.output):
        info.type.tensor_type.shape.dim[0].dim_param = NAME + info.type.tensor_type.shape.dim[0].dim_param
    return model


def test_names_survive_kernels_the_cache_and_files(tmp_path):
    fw.optimize(named(), output=(path := tmp_path / "out.onnx"), verify=False)
    for _ in range(2):
        assert fw.compile(path).run(INPUTS)[f"{NAME}y"].tolist() == [[9, 2]]


def test_a_failed_check_quotes_its_node():
    with pytest.raises(fw.Error, match=re.escape(repr(f"{NAME}Gather"))):
        fw.compile(named()).run({**INPUTS, f"{NAME}i": np.array([7])})


def test_a_name_stays_within_its_quotes_in_dot():
    dot = fw.load(named()).to_dot()
    assert "marker" in dot
    assert "marker" not in re.sub(r'"(\\.|[^"\\])*"', "", dot, flags=re.DOTALL)


def test_a_name_does_not_steer_the_terminal():
    text = str(fw.load(named()))
    assert "\x1b" not in text
    assert len(text.splitlines()) == 5


@pytest.mark.parametrize("command", ["inspect", "run"])
def test_commands_print_names_as_text(tmp_path, capfd, command):
    onnx.save(named(), path := tmp_path / "model.onnx")
    main([command, str(path)])
    printed = "".join(capfd.readouterr())
    assert "[/bold] :smile:" in printed
    assert "\x1b" not in printed


def test_a_name_makes_no_file(tmp_path, monkeypatch):
    (folder := tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    model = parse("m (float[3] x) => (float[3] y) { y = Neg(x) }")
    rename(model.graph, str, lambda name: f"../marker {name}")
    model.graph.name = model.graph.node[0].name = "../marker"
    onnx.save(model, "in.onnx")
    main(["optimize", "in.onnx", "out.onnx", "--no-verify"])
    np.save(tmp_path / "x.npy", X[0])
    main(["run", "in.onnx", "--input", f"../marker x={tmp_path / 'x.npy'}", "-o", "out.npz"])
    assert np.load("out.npz")["../marker y"].tolist() == [-1, 2, -3]
    assert {path.name for path in folder.iterdir()} == {"in.onnx", "out.onnx", "out.npz"}
    assert list(tmp_path.rglob("*marker*")) == []


@pytest.mark.parametrize("name", ["my modèle.onnx", "MODEL.ONNX", "[a] {b} %c.Onnx"])
def test_unusual_paths_work(tmp_path, name):
    (folder := tmp_path / "é dossier").mkdir()
    model = named()
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([[1, 1, 2]]), f"{NAME}w"))
    onnx.save(model, folder / name, "protobuf", save_as_external_data=True, location="é w", size_threshold=0)
    fw.optimize(folder, output=(written := tmp_path / name))
    for source in (folder, folder / name, written):
        assert fw.compile(source).run(INPUTS)[f"{NAME}y"].tolist() == [[9, 2]]


@pytest.mark.parametrize(("data", "complaint"), [(POINTER, "Git LFS"), (b"\n<!DOCTYPE html>", "HTML")])
@pytest.mark.parametrize(
    "name", ["m.onnx", "m.tflite", "m.pb", "saved_model.pb", "m.pdmodel", "inference.json", "m.pt2"]
)
def test_a_failed_download_is_named_in_any_format(tmp_path, name, data, complaint):
    (tmp_path / name).write_bytes(data)
    for source in (tmp_path / name, tmp_path):
        with pytest.raises(fw.Error, match=complaint):
            fw.load(source)


def test_a_pointer_in_the_place_of_weights_is_named(tmp_path):
    model = parse("m (float[1] x) => (float[1] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1]), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="w", size_threshold=0)
    (tmp_path / "w").write_bytes(POINTER)
    with pytest.raises(fw.Error, match="'w' is a Git LFS"):
        fw.compile(tmp_path / "m.onnx")
