"""What users of `device="cuda"` see."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from cuda_backend.networks import CNN, TRANSFORMER, images, sentences
from cuda_backend.support import IS_INTERPRETED, needs_gpu
from engines import normal
from passes.cases import model_of
from runtime.test_stream import DECODER

import fusewright as fw
from fusewright.cuda import compiler, graphs
from fusewright.cuda.device import open_device
from fusewright.cuda.memory import Memory
from fusewright.verify.compare import output_error
from fusewright.verify.oracle import Oracle

PLACE = "cpu" if IS_INTERPRETED else "cuda"
NEGATION = model_of("float[N] x", "y = Neg(x)")
LIMITS = {"f32": 1e-5, "f16": 3e-3} | ({} if IS_INTERPRETED else {"bf16": 3e-2})


def error_of(engine, model, inputs):
    return output_error(engine.run(inputs), Oracle(model.SerializeToString(), threads=1).run(inputs))


def kinds(engine):
    return [step.kind for step in engine.steps]


@pytest.mark.parametrize("precision", LIMITS)
def test_a_convolutional_network(precision):
    engine = fw.compile(CNN, device="cuda", precision=precision)
    for inputs in (images(2, 18, 15), images(1, 8, 8)):
        assert error_of(engine, CNN, inputs) < LIMITS[precision]
    assert [kinds(engine).count(kind) for kind in ("contraction", "window", "host")] == [4, 2, 0]
    assert all(
        ("float16" in step.detail) == (precision != "f32") for step in engine.steps if step.kind == "window"
    )


@pytest.mark.parametrize("precision", LIMITS)
def test_a_transformer(precision):
    engine = fw.compile(TRANSFORMER, device="cuda", precision=precision)
    for inputs in (sentences(3, 7), sentences(1, 20)):
        assert error_of(engine, TRANSFORMER, inputs) < LIMITS[precision]
    assert [kinds(engine).count(kind) for kind in ("contraction", "attention", "map-reduce")] == [4, 1, 4]


def test_every_generator_with_positions_of_64_bits(monkeypatch):
    monkeypatch.setattr("fusewright.cuda.walk.MAX_NARROW_INDEX", 0)
    for model, inputs in ((CNN, images(1, 8, 8)), (TRANSFORMER, sentences(1, 5))):
        assert error_of(fw.compile(model, device="cuda"), model, inputs) < 1e-5


def test_auto_meets_its_tolerance_or_stays_in_f32():
    samples = [images(1, 8, 8, seed=seed) for seed in range(2)]
    unseen = images(1, 8, 8, seed=9)
    loose = fw.compile(CNN, device="cuda", precision="auto", tolerance=1e-2, samples=samples)
    assert 1e-5 < error_of(loose, CNN, unseen) < 1e-2
    assert {layer.precision for layer in loose.precision.layers} == {"f16"}
    with pytest.warns(UserWarning, match="runs in f32"):
        strict = fw.compile(CNN, device="cuda", precision="auto", tolerance=1e-7, samples=samples[:1])
    assert error_of(strict, CNN, unseen) < 1e-5
    assert "within the tolerance" in strict.precision.refusal


def test_auto_leaves_a_layer_that_overflows_in_f32():
    model = model_of(
        "float[N,16] x",
        "a = MatMul(x, large) b = Relu(a) y = MatMul(b, small) y2 = MatMul(x, plain)",
        large=normal(16, 16) * 8e3,
        small=normal(16, 8) / 1e2,
        plain=normal(16, 5),
    )
    samples = [{"x": normal(4, 16, seed=seed) * 9} for seed in range(2)]
    engine = fw.compile(model, device="cuda", precision="auto", tolerance=5e-3, samples=samples)
    assert error_of(engine, model, {"x": normal(3, 16) * 9}) < 5e-3
    assert {layer.precision for layer in engine.precision.layers} == {"f16", "f32"}


def test_a_profile_has_every_step():
    engine = fw.compile(CNN, device="cuda")
    profile = engine.profile(images(1, 8, 8), repeat=1)
    assert [each.step.name for each in profile] == [step.name for step in engine.steps]
    assert all(each.seconds > 0 and each.bytes > 0 and each.step.kernel for each in profile)
    assert max(each.flops for each in profile) == 2 * 2 * 2 * 16 * 16 * 9


@pytest.fixture
def captures(monkeypatch):
    """A list that gets an entry for each graph: how often it has been replayed."""
    kind, counts = type(open_device()), []
    capture = kind.capture

    def counted(self, work):
        replay, number = capture(self, work), len(counts)
        counts.append(0)

        def run():
            counts[number] += 1
            replay()

        return run

    monkeypatch.setattr(kind, "capture", counted)
    return counts


def negates(engine, size):
    x = normal(size, seed=np.random.default_rng().integers(1000))
    np.testing.assert_array_equal(engine.run({"x": x})["y"], -x)


def test_each_recent_shape_is_replayed_as_one_graph(captures, monkeypatch):
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 2)
    engine = fw.compile(NEGATION, device="cuda")
    for size in (9, 9, 9, 5, 5, 9):
        negates(engine, size)
    assert captures == [2, 0]
    for size in (3, 3, 9, 5):  # The third graph displaces that of size 5.
        negates(engine, size)
    assert captures == [3, 0, 0]


def test_no_graph_outlives_the_memory_that_it_points_to(captures):
    engine = fw.compile(NEGATION, device="cuda")
    for size in (9, 9, 9, 900, 9, 9, 9):
        negates(engine, size)
    assert captures == [1, 1]


def test_nothing_is_captured_of_an_empty_run(captures):
    engine = fw.compile(NEGATION, device="cuda")
    for _ in range(3):
        negates(engine, 0)
    assert captures == []


def test_a_size_that_the_data_decides_splits_the_graph(captures):
    model = model_of("float[6] x", "p = Greater(x, zero) s = Compress(x, p) y = Neg(s)")
    engine, x = fw.compile(model, device="cuda"), np.array([1, -2, 3, 4, -5, 6], np.float32)
    for given in (x, x * 2, x * 3, -x):
        np.testing.assert_array_equal(engine.run({"x": given})["y"], -given[given > 0])
    assert captures == [2, 1]


def test_a_replayed_graph_reports_a_bad_index_and_recovers():
    engine = fw.compile(model_of("int64[2] i", "y = Gather(table, i)", table=normal(4)), device="cuda")
    for _ in range(3):
        with pytest.raises(fw.InputError, match=r"Gather.*out of range"):
            engine.run({"i": [0, 4]})
        np.testing.assert_array_equal(engine.run({"i": [3, -4]})["y"], normal(4)[[3, 0]])


def test_a_new_size_of_the_same_kind_needs_no_new_kernel():
    engine = fw.compile(NEGATION, device="cuda")
    negates(engine, 35)
    known = compiler.function_of.cache_info().misses
    negates(engine, 61)
    assert compiler.function_of.cache_info().misses == known


class Foreign:
    """An array of another library, which offers only DLPack."""

    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@pytest.mark.parametrize("wrap", [torch.Tensor.requires_grad_, Foreign])
def test_tensors_on_the_device_stay_there(wrap):
    engine = fw.compile(
        model_of("float[N,M] x, float[M] b", "y = Add(x, b) ypositive = Greater(y, zero)"), device="cuda"
    )
    x, b, results = torch.from_numpy(normal(4, 3)).to(PLACE).T, normal(4), []
    for scale in (1, 2, 3):
        results.append(engine.run({"x": wrap(x * scale), "b": b}))
    for scale, outputs in enumerate(results, start=1):
        want = x * scale + torch.from_numpy(b).to(PLACE)
        torch.testing.assert_close(outputs, {"y": want, "ypositive": want > 0})


def test_a_tensor_of_the_wrong_type_or_shape_is_refused():
    engine = fw.compile(NEGATION, device="cuda")
    with pytest.raises(fw.InputError, match=r"'x' is torch\.float16, but the model takes float32"):
        engine.run({"x": torch.ones(3, dtype=torch.float16, device=PLACE)})
    with pytest.raises(fw.InputError, match="rank 2"):
        engine.run({"x": torch.ones(3, 1, device=PLACE)})


@needs_gpu
def test_work_goes_on_the_callers_stream():
    engine, results = fw.compile(NEGATION, device="cuda"), []
    for value, stream in enumerate([torch.cuda.Stream() for _ in range(2)] * 3):
        with torch.cuda.stream(stream):
            x = torch.zeros(1 << 20, device="cuda")
            torch.cuda._sleep(10**7)
            results.append(engine.run({"x": x.add_(value)})["y"].sum())
    torch.cuda.synchronize()
    assert [float(total) for total in results] == [-value << 20 for value in range(6)]


def test_a_streams_state_stays_on_the_device():
    stream, oracle = (
        fw.compile(DECODER, device="cuda").stream({"ycache": "past"}),
        Oracle(DECODER.SerializeToString()),
    )
    past = np.zeros((1, 2, 0, 4), np.float32)
    for tokens in (np.array([[1, 2, 3]]), np.array([[4]])):
        want = oracle.run({"tokens": tokens, "past": past})
        got, past = stream.run({"tokens": torch.from_numpy(tokens).to(PLACE)}), want.pop("ycache")
        assert output_error({"y": got["y"].cpu().numpy()}, want) < 1e-5
    torch.testing.assert_close(stream.state["past"], torch.from_numpy(past).to(PLACE))


def test_calls_from_several_threads():
    engine = fw.compile(NEGATION, device="cuda")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda size: negates(engine, size), [3, 50, 7, 3] * 6))


def test_shared_weights_are_laid_out_and_uploaded_once(monkeypatch):
    uploads, upload = [], Memory._upload
    monkeypatch.setattr(
        Memory, "_upload", lambda self, buffer: uploads.append(buffer.size) or upload(self, buffer)
    )
    model = model_of(
        "int64[N] i",
        """e = Gather(table, i) a = MatMul(e, w) b = Tanh(a) c = MatMul(b, w)
        t = Transpose(table) y = MatMul(c, t)""",
        table=normal(20, 16),
        w=normal(16, 16),
    )
    assert error_of(fw.compile(model, device="cuda"), model, {"i": np.array([1, 7])}) < 1e-5
    assert sorted(uploads) == [16 * 16, 20 * 16]


def test_names_from_the_model_never_reach_generated_source(monkeypatch):
    name, sources, function_of = 'x"""\nraise SystemExit  # {0} é', [], compiler.function_of
    model = model_of("float[N] x, int64[M] i", "y = Gather(x, i)")
    graph = model.graph
    graph.node[0].name = graph.node[0].input[0] = graph.input[0].name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    for module in ("compiler", "device"):
        monkeypatch.setattr(
            f"fusewright.cuda.{module}.function_of", lambda s: sources.append(s.text) or function_of(s)
        )
    engine = fw.compile(model, device="cuda")
    assert engine.run({name: [1.0, 2.0], "i": [1]})["y"].tolist() == [2]
    with pytest.raises(fw.InputError, match="raise SystemExit"):
        engine.run({name: [1.0, 2.0], "i": [2]})
    assert sources and not any("SystemExit" in text for text in sources)


