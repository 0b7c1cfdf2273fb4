"""Naming a model, and what is said about one that cannot be read."""

import random
import shutil

import pytest

import fusewright as fw
from fusewright.formats.tensorflow.messages import SCHEMA

DATA, INDEX = "variables/variables.data-00000-of-00001", "variables/variables.index"


@pytest.fixture
def model(saved, tmp_path):
    return shutil.copytree(saved / "flattening" / "saved_model", tmp_path / "a modèle")


def changed_graph(saved, tmp_path, change):
    graph = SCHEMA.parse("Graph", (saved / "first_generation" / "frozen.pb").read_bytes())
    change(graph, {node.name: node for node in graph.node})
    (path := tmp_path / "changed.pb").write_bytes(graph.SerializeToString())
    return path


@pytest.mark.parametrize("part", ["", "saved_model.pb", "variables", DATA, INDEX])
def test_any_part_names_a_saved_model(model, part):
    assert fw.load(model / part).operators()["Conv"] == 2


@pytest.mark.parametrize(("source", "name"), [("frozen.pb", "MODEL.PB"), ("float.tflite", "MODEL.TFLITE")])
def test_a_folder_names_its_one_model(saved, tmp_path, source, name):
    shutil.copy(saved / "flattening" / source, tmp_path / name)
    assert fw.load(tmp_path).operators()["Conv"] == 2
    shutil.copy(tmp_path / name, tmp_path / f"second {name}")
    with pytest.raises(fw.ModelError, match=r"several .*second"):
        fw.load(tmp_path)


def test_all_unsupported_operators_are_listed_and_none_is_run(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    listed = r"AssignAddVariableOp \(1 node\); Cholesky .*; Lgamma .*; PyFunc .*; WriteFile "
    for action in (fw.compile, fw.optimize):
        with pytest.raises(fw.UnsupportedError, match=listed):
            action(saved / "refused" / "effects")
    assert not list(tmp_path.iterdir())
    with pytest.raises(fw.UnsupportedError, match="FlexCholesky"):
        fw.load(saved / "refused" / "flex.tflite")


def test_an_output_that_depends_on_earlier_calls_is_refused(saved):
    with pytest.raises(fw.UnsupportedError, match="AssignVariableOp"):
        fw.load(saved / "refused" / "state")


def test_an_effect_behind_a_control_input_is_refused(saved, tmp_path):
    def change(graph, nodes):
        graph.node.add(name="write", op="WriteFile")
        nodes["y"].input.append("^write")

    with pytest.raises(fw.UnsupportedError, match="WriteFile"):
        fw.load(changed_graph(saved, tmp_path, change))


def test_an_effect_among_the_restoring_nodes_is_refused(model):
    message = SCHEMA.parse("SavedModel", (model / "saved_model.pb").read_bytes())
    (meta,) = message.meta_graphs
    next(f for f in meta.graph.library.functions if "restore" in f.signature.name).node.add(
        name="w", op="WriteFile"
    )
    (model / "saved_model.pb").write_bytes(message.SerializeToString())
    with pytest.raises(fw.UnsupportedError, match="restores its weights with WriteFile"):
        fw.load(model)


@pytest.mark.parametrize("part", [DATA, INDEX])
def test_missing_weights(model, part):
    (model / part).unlink()
    with pytest.raises(fw.ModelError, match=f"{part} is missing; restore the folder"):
        fw.load(model)


@pytest.mark.parametrize(
    ("other", "parts", "cause"),
    [
        ("classifier", [DATA], "fails its checksum"),
        ("first_generation", [DATA, INDEX], "its weights lack"),
        ("wide", [DATA, INDEX], "but the stored one is"),
    ],
)
def test_another_models_weights(saved, model, other, parts, cause):
    for part in parts:
        shutil.copy(saved / other / "saved_model" / part, model / part)
    with pytest.raises(fw.ModelError, match=f"{cause}.*another model.*restore the folder"):
        fw.load(model)


def test_weights_that_are_cut_short(model):
    (model / DATA).write_bytes((model / DATA).read_bytes()[:20])
    with pytest.raises(fw.ModelError, match="cut short"):
        fw.load(model)


@pytest.mark.parametrize("part", ["", "model-1", "model-1.index", "model-1.data-00000-of-00001"])
def test_a_training_checkpoint(saved, part):
    with pytest.raises(fw.ModelError, match=r"training checkpoint.*model\.export"):
        fw.load(saved / "refused" / "checkpoint" / part)


def test_a_graph_that_is_not_frozen(saved, tmp_path):
    data = (saved / "first_generation" / "saved_model" / "saved_model.pb").read_bytes()
    (tmp_path / "graph.pb").write_bytes(
        SCHEMA.parse("SavedModel", data).meta_graphs[0].graph.SerializeToString()
    )
    with pytest.raises(fw.ModelError, match=r"not frozen.*give the SavedModel"):
        fw.load(tmp_path)


@pytest.mark.parametrize(("source", "cause"), [("y", "depends on itself"), ("gone", "does not have")])
def test_cycles_and_dangling_names(saved, tmp_path, source, cause):
    def change(graph, nodes):
        graph.node.add(name="z", op="Identity", input=["y"])
        nodes["Relu"].input[0] = source

    with pytest.raises(fw.ModelError, match=cause):
        fw.load(changed_graph(saved, tmp_path, change))


@pytest.mark.parametrize(
    "name",
    ["control/frozen.pb", "control/float.tflite", "wide/sparse.tflite", "control/saved_model/saved_model.pb"],
)
def test_a_damaged_file_gives_a_model_or_an_error(saved, tmp_path, name):
    data, path, generator = (saved / name).read_bytes(), tmp_path / name.rpartition("/")[2], random.Random(0)
    refused = 0
    for _ in range(40):
        changed = bytearray(data[: generator.choice([None, None, None, generator.randrange(8, len(data))])])
        for _ in range(3):
            changed[generator.randrange(8, len(changed))] = generator.randrange(128)
        path.write_bytes(changed)
        try:
            fw.load(path)
        except fw.Error:
            refused += 1
    assert refused > 10
