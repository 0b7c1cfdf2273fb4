"""`fw.compile` and `Engine.run`, as users call them."""

import gc
import multiprocessing
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numpy as np
import onnx
import pytest
from engines import normal
from passes.cases import model_of
from runtime.marks import forks

import fusewright as fw
from fusewright.runtime.abi import LINE, Lane, Pool
from fusewright.runtime.machine import _cgroup_quotas, available_isas
from fusewright.runtime.pool import ThreadPool
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

NETWORK = model_of(
    "float[N,3,H,W] x",
    """a = Conv<pads=[1,1,1,1]>(x, w) y = Relu(a) b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(y)
    c = Resize<mode="nearest">(b, "", scales) y2 = Add(c, y)""",
    w=normal(16, 3, 3, 3),
    scales=[1.0, 1.0, 2.0, 2.0],
)
SUM = model_of("float[N,2] a, int64[N] b", "c = Cast<to=1>(b) d = Unsqueeze(c, axes) y = Add(a, d)", axes=[1])


@pytest.fixture(scope="module")
def engine():
    return fw.compile(NETWORK, threads=2)


@pytest.fixture(scope="module")
def adder():
    return fw.compile(SUM)


def assert_right(engine, x):
    assert output_error(engine.run({"x": x}), Oracle(NETWORK.SerializeToString()).run({"x": x})) < 1e-5


def test_a_new_size_compiles_nothing(engine, monkeypatch):
    monkeypatch.setattr(llvm, "parse_assembly", None)
    for shape in [(1, 3, 8, 8), (2, 3, 2, 30), (1, 3, 8, 8), (1, 3, 1, 2), (0, 3, 4, 4), (3, 3, 200, 64)]:
        for _ in range(3):
            assert_right(engine, normal(*shape))


def test_a_size_that_the_model_cannot_take_names_the_node(engine):
    with pytest.raises(fw.InputError, match=r"'x' \[1, 3, 5, 4\].*\(Add\) needs the sizes 4 and 5"):
        engine.run({"x": normal(1, 3, 5, 4)})
    assert_right(engine, normal(1, 3, 4, 4))


@pytest.mark.parametrize("form", ["path", "str", "bytes", "proto", "model"])
def test_every_kind_of_source(form, tmp_path):
    onnx.save(SUM, path := tmp_path / "modèle de test.ONNX", format="protobuf")
    source = {
        "path": path,
        "str": str(path),
        "bytes": path.read_bytes(),
        "proto": SUM,
        "model": fw.load(path),
    }
    assert fw.compile(source[form]).run({"a": [[1, 2]], "b": [10]})["y"].tolist() == [[11, 12]]


def test_compiling_leaves_a_model_as_it_was():
    model = fw.load(NETWORK)
    before = str(model)
    fw.compile(model, shapes={"x": (1, 3, 4, 4)})
    assert str(model) == before


@pytest.mark.parametrize(
    "a",
    [
        [[0.0, 2.0], [4.0, 6.0]],
        ((0, 2), (4, 6)),
        np.arange(8, dtype=np.float32).reshape(2, 4)[:, ::2],
        np.array([[0, 4], [2, 6]], np.float32).T,
        np.frombuffer(np.array([0, 2, 4, 6], np.float32).tobytes(), np.float32).reshape(2, 2),
        np.frombuffer(b"!" + np.array([0, 2, 4, 6], np.float32).tobytes(), np.float32, offset=1).reshape(
            2, 2
        ),
        np.array([[0, 2], [4, 6]], ">f4"),
    ],
    ids=["list", "tuples", "strided", "transposed", "read-only", "unaligned", "big-endian"],
)
def test_ordinary_inputs(adder, a):
    assert adder.run({"b": np.array([1, 2]), "a": a})["y"].tolist() == [[1, 3], [6, 8]]


