import numpy as np
import pytest

import fusewright as fw
from fusewright.cli.samples import read_sample_folder


def test_a_folder_is_read_in_the_order_of_its_names(tmp_path):
    for number, name in enumerate(["b.NPZ", "a.npz"]):
        with (tmp_path / name).open("wb") as file:
            np.savez_compressed(file, **{"x:0": [number], "scope/y": 1.5})
    (tmp_path / "notes.txt").write_text("not a sample")
    (tmp_path / "._a.npz").write_text("what macOS leaves in archives")
    samples = read_sample_folder(tmp_path)
    assert [{name: x.tolist() for name, x in sample.items()} for sample in samples] == [
        {"x:0": [number], "scope/y": 1.5} for number in (1, 0)
    ]
    assert len(read_sample_folder(tmp_path / "a.npz")) == 1
    assert read_sample_folder(None) == []


@pytest.mark.parametrize(
    ("write", "complaint"),
    [
        (lambda folder: folder.rmdir(), "No such file"),
        (lambda folder: np.save(folder / "a.npy", [1]), "no .npz file"),
        (lambda folder: (folder / "a.npz").write_text("text"), "a.npz: File is not a zip file"),
        (lambda folder: np.savez(folder / "a.npz", x=np.array([{}])), "allow_pickle"),
    ],
)
def test_a_bad_folder_is_named(tmp_path, write, complaint):
    (folder := tmp_path / "samples").mkdir()
    write(folder)
    with pytest.raises(fw.Error, match=complaint):
        read_sample_folder(folder)
