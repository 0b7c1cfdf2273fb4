"""Naming a model, and what is said about files that are not one."""

import pickle
import shutil

import pytest

import fusewright as fw
from fusewright.formats.paddle.files import model_files


def program_in(folder):
    return next(file for file in folder.iterdir() if file.suffix in (".json", ".pdmodel"))


def test_the_folder_or_either_file_names_the_model(folder):
    program, weights = program_in(folder), folder / "inference.pdiparams"
    (folder / "config.json").write_text("{}")
    assert model_files(folder) == model_files(program) == model_files(weights) == [program, weights]
    assert [x.name for x in fw.load(weights).inputs] == ["input_ids", "token_type_ids"]


def test_the_prefix_that_it_was_saved_under_names_the_model(folder):
    for file in folder.glob("inference.*"):
        file.rename(file.with_stem("v1.2"))
    assert model_files(folder / "v1.2") == model_files(folder)
    assert len(fw.load(folder / "v1.2").outputs) == 2


def test_a_program_as_bytes(folder):
    with pytest.raises(fw.ModelError, match="it is a Paddle program; give the path"):
        fw.compile(program_in(folder).read_bytes())


def test_suffixes_may_be_upper_case(folder):
    for file in folder.glob("inference.*"):
        file.rename(file.with_suffix(file.suffix.upper()))
    assert len(fw.load(folder).outputs) == 2


def test_the_names_from_before_suffixes(saved, tmp_path):
    shutil.copy(saved / "2/transformer/inference.pdmodel", tmp_path / "__model__")
    shutil.copy(saved / "2/transformer/inference.pdiparams", tmp_path / "__params__")
    assert len(fw.load(tmp_path).outputs) == 2


def test_other_files_are_left_to_other_formats(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    assert model_files(tmp_path) is model_files(tmp_path / "config.json") is None


def test_several_models_in_a_folder(folder):
    shutil.copy(program_in(folder), program_in(folder).with_stem("other"))
    with pytest.raises(
        fw.ModelError, match=r"several Paddle models \(inference.*, other.*give the path of one"
    ):
        fw.load(folder)


def test_missing_weights(folder):
    (folder / "inference.pdiparams").unlink()
    with pytest.raises(fw.ModelError, match=r"inference\.pdiparams cannot be read.*in the same folder"):
        fw.load(folder)


def test_weights_without_a_program(folder):
    program_in(folder).unlink()
    with pytest.raises(fw.ModelError, match=r"holds only weights; put the program"):
        fw.load(folder)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda own, other: other, r"it holds float32\[.*\] where '.*', of float32\[.*\], should be"),
        (lambda own, other: own[:-3], "it ends or is damaged"),
        (lambda own, other: b"", "it ends or is damaged"),
        (lambda own, other: own + other, "it holds more than the program's"),
    ],
)
def test_mismatched_weights(folder, saved, damage, cause):
    weights = folder / "inference.pdiparams"
    weights.write_bytes(damage(weights.read_bytes(), (saved / "3/layers/inference.pdiparams").read_bytes()))
    with pytest.raises(fw.ModelError, match=f"does not belong to this program: {cause}.*files of one export"):
        fw.load(folder)


def test_a_pointer_in_the_place_of_the_weights(folder):
    (folder / "inference.pdiparams").write_bytes(b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(fw.ModelError, match="pdiparams is a Git LFS pointer"):
        fw.load(folder)


@pytest.mark.parametrize("name", ["", "best.pdparams", "best.pdopt"])
def test_a_training_checkpoint(tmp_path, name):
    for each in ("best.pdparams", "best.pdopt"):
        (tmp_path / each).write_bytes(pickle.dumps({"weight": [1.0]}))
    with pytest.raises(fw.ModelError, match=r"training checkpoint.*paddle\.jit\.save"):
        fw.load(tmp_path / name)


def test_a_checkpoint_renamed_to_weights(folder):
    (folder / "inference.pdiparams").write_bytes(pickle.dumps({"weight": [1.0]}))
    with pytest.raises(fw.ModelError, match=r"training checkpoint under another name.*paddle\.jit\.save"):
        fw.load(folder)


@pytest.mark.parametrize("kept", [0, 0.1, 0.5])
def test_a_program_that_is_cut_short(folder, kept):
    data = program_in(folder).read_bytes()
    program_in(folder).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(fw.ModelError, match="damaged; copy or export it again"):
        fw.load(folder)


def test_all_unsupported_operators_are_listed_even_in_nested_blocks(saved, tmp_path):
    folder = shutil.copytree(saved / "3/control", tmp_path / "model")
    text = (folder / "inference.json").read_text()
    for old, new in {"1.exp": "1.digamma", "1.tanh": "3.my_operator", "1.abs": "1.i0"}.items():
        text = text.replace(f'"{old}"', f'"{new}"')
    (folder / "inference.json").write_text(text)
    with pytest.raises(
        fw.UnsupportedError, match=r"digamma \(1 node\); i0 \(2 nodes\); my_operator \(1 node\)"
    ):
        fw.load(folder)