def test_an_absurd_size_is_an_error():
    engine = fw.compile(model_of("int64[1] n", "y = Expand(one, n)"), device="cuda")
    for size in (1 << 50, 1 << 62):
        with pytest.raises(fw.InputError, match="GiB"):
            engine.run({"n": [size]})
    assert engine.run({"n": [2]})["y"].tolist() == [1, 1]


def test_the_command_line(tmp_path):
    inputs = images(1, 8, 8)
    onnx.save(CNN, tmp_path / "cnn.onnx")
    np.save(tmp_path / "x.npy", inputs["x"])
    arguments = ["run", "cnn.onnx", "--device", "cuda", "--precision", "f16", "-i", "x=x.npy", "-o", "y.npz"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    subprocess.run(
        [sys.executable, "-m", "fusewright", *arguments], cwd=tmp_path, env=environment, check=True
    )
    assert (
        1e-5
        < output_error(dict(np.load(tmp_path / "y.npz")), Oracle(CNN.SerializeToString()).run(inputs))
        < 3e-3
    )


def test_a_precision_for_the_cpu_is_refused():
    with pytest.raises(fw.InputError, match="f32, f16, bf16, auto"):
        fw.compile(NEGATION, device="cuda", precision="i16")


@pytest.mark.skipif(not IS_INTERPRETED, reason="a GPU runs it")
def test_the_interpreter_refuses_bf16():
    with pytest.raises(fw.UnsupportedError, match="interpreter computes wrongly in bf16"):
        fw.compile(CNN, device="cuda", precision="bf16").run(images(1, 8, 8))


@pytest.mark.parametrize("package", ["torch", "triton"])
def test_without_the_extra_the_error_names_it(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(fw.UnsupportedError, match=f'needs {package}; .* "cuda" extra'):
        fw.compile(NEGATION, device="cuda")


@pytest.mark.parametrize(
    ("build", "message"), [(None, "build of PyTorch for CUDA"), ("13.0", "no NVIDIA GPU")]
)
def test_without_a_gpu_nothing_falls_back(build, message, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(fw.UnsupportedError, match=message):
        fw.compile(NEGATION, device="cuda")
