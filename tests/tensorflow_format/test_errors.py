"""Naming a model, and what is said about one that cannot be read."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
from formats.onnx_support import run

import fusewright as fw
from fusewright.formats.tensorflow.messages import SCHEMA
from fusewright.formats.tensorflow.operators.arithmetic import FUNCTIONS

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


def calling(count, width):
    """A graph of `count` functions, each of which calls the next `width` times in a row."""

    def add_calls(holder, number):
        source = "x"
        for call in range(width if number < count else 0):
            node = holder.node.add(name=f"call{call}", op="PartitionedCall", input=[source])
            node.attr.add(key="f").value.function.name, source = f"f{number}", node.name
        return source

    graph = one_node("Identity")
    del graph.node[1]
    add_calls(graph, 0)
    for number in range(count):
        signature = {"name": f"f{number}", "inputs": [{"name": "x"}], "outputs": [{"name": "y"}]}
        function = graph.library.functions.add(signature=signature)
        function.results.add(key="y", value=add_calls(function, number + 1))
    return graph


def one_node(op, operands=1, element_type=1, **attributes):
    def listed(values):
        return [{"key": key, "value": value} for key, value in values.items()]

    graph, square = SCHEMA.parse("Graph", b""), {"dims": [{"size": 2}] * 2}
    declared = {"dtype": {"dtype": element_type}, "shape": {"shape": square}}
    graph.node.add(name="x", op="Placeholder", attr=listed(declared))
    graph.node.add(name="y", op=op, input=["x"] * operands, attr=listed(attributes))
    return graph


def saved_as(graph, folder):
    (path := folder / "graph.pb").write_bytes(graph.SerializeToString())
    return path


def filled(size, listed=(1, 2), count=1):
    tensor = {"dtype": 1, "floats": listed, "shape": {"dims": [{"size": size}]}}
    graph = one_node("Const", 0, value={"tensor": tensor})
    for number in range(count):
        graph.node.add(name=f"c{number}", op="Const", attr=graph.node[1].attr)
        graph.node.add(name=f"z{number}", op="Identity", input=[f"c{number}"])
    return graph


def with_input(*sizes):
    graph = one_node("Identity")
    graph.node[0].attr[1].value.shape.ClearField("dims")
    for size in sizes:
        graph.node[0].attr[1].value.shape.dims.add(size=size)
    return graph


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (calling(2000, 1), "nest over 24 deep"),
        (calling(22, 2), "unfold to over 1,000,000 nodes"),
        (one_node("Unpack", num={"integer": 1 << 30}), "over 10,000 parts"),
        (filled(1 << 40), "filled or sparse tensors"),
        (filled(1 << 27, [1], count=50), "filled or sparse tensors of over"),
        (with_input(*[1] * 100), "100 axes"),
        (with_input(1 << 40, 1 << 40), "beyond the limit"),
        (one_node("FakeQuantWithMinMaxArgs", num_bits={"integer": 1 << 40}), "2 to 16 bits"),
        (one_node("Cast", DstT={"dtype": 14}, Truncate={"flag": True}), "truncates"),
        (one_node("_FusedConv2D", 2, filter_format={"text": b"OIHW"}), "layout OIHW"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_small_graphs_that_ask_too_much(tmp_path, graph, cause):
    with pytest.raises(fw.Error, match=cause):
        fw.load(saved_as(graph, tmp_path))


def test_calls_may_nest_to_the_limit(tmp_path):
    assert fw.load(saved_as(calling(24, 1), tmp_path)).outputs[0].shape == (2, 2)


def test_a_product_of_bytes_sums_in_its_result_type(tmp_path):
    path = saved_as(one_node("BatchMatMulV3", 2, element_type=6, Tout={"dtype": 3}), tmp_path)
    assert fw.compile(path).run({"x": np.full((2, 2), 100, np.int8)})["y"].tolist() == [[20000] * 2] * 2


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_a_function_takes_one_number_of_operands(tmp_path, kind):
    code, dtype = (
        (10, bool) if kind.startswith(("Logical", "Select", "Bitwise", "Invert")) else (1, np.float32)
    )
    networks = []
    for count in range(1, 5):
        with suppress(fw.ModelError):
            networks.append(fw.load(saved_as(one_node(kind, count, code), tmp_path))._network)
    (network,) = networks
    assert run(network, {"x": np.ones((2, 2), dtype)})["y"].shape == (2, 2)


@pytest.mark.parametrize(("kind", "name"), [("Mean", "axis"), ("MaxPoolV2", "window")])
def test_a_parameter_is_made_of_integers(tmp_path, kind, name):
    with pytest.raises(fw.ModelError, match=f"integers as its {name}"):
        fw.load(saved_as(one_node(kind, 3 if name == "window" else 2), tmp_path))
