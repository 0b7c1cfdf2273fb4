import importlib.util
import sys

import pytest

import fusewright as fw
import fusewright.onnxruntime as ours
from fusewright.verify.oracle import Oracle


@pytest.fixture
def import_library(tmp_path, monkeypatch):
    """Imports a module with the given source, at once or on first use."""

    def load(source, *, lazily=False):
        (path := tmp_path / "library.py").write_text(source)
        spec = importlib.util.spec_from_file_location("library", path)
        spec.loader = importlib.util.LazyLoader(spec.loader) if lazily else spec.loader
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "library", module)
        spec.loader.exec_module(module)
        return module

    return load


def is_ours(session):
    return isinstance(session, ours.InferenceSession)


IMPORTS = [
    "import onnxruntime as ort\ndef load(model): return ort.InferenceSession(model, ort.SessionOptions())",
    "from onnxruntime import InferenceSession as Session\ndef load(model): return Session(model)",
]


@pytest.mark.parametrize("source", IMPORTS)
def test_a_library_imported_before_the_patch_follows_it(real, import_library, model, source):
    library = import_library(source)
    with fw.patch_onnxruntime():
        assert is_ours(library.load(model))
    assert type(library.load(model)) is real.InferenceSession


@pytest.mark.parametrize("source", IMPORTS)
def test_a_library_imported_under_the_patch_follows_it(real, import_library, model, source):
    with fw.patch_onnxruntime():
        library = import_library(source)
        assert is_ours(library.load(model))
    assert type(library.load(model)) is real.InferenceSession


def test_undoing_leaves_direct_imports_alone(import_library):
    with fw.patch_onnxruntime():
        library = import_library("from fusewright.onnxruntime import InferenceSession, OrtValue, get_device")
    for name in ("InferenceSession", "OrtValue", "get_device"):
        assert getattr(library, name).__module__.startswith("fusewright")


def test_a_lazy_module_stays_unloaded(import_library, capsys):
    import_library("print('loaded')", lazily=True)
    fw.patch_onnxruntime().undo()
    assert capsys.readouterr().out == ""


def test_a_failure_in_the_block_restores_everything(real):
    before = vars(real).copy()
    with pytest.raises(ZeroDivisionError), fw.patch_onnxruntime():
        raise ZeroDivisionError
    assert vars(real) == before


def test_the_latest_patch_gives_the_options_and_any_may_end_first(real, model):
    with fw.patch_onnxruntime(threads=3) as first, fw.patch_onnxruntime(threads=4) as second:
        with fw.patch_onnxruntime(threads=5):
            assert real.InferenceSession(model).engine.threads == 5
        first.undo()
        assert real.InferenceSession(model).engine.threads == 4
        second.undo()
        assert not is_ours(real.InferenceSession(model))


def test_an_unknown_option_is_refused_at_once(real, model):
    with pytest.raises(fw.InputError, match="thread_count"):
        fw.patch_onnxruntime(thread_count=2)
    assert not is_ours(real.InferenceSession(model))


def test_sessions_keep_their_engine_on_both_sides_of_the_patch(real, model, feed):
    earlier = real.InferenceSession(model)
    with fw.patch_onnxruntime():
        later = real.InferenceSession(model)
        assert earlier.run(["y"], feed)[0].tolist() == [[11, 22]]
    assert later.run(["y"], feed)[0].tolist() == [[11, 22]]


def test_subclasses_bindings_and_values_work_under_the_patch(real, model, feed):
    made_before = real.OrtValue.ortvalue_from_numpy(feed["x"])
    with fw.patch_onnxruntime(threads=3):

        class Mine(real.InferenceSession):
            pass

        session = Mine(model)
        assert session.engine.threads == 3
        assert not isinstance(real.InferenceSession(model), Mine)
        binding = real.IOBinding(session)
        binding.bind_ortvalue_input("x", made_before)
        binding.bind_ortvalue_input("counts", real.OrtValue.ortvalue_from_numpy(feed["counts"]))
        binding.bind_output("y")
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        assert isinstance(y, real.OrtValue) and y.numpy().tolist() == [[11, 22]]
        assert real.get_available_providers() == ["CPUExecutionProvider"]


def test_the_oracle_gets_the_real_onnxruntime(real, model):
    original = real.InferenceSession
    with fw.patch_onnxruntime():
        assert type(Oracle(model)._session) is original
