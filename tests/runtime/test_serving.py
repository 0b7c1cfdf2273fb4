"""Engines in a service: sent to other processes, limited in memory, dropped, interrupted and forked."""

import gc
import multiprocessing
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from engines import normal
from passes.cases import model_of
from runtime.marks import forks, holds_its_file

import fusewright as fw
from benchmarks.frameworks.recording import Recording
from fusewright import api
from fusewright.formats.onnx import files
from fusewright.ops.elementwise import exp
from fusewright.rewrite import op, rule, var
from fusewright.runtime import call, executable, machine
from fusewright.runtime.cache import digests

LAYER = model_of("float[N,64] x", "a = MatMul(x, w) y = Relu(a)", w=normal(64, 64))
X = {"x": normal(3, 64, seed=1)}
#: Each input needs two slots of its own size, and gives a single number.
SUMS = model_of("float[N] x", "a = CumSum(x, k) b = CumSum(a, k) y = ReduceMax<keepdims=0>(b)", k=0)
MB = 1 << 20


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "IMPORTED_NS", 2**63)  # Someone may edit the source while tests run.
    return tmp_path / "cache"


def python(code, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def sent(engine):
    return pickle.loads(pickle.dumps(engine))


def zeros(megabytes):
    return {"x": np.zeros(megabytes * MB // 4, np.float32)}


def resident():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("form", ["path", "external", "bytes", "proto", "model", "optimized"])
def test_a_pickle_needs_neither_the_files_nor_the_cache(form, tmp_path):
    (folder := tmp_path / "model").mkdir()
    proto = onnx.ModelProto.FromString(LAYER.SerializeToString())
    onnx.save(proto, path := folder / "m.onnx", save_as_external_data=form == "external")
    assert len(list(folder.iterdir())) == 1 + (form == "external")
    make = {
        "bytes": path.read_bytes,
        "proto": lambda: proto,
        "model": lambda: fw.load(path),
        "optimized": lambda: fw.optimize(path, verify=False),
    }
    engine = fw.compile(make.get(form, lambda: path)())
    proto.Clear()
    data = pickle.dumps(engine)
    shutil.rmtree(tmp_path)
    copy = sent(pickle.loads(data))
    assert (copy.inputs, copy.outputs) == (engine.inputs, engine.outputs)
    np.testing.assert_equal(copy.run(X), engine.run(X))


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("paddle", "3/activations"),
        ("tensorflow", "arithmetic/saved_model"),
        ("tensorflow", "arithmetic/float.tflite"),
    ],
)
def test_other_formats_travel_as_onnx(format, name, tmp_path):
    shutil.unpack_archive(
        Path(__file__).parents[1] / f"{format}_format/fixtures.tar.xz", tmp_path, filter="data"
    )
    engine = fw.compile(tmp_path / name)
    inputs = Recording.load(next(tmp_path.glob(f"{name}*0.npz"), tmp_path / name / "0.npz")).inputs
    data = pickle.dumps(engine)
    shutil.rmtree(tmp_path)
    np.testing.assert_equal(pickle.loads(data).run(inputs), engine.run(inputs))


def test_the_work_of_rules_travels_without_them():
    @rule(op(exp, var("x")))
    def halves(x):
        return exp(x * 0.5) * exp(x * 0.5) if x.name == "x" else None

    engine = fw.compile(model_of("float[N,64] x", "y = Exp(x)"), rules=[halves])
    assert [step.operators for step in sent(engine).steps] == [("Mul", "Exp", "Mul")]
    np.testing.assert_equal(sent(engine).run(X), engine.run(X))


def test_a_pytorch_module_travels_as_onnx():
    torch = pytest.importorskip("torch")
    engine = fw.compile(torch.nn.Linear(64, 4).eval(), example_inputs=(torch.zeros(3, 64),))
    inputs = {engine.inputs[0].name: X["x"]}
    assert isinstance(engine.__reduce__()[1][0], bytes)
    np.testing.assert_equal(sent(engine).run(inputs), engine.run(inputs))


def test_a_model_too_large_for_one_file_lies_in_a_folder_while_its_engine_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_INLINE_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    engine = fw.compile(LAYER)
    copy = sent(sent(engine))
    np.testing.assert_equal(copy.run(X), engine.run(X))
    assert len(list(tmp_path.glob("fusewright-*"))) == 1
    del copy
    assert not list(tmp_path.glob("fusewright-*"))


@holds_its_file
def test_a_pickle_is_of_the_model_that_was_compiled(tmp_path):
    onnx.save(LAYER, path := tmp_path / "m.onnx")
    engine = fw.compile(path)
    path.unlink()
    assert sent(engine).cache.is_hit
    onnx.save(LAYER, path)
    engine = fw.compile(path)
    onnx.save(SUMS, path)
    with pytest.raises(fw.ModelError, match="has changed"):
        pickle.dumps(engine)


def test_options_travel():
    options = {"threads": 3, "shapes": {"x": (3, 64)}, "precision": "int8", "samples": [X]}
    engine = fw.compile(LAYER, **options)
    copy = sent(engine)
    assert (copy.threads, copy.inputs[0].shape, copy.precision) == (3, (3, 64), engine.precision)
    np.testing.assert_equal(copy.run(X), engine.run(X))
    with pytest.raises(fw.InputError, match="memory_limit"):
        sent(fw.compile(SUMS, memory_limit=MB)).run(zeros(1))


def test_a_copy_goes_on_with_the_draws():
    engine = fw.compile(model_of("float[N,64] x", "y = RandomNormalLike(x)"), seed=1)
    engine.run(X)
    np.testing.assert_equal(sent(engine).run(X), engine.run(X))


def test_a_copy_suits_the_machine_that_it_lands_on(monkeypatch):
    data = pickle.dumps(fw.compile(LAYER))
    monkeypatch.setattr("fusewright.runtime.pool.available_processors", lambda: 7)
    assert pickle.loads(data).threads == 7
    asked = []
    monkeypatch.setattr(api, "chosen_isa", lambda: asked.append(machine.available_isas()[-1]) or asked[0])
    assert [pickle.loads(data).isa] == asked


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["spawn", *(pytest.param(m, marks=forks) for m in ("fork", "forkserver"))])
def test_multiprocessing(method):
    engine = fw.compile(LAYER.SerializeToString(), threads=2)
    want = engine.run(X)
    with multiprocessing.get_context(method).Pool(1) as pool:
        np.testing.assert_equal(pool.apply_async(engine.run, [X]).get(100), want)
        with pytest.raises(fw.InputError, match="rank"):
            pool.apply_async(engine.run, [{"x": [1.0]}]).get(100)