A, B = np.zeros((3, 2), np.float32), np.zeros(3, np.int64)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, r"no value was given for input b: int64\[N\]"),
        ({"a": A, "b": B, "c": B}, "no input 'c'; its inputs are 'a', 'b'"),
        ([A, B], "as a dict"),
        ({"a": A.astype(np.float64), "b": B}, "'a' is float64, but the model takes float32"),
        ({"a": A, "b": [0.5, 1, 2]}, "'b' is float64, but the model takes int64"),
        ({"a": A, "b": None}, "'b' is object"),
        ({"a": [[1, 2], [3]], "b": B}, "'a' is not an array"),
        ({"a": A[0], "b": B}, "'a' has rank 1"),
        ({"a": A.T.copy(), "b": B}, r"'a' has shape \[2, 3\], but the model takes a: float32\[N, 2\]"),
        ({"a": A, "b": B[:2]}, "axis 0 of input 'b' is 2 and axis 0 of input 'a' is 3"),
    ],
)
def test_wrong_inputs(adder, inputs, message):
    with pytest.raises(fw.InputError, match=message):
        adder.run(inputs)
    assert adder.run({"a": A, "b": B})["y"].shape == (3, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads must be"),
        ({"device": "tpu"}, "tpu"),
        ({"shapes": {"z": (1,)}}, "'z'"),
        ({"shapes": {"x": (1, 4, 8, 8)}}, "cannot pin input 'x'"),
        ({"shapes": {"x": (1, 3, 5, 4)}}, "cannot take the shapes"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(fw.Error, match=message):
        fw.compile(NETWORK, **options)


def test_unsupported_operators_are_all_listed():
    model = model_of("float[2] x", "a = vendor.Foo(x) b = vendor.Foo(a) c = Relu(b) y = vendor.Bar(c)")
    model.opset_import.add(domain="vendor", version=1)
    with pytest.raises(fw.UnsupportedError, match=r"vendor.Foo \(2 nodes.*vendor.Bar \(1 node") as error:
        fw.compile(model)
    assert "Relu" not in str(error.value)


def test_an_absurd_size_is_an_error():
    engine = fw.compile(model_of("float[N,M] x", "t = Transpose(x) y = MatMul(x, t)"))
    for rows, message in ((2**24, "GiB"), (2**40, "too large")):
        with pytest.raises(fw.InputError, match=message):
            engine.run({"x": np.empty((rows, 0), np.float32)})


def test_a_stored_input_may_be_overridden():
    engine = fw.compile(model_of("float[2] x, float[2] k", "a = Add(k, one) y = Mul(x, a)", k=[1.0, 2.0]))
    assert [spec.name for spec in engine.inputs] == ["x"]
    assert engine.run({"x": [1, 1]})["y"].tolist() == [2, 3]
    assert engine.run({"x": [1, 1], "k": [5, 6]})["y"].tolist() == [6, 7]


def test_the_environment_selects_an_instruction_set(monkeypatch):
    for name in available_isas():
        monkeypatch.setenv("FUSEWRIGHT_ISA", name)
        engine = fw.compile(NETWORK)
        assert engine.isa == name
        assert_right(engine, normal(1, 3, 6, 6))
    monkeypatch.setenv("FUSEWRIGHT_ISA", "mmx")
    with pytest.raises(fw.Error, match="'mmx'"):
        fw.compile(NETWORK)


def test_concurrent_calls_with_changing_shapes(engine):
    inputs = [{"x": normal(1, 3, 2 * size, 64)} for size in range(1, 41)]
    want = [engine.run(given) for given in inputs]
    with ThreadPoolExecutor(4) as threads:
        np.testing.assert_equal(list(threads.map(engine.run, inputs * 10)), want * 10)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@forks
def test_an_engine_works_after_fork(engine):
    x = normal(1, 3, 128, 128)
    want = engine.run({"x": x})
    child = multiprocessing.get_context("fork").Process(
        target=lambda: np.testing.assert_equal(engine.run({"x": x}), want)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_workers_sleep_when_idle_and_outlive_an_engine():
    x = {"x": normal(1, 3, 128, 128)}
    want = fw.compile(NETWORK, threads=2).run(x)
    gc.collect()
    deadline, words = time.monotonic() + 30, ThreadPool._shared._words
    while not words[Pool.LANES + LINE + Lane.ASLEEP]:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    np.testing.assert_equal(fw.compile(NETWORK, threads=2).run(x), want)


def test_a_signal_handlers_exception_ends_an_endless_run():
    body = "body = g (int64 i, bool c, float[2] s) => (bool d, float[2] t) { d = Identity(c) t = Sin(s) }"
    engine = fw.compile(model_of("float[2] x, int64 n", f'y = Loop<{body}>(n, "", x)'))

    def interrupt(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(TimeoutError):
            engine.run({"x": [1, 2], "n": 2**62})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert engine.run({"x": [1, 2], "n": 0})["y"].tolist() == [1, 2]


def test_a_profile_has_every_step(engine):
    profile = engine.profile({"x": normal(1, 3, 32, 32)}, repeat=3)
    assert [entry.step for entry in profile] == list(engine.steps)
    assert all(entry.seconds > 0 and entry.bytes > 0 for entry in profile)
    assert [entry.flops for entry in profile if entry.step.kind == "contraction"] == [2 * 32 * 32 * 16 * 27]


@pytest.mark.parametrize(
    ("files", "quotas"),
    [
        ({"cpu.max": "max 100000"}, []),
        ({"pod/cpu.max": "150000 100000", "pod/app/cpu.max": "max 100000"}, [2]),
        ({"cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, [3]),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, []),
    ],
)
def test_container_quotas(files, quotas, tmp_path):
    for name, text in (files | {"membership": "0::/pod/app\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert _cgroup_quotas(tmp_path / "membership", tmp_path) == quotas
