import pickle
import queue
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest

import fusewright as fw
import fusewright.onnxruntime as ours

Y, NEGATED = [[11, 22]], [-3, -4, -5]
REPEATING = "g (float[n] x) => (float[n] y, float[n] y, int64[] z) { y = Neg(x) z = Shape(x) }"


def serialized(graph):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]> {graph}'
    ).SerializeToString()


@pytest.mark.parametrize(
    ("names", "expected"),
    [(None, [Y, NEGATED]), ([], [Y, NEGATED]), (["negated"], [NEGATED]), (("negated", "y"), [NEGATED, Y])],
)
def test_run_returns_a_list_in_the_order_asked_for(session, feed, names, expected):
    outputs = session.run(output_names=names, input_feed=feed)
    assert type(outputs) is list
    assert [output.tolist() for output in outputs] == expected


def test_an_output_that_is_listed_twice_comes_twice(ort):
    outputs = ort.InferenceSession(serialized(REPEATING)).run(None, {"x": np.float32([1, 2])})
    assert [output.tolist() for output in outputs] == [[-1, -2], [-1, -2], [2]]


def test_inputs_may_be_lists_and_ort_values(ort, session, feed):
    outputs = session.run(None, {"x": [[1, 2]], "counts": ort.OrtValue.ortvalue_from_numpy(feed["counts"])})
    assert [output.tolist() for output in outputs] == [Y, NEGATED]


def test_an_initializer_may_be_overridden_for_one_call(session, feed):
    assert session.run(["y"], feed | {"bias": np.float32([1, 1])})[0].tolist() == [[2, 3]]
    assert session.run(["y"], feed)[0].tolist() == Y


def test_an_optional_input_may_be_left_out(ort):
    session = ort.InferenceSession(
        serialized("g (optional(float[2]) x) => (bool y) {y = OptionalHasElement(x)}")
    )
    assert not session.run(None, {})[0]
    assert session.run(None, {"x": np.float32([1, 2])})[0]


@pytest.mark.parametrize("spell", [str, lambda path: path])
def test_a_subclass_loads_from_a_path(ort, model, feed, tmp_path, spell):
    class Named(ort.InferenceSession):
        def run(self, x):
            return super().run(["y"], feed | {"x": x})[0]

    (path := tmp_path / "model.onnx").write_bytes(model)
    session = Named(spell(path))
    assert session._model_path == str(path)
    assert session.run(feed["x"]).tolist() == Y
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feed.items()}
    assert session.run_with_ort_values(["y"], values)[0].numpy().tolist() == Y


def test_a_missing_input_is_a_value_error(session, feed):
    with pytest.raises(ValueError, match="counts"):
        session.run(None, {"x": feed["x"]})


@pytest.mark.parametrize(
    ("names", "extra", "culprit"),
    [(["nowhere"], {}, "nowhere"), (None, {"stray": [1]}, "stray"), (None, {"x": np.zeros((1, 2))}, "'x'")],
)
def test_a_wrong_call_names_the_culprit_and_leaves_the_session_working(model, feed, names, extra, culprit):
    session = ours.InferenceSession(model)
    with pytest.raises(fw.InputError, match=culprit):
        session.run(names, feed | extra)
    assert session.run(["y"], feed)[0].tolist() == Y


def test_terminate_refuses_calls_while_it_is_set(ort, session, feed):
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(Exception, match="terminate"):
        session.run(None, feed, options)
    options.terminate = False
    assert session.run(["y"], feed, options)[0].tolist() == Y


def test_run_async_reports_results_and_failures_to_the_callback(model, feed):
    session, calls = ours.InferenceSession(model), queue.Queue()
    session.run_async(["y"], feed, lambda *arguments: calls.put(arguments), "first")
    (y,), tag, failure = calls.get(timeout=60)
    assert (y.tolist(), tag, failure) == (Y, "first", "")
    session.run_async(["nowhere"], feed, lambda *arguments: calls.put(arguments), "second")
    outputs, tag, failure = calls.get(timeout=60)
    assert (outputs, tag) == ([], "second") and "nowhere" in failure


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def test_the_interface_shows_the_files_labels(session):
    assert described(session.get_inputs()) == [
        ("x", "tensor(float)", ["batch", 2]),
        ("counts", "tensor(int64)", [None]),
    ]
    assert described(session.get_outputs()) == [
        ("y", "tensor(float)", ["batch", 2]),
        ("negated", "tensor(int64)", [None]),
    ]
    assert described(session.get_overridable_initializers()) == [("bias", "tensor(float)", [2])]


@pytest.mark.parametrize(
    "graph",
    [
        *(
            f"g ({kind} x) => ({kind} y) {{ y = Identity(x) }}"
            for kind in ("double", "float16[0]", "bool[n]", "uint8[-1, 3]", "string[2]", "float[]")
        ),
        "g (seq(float[2]) x) => (int64 y) { y = SequenceLength(x) }",
        "g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }",
        "g (float[n, 3] x) => (float[] y) { y = Transpose(x) }",
        "g (float[n, 3] x) => (y) { y = Relu(x) }",
        "g (float[n, 3] x) => (float[?, ?] y) { y = Relu(x) }",
        "g (float[n, 3] x) => (float[a, b] y) { y = Relu(x) }",
        "g (float[n] x) => (float[] y) <float[2] x = {1, 2}> { y = Relu(x) }",
        REPEATING,
    ],
)
def test_types_and_shapes_read_as_in_onnxruntime(real, graph):
    got, want = (each.InferenceSession(serialized(graph)) for each in (ours, real))
    assert described(got.get_inputs()) == described(want.get_inputs())
    assert described(got.get_outputs()) == described(want.get_outputs())
    assert got.get_modelmeta().version == want.get_modelmeta().version


def test_model_metadata(session):
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.version) == ("maker", "org.example", 7)
    assert (meta.graph_name, meta.description, meta.graph_description) == ("affine", "A model.", "A graph.")
    assert meta.custom_metadata_map == {"character": "abc"}


def test_a_pickle_declares_the_same_and_runs(real, model, feed):
    copy, want = pickle.loads(pickle.dumps(ours.InferenceSession(model))), real.InferenceSession(model)
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(copy, method)()) == described(getattr(want, method)())
    assert copy.get_modelmeta().custom_metadata_map == want.get_modelmeta().custom_metadata_map
    assert [output.tolist() for output in copy.run(None, feed)] == [Y, NEGATED]


def test_a_warm_start_declares_the_same_and_imports_no_compiler(model, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(model)
    start = f"""if True:
        import sys, fusewright.onnxruntime as ort
        session = ort.InferenceSession({str(path)!r})
        print(session.get_inputs(), session.get_outputs(), session.get_overridable_initializers())
        print(session.get_modelmeta())
        print(sorted({{"onnx", "llvmlite.binding", "fusewright.ir"}} & set(sys.modules)))"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", start], text=True).splitlines() for _ in range(2)
    )
    assert "'character': 'abc'" in first[1]
    assert second == [*first[:2], "[]"]