def test_a_memory_limit_refuses_before_allocating(monkeypatch):
    engine, sizes, allocated = fw.compile(SUMS, memory_limit=10 * MB), [], call._allocated
    monkeypatch.setattr(call, "_allocated", lambda size, *how: sizes.append(size) or allocated(size, *how))
    with pytest.raises(fw.InputError, match="memory_limit is 10,485,760; raise the limit"):
        engine.run(zeros(11))
    assert sum(sizes) < MB
    with pytest.raises(fw.InputError, match="memory_limit"):
        engine.run(zeros(6))
    assert engine.run({"x": [1, 2]})["y"] == 4


def test_a_memory_limit_counts_outputs_and_fixed_shapes():
    engine = fw.compile(model_of("int64[1] n, float[1] x", "y = Expand(x, n)"), memory_limit=MB)
    assert engine.run({"n": [MB // 8], "x": [1]})["y"].sum() == MB // 8
    with pytest.raises(fw.InputError, match="memory_limit"):
        engine.run({"n": [MB], "x": [1]})
    with pytest.raises(fw.InputError, match="memory_limit"):
        fw.compile(SUMS, shapes={"x": (MB,)}, memory_limit=MB)


def test_earlier_inputs_do_not_count_against_a_memory_limit():
    engine = fw.compile(SUMS, memory_limit=9 * MB)
    for megabytes in (1, 3, 4, 2, 4):
        assert engine.run(zeros(megabytes))["y"] == 0


@pytest.mark.parametrize("limit", [0, -1, 1.5, "1GB"])
def test_a_wrong_memory_limit(limit):
    with pytest.raises(fw.InputError, match="memory_limit must be"):
        fw.compile(SUMS, memory_limit=limit)


@pytest.mark.parametrize("large_calls", [1, 2])
def test_resident_memory_falls_back_after_a_large_input(large_calls, monkeypatch):
    monkeypatch.setattr(executable, "LARGE_ARENA", 16 * MB)
    engine, large, small = fw.compile(SUMS), {"x": np.ones(10 * MB, np.float32)}, {"x": [1, 2]}
    engine.run(small)
    # As another thread's would, the small call comes back after the large one, and lies on top of it.
    other, before = engine._usual._idle.pop(), resident()
    for _ in range(large_calls):
        engine.run(large)
    assert (resident() - before > 60 * MB) == (large_calls > 1)
    engine._usual._idle.append(other)
    engine.run(small)
    assert resident() - before < 10 * MB


@pytest.mark.parametrize("source", [LAYER, LAYER.SerializeToString()], ids=["uncached", "cached"])
def test_dropping_an_engine_frees_its_code_and_memory_at_once(source):
    engine = fw.compile(source, memory_limit=MB)
    gc.disable()
    try:
        engine.run(X)
        usual = engine._usual
        parts = [weakref.ref(part) for part in (usual._code._pages, usual.program.weights, usual._idle[0])]
        with pytest.raises(fw.InputError):
            engine.run({"x": np.zeros((MB // 16, 64), np.float32)})
        del engine, usual
        assert [part() for part in parts] == [None] * 3
    finally:
        gc.enable()


def test_ctrl_c_ends_a_compile():
    layers = " ".join(f"a{n + 1} = Conv<pads=[{n},0,0,{n}]>(a{n}, w)" for n in range(400))
    model = model_of("float[1,8,8,8] a0", f"{layers} y = Relu(a400)", w=normal(8, 8, 3, 3))
    interrupted = []

    def interrupt_once_llvm_works():
        while not any(thread.name == "fusewright-llvm" for thread in threading.enumerate()):
            time.sleep(0.01)
        time.sleep(0.2)
        interrupted.append(time.process_time())
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background has none.
    try:
        threading.Thread(target=interrupt_once_llvm_works, daemon=True).start()
        with pytest.raises(KeyboardInterrupt):
            fw.compile(model)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert time.process_time() - interrupted[0] < 2
    assert fw.compile(SUMS).run({"x": [1, 2]})["y"] == 4


def test_ctrl_c_while_a_worker_starts_leaves_one_on_each_lane(tmp_path):
    code = """
        import sys, threading
        import fusewright as fw

        engine, start = fw.compile(sys.argv[1], threads=3), threading.Thread.start

        def interrupted(thread):
            threading.Thread.start = start
            start(thread)
            raise KeyboardInterrupt

        threading.Thread.start = interrupted
        try:
            engine.run({"x": [1, 2]})
        except KeyboardInterrupt:
            print(engine.run({"x": [1, 2]})["y"], *(thread.name for thread in threading.enumerate()))
    """
    onnx.save(SUMS, path := tmp_path / "m.onnx")
    assert python(code, path) == "4.0 MainThread fusewright-1 fusewright-2"


@pytest.mark.skipif((3, 12) <= sys.version_info < (3, 12, 3), reason="this Python starts no thread then")
def test_a_thread_compiles_after_the_main_one_has_ended(tmp_path):
    code = """
        import sys, threading
        import fusewright as fw

        def serve():
            threading.main_thread().join()
            print(fw.compile(sys.argv[1]).run({"x": [1, 2]})["y"])

        threading.Thread(target=serve).start()
    """
    onnx.save(SUMS, path := tmp_path / "m.onnx")
    assert python(code, path) == "4.0"


@forks
def test_a_fork_while_another_thread_compiles(tmp_path):
    """The first fork meets the compiler's imports, and the others a variant that is being built."""
    onnx.save(model_of("float[2,3] x, int64[1] axes", "y = ReduceSum(x, axes)"), path := tmp_path / "m.onnx")
    code = """
        import os, signal, sys, threading, time
        import fusewright as fw

        def total(engine, axis):
            return engine.run({"x": [[1] * 3] * 2, "axes": [axis]})["y"].sum()

        def fork_during(work, has_begun):
            (thread := threading.Thread(target=work)).start()
            while thread.is_alive() and not has_begun():
                time.sleep(0.001)
            if not (child := os.fork()):
                signal.alarm(40)
                os._exit(int(work() != 6))
            thread.join()
            print(os.waitpid(child, 0)[1], end=" ")

        compile = fw.compile
        fork_during(lambda: total(compile(sys.argv[1]), 0), lambda: "onnx" in sys.modules)
        engine = compile(sys.argv[1])
        fork_during(lambda: total(engine, 1), lambda: engine._building)
        is_in_llvm = lambda: any("llvm" in thread.name for thread in threading.enumerate())
        fork_during(lambda: total(engine, -1), is_in_llvm)
    """
    assert python(code, path) == "0 0 0"
